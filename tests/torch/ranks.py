"""Runs a test's body in forked ranks, so that PyTorch is imported only once."""

import functools
import multiprocessing
import os
import signal
import tempfile
import unittest
from datetime import timedelta

import riser  # noqa: F401
import torch
import torch.distributed as dist

TIMEOUT_SECONDS = 120

os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
os.environ["NCCL_CONF_FILE"] = "none"
torch.set_num_threads(1)


def _run_rank(body, test, rank, size, store, joins):
    signal.alarm(2 * TIMEOUT_SECONDS)
    test.rank, test.size = rank, size
    test.store = dist.FileStore(store, -1)
    if joins:
        test.join()
    body(test)
    if dist.is_initialized():
        dist.destroy_process_group()


def on_ranks(size, joins=True, killed=None):
    def decorate(body):
        @functools.wraps(body)
        def run(test):
            context = multiprocessing.get_context("fork")
            with tempfile.TemporaryDirectory() as folder:
                processes = [
                    context.Process(
                        target=_run_rank, args=(body, test, rank, size, f"{folder}/store", joins)
                    )
                    for rank in range(size)
                ]
                for process in processes:
                    process.start()
                for process in processes:
                    process.join()
            expected = [-signal.SIGKILL if rank == killed else 0 for rank in range(size)]
            test.assertEqual([process.exitcode for process in processes], expected)

        return run

    return decorate


class RanksTest(unittest.TestCase):
    def join(self, backend="riser", seconds=TIMEOUT_SECONDS):
        dist.init_process_group(
            backend,
            store=self.store,
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=seconds),
        )

    def tell(self, event, text=""):
        """With hear(), orders the ranks without the backend."""
        self.store.set(f"event/{event}", text)

    def hear(self, event):
        return self.store.get(f"event/{event}").decode()

    def raises(self, pattern):
        return self.assertRaisesRegex(dist.DistBackendError, pattern)

    def assertSame(self, actual, expected):
        if isinstance(expected, list):
            self.assertEqual(len(actual), len(expected))
            for pair in zip(actual, expected):
                self.assertSame(*pair)
            return
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        self.assertTrue(torch.equal(actual, expected), f"{actual} is not {expected}")

    def assertWorks(self, group=None):
        total = torch.ones(1)
        dist.all_reduce(total, group=group)
        self.assertEqual(total.item(), dist.get_world_size(group))
