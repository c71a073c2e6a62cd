"""Riser's entries in PyTorch's flight recorder."""

import json
import os
import unittest

import torch
import torch.distributed as dist
from ranks import RanksTest, on_ranks


def dump():
    return json.loads(torch._C._distributed_c10d._dump_fr_trace_json())


def column(name):
    return [entry[name] for entry in dump().get("entries", [])]


@unittest.skipUnless(torch.__version__.startswith("2.14."), "only there does Riser record")
class FlightRecorder(RanksTest):
    @on_ranks(2)
    def test_each_call_has_an_entry(self):
        dist.all_reduce(torch.ones(2, 3))
        with self.assertRaises(ValueError):
            dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND)
        dist.all_gather_into_tensor(torch.empty(4).long(), torch.ones(2).long())
        (dist.send, dist.recv)[self.rank](torch.ones(5), 1 - self.rank)
        dist.barrier()
        names = ["allreduce", "allgather", ("send", "recv")[self.rank], "barrier"]
        self.assertEqual(column("profiling_name"), [f"c10d:{name}" for name in names])
        self.assertEqual(column("collective_seq_id"), [1, 2, 2, 3])
        self.assertEqual(column("input_sizes")[:2], [[[2, 3]], [[2]]])
        self.assertEqual(column("output_sizes")[:2], [[[2, 3]], [[4]]])
        self.assertEqual(column("input_dtypes")[:2], [["Float"], ["Long"]])
        self.assertEqual(column("process_group"), [["0", "default_pg"]] * 4)
        self.assertEqual(column("retired"), [True] * 4)

    @on_ranks(3)
    def test_an_entry_stays_open_while_its_call_waits(self):
        group = dist.new_group([1, 2], group_desc="pair")
        if self.rank == 2:
            self.hear("looked")
            dist.barrier(group)
        elif self.rank == 1:
            work = dist.barrier(group, async_op=True)
            self.assertEqual(column("retired"), [False])
            self.tell("looked")
            work.wait()
            self.assertEqual(column("retired"), [True])
            self.assertEqual(column("process_group"), [["1", "pair"]])
            self.assertEqual(dump()["pg_config"]["1"]["ranks"], "[1, 2]")

    @on_ranks(3)
    def test_a_split_has_the_ranks_of_the_default_group(self):
        pair = dist.group.WORLD.split_group([2, 1], group_name="pair")
        if self.rank != 0 and (last := pair.split_group([0], group_name="last")):
            last.barrier().wait()
            self.assertEqual(dump()["pg_config"]["last"]["ranks"], "[2]")
        self.assertEqual(len(column("retired")), self.rank == 2)
        self.assertWorks()

    @on_ranks(1, joins=False)
    def test_it_can_be_turned_off(self):
        os.environ["TORCH_FR_BUFFER_SIZE"] = "0"
        self.join()
        self.assertWorks()
        self.assertEqual(column("retired"), [])


if __name__ == "__main__":
    unittest.main(warnings="ignore")
