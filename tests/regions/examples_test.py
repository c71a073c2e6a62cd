"""The examples on virtual cards and host ranks. RISER_EXAMPLES names their folder."""

import os
import re
import subprocess
import unittest
from pathlib import Path

FOLDER = Path(os.environ["RISER_EXAMPLES"])
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("RISER_", "NCCL_", "HIP_"))
}
CLEAN["NCCL_CONF_FILE"] = "none"


class Examples(unittest.TestCase):
    def run_example(self, name, cards):
        result = subprocess.run(
            [FOLDER / name],
            env={**CLEAN, "RISER_VGPU": cards},
            capture_output=True,
            text=True,
            timeout=250,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("cards" if cards else "host ranks", result.stdout)
        return result.stdout

    def test_stencil(self):
        for cards in ["p2p:4", "no-p2p:3", "one-way-p2p:3", "mixed:4", "p2p:2", "p2p:1", ""]:
            with self.subTest(cards):
                self.assertIn("bit for bit", self.run_example("stencil", cards))

    def test_embedding_on_host_ranks(self):
        self.assertIn("every lookup is right", self.run_example("embedding", ""))

    def test_embedding_moves_under_a_tenth_of_the_bytes(self):
        for cards in ["p2p:4", "no-p2p:4"]:
            with self.subTest(cards):
                output = self.run_example("embedding", cards)
                uncached, cached = re.search(r"(\d+) uncached, (\d+) cached", output).groups()
                self.assertLess(10 * int(cached), int(uncached))


if __name__ == "__main__":
    unittest.main()
