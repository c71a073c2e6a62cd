"""What the tools show of a calibration, and jobs that calibrate at once."""

import json
import unittest
from concurrent.futures import ThreadPoolExecutor

from program import PREFIX, ProgramTest, virtual


class Calibration(ProgramTest):
    def start(self, rig, **variables):
        """The row of an allreduce of 1 MiB on two cards, and what was logged."""
        arguments = ("allreduce", "--virtual", rig, "--ranks", 2, "-b", "1M", "--json")
        result = self.riser(*arguments, program=PREFIX / "bin/riser-perf", **variables)
        return json.loads(result.stdout)["rows"][0], result.stderr

    def stored(self):
        return [json.loads(file.read_text()) for file in self.scratch.glob(".cache/riser/*.json")]

    def test_topo_shows_what_was_measured_and_chosen(self):
        self.assertEqual(self.start("slow-p2p")[0]["transports"], ["host"])
        text = self.riser("topo", **virtual("slow-p2p:2")).stdout
        self.assertIn("the calibration found host memory faster", text)
        self.assertRegex(text, r"allreduce of 16384 B: p2p oneshot \(LL\) [\d.]+ us, host oneshot")
        shown = json.loads(self.riser("topo", "--json", **virtual("slow-p2p:2")).stdout)
        (profile,) = self.stored()
        self.assertEqual(shown["algorithms"]["allreduce"], profile["algorithms"]["allreduce"])

    def test_a_forced_transport_has_a_calibration_of_its_own(self):
        self.start("slow-p2p")
        self.assertEqual(self.start("slow-p2p", RISER_TRANSPORT="p2p")[0]["transports"], ["p2p"])
        self.assertEqual(self.start("slow-p2p")[0]["transports"], ["host"])
        self.assertEqual(len(self.stored()), 2)

    def test_copy_engines_are_taken_where_kernels_are_slow(self):
        by_copies = self.start("slow-host")[0]
        by_kernels = self.start("slow-host", RISER_COPY_ENGINE_FROM="never")[0]
        self.assertLess(by_copies["time_us"], by_kernels["time_us"] / 2)

    def test_two_jobs_at_once_leave_one_whole_profile(self):
        with ThreadPoolExecutor() as pool:
            jobs = list(pool.map(lambda _: self.start("slow-p2p", prepare=None), range(2)))
        self.assertEqual([(row["transports"], log) for row, log in jobs], [(["host"], "")] * 2)
        self.assertEqual([profile["prefers_host"] for profile in self.stored()], [True])

    def test_a_read_only_home(self):
        self.scratch.chmod(0o555)
        self.addCleanup(self.scratch.chmod, 0o755)
        row, log = self.start("slow-p2p")
        self.assertEqual((row["transports"], log), (["host"], ""))

    def test_tune_overrules_it_and_the_doctor_makes_none(self):
        self.riser("doctor", status=None, **virtual("slow-p2p:2"))
        self.assertEqual(self.stored(), [])
        self.assertEqual(self.start("fast-p2p")[0]["transports"], ["p2p"])
        self.riser("tune", "-e", "16K", **virtual("slow-p2p:2"))
        self.assertEqual(self.start("fast-p2p")[0]["transports"], ["host"])


if __name__ == "__main__":
    unittest.main()
