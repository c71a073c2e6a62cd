"""Messages, futures, groups and faults in the PyTorch backend."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time
import unittest

import torch
import torch.distributed as dist
from ranks import TIMEOUT_SECONDS, RanksTest, on_ranks
from tensors import LARGE, values
from torch.distributed import ReduceOp


class Messages(RanksTest):
    @on_ranks(2)
    def test_tags_match_in_any_order(self):
        counts = [1, LARGE, 0, 70, LARGE, 3] * 3
        tags = [index % 7 - 1 for index in range(len(counts))]

        def message(sender, index):
            return values((counts[index], 2), seed=100 * sender + index)

        peer = 1 - self.rank
        sends = [dist.isend(message(self.rank, i).t(), peer, tag=t) for i, t in enumerate(tags)]
        # Collectives, even those that use messages themselves, overtake them.
        found = torch.empty(2)
        dist.all_to_all_single(found, torch.full((2,), 1.0 + self.rank), [1, 1], [1, 1])
        self.assertEqual(found.tolist(), [1, 2])
        for index in sorted(range(len(tags)), key=lambda i: -tags[i]):
            found = torch.empty(counts[index], 2)
            dist.recv(found.t(), peer, tag=tags[index])
            self.assertSame(found, message(peer, index))
        for send in sends:
            send.wait()

    @on_ranks(3)
    def test_a_batch_that_includes_this_rank(self):
        found = [torch.empty(LARGE) for _ in range(3)]
        batch = []
        for peer in range(3):
            batch.append(dist.P2POp(dist.isend, values((LARGE,), seed=self.rank), peer))
            batch.append(dist.P2POp(dist.irecv, found[peer], peer))
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.assertSame(found, [values((LARGE,), seed=peer) for peer in range(3)])

    @on_ranks(3)
    def test_a_receive_from_any_rank(self):
        if self.rank != 0:
            self.hear(f"turn {self.rank}")
            dist.send(torch.zeros(1), 0, tag=1)
            dist.send(torch.full((LARGE,), float(self.rank)), 0, tag=2)
            return
        found = torch.empty(LARGE)
        for sender in (2, 1):
            self.tell(f"turn {sender}")
            self.assertEqual(dist.recv(found, tag=2), sender)
            self.assertSame(found, torch.full((LARGE,), float(sender)))
        self.assertEqual({dist.recv(torch.empty(1), tag=1) for _ in range(2)}, {1, 2})
        with self.assertRaisesRegex(dist.DistBackendError, "all the others are gone: rank 1"):
            dist.recv(found)

    @on_ranks(2)
    def test_a_message_of_another_size_is_kept(self):
        if self.rank == 1:
            return dist.send(torch.arange(3.0), 0)
        for _ in range(2):
            with self.assertRaisesRegex(ValueError, "rank 1 sent 12 bytes, but .* has 8"):
                dist.recv(torch.empty(2), 1)
        found = torch.empty(3)
        dist.recv(found, 1)
        self.assertSame(found, torch.arange(3.0))


class Asynchrony(RanksTest):
    @on_ranks(2)
    def test_work_goes_on_without_its_caller(self):
        tensor = torch.ones(LARGE)
        if self.rank == 1:
            self.hear("started")
            for _ in range(3):
                dist.all_reduce(tensor)
            return self.tell("done")
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(3)]
        future = works[-1].get_future().then(lambda done: done.value()[0] + 1)
        self.assertFalse(works[0].is_completed() or future.done())
        self.tell("started")
        self.hear("done")
        self.assertSame(future.wait(), torch.full((LARGE,), 9.0))
        self.assertSame(works[0].get_future().wait(), [tensor])

    @on_ranks(2)
    def test_other_threads_run_and_send_during_a_call(self):
        found = torch.empty(1)
        if self.rank == 1:
            dist.recv(found, 0)
            self.assertWorks()
            return dist.send(found, 0)

        def exchange():
            time.sleep(0.05)
            dist.send(torch.full((1,), 7.0), 1)
            dist.recv(found, 1)

        thread = threading.Thread(target=exchange)
        thread.start()
        self.assertWorks()
        thread.join()
        self.assertEqual(found.item(), 7)

    @on_ranks(2)
    def test_a_callback_may_wait_for_more_work(self):
        def again(future, depth):
            if depth == 0:
                return future.value()[0]
            inner = dist.all_reduce(future.value()[0], async_op=True).get_future()
            return inner.then(functools.partial(again, depth=depth - 1)).wait()

        if self.rank == 1:
            self.hear("chained")
        first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in "12")
        chain = first.then(lambda done: second.wait()[0] + again(done, 3))
        self.tell("chained")
        self.assertEqual(chain.wait().item(), 2 + 16)

    @on_ranks(2)
    def test_work_keeps_its_tensors_and_ends_before_the_group(self):
        for _ in range(20):
            dist.all_reduce(torch.ones(LARGE), async_op=True)
        tensor = torch.ones(LARGE)
        dist.all_reduce(tensor, async_op=True)
        dist.destroy_process_group()
        self.assertSame(tensor, torch.full((LARGE,), 2.0))

    @on_ranks(2)
    def test_work_keeps_memory_that_its_tensor_gives_up(self):
        tensor = torch.ones(LARGE)
        if self.rank == 1:
            self.hear("replaced")
        work = dist.all_reduce(tensor, async_op=True)
        if self.rank == 0:
            tensor.data = torch.zeros(1)
            usurpers = [torch.zeros(LARGE) for _ in range(4)]
            self.tell("replaced")
            work.wait()
            self.assertFalse(any(each.any() for each in usurpers))
        else:
            work.wait()
            self.assertSame(tensor, torch.full((LARGE,), 2.0))

    def test_a_program_may_exit_with_work_left(self):
        program = """if True:
            import torch, torch.distributed as dist, riser
            dist.init_process_group("riser", store=dist.HashStore(), rank=0, world_size=1)
            dist.irecv(torch.ones(1), 0).get_future().add_done_callback(lambda _: print("ended"))
            for _ in range(100):
                dist.all_reduce(torch.ones(100_000), async_op=True).get_future().then(id)"""
        result = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        self.assertEqual((result.returncode, result.stdout), (0, "ended\n"), result.stderr)


class Faults(RanksTest):
    @on_ranks(3, killed=2)
    def test_a_killed_rank_is_named(self):
        self.assertWorks()
        cause = r"riser: rank 2 \(process \d+\) (was killed by signal 9|has exited or was killed)"
        if self.rank == 2:
            self.hear("waiting")
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.rank == 1:
            future = dist.all_reduce(torch.ones(LARGE), async_op=True).get_future()
            self.tell("waiting")
            with self.raises(cause):
                future.wait()
        with self.raises(cause):
            dist.all_reduce(torch.ones(LARGE))

    @on_ranks(2)
    def test_ranks_that_disagree_are_named_with_their_group(self):
        group = dist.new_group([0, 1])
        with self.raises(r'"group 1": the ranks disagree: .*count [34], float.*count [34], float'):
            dist.all_reduce(torch.ones(3 + self.rank), group=group)
        self.assertWorks()

    @on_ranks(2)
    def test_ranks_that_disagree_on_split_sizes_break_the_group(self):
        sizes = [1, 3 if self.rank == 0 else 1]
        with self.raises("disagree in all_to_all: rank 0 sent 12 bytes, but .* has 4"):
            dist.all_to_all_single(torch.ones(2), torch.ones(sum(sizes)), [1, 1], sizes)
            self.assertWorks()

    @on_ranks(2)
    def test_abort_and_destroy_end_open_work(self):
        aborted, destroyed = dist.new_group([0, 1]), dist.new_group([0, 1])
        if self.rank == 1:
            return self.hear("done")
        work = dist.barrier(aborted, async_op=True)
        aborted.abort()
        with self.raises("was aborted"):
            work.wait()
        work = dist.irecv(torch.ones(1), 1, destroyed)
        dist.destroy_process_group(destroyed)
        with self.raises("destroyed before a message came"):
            work.wait()
        self.tell("done")

    @on_ranks(2)
    def test_refused_calls_leave_the_group_working(self):
        ones, group = torch.ones, dist.group.WORLD
        # The meta device stands in for a GPU.
        backend = group._get_backend(torch.device("cpu"))
        for cause, call in {
            'CPU tensors.*"nccl".*librccl': lambda: backend.allreduce([ones(1, device="meta")]),
            "BAND cannot reduce .* Float": lambda: dist.all_reduce(ones(1), ReduceOp.BAND),
            "AVG cannot reduce .* Bool": lambda: dist.all_reduce(ones(1).bool(), ReduceOp.AVG),
            "MAX cannot reduce .* ComplexFloat": lambda: dist.reduce(ones(1) * 1j, 0, ReduceOp.MAX),
            "share memory": lambda: dist.all_reduce(ones(1).expand(2)),
            "3 elements, but it needs 4": lambda: dist.all_gather_into_tensor(ones(3), ones(2)),
            "Double and Float": lambda: dist.all_gather_into_tensor(ones(2), ones(1).double()),
            "3 items for 2 ranks": lambda: dist.all_gather([ones(1)] * 3, ones(1)),
            "cannot share equally": lambda: dist.all_to_all_single(ones(3), ones(3)),
            "do not cut up": lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1], [1, 2]),
            "dst is 2, but": lambda: group.send([ones(1)], 2, 0),
            "only be summed": lambda: dist.all_reduce(ones(1).to_sparse(), ReduceOp.MAX),
        }.items():
            with self.assertRaisesRegex(ValueError, cause):
                call()
        self.assertWorks()

    @on_ranks(1, joins=False)
    def test_another_pytorch_is_refused(self):
        torch.__version__ = "2.99.0"
        with self.assertRaisesRegex(ImportError, "built for PyTorch .*, but this is 2.99.0"):
            self.join()


if __name__ == "__main__":
    # The names that PyTorch 2.14 deprecates are the only ones that 2.10 has.
    unittest.main(warnings="ignore")
