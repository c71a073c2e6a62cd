"""Kills or ends a rank at a random moment while new groups are made. Each round has a seed."""

import fcntl
import os
import random
import signal
import threading
import time
import unittest

import torch.distributed as dist
from ranks import RanksTest, on_ranks

FIRST_SEED = int(os.environ.get("RISER_CHAOS_SEED", "1"))
ROUNDS = int(os.environ.get("RISER_CHAOS_ROUNDS", "8"))


def _strike(kills, store):
    # A process that ends while it writes to a FileStore tears it, and PyTorch then hangs in any
    # reader, whatever the backend. Writers hold this lock.
    fcntl.flock(os.open(store, os.O_RDONLY), fcntl.LOCK_EX)
    if kills:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _play(test, seed):
    draw = random.Random(seed)
    size = draw.randint(2, 4)
    victim, kills = draw.randrange(size), draw.random() < 0.7
    moment = 0.1 * 0.001 ** draw.random()

    def make_groups(test):
        while True:
            group = dist.new_group(list(range(size)))
            test.assertWorks(group)
            dist.destroy_process_group(group)

    def body(test):
        test.join()
        if test.rank == victim:
            for rank in set(range(size)) - {victim}:
                test.hear(f"joined {rank}")
            threading.Timer(moment, _strike, [kills, test.store.path]).start()
        else:
            test.tell(f"joined {test.rank}")
        cause = rf"rank {victim} (died|\(process \d+\)[^;]* {'killed' if kills else 'exited'})"
        started = time.monotonic()
        with test.assertRaisesRegex(dist.DistBackendError, cause):
            make_groups(test)
        test.assertLess(time.monotonic() - started, 60, "the group's timeout is longer")
        # A survivor that ended first would be a second cause.
        test.tell(f"failed {test.rank}")
        for rank in set(range(size)) - {victim}:
            test.hear(f"failed {rank}")

    on_ranks(size, joins=False, killed=victim if kills else None)(body)(test)


class Chaos(RanksTest):
    def test_every_survivor_names_the_victim(self):
        for seed in range(FIRST_SEED, FIRST_SEED + ROUNDS):
            with self.subTest(RISER_CHAOS_SEED=seed):
                _play(self, seed)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
