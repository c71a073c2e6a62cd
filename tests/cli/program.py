"""Runs the program that RISER_CLI names, away from the caller's settings and files."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

RISER = Path(os.environ["RISER_CLI"])
PREFIX = RISER.parent.parent
SOURCE = Path(__file__).resolve().parents[2]
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("RISER_", "NCCL_", "HIP_", "HSA_", "ROCR_", "HWLOC_", "PYTHON", "XDG_"))
}


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="riser cli ")
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name).resolve()

    def riser(self, *arguments, status=0, program=RISER, **variables):
        """A status of None accepts any."""
        result = subprocess.run(
            [program, *map(str, arguments)],
            env={**CLEAN, "HOME": str(self.scratch), **{k: str(v) for k, v in variables.items()}},
            cwd=self.scratch,
            capture_output=True,
            encoding="utf-8",
            timeout=280,
        )
        if status is not None:
            self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result
