"""Timeouts in the PyTorch backend, which behave and read as Gloo's."""

import time
import unittest
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import TIMEOUT_SECONDS, RanksTest, on_ranks


class Timeouts(RanksTest):
    @on_ranks(2)
    def test_timeouts(self):
        short = timedelta(seconds=0.1)
        groups = [dist.new_group([0, 1]) for _ in range(4)]
        groups.append(dist.new_group([0, 1], timeout=timedelta(seconds=3)))
        if self.rank == 1:
            return self.hear("done")
        culprit = r"in allreduce.*: rank 1 \(process \d+\) has made no call yet"
        slowest = dist.all_reduce(torch.ones(1), group=groups[4], async_op=True)
        with self.raises(f"Timed out waiting 100ms for collective .* waited 0.1 s {culprit}"):
            options = dist.BarrierOptions()
            options.timeout = short
            groups[0].barrier(options).wait()
        for group in groups[1:4]:
            group.set_timeout(short)
        with self.raises(f"rank 0 waited 0.1 s {culprit}"):
            dist.barrier(groups[1])
        with self.raises("Timed out waiting 100ms for recv .* 0.1 s in recv.* from rank 1"):
            dist.recv(torch.ones(1), 1, groups[2])
        with self.raises("rank 0 waited 0.1 s in recv from any rank with tag 4"):
            dist.recv(torch.ones(1), group=groups[3], tag=4)
        with self.raises(f"rank 0 waited 3 s {culprit}"):
            slowest.wait()
        self.tell("done")

    @on_ranks(2)
    def test_other_traffic_does_not_put_off_a_timeout(self):
        group, beat = dist.new_group([0, 1]), torch.ones(1)
        work = None
        if self.rank == 0:
            group.set_timeout(timedelta(seconds=0.3))
            work = dist.barrier(group, async_op=True)
            group.set_timeout(timedelta(seconds=TIMEOUT_SECONDS))
        with self.raises("rank 0 waited 0.3 s in allreduce"):
            while True:
                (dist.send if work else dist.recv)(beat, 1 - self.rank, group)

    @on_ranks(5)
    def test_a_collective_that_keeps_moving_outlasts_its_timeout(self):
        # The larger blocks begin with a single copy's handshake.
        for count in (1, 1 << 18):
            for delay in (self.rank, 5 - self.rank):
                parts = [torch.zeros(count) for _ in range(5)] if self.rank == 0 else None
                dist.group.WORLD.set_timeout(timedelta(seconds=60))
                dist.barrier()
                if self.rank == 0:
                    dist.group.WORLD.set_timeout(timedelta(seconds=3))
                else:
                    time.sleep(delay)
                dist.gather(torch.full((count,), float(self.rank)), parts)
                for rank, part in enumerate(parts or []):
                    self.assertEqual(part.unique().tolist(), [rank])

    @on_ranks(2)
    def test_a_timeout_can_grow_and_spares_a_receive_that_is_not_awaited(self):
        group, tensor = dist.new_group([0, 1], timeout=timedelta(seconds=3)), torch.ones(1)
        if self.rank == 0:
            work = dist.irecv(tensor, 1, group)
        else:
            time.sleep(3.5)
        group.set_timeout(timedelta(seconds=TIMEOUT_SECONDS))
        self.assertWorks(group)
        if self.rank == 1:
            dist.send(tensor * 7, 0, group)
            return self.tell("sent")
        self.hear("sent")
        work.wait()
        self.assertEqual(tensor.item(), 7)

    @on_ranks(2)
    def test_a_wait_that_times_out_leaves_the_work_running(self):
        tensor = torch.ones(1)
        if self.rank == 1:
            self.hear("gave up")
        work = dist.all_reduce(tensor, async_op=True)
        if self.rank == 0:
            with self.assertRaisesRegex(RuntimeError, "timed out"):
                work.wait(timedelta(seconds=0.05))
            self.tell("gave up")
        work.wait()
        self.assertEqual(tensor.item(), 2)

    @on_ranks(1, joins=False)
    def test_a_rank_that_never_joins_is_named(self):
        self.size = 3
        with self.raises("rank 0 waited 0.2 s .*: rank 1 has not joined; rank 2 has not joined"):
            self.join(seconds=0.2)

    @on_ranks(2)
    def test_the_limit_of_a_wait_for_a_message_replaces_the_groups(self):
        tensor = torch.ones(1)
        if self.rank == 1:
            self.hear("gave up")
            return dist.send(tensor * 7, 0)
        dist.group.WORLD.set_timeout(timedelta(seconds=0.01))
        work = dist.irecv(tensor, 1)
        with self.assertRaisesRegex(RuntimeError, "Timed out waiting 100ms for recv operation"):
            work.wait(timedelta(seconds=0.1))
        self.tell("gave up")
        work.wait(timedelta(seconds=TIMEOUT_SECONDS))
        self.assertEqual(tensor.item(), 7)


class MonitoredBarriers(RanksTest):
    @on_ranks(3)
    def test_only_rank_0_has_the_short_limit(self):
        if self.rank == 0:
            time.sleep(0.1)
        seconds = TIMEOUT_SECONDS if self.rank == 0 else 0.001
        dist.group.WORLD.monitored_barrier(timedelta(seconds=seconds))
        self.assertWorks()

    @on_ranks(4)
    def test_rank_0_names_those_that_are_missing(self):
        for names_all, missing in [(False, "Rank 1"), (True, "Ranks 1, 2(, 3)?")]:
            group = dist.new_group()
            self.assertWorks(group)
            self.assertWorks()
            if self.rank == 3:
                with self.raises("Rank 3 successfully reached monitoredBarrier, but .* rank 0"):
                    group.monitored_barrier(timedelta(seconds=0.2))
            elif self.rank == 0:
                # A busy machine may make rank 3 late as well.
                with self.raises(f"{missing} failed to pass monitoredBarrier in 200 ms"):
                    group.monitored_barrier(timedelta(seconds=0.2), wait_all_ranks=names_all)
        self.assertWorks()

    @on_ranks(2)
    def test_the_limit_counts_behind_a_collective_that_is_stuck(self):
        if self.rank == 1:
            return self.hear("done")
        dist.all_reduce(torch.ones(1), async_op=True)
        with self.raises("Rank 1 failed to pass .* 100 ms.* 0.1 s in allreduce.* has made no call"):
            dist.group.WORLD.monitored_barrier(timedelta(seconds=0.1))
        self.tell("done")


if __name__ == "__main__":
    unittest.main(warnings="ignore")
