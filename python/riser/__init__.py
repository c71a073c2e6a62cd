"""Riser for PyTorch: regions, and the backend of torch.distributed.init_process_group("riser")."""

from __future__ import annotations

import atexit
import functools
import importlib.resources
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from riser._region import Region
from riser._rendezvous import Rendezvous

__all__ = ["Region"]


@functools.cache
def _load_backend() -> ModuleType:
    record = importlib.resources.files("riser") / "torch-version.txt"
    if not record.is_file():
        raise ImportError(
            'this riser has no backend for CPU tensors. For Radeons, use "nccl" after `riser '
            "install`. For CPU tensors, build Riser here with pip install --no-build-isolation "
            "--no-cache-dir --force-reinstall"
        )
    built_for = record.read_text()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"riser was built for PyTorch {built_for}, but this is {torch.__version__}. Build it "
            "again here, with pip install --no-build-isolation --no-cache-dir --force-reinstall "
            "--no-deps"
        )
    backend = importlib.import_module("riser._backend")
    # After an uncaught exception, the launcher should hear of it at once.
    atexit.register(lambda: backend.drain(not hasattr(sys, "last_value")))
    _correct_shrunk_groups()
    return backend


def _correct_shrunk_groups() -> None:
    """shrink_group labels any CPU backend as Gloo's, and DDP then reads its memory as Gloo's."""
    c10d = dist.distributed_c10d
    create = getattr(c10d, "_create_shrunk_process_group", None)
    if create is None:
        return

    @functools.wraps(create)
    def create_and_label(new_backend: Any, *arguments: Any, **options: Any) -> Any:
        group = create(new_backend, *arguments, **options)
        if new_backend.name() == "riser":
            custom = dist.ProcessGroup.BackendType.CUSTOM
            group._register_backend(torch.device("cpu"), custom, new_backend)
            group._set_default_backend(custom)
        return group

    c10d._create_shrunk_process_group = create_and_label


def _create(options: Any, _backend_options: object) -> Any:
    backend = _load_backend()
    rank, size, timeout = options.group_rank, options.group_size, options.timeout
    members = list(options.global_ranks_in_group)
    # Messages number ranks within their group, so they have to say which group that is.
    name = f"group {options.group_id}" if members else ""
    rendezvous = Rendezvous(
        options.store, rank, functools.partial(backend.require_members, members)
    )

    def join(job_id: bytes, on_wait: Callable[[], None]) -> Any:
        return backend.join(job_id, rank, size, timeout.total_seconds(), name, members, on_wait)

    if rank != 0:
        return join(rendezvous.ask(timeout), lambda: None)
    job_id = backend.new_id()
    with rendezvous.hand_out(job_id, size) as answer:
        return join(job_id, answer)


def _register() -> None:
    dist.Backend.register_backend("riser", _create, extended_api=True, devices=["cpu"])


_register()
