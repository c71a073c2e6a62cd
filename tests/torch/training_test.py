"""Training under torchrun follows Gloo's loss curve."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path


class Training(unittest.TestCase):
    def test_losses_follow_gloo(self):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        settings = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_CONF_FILE": "none", "OMP_NUM_THREADS": "1"}
        result = subprocess.run(
            [*torchrun, *loopback, Path(__file__).with_name("train.py")],
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        curves = json.loads(result.stdout)
        self.assertEqual(len(curves), 5)
        for name, curve in curves.items():
            with self.subTest(name):
                self.assertLess(curve["riser"][-1], curve["riser"][0] / 2)
                self.assertEqual(len(curve["riser"]), len(curve["gloo"]))
                for ours, theirs in zip(curve["riser"], curve["gloo"]):
                    self.assertAlmostEqual(ours, theirs, delta=1e-4)


if __name__ == "__main__":
    unittest.main()
