"""Finds the memory of a PyTorch tensor, or of any array with NumPy's or CuPy's interface."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

# As ncclDataType_t numbers them, by PyTorch's name and by NumPy's code.
_TYPES = {
    name: number
    for number, names in enumerate(
        [
            ("torch.int8", "|i1"),
            ("torch.uint8", "|u1"),
            ("torch.int32", "<i4"),
            ("torch.uint32", "<u4"),
            ("torch.int64", "<i8"),
            ("torch.uint64", "<u8"),
            ("torch.float16", "<f2"),
            ("torch.float32", "<f4"),
            ("torch.float64", "<f8"),
            ("torch.bfloat16",),
        ]
    )
    for name in names
}


@dataclass(frozen=True)
class Memory:
    name: str
    address: int
    count: int
    element_bytes: int
    element_type: str

    @property
    def bytes(self) -> int:
        return self.count * self.element_bytes

    @property
    def datatype(self) -> int:
        if self.element_type not in _TYPES:
            raise ValueError(f"riser: {self.name} is of {self.element_type}, which cannot serve")
        return _TYPES[self.element_type]


def memory_of(tensor: Any, name: str, device: torch.device, is_written: bool = False) -> Memory:
    """Raises ValueError unless a rank on `device` can use the elements as one run of bytes."""
    if isinstance(tensor, torch.Tensor):
        if tensor.layout != torch.strided or not tensor.is_contiguous():
            raise ValueError(f"riser: {name} is not contiguous")
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"riser: {name} has a pending conjugation or negation")
        if tensor.device != device and not (tensor.device.type == "cpu" and tensor.is_pinned()):
            raise ValueError(f"riser: {name} is on {tensor.device}, but the region is on {device}")
        return Memory(
            name, tensor.data_ptr(), tensor.numel(), tensor.element_size(), str(tensor.dtype)
        )

    wanted = "__array_interface__" if device.type == "cpu" else "__cuda_array_interface__"
    array = getattr(tensor, wanted, None)
    if array is None:
        raise TypeError(f"riser: on {device}, {name} must be a tensor or have {wanted}")
    kind, (address, is_read_only) = array["typestr"], array["data"]
    if kind[1] not in "biufc":
        raise ValueError(f"riser: {name} is of {kind}, which are not numbers")
    if array.get("strides") is not None:
        raise ValueError(f"riser: {name} is not contiguous")
    if is_written and is_read_only:
        raise ValueError(f"riser: {name} is read-only")
    return Memory(name, address, math.prod(array["shape"]), int(kind[2:]), kind)
