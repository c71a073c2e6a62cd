"""Groups of the PyTorch backend: new, split and shrunk."""

import contextlib
import os
import random
import signal
import time
import unittest
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from ranks import RanksTest, on_ranks
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.distributed_c10d import SHRINK_ABORT


def members_of(group, name):
    """What the ranks call themselves, in the group's order."""
    names = torch.empty(group.size(), dtype=torch.int64)
    group._allgather_base(names, torch.tensor([name])).wait()
    return names.tolist()


@contextlib.contextmanager
def pretending_a_gpu():
    """PyTorch splits only a default group that is bound to one."""
    dist.group.WORLD.bound_device_id = gpu = torch.device("cuda", 0)
    with (
        mock.patch("torch.accelerator.current_accelerator", lambda **_: gpu),
        mock.patch("torch.accelerator.is_available", lambda: True),
        mock.patch("torch.cuda.is_available", lambda: True),
    ):
        yield


class Groups(RanksTest):
    @on_ranks(3)
    def test_sub_groups_work_side_by_side(self):
        members = [[0, 1], [1, 2], [0, 2], [2]]
        groups = [(dist.new_group(ranks), ranks) for ranks in members]
        mine = [
            (group, ranks, torch.tensor(2**self.rank))
            for group, ranks in groups
            if self.rank in ranks
        ]
        random.Random(self.rank).shuffle(mine)
        for work in [dist.all_reduce(x, group=group, async_op=True) for group, _, x in mine]:
            work.wait()
        for group, ranks, total in mine:
            self.assertEqual(total.item(), sum(2**rank for rank in ranks))
            dist.destroy_process_group(group)
        self.assertWorks()

    @on_ranks(3, joins=False)
    def test_a_store_may_hold_an_earlier_groups_keys(self):
        for late, backend in enumerate(["riser", "cpu:riser", "riser"]):
            time.sleep(0.05 * (self.rank == late))
            self.join(backend)
            self.assertWorks()
            dist.destroy_process_group()

    @on_ranks(2)
    def test_a_forked_child_is_refused_and_harms_nothing(self):
        self.assertWorks()
        child = os.fork()
        if child == 0:
            try:
                dist.barrier()
            except dist.DistBackendError as error:
                dist.destroy_process_group()
                os._exit(0 if "forked" in str(error) else 1)
            os._exit(2)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assertWorks()

    @on_ranks(2)
    def test_pytorch_takes_the_group_for_one_of_cpus(self):
        self.assertEqual(dist.get_backend_config(), "cpu:riser")
        spec = ChunkShardingSpec(dim=0, placements=["rank:1/cpu", "rank:0/cpu"])
        sharded = sharded_tensor.full(spec, (2, 2), self.rank)
        whole = torch.empty(2, 2) if self.rank == 1 else None
        sharded.gather(1, whole)
        if self.rank == 1:
            self.assertEqual(whole.tolist(), [[1, 1], [0, 0]])


class Splits(RanksTest):
    @on_ranks(4, joins=False)
    def test_a_mesh_splits_a_group_of_two_backends(self):
        self.join("cpu:riser,cuda:gloo")
        # Older versions cannot copy the options of Gloo, which stands in for NCCL.
        options = dist.ProcessGroupGloo._Options() if torch.__version__ < "2.14" else None
        if options:
            options._devices = [dist.ProcessGroupGloo.create_device(interface="lo")]
        with pretending_a_gpu(), mock.patch("torch.distributed.device_mesh.new_group", None):
            mesh = DeviceMesh("cpu", [[0, 1], [2, 3]], backend_override=((None, options),) * 2)
        for axis, members in enumerate([[0, 2], [0, 1]]):
            group = mesh.get_group(axis)
            self.assertEqual(group._get_backend(torch.device("cpu")).name(), "riser")
            shift = self.rank % 2 if axis == 0 else self.rank // 2 * 2
            self.assertEqual(members_of(group, self.rank), [each + shift for each in members])

    @on_ranks(4)
    def test_only_members_take_part_and_splits_repeat_and_nest(self):
        world = dist.group.WORLD
        if self.rank == 1:
            return self.assertIsNone(world.split_group([0, 2, 3]))
        first, second = (world.split_group([0, 2, 3], group_name=name) for name in "ab")
        pair = second.split_group([1, 2], group_name="c")
        first.shutdown()
        self.assertEqual(members_of(second, self.rank), [0, 2, 3])
        if self.rank != 0:
            self.assertEqual(members_of(pair, self.rank), [2, 3])

    @unittest.skipIf(torch.__version__ < "2.14", "PyTorch sorts the ranks")
    @on_ranks(3)
    def test_ranks_keep_the_given_order_while_the_parent_works(self):
        total = torch.ones(1)
        if self.rank == 0:
            self.hear("started")
        work = dist.all_reduce(total, async_op=True)
        if self.rank != 0:
            self.assertEqual(members_of(dist.group.WORLD.split_group([2, 1]), self.rank), [2, 1])
            self.tell("started")
        work.wait()
        self.assertEqual(total.item(), 3)

    @on_ranks(3, killed=2)
    def test_a_split_that_cannot_start_says_why(self):
        world = dist.group.WORLD
        if self.rank == 1:
            return self.hear("done")
        if self.rank == 2:
            self.hear("die")
            os.kill(os.getpid(), signal.SIGKILL)
        with self.assertRaisesRegex(ValueError, "a group of 3 has no rank 3"):
            world.split_group([0, 3])
        with self.raises("waited 0.1 s .*: rank 1 has not joined"):
            world.split_group([0, 1], timeout=timedelta(seconds=0.1))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with self.assertRaises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            world.split_group([0, 1])
        self.tell("die")
        with self.raises(r"rank 2 \(process \d+\) of the parent communicator"):
            world.split_group([0, 2])
        self.tell("done")


class Shrinks(RanksTest):
    @on_ranks(3, killed=0)
    def test_the_survivors_of_a_death_train_on(self):
        self.assertWorks()
        self.tell(f"{self.rank} is ready")
        if self.rank == 0:
            self.hear("1 is ready")
            self.hear("2 is ready")
            os.kill(os.getpid(), signal.SIGKILL)
        with self.raises("rank 0"):
            self.assertWorks()
        self.assertEqual(members_of(dist.shrink_group([0]), self.rank), [1, 2])
        self.assertEqual(dist.get_rank(), self.rank - 1)
        # The dead rank's number is now a live one's.
        self.assertWorks(dist.new_group([0, 1]))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model(torch.tensor([float(self.rank)])).backward()
        self.assertEqual(model.module.weight.grad.item(), 1.5)
        self.assertNotIn("gloo_num_threads", model._get_ddp_logging_data())

    @on_ranks(3)
    def test_a_shrink_may_abort_what_waits_for_the_excluded_rank(self):
        group = dist.new_group([0, 1, 2])
        if self.rank != 1:
            work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
            shrunk = dist.shrink_group([1], group, SHRINK_ABORT)
            with self.raises("aborted"):
                work.wait()
            self.assertEqual(members_of(shrunk, self.rank), [0, 2])
        self.assertWorks()


if __name__ == "__main__":
    unittest.main(warnings="ignore")
