"""Large files of every shape. A quadratic reader would need minutes for each."""

import json
import resource
import unittest

from program import PREFIX, SOURCE, ProgramTest

FIXTURES = SOURCE / "tests/topology/fixtures"
CARDS = 256


def limit_processor_time():
    """Many times what any of these takes, and other programs' load does not count."""
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


class LargeFiles(ProgramTest):
    def setUp(self):
        super().setUp()
        self.report = json.loads((FIXTURES / "synthetic-report-v1.json").read_text())
        self.profile = json.loads((FIXTURES / "synthetic-profile-v1.json").read_text())
        self.machine = self.report["machine"]

    def saved(self, value):
        (self.scratch / "large").write_text(json.dumps(value, separators=(",", ":")))
        return "large"

    def topo(self, *arguments, status=0):
        arguments = ("topo", "--input", self.saved(self.report), *arguments)
        return self.riser(*arguments, status=status, prepare=limit_processor_time)

    def add(self, kind, names):
        like = next(part for part in self.machine["parts"] if part["kind"] == kind)
        self.machine["parts"] += [{**like, "name": name} for name in names]

    def perf(self):
        return self.riser(
            *("allreduce", "--ranks", 2, "-e", 8, "--json"),
            program=PREFIX / "bin/riser-perf",
            prepare=limit_processor_time,
            RISER_DEVICE="host",
            RISER_PROFILE=self.saved(self.profile),
        )

    def test_a_report_with_many_findings(self):
        expected = self.topo().stdout
        self.report["findings"] = [{}] * 500_000
        self.assertEqual(self.topo().stdout, expected)

    def test_a_report_with_many_cards_and_adapters(self):
        self.add("gpu", (f"card{number:03}" for number in range(CARDS - 2)))
        self.add("nic", (f"nic{number:05}" for number in range(10_000)))
        self.machine["kfd"] += [{**self.machine["kfd"][0], "links": []}] * 20_000
        gpus = json.loads(self.topo("--json").stdout)["gpus"]
        self.assertEqual(len({gpu["nic"] for gpu in gpus[2:]}), CARDS - 2)

    def test_a_report_with_many_reasons(self):
        names = [f"card{number:03}" for number in range(CARDS - 2)]
        self.add("gpu", names)
        self.machine["seen_obstacles"] = {a: {b: f"{a}>{b}" for b in names} for a in names}
        self.assertIn(f": {names[-1]}>{names[-2]}\n", self.topo().stdout)

    def test_a_long_name_is_refused(self):
        self.add("nic", ["x" * 257])
        self.assertIn("has over 256 bytes", self.topo(status=1).stderr)

    def test_a_profile_with_many_paths_is_used(self):
        cpu = json.loads(self.riser("topo", "--json").stdout)["cpu"] or ""
        self.profile["hardware"] = [{"name": "host", "facts": cpu}] * 2
        self.profile["paths"] = [{"from": "", "to": "", "transport": "", "gbs": 1}] * 50_000
        self.profile["notes"] = [{}] * 500_000
        choice = {"algorithm": "tree", "protocol": "Simple"}
        longest = [{**choice, "from_bytes": number << 50} for number in range(512)]
        collectives = "allreduce reduce broadcast allgather reducescatter gather scatter alltoall"
        self.profile["algorithms"] = dict.fromkeys(collectives.split(), longest)
        result = self.perf()
        self.assertEqual(result.stderr, "")
        self.assertEqual(json.loads(result.stdout)["rows"][0]["algorithm"], "tree")
        longest.append({**choice, "from_bytes": 1 << 60})
        self.assertIn("has over 512 ranges", self.perf().stderr)


if __name__ == "__main__":
    unittest.main()
