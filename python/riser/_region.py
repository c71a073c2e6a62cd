"""Regions over the ranks of a process group. docs/regions.md has the rules."""

from __future__ import annotations

import ctypes
import operator
import weakref
from ctypes import byref, c_void_p
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from riser._library import RegionOptions, Table, UniqueId, call
from riser._tensors import memory_of

_HOMES = {"blocked": 0, "interleaved": 1}

_Tensor = TypeVar("_Tensor")


def _size(value: int, name: str) -> ctypes.c_size_t:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"riser: {name} is {value}, which is out of range")
    return ctypes.c_size_t(operator.index(value))


def _join(group: Any) -> c_void_p:
    """A communicator of the region's own, so that the group may have any backend."""
    rank, job_id = dist.get_rank(group), UniqueId()
    if rank < 0:
        raise ValueError("riser: this process is not in the group")
    if rank == 0:
        call("ncclGetUniqueId", byref(job_id))
    message = [bytes(job_id)]
    first = 0 if group is None else dist.get_global_rank(group, 0)
    dist.broadcast_object_list(message, first, group)
    comm, job_id = c_void_p(), UniqueId.from_buffer_copy(message[0])
    call("ncclCommInitRank", byref(comm), dist.get_world_size(group), job_id, rank)
    return comm


def _free(region: c_void_p, comm: c_void_p) -> None:
    call("riserRegionDestroy", region)
    call("ncclCommDestroy", comm)


class Region:
    """Memory that all ranks of a group share. Making it is collective, and it starts as zeros.

    Offsets are in bytes. On a card, calls are ordered on PyTorch's current stream, or on the
    hipStream_t that `stream` gives as a number. Autograd does not see them.
    """

    def __init__(
        self,
        nbytes: int,
        group: Any = None,
        *,
        page_bytes: int = 0,
        cache_bytes: int = 16 << 20,
        homes: str = "blocked",
    ) -> None:
        comm, self._handle, card = _join(group), c_void_p(), ctypes.c_int()
        self._close = weakref.finalize(self, _free, self._handle, comm)
        # At exit a kernel may still wait for a peer, and freeing would wait for that kernel.
        self._close.atexit = False  # type: ignore[misc]
        try:
            if homes not in _HOMES:
                raise ValueError(f"riser: homes is {homes!r}, but it must be one of {[*_HOMES]}")
            options = RegionOptions(
                _size(nbytes, "nbytes"),
                _size(page_bytes, "page_bytes"),
                _size(cache_bytes, "cache_bytes"),
                _HOMES[homes],
            )
            call("riserRegionCreate", comm, byref(options), byref(self._handle))
        except BaseException:
            self.close()
            raise
        call("ncclCommCuDevice", comm, byref(card))
        self.nbytes = nbytes
        self.device = torch.device("cpu") if card.value < 0 else torch.device("cuda", card.value)

    def get(self, out: _Tensor, offset: int = 0, *, stream: int | None = None) -> _Tensor:
        self._move_range("riserRegionGet", out, "out", offset, stream)
        return out

    def put(self, values: Any, offset: int = 0, *, stream: int | None = None) -> None:
        self._move_range("riserRegionPut", values, "values", offset, stream)

    def gather(
        self,
        indices: Any,
        out: _Tensor,
        offset: int = 0,
        rows: int = 0,
        *,
        stream: int | None = None,
    ) -> _Tensor:
        """Fills `out` with one row for each index, from the table that starts at `offset`.

        The table has `rows` rows, or for 0 as many as fit. Their size follows from `out`.
        """
        self._move_rows("riserRegionGather", indices, out, "out", offset, rows, stream)
        return out

    def scatter(
        self,
        indices: Any,
        values: Any,
        offset: int = 0,
        rows: int = 0,
        *,
        stream: int | None = None,
    ) -> None:
        self._move_rows("riserRegionScatter", indices, values, "values", offset, rows, stream)

    def scatter_add(
        self,
        indices: Any,
        values: Any,
        offset: int = 0,
        rows: int = 0,
        *,
        stream: int | None = None,
    ) -> None:
        """Rows may be named many times, and by several ranks at once."""
        self._move_rows("riserRegionScatterAdd", indices, values, "values", offset, rows, stream)

    def release(self, *, stream: int | None = None) -> None:
        call("riserRegionRelease", self._handle, self._stream(stream))

    def acquire(self, *, stream: int | None = None) -> None:
        call("riserRegionAcquire", self._handle, self._stream(stream))

    def barrier(self, *, stream: int | None = None) -> None:
        call("riserRegionBarrier", self._handle, self._stream(stream))

    def check(self) -> None:
        """Raises the error of any call that has failed on the card so far."""
        call("riserRegionCheck", self._handle)

    def close(self) -> None:
        """Waits for this rank's kernels. Its pages stay for as long as other ranks use them."""
        self._close()

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _stream(self, stream: int | None) -> c_void_p:
        if stream is None and self.device.type == "cuda" and torch.cuda.is_available():
            stream = torch.cuda.current_stream(self.device).cuda_stream
        return c_void_p(stream)

    def _move_range(
        self, function: str, tensor: Any, name: str, offset: int, stream: int | None
    ) -> None:
        memory = memory_of(tensor, name, self.device, is_written=name == "out")
        call(
            function,
            self._handle,
            _size(offset, "offset"),
            c_void_p(memory.address),
            _size(memory.bytes, name),
            self._stream(stream),
        )

    def _move_rows(
        self,
        function: str,
        indices: Any,
        tensor: Any,
        name: str,
        offset: int,
        rows: int,
        stream: int | None,
    ) -> None:
        index = memory_of(indices, "indices", self.device)
        memory = memory_of(tensor, name, self.device, is_written=name == "out")
        if index.count == memory.count == 0:
            return self.check()
        if index.count == 0 or tuple(tensor.shape[: len(indices.shape)]) != tuple(indices.shape):
            raise ValueError(
                f"riser: {name} has the shape {tuple(tensor.shape)}, but it must start with that "
                f"of indices, {tuple(indices.shape)}"
            )
        table = Table(memory.bytes // index.count, _size(offset, "offset"), _size(rows, "rows"))
        call(
            function,
            self._handle,
            byref(table),
            c_void_p(index.address),
            _size(index.count, "indices"),
            index.datatype,
            c_void_p(memory.address),
            *([memory.datatype] if function == "riserRegionScatterAdd" else []),
            self._stream(stream),
        )
