"""Runs on Riser every test that PyTorch's own distributed_test would run on Gloo with CPU tensors.

BACKEND=gloo runs them on Gloo, for comparison. The arguments are unittest's, such as -k.
"""

import importlib
import logging
import multiprocessing
import os
import sys
import time
import types
import unittest
from unittest import mock

import ranks  # noqa: F401

BACKEND = os.environ.get("BACKEND", "riser")
RANKS = 4
MANY_RANKS = 8
POLL_SECONDS = 0.005
EXCLUDED = {
    "test_ddp_logging_data_cpu": 'DDP logs the name of every backend outside PyTorch as "custom"',
}


def on_many_ranks(test):
    test.ranks = MANY_RANKS
    return test


def import_suite():
    # Debian and conda-forge lack this package. The suite takes only a base class from it, and calls
    # none of the assertions that it adds.
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    common = importlib.import_module("torch.testing._internal.common_distributed")
    common.logger.setLevel(logging.WARNING)
    # These would start the ranks, only to skip in them.
    common.skip_if_no_gpu = unittest.skip("it needs a GPU")
    common.skip_if_lt_x_gpu = lambda _: common.skip_if_no_gpu
    common.skip_if_small_worldsize = on_many_ranks

    # The suite picks its tests by the backend's name while it is imported.
    os.environ.update(BACKEND="gloo", INIT_METHOD="file://", WORLD_SIZE=str(RANKS))
    suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    os.environ["BACKEND"] = suite.BACKEND = BACKEND
    suite.PROFILING_SUPPORTED_BACKENDS.append(BACKEND)
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(BACKEND)
    return suite


def polling_often():
    """The suite's own waits for its processes look only ten times a second."""
    return mock.patch("time.sleep", lambda _, sleep=time.sleep: sleep(POLL_SECONDS))


suite = import_suite()


class Upstream(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        name = self._testMethodName
        if BACKEND == "riser" and name in EXCLUDED:
            self.skipTest(f"excluded: {EXCLUDED[name]}")
        super().setUp()
        os.environ["WORLD_SIZE"] = str(getattr(getattr(self, name), "ranks", RANKS))
        suite.INIT_METHOD = os.environ["INIT_METHOD"]
        # Forked ranks need not import PyTorch again.
        self._start_processes(multiprocessing.get_context("fork").Process)

    def _barrier(self, *arguments, **options):
        with polling_often():
            super()._barrier(*arguments, **options)

    def _join_processes(self, test):
        with polling_often():
            super()._join_processes(test)

    def _test_accumulate_gradients_no_sync(self, *arguments, **options):
        # It takes the name to mean CPU tensors. The group is already made.
        with mock.patch.object(suite, "BACKEND", "gloo"):
            super()._test_accumulate_gradients_no_sync(*arguments, **options)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
