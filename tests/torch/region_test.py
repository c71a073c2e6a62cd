"""Regions from Python, on host ranks and on virtual cards."""

import ctypes
import os
import subprocess
import sys
import unittest
from pathlib import Path

import riser
import torch
import torch.distributed as dist
from ranks import TIMEOUT_SECONDS, RanksTest, on_ranks

EXAMPLE = Path(__file__).parents[2] / "examples" / "sharded_embedding.py"


class Array:
    """A tensor's memory behind NumPy's or CuPy's interface."""

    def __init__(self, tensor, code, interface, address=None):
        self.tensor, self.shape = tensor, tuple(tensor.shape)
        data = (address or tensor.data_ptr(), False)
        setattr(self, interface, {"shape": self.shape, "typestr": code, "data": data})


class OnHost(RanksTest):
    @on_ranks(3)
    def test_rows_of_every_type_add_up(self):
        for dtype in (torch.int8, torch.int64, torch.half, torch.bfloat16, torch.double):
            with riser.Region(3000 * dtype.itemsize, page_bytes=256, homes="interleaved") as region:
                indices = torch.tensor([[5, 999], [5, self.rank]], dtype=torch.int32)
                region.scatter_add(indices, torch.full((2, 2, 3), 1 + self.rank, dtype=dtype))
                region.barrier()
                expected = torch.zeros(1000, 3, dtype=dtype)
                expected[[0, 1, 2, 5, 999]] = torch.tensor([[1], [2], [3], [12], [6]], dtype=dtype)
                self.assertSame(region.get(torch.empty_like(expected)), expected)
                rows = region.gather(indices, torch.empty(2, 2, 3, dtype=dtype))
                self.assertSame(rows, expected[indices])

    @on_ranks(3)
    def test_a_subgroup_has_a_region_of_its_own(self):
        group = dist.new_group([1, 2])
        if self.rank == 0:
            with self.assertRaisesRegex(ValueError, "not in the group"):
                riser.Region(16, group)
            return
        with riser.Region(16, group) as region:
            values = Array(
                torch.tensor([self.rank], dtype=torch.int16), "<i2", "__array_interface__"
            )
            region.scatter(torch.tensor([self.rank]), values, offset=1)
            region.barrier()
            self.assertEqual(region.get(torch.empty(3, dtype=torch.int16), 1).tolist(), [0, 1, 2])

    @on_ranks(1)
    def test_bad_arguments_are_named_and_write_nothing(self):
        region, one, rows = riser.Region(40), torch.tensor([0]), torch.ones(2, 2)
        for text, misuse in {
            r"indices\[1\] of rank 0 is 5, but the table has 5 rows": lambda: region.scatter(
                torch.tensor([0, 5]), rows
            ),
            "is -1, but": lambda: region.scatter_add(torch.tensor([0, -1]), rows),
            "16 bytes at offset 28": lambda: region.put(rows, 28),
            "offset is -4": lambda: region.put(rows, -4),
            "values is not contiguous": lambda: region.put(rows.t()),
            "values is on meta": lambda: region.put(rows.to("meta")),
            "must start with that of indices": lambda: region.scatter(one, rows),
            "int32 or int64": lambda: region.scatter(one.float(), rows[:1]),
            "values is of torch.bool": lambda: region.scatter_add(one, rows[:1].bool()),
            "homes is 'near'": lambda: riser.Region(8, homes="near"),
        }.items():
            with self.assertRaisesRegex(ValueError, text):
                misuse()
        self.assertSame(region.get(torch.ones(10)), torch.zeros(10))
        region.close()
        with self.assertRaisesRegex(ValueError, "destroyed"):
            region.barrier()

    @on_ranks(2, killed=1)
    def test_a_death_ends_a_barrier(self):
        region = riser.Region(8)
        if self.rank == 1:
            self.hear("made")
            os.kill(os.getpid(), 9)
        self.tell("made")
        with self.assertRaisesRegex(RuntimeError, "rank 1"):
            region.barrier()

    def test_the_example(self):
        result = subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", "--standalone"]
            + ["--local-addr=127.0.0.1", "--nproc-per-node=2", EXAMPLE],
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        self.assertEqual(result.stdout.count("every lookup matches"), 2, result.stderr)
        self.assertLess(len(EXAMPLE.read_text().splitlines()), 40)


class OnCards(RanksTest):
    def to_card(self, tensor, code):
        address, size = ctypes.c_void_p(), ctypes.c_size_t(tensor.nbytes)
        self.assertEqual(self.hip.hipMalloc(ctypes.byref(address), size), 0)
        self.assertEqual(
            self.hip.hipMemcpy(address, ctypes.c_void_p(tensor.data_ptr()), size, 4), 0
        )
        return Array(tensor, code, "__cuda_array_interface__", address.value)

    def from_card(self, array):
        result = torch.empty_like(array.tensor)
        source = ctypes.c_void_p(array.__cuda_array_interface__["data"][0])
        target, size = ctypes.c_void_p(result.data_ptr()), ctypes.c_size_t(result.nbytes)
        self.assertEqual(self.hip.hipMemcpy(target, source, size, 4), 0)
        return result

    @on_ranks(2)
    def test_rows_add_up_and_host_memory_is_refused(self):
        os.environ["RISER_VGPU"] = "p2p:2"
        self.hip = ctypes.CDLL(os.environ["VIRTUAL_CARDS"], ctypes.RTLD_GLOBAL)
        self.assertEqual(self.hip.hipSetDevice(self.rank), 0)
        with riser.Region(100 * 64, page_bytes=256, homes="interleaved") as region:
            self.assertEqual(region.device, torch.device("cuda", self.rank))
            indices = self.to_card(torch.tensor([3, 99, 3]), "<i8")
            region.scatter_add(indices, self.to_card(torch.ones(3, 32, dtype=torch.half), "<f2"))
            region.barrier()
            rows = region.gather(indices, self.to_card(torch.zeros(3, 32, dtype=torch.half), "<f2"))
            self.assertEqual(self.from_card(rows).tolist(), [[4] * 32, [2] * 32, [4] * 32])
            with self.assertRaisesRegex(ValueError, "out is on cpu"):
                region.get(torch.empty(4))


if __name__ == "__main__":
    unittest.main()
