"""Shared memory, disagreements, floating-point modes and exits in the PyTorch backend."""

import atexit
import contextlib
import glob
import os
import signal
import threading
import time
import unittest

import torch
import torch.distributed as dist
from ranks import RanksTest, on_ranks
from tensors import LARGE, values
from torch.distributed import ReduceOp


class SharedMemory(RanksTest):
    @on_ranks(2)
    def test_a_coalesced_call_reads_its_inputs_first(self):
        for count in (5, LARGE):
            tied, wide = values((count,), seed=self.rank), values((count, 2), seed=self.rank)
            dist.all_reduce_coalesced([tied, wide.t(), tied, tied[1:], wide[:, 0]])
            self.assertSame(tied, values((count,), seed=0) + values((count,), seed=1))
            self.assertSame(wide, values((count, 2), seed=0) + values((count, 2), seed=1))

        whole = torch.tensor([1.0, 2.0])
        with dist._coalescing_manager():
            for _ in range(2):
                dist.reduce_scatter_tensor(whole[self.rank : self.rank + 1], whole)
        self.assertEqual(whole[self.rank].item(), 2 + 2 * self.rank)

    @on_ranks(2)
    def test_outputs_may_interleave_but_not_overlap(self):
        one, three = torch.full((2,), float(self.rank)), torch.zeros(3)
        for call in [
            lambda: dist.all_gather([torch.zeros(2)] * 2, one),
            lambda: dist.all_gather([three[:2], three], torch.zeros(2 + self.rank)),
            lambda: dist.all_to_all([three[:2], three[1:]], [one, one]),
            lambda: dist.all_reduce(three.unfold(0, 2, 1)),
        ]:
            with self.assertRaisesRegex(ValueError, "share memory"):
                call()
        columns = torch.empty(2, 2)
        dist.all_gather(list(columns.unbind(1)), one)
        self.assertEqual(columns.tolist(), [[0, 1], [0, 1]])

    @on_ranks(2)
    def test_a_send_carries_what_later_work_overwrites(self):
        peer = 1 - self.rank
        tensor = values((LARGE,), seed=self.rank)
        batch = [dist.P2POp(dist.isend, tensor, peer), dist.P2POp(dist.irecv, tensor, peer)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.assertSame(tensor, values((LARGE,), seed=peer))

        sends = [dist.isend(part, peer) for part in (tensor, tensor, tensor[:7])]
        dist.all_reduce(tensor)
        for count in (LARGE, LARGE, 7):
            found = torch.empty(count)
            dist.recv(found, peer)
            self.assertSame(found, values((LARGE,), seed=self.rank)[:count])
        for send in sends:
            send.wait()

    @on_ranks(3)
    def test_a_pipeline_greets_both_neighbours_through_one_tensor(self):
        if self.rank != 1:
            self.hear("posted")
            return dist.send(torch.full((2,), self.rank), 1)
        greeting = torch.ones(2, dtype=torch.int64)
        works = [dist.irecv(greeting, peer) for peer in (0, 2)]
        self.tell("posted")
        for work in works:
            work.wait()
        self.assertIn(greeting.tolist(), ([0, 0], [2, 2]))

    @on_ranks(2)
    def test_work_that_would_race_is_refused(self):
        grid, summed, shown = torch.zeros(2, 2), torch.ones(2), torch.ones(1)
        if self.rank == 1:
            self.hear("refused")
            for value, tag in [(1.0, 0), (2.0, 1), (3.0, 0)]:
                dist.send(torch.full((2,), value), 0, tag=tag)
            dist.all_reduce(summed)
            dist.broadcast(shown, 0)
            return dist.recv(shown, 0)
        works = [dist.irecv(grid[:, column], 1, tag=column) for column in (0, 1, 0)]
        works.append(dist.all_reduce(summed, async_op=True))
        works += [dist.broadcast(shown, 0, async_op=True), dist.isend(shown, 1)]
        for kind, call in [
            ("receive", lambda: dist.irecv(grid[0], 1, tag=2)),
            ("receive", lambda: dist.isend(grid[1], 1)),
            ("receive", lambda: dist.all_reduce(grid)),
            ("collective", lambda: dist.isend(summed[1:], 1)),
            ("collective", lambda: dist.irecv(shown, 1, tag=2)),
        ]:
            with self.assertRaisesRegex(ValueError, f"overlaps one of a {kind} that has not"):
                call()
        self.tell("refused")
        for work in works:
            work.wait()
        self.assertEqual((grid.tolist(), summed.tolist()), ([[3, 2], [3, 2]], [2, 2]))


def _zeros(count, dtype=torch.int64):
    return torch.zeros(count, dtype=dtype)


def _sum(tensor, op=ReduceOp.SUM):
    return lambda group: dist.all_reduce(tensor, op, group)


def _gather(count, dtype):
    mine = _zeros(count, dtype)
    return lambda group: dist.all_gather_into_tensor(_zeros(2 * count, dtype), mine, group)


def _exchange(count, dtype):
    tensor, sizes = _zeros(2 * count, dtype), [count, count]
    return lambda group: dist.all_to_all_single(tensor.clone(), tensor, sizes, sizes, group)


class Disagreements(RanksTest):
    @on_ranks(2)
    def test_calls_that_move_the_same_bytes_differ(self):
        def uneven(group):
            dist.all_gather([_zeros(1), _zeros(2)], _zeros(1), group)

        def broadcasts(group):
            for root in (0, 1):
                dist.broadcast(_zeros(1 + root), root, group)

        def unconverted(group):
            group.allreduce([_zeros(1, torch.complex64)]).wait()

        def one_more(group):
            for _ in range(2):
                dist.all_reduce(_zeros(1), group=group)

        for cause, *calls in [
            ("BAND.*BOR|BOR.*BAND", _sum(_zeros(1), ReduceOp.BAND), _sum(_zeros(1), ReduceOp.BOR)),
            ("for BXOR", _sum(_zeros(1), ReduceOp.BXOR), _gather(1, torch.int64)),
            ("for a barrier", dist.barrier, _sum(_zeros(1, torch.uint8))),
            ("bool", _sum(_zeros(1, torch.bool)), _sum(_zeros(1, torch.uint8), ReduceOp.MAX)),
            ("complex", unconverted, _sum(_zeros(2, torch.float32))),
            ("holding int16", _gather(1, torch.int16), _gather(2, torch.uint8)),
            ("fnuz", _gather(1, torch.float8_e4m3fnuz), _gather(1, torch.float8_e5m2fnuz)),
            ("(?i)bfloat16", _exchange(1, torch.float16), _exchange(1, torch.bfloat16)),
            ("Byte|uint8", _exchange(1, torch.float16), _exchange(2, torch.uint8)),
            ("uneven all_gather", uneven, broadcasts),
            ("sparse", _sum(_zeros(1).to_sparse()), _gather(3, torch.int64)),
            ("more parts", lambda g: dist.all_reduce_coalesced([_zeros(1)] * 2, group=g), one_more),
        ]:
            group = dist.new_group([0, 1])
            with self.assertRaisesRegex(dist.DistBackendError, "the ranks disagree") as raised:
                calls[self.rank](group)
            self.assertRegex(str(raised.exception), cause)

    @on_ranks(2)
    def test_a_message_of_another_type_is_kept(self):
        sent = torch.tensor([1.5, 2.5], dtype=torch.float16)
        if self.rank == 1:
            return dist.send(sent, 0)
        with self.assertRaisesRegex(ValueError, "rank 1 sent .* type Half, but .* type BFloat16"):
            dist.recv(_zeros(2, torch.bfloat16), 1)
        raw = _zeros(4, torch.uint8)
        dist.recv(raw, 1)
        self.assertSame(raw.view(torch.float16), sent)


class FloatModes(RanksTest):
    @on_ranks(2, joins=False)
    def test_a_caller_that_flushes_gets_subnormals(self):
        bits = torch.tensor([1000], dtype=torch.int32)
        tiny = bits.view(torch.float32)
        sparse, factor = tiny.to_sparse(), dist._make_nccl_premul_sum(tiny.item())
        self.assertTrue(torch.set_flush_denormal(True))
        self.join()
        waited, unattended, scaled = tiny.clone(), tiny.clone(), torch.ones(1)
        dist.all_reduce(waited)
        dist.all_reduce(unattended, async_op=True).get_future().wait()
        dist.all_reduce(scaled, factor)
        dist.all_reduce(sparse)
        for result in (waited, unattended, scaled, sparse.values()):
            self.assertSame(result.view(torch.int32), 2 * bits)
        self.assertEqual((tiny + tiny).view(torch.int32).item(), 0)


def _die_once_joined():
    """A rank enters the status table just after its liveness thread has started."""
    while True:
        for name in glob.glob("/proc/self/task/*/comm"):
            with contextlib.suppress(OSError), open(name) as file:
                if file.read() == "riser-liveness\n":
                    time.sleep(0.25)
                    os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)


class LostMembers(RanksTest):
    def assertNoGroup(self, ranks, cause):
        with self.assertRaisesRegex(dist.DistBackendError, cause):
            dist.new_group(ranks)

    @on_ranks(4, killed=0)
    def test_a_death_ends_only_the_new_groups_that_need_the_rank(self):
        self.assertWorks()
        if self.rank == 0:
            for rank in (1, 2, 3):
                self.hear(f"ready {rank}")
            os.kill(os.getpid(), signal.SIGKILL)
        self.tell(f"ready {self.rank}")
        self.assertNoGroup([0, 1, 2, 3], r"rank 0 \(process \d+\) of the default group .*killed")
        self.assertWorks(dist.new_group([1, 2, 3]))

    @on_ranks(3)
    def test_a_member_that_leaves_is_named(self):
        self.assertWorks()
        if self.rank != 2:
            self.assertNoGroup([0, 1, 2], r"rank 2 \(process \d+\) of the default group has left")
            self.tell(f"failed {self.rank}")
            self.hear(f"failed {1 - self.rank}")

    @on_ranks(2)
    def test_a_member_that_aborts_is_named(self):
        self.assertWorks()
        if self.rank == 1:
            dist.group.WORLD.abort()
            return self.hear("failed")
        self.assertNoGroup([0, 1], r"rank 1 \(process \d+\) has aborted the default group")
        self.tell("failed")

    @on_ranks(3, joins=False, killed=1)
    def test_a_death_in_the_first_start_reaches_early_and_late_ranks(self):
        if self.rank == 1:
            threading.Thread(target=_die_once_joined).start()
        elif self.rank == 2:
            self.hear("failed")
        with self.assertRaisesRegex(dist.DistBackendError, r"rank 1 \(process \d+\) .*killed"):
            self.join()
        self.tell("failed")


class Exits(RanksTest):
    @on_ranks(2)
    def test_open_work_waits_for_a_late_peer(self):
        tensor = values((LARGE,), seed=self.rank)
        if self.rank == 0:
            dist.isend(tensor, 1)
            self.tell("exiting")
            atexit._run_exitfuncs()
            os._exit(0)
        self.hear("exiting")
        time.sleep(1.5)
        dist.recv(tensor, 0)
        self.assertSame(tensor, values((LARGE,), seed=0))

    @on_ranks(3)
    def test_a_queued_collective_waits_though_a_peer_has_begun_it(self):
        total = torch.ones(1)
        if self.rank == 2:
            self.hear("exiting")
            time.sleep(1.5)
        parts = [torch.empty(1) for _ in range(3)] if self.rank == 0 else None
        dist.gather(torch.ones(1), parts, dst=0, async_op=True)
        work = dist.all_reduce(total, async_op=True)
        if self.rank == 0:
            self.tell("exiting")
            atexit._run_exitfuncs()
            os._exit(0)
        work.wait()
        self.assertEqual(total.item(), 3)

    @on_ranks(2)
    def test_open_work_does_not_hold_up_a_peer_that_needs_more(self):
        other = dist.new_group([0, 1])
        if self.rank == 0:
            dist.isend(torch.ones(LARGE), 1)
            atexit._run_exitfuncs()
            os._exit(0)
        with self.assertRaisesRegex(
            dist.DistBackendError, r"^[^;]*rank 0 \(process \d+\) has exited"
        ):
            dist.barrier(other)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
