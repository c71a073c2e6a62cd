"""Counts each codec's link bytes on virtual cards, for a transformer's activations and gradients.

It exits with 1 if a saving or an error misses its target.
"""

from __future__ import annotations

import argparse
import ctypes
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformer import ROOT, Transformer, train

CARDS = (2, 4, 8)
TYPES = {torch.float32: 7, torch.bfloat16: 9}
HOST = -1
ANY_DIRECTION = 4


class Target(NamedTuple):
    codec: str
    dtype: Any
    saving: float
    error: float


TARGETS = [
    Target("lossless", torch.bfloat16, 1.3, 0),
    Target("int8", torch.bfloat16, 1.8, 0.015),
    Target("int6", torch.bfloat16, 2.3, 0.05),
    Target("bf16", torch.float32, 1.99, 0.004),  # Each chunk also has a tag.
]


class Traffic(ctypes.Structure):
    """As in <riser/vgpu.hpp>."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("payload_written", "payload_read", "flags_written", "flags_read")
    ]


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"a call to HIP or Riser failed with {status}")


class VirtualCards:
    def __init__(self, build: Path) -> None:
        os.environ.update(RISER_VGPU=f"p2p:{max(CARDS)}", RISER_PROFILE="none")
        self.hip = ctypes.CDLL(str(build / "lib/riser/vgpu/libamdhip64.so.6"))
        self.rccl = ctypes.CDLL(str(build / "lib/riser/rccl/librccl.so.1"))
        self.hip.riser_vgpu_traffic.restype = Traffic

    def start(self, cards: int, codec: str) -> list[Any]:
        os.environ["RISER_COMPRESS"] = codec
        comms = (ctypes.c_void_p * cards)()
        check(self.rccl.ncclCommInitAll(comms, cards, None))
        return [ctypes.c_void_p(comm) for comm in comms]

    def written(self, cards: int) -> int:
        homes = [
            (card, home) for card in range(cards) for home in range(HOST, cards) if home != card
        ]
        return sum(self.hip.riser_vgpu_traffic(*each).payload_written for each in homes)

    def all_reduce(self, comms: list[Any], inputs: list[Any]) -> tuple[Any, int]:
        """Gives the sum, and the bytes that all cards wrote to others."""
        count, size = (ctypes.c_size_t(each) for each in (inputs[0].numel(), inputs[0].nbytes))
        buffers = [ctypes.c_void_p() for _ in comms]
        for card, (buffer, tensor) in enumerate(zip(buffers, inputs)):
            check(self.hip.hipSetDevice(card))
            check(self.hip.hipMalloc(ctypes.byref(buffer), size))
            check(
                self.hip.hipMemcpy(buffer, ctypes.c_void_p(tensor.data_ptr()), size, ANY_DIRECTION)
            )
        before = self.written(len(comms))
        check(self.rccl.ncclGroupStart())
        for comm, buffer in zip(comms, buffers):
            check(
                self.rccl.ncclAllReduce(
                    buffer, buffer, count, TYPES[inputs[0].dtype], 0, comm, None
                )
            )
        check(self.rccl.ncclGroupEnd())
        result = torch.empty_like(inputs[0])
        for card, buffer in enumerate(buffers):
            check(self.hip.hipSetDevice(card))
            check(
                self.hip.hipMemcpy(ctypes.c_void_p(result.data_ptr()), buffer, size, ANY_DIRECTION)
            )
        for buffer in buffers:
            check(self.hip.hipFree(buffer))
        return result, self.written(len(comms)) - before


def activations(model: Any, cards: int) -> list[Any]:
    """Each card's part of the last layer's output, as tensor parallelism sums it."""
    linear, seen = model.layers[-1].linear2, []
    with linear.register_forward_hook(lambda _module, inputs, _output: seen.append(inputs[0])):
        model(0)
    parts = zip(seen[0].chunk(cards, -1), linear.weight.chunk(cards, -1))
    return [(hidden @ weight.T).detach().flatten() for hidden, weight in parts]


def gradients(model: Any, cards: int) -> list[Any]:
    """Of each card's batch, as data parallelism sums them."""
    return [
        torch.cat([each.flatten() for each in torch.autograd.grad(model(card), model.parameters())])
        for card in range(cards)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/release")
    virtual = VirtualCards(parser.parse_args().build)
    torch.set_num_threads(1)
    model = Transformer()
    train(model, range(100))
    passed = True
    for cards in CARDS:
        tensors = {kind.__name__: kind(model, cards) for kind in (activations, gradients)}
        plain = virtual.start(cards, "none")
        exact = {
            (kind, dtype): virtual.all_reduce(plain, [each.to(dtype) for each in inputs])
            for kind, inputs in tensors.items()
            for dtype in TYPES
        }
        for target in TARGETS:
            comms = virtual.start(cards, target.codec)
            for kind, inputs in tensors.items():
                truth, plain_bytes = exact[kind, target.dtype]
                sums, link_bytes = virtual.all_reduce(
                    comms, [each.to(target.dtype) for each in inputs]
                )
                saving = plain_bytes / link_bytes
                error = float((sums.double() - truth.double()).norm() / truth.double().norm())
                label = f"{cards} cards {kind:>11} {target.codec:>8}"
                print(f"{label}: {saving:.3f} times fewer bytes, error {error:.2%}", flush=True)
                passed = passed and saving >= target.saving and error <= target.error
            for comm in comms:
                check(virtual.rccl.ncclCommDestroy(comm))
        for comm in plain:
            check(virtual.rccl.ncclCommDestroy(comm))
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
