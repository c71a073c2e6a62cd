"""`riser tune`, and what the library makes of its profile."""

import json
import os
import pty
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

import machines
from program import CLEAN, PREFIX, RISER, SOURCE, ProgramTest, virtual

PROFILE_V1 = SOURCE / "tests/topology/fixtures/synthetic-profile-v1.json"
HOST = {"RISER_DEVICE": "host"}


class TuneTest(ProgramTest):
    def perf(self, *arguments, **variables):
        """The algorithm of each size from 8 B to 32 KiB, and what was logged."""
        arguments = (
            "allreduce",
            "--ranks",
            2,
            "-b",
            8,
            "-e",
            "32K",
            "-f",
            64,
            "--json",
            *arguments,
        )
        result = self.riser(*arguments, program=PREFIX / "bin/riser-perf", **variables)
        return [row["algorithm"] for row in json.loads(result.stdout)["rows"]], result.stderr

    def stored(self):
        return sorted((self.scratch / ".cache/riser").iterdir())


class Tuning(TuneTest):
    def test_host_ranks_get_a_profile_that_the_library_follows(self):
        text = self.riser("tune", "-e", "16K", **HOST).stdout
        self.assertRegex(text, r"rank 0 +- +[\d.e-]+ host\n +rank 1 +[\d.e-]+ host +-\n")
        (file,) = self.stored()
        profile = json.loads(file.read_text())
        self.assertEqual((profile["format"], profile["version"]), ("riser-profile", 1))
        self.assertEqual(len(profile["algorithms"]), 8)
        ranges = profile["algorithms"]["allreduce"]
        expected = [
            [each["algorithm"] for each in ranges if each["from_bytes"] <= size][-1]
            for size in (8, 512, 32768)
        ]
        algorithms, log = self.perf(NCCL_DEBUG="INFO", **HOST)
        self.assertEqual(algorithms, expected)
        self.assertEqual(log.count("using the tuning profile"), 1)

        self.riser("tune", "-e", "1K", "--ranks", 3, **HOST)
        self.assertEqual(len(self.stored()), 2)

    def test_the_profile_does_not_keep_to_what_this_shell_forces(self):
        forced = {"NCCL_ALGO": "tree", "NCCL_PROTO": "Simple", **HOST}
        profile = json.loads(self.riser("tune", "-e", "1K", "--json", **forced).stdout)
        ways = {each["way"] for each in profile["timings"] if each["collective"] == "allreduce"}
        self.assertTrue(any(way.startswith("oneshot") for way in ways), ways)

    def test_cards(self):
        cards = virtual("mixed:3")
        profile = json.loads(self.riser("tune", "-e", "4K", "--json", **cards).stdout)
        transports = [path["transport"] for path in profile["paths"]]
        self.assertEqual(transports, ["p2p", "host", "p2p", "host", "host", "host"])
        self.assertTrue(all(path["gbs"] > 0 for path in profile["paths"]))
        for ranges in profile["algorithms"].values():
            self.assertEqual(ranges[-1]["protocol"], "Simple")
        topo = json.loads(self.riser("topo", "--json", **cards).stdout)
        self.assertTrue(topo["tuned"])
        self.assertEqual(topo["algorithms"], profile["algorithms"])
        changed = self.riser("topo", "--json", **virtual("p2p:3"))
        self.assertFalse(json.loads(changed.stdout)["tuned"])
        self.assertIn("is stale", changed.stderr)

    def test_a_network_transport_is_measured_and_replaces_no_profile(self):
        file = self.scratch / "profile"
        file.write_text("the old one")
        result = self.riser("tune", "-e", "1K", RISER_TRANSPORT="tcp", RISER_PROFILE=file, **HOST)
        self.assertRegex(result.stdout, r"rank 0 +- +[\d.e-]+ tcp\n")
        self.assertIn("Nothing is stored", result.stderr)
        self.assertEqual(file.read_text(), "the old one")

    def test_a_terminal_gets_a_progress_bar(self):
        terminal, program_side = pty.openpty()
        self.addCleanup(os.close, terminal)
        variables = {**CLEAN, **HOST, "RISER_PROFILE": "none"}
        with subprocess.Popen(
            [RISER, "tune", "-e", "1K"],
            env=variables,
            stdout=subprocess.DEVNULL,
            stderr=program_side,
        ) as process:
            os.close(program_side)
            shown = b""
            while b"Nothing is stored" not in shown:
                shown += os.read(terminal, 4096)
        self.assertEqual(process.returncode, 0)
        self.assertRegex(shown, rb"\[\.+\] +0% rank 0 to rank 1[\s\S]*\[#+\.+\] +9\d% ")

    def test_a_reader_never_sees_half_a_profile(self):
        file = self.scratch / "profile"
        file.write_text("the old one")
        link = self.scratch / "link"
        link.symlink_to(file)
        with file.open() as reader:
            self.riser("tune", "-e", "1K", RISER_PROFILE=link, **HOST)
            self.assertEqual(reader.read(), "the old one")
        self.assertEqual(json.loads(file.read_text())["version"], 1)
        self.assertEqual(sorted(self.scratch.iterdir()), [link, file])

    def test_refusals(self):
        self.assertIn("needs 2 cards", self.riser("tune", status=1, **virtual("p2p:1")).stderr)
        self.riser("tune", "--ranks", 1, status=2)
        result = self.riser("tune", "-e", "1K", status=1, RISER_PROFILE="/dev/null/profile", **HOST)
        self.assertIn("cannot write /dev/null/profile", result.stderr)
        self.assertIn("allreduce", result.stdout)


class Profiles(TuneTest):
    """The sample of version 1 is for two virtual cards here, and differs from the model."""

    def setUp(self):
        super().setUp()
        self.machine = machines.two_slots(self.scratch / "machine")

    def on_cards(self, profile, *arguments, rig="p2p", **variables):
        variables = {"HWLOC_FSROOT": self.machine.root, "RISER_PROFILE": profile, **variables}
        return self.perf("--virtual", rig, *arguments, **variables)

    def ignored(self, profile, cause, **options):
        algorithms, log = self.on_cards(profile, **options)
        self.assertEqual(algorithms, ["oneshot"] * 3)
        self.assertRegex(log, f"ignoring the tuning profile: .*{cause}.*riser tune")
        self.assertEqual(log.count("ignoring"), 1)

    def test_version_1_still_steers(self):
        self.assertEqual(self.on_cards(PROFILE_V1), (["tree", "ring", "twoshot"], ""))

    def test_version_1_is_still_found_by_its_name(self):
        folder = self.scratch / "cache/riser"
        folder.mkdir(parents=True)
        (folder / "profile-f94cdd7fc21f1771.json").write_bytes(PROFILE_V1.read_bytes())
        self.assertEqual(self.on_cards("", XDG_CACHE_HOME=folder.parent)[0][0], "tree")
        self.assertEqual(self.on_cards("None", XDG_CACHE_HOME=folder.parent), (["oneshot"] * 3, ""))

    def test_settings_come_first(self):
        self.assertEqual(self.on_cards(PROFILE_V1, "--algo", "ring")[0], ["ring"] * 3)
        self.assertEqual(
            self.on_cards(PROFILE_V1, NCCL_ALGO="^ring")[0], ["tree", "oneshot", "twoshot"]
        )

    def transports(self, profile, **variables):
        """What allreduces of 8 B, 512 B and 32 KiB go over."""
        arguments = ("allreduce", "--virtual", "p2p", "--ranks", 2, "-e", "32K", "-f", 64, "--json")
        variables.update(HWLOC_FSROOT=self.machine.root, RISER_PROFILE=profile)
        result = self.riser(*arguments, program=PREFIX / "bin/riser-perf", **variables)
        return ["+".join(row["transports"]) for row in json.loads(result.stdout)["rows"]]

    def test_copy_engines_are_turned_on_unless_a_setting_rules_them_out(self):
        profile = {**json.loads(PROFILE_V1.read_text()), "copy_engine_from_bytes": 4096}
        (self.scratch / "profile").write_text(json.dumps(profile))
        self.assertEqual(self.transports("profile"), ["p2p", "p2p", "host"])
        self.assertEqual(
            self.transports("profile", RISER_COPY_ENGINE_FROM=512), ["p2p", "host", "host"]
        )
        for setting in (
            {"RISER_COPY_ENGINE_FROM": "never"},
            {"RISER_TRANSPORT": "p2p"},
            {"NCCL_ALGO": "ring"},
        ):
            self.assertEqual(self.transports("profile", **setting), ["p2p"] * 3)
        variables = {"HWLOC_FSROOT": self.machine.root, **virtual("p2p:2")}
        shown = self.riser("topo", RISER_PROFILE="profile", **variables).stdout
        self.assertIn("Copy engines take eager allreduces from 4 KiB.", shown)
        shown = self.riser("topo", RISER_PROFILE=PROFILE_V1, **variables).stdout
        self.assertNotIn("Copy engines", shown)

    def test_all_ranks_follow_rank_0(self):
        for profiles, expected in (
            ((PROFILE_V1, "none"), "tree"),
            (("none", PROFILE_V1), "oneshot"),
        ):
            shared = {"WORLD_SIZE": 2, "MASTER_PORT": 29500, "TORCHELASTIC_RUN_ID": os.getpid()}
            with ThreadPoolExecutor() as pool:
                ranks = [
                    pool.submit(self.run_rank, RANK=rank, RISER_PROFILE=profile, **shared)
                    for rank, profile in enumerate(profiles)
                ]
            self.assertEqual(json.loads(ranks[0].result())["rows"][0]["algorithm"], expected)
            ranks[1].result()

    def run_rank(self, **variables):
        arguments = ("allreduce", "--virtual", "p2p", "-e", 8, "--json")
        variables.update(HWLOC_FSROOT=self.machine.root, program=PREFIX / "bin/riser-perf")
        return self.riser(*arguments, prepare=None, **variables).stdout

    def test_other_hardware_makes_it_stale(self):
        self.ignored(PROFILE_V1, "stale.*p2p to.*no p2p", rig="no-p2p")
        node = self.machine.root / machines.KFD / "2/properties"
        node.write_text(node.read_text().replace("110000", "120001"))
        self.ignored(PROFILE_V1, "stale.*gfx1100.*gfx1201")
        self.machine.link("00:01.2", "max", 4, 16)
        self.ignored(PROFILE_V1, "stale.*Gen4 x16.*Gen4 x4")

    def test_a_damaged_one_is_ignored(self):
        text = PROFILE_V1.read_text()
        for content, cause in (
            ("", "empty"),
            (text[:200], "truncated"),
            (text.replace('"version": 1', '"version": 2'), "newer Riser"),
            (text.replace('"ring"', '"spiral"'), "spiral"),
            (text.replace('"from_bytes": 0', '"from_bytes": -1'), "must start at 0"),
            (text.replace("{", '{"copy_engine_from_bytes": -1,', 1), "is no size"),
        ):
            (self.scratch / "profile").write_text(content)
            self.ignored("profile", cause)
        self.ignored("absent", "No such file")
        os.mkfifo(self.scratch / "pipe")
        self.ignored("pipe", "not a plain file")


if __name__ == "__main__":
    unittest.main()
