"""Calls Riser's librccl.so.1 through ctypes, so that nothing is built against PyTorch."""

from __future__ import annotations

import ctypes
import functools
import os
import sysconfig
from pathlib import Path
from typing import Any

_NAME = "librccl.so.1"
_INVALID_ARGUMENT = 4


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class RegionOptions(ctypes.Structure):
    _fields_ = (
        ("bytes", ctypes.c_size_t),
        ("page_bytes", ctypes.c_size_t),
        ("cache_bytes", ctypes.c_size_t),
        ("homes", ctypes.c_int),
    )


class Table(ctypes.Structure):
    _fields_ = (
        ("row_bytes", ctypes.c_size_t),
        ("offset", ctypes.c_size_t),
        ("rows", ctypes.c_size_t),
    )


@functools.cache
def _load() -> ctypes.CDLL:
    """Prefers the RCCL that PyTorch has loaded, if that is Riser, and then the wheel's own."""
    installed = Path(sysconfig.get_path("data"), "lib/riser/rccl", _NAME)
    for name, mode in ((_NAME, os.RTLD_NOLOAD), (str(installed), 0), (_NAME, 0)):
        try:
            library = ctypes.CDLL(name, mode)
        except OSError:
            continue
        if hasattr(library, "riserRegionCreate"):
            library.ncclGetLastError.restype = ctypes.c_char_p
            return library
    raise ImportError(
        f"regions need Riser's {_NAME}, which is neither at {installed} nor on the library path; "
        "start the program with `riser run`"
    )


def call(function: str, *arguments: Any) -> None:
    """A refused argument raises ValueError, and any other failure RuntimeError."""
    library = _load()
    result = getattr(library, function)(*arguments)
    if result != 0:
        kind = ValueError if result == _INVALID_ARGUMENT else RuntimeError
        raise kind(f"riser: {library.ncclGetLastError(None).decode(errors='replace')}")
