"""RCCL's settings files, in the library and the tools. Each run has an /etc of its own."""

import json
import os
import subprocess
import unittest

from doctor import DoctorTest
from program import PREFIX, RISER, virtual

UNSHARE = ["unshare", "--map-root-user", "--mount"]
ALL_REDUCE = ("allreduce", "--ranks", 2, "--virtual", "p2p", "-e", 8, "--json")
# The loader and the shell need nothing from /etc.
WITH_OWN_ETC = 'mount --no-mtab --bind etc /etc && exec "$@"'


class ConfFiles(DoctorTest):
    def setUp(self):
        super().setUp()
        if subprocess.run([*UNSHARE, "true"], check=False).returncode != 0:
            self.assertNotEqual(os.environ.get("CI"), "true", "there are no user namespaces")
            self.skipTest("there are no user namespaces")
        for folder in ("etc", "home"):
            (self.scratch / folder).mkdir()
        (self.scratch / "etc/passwd").write_text(f"root:x:0:0::{self.scratch}/home:/bin/sh\n")
        self.system = self.scratch / "etc/rccl.conf"
        self.user = self.scratch / "home/.rccl.conf"
        self.named = self.scratch / "my.conf"

    def riser(self, *arguments, program=RISER, **options):
        command = [*UNSHARE[1:], "sh", "-c", WITH_OWN_ETC, "sh", program, *arguments]
        return super().riser(*command, program=UNSHARE[0], **{"NCCL_CONF_FILE": "", **options})

    def perf(self, **options):
        return self.riser(*ALL_REDUCE, program=PREFIX / "bin/riser-perf", **options)

    def choices(self, **variables):
        row = json.loads(self.perf(**variables).stdout)["rows"][0]
        return row["transports"], row["algorithm"]

    def test_the_order_is_rccls(self):
        self.assertEqual(self.choices(), (["p2p"], "oneshot"))
        self.system.write_text("NCCL_P2P_DISABLE=1\nNCCL_ALGO=Tree\n")
        self.assertEqual(self.choices(), (["host"], "tree"))
        self.user.write_text("NCCL_ALGO=Ring\n")
        self.assertEqual(self.choices(), (["host"], "ring"))
        self.named.write_text("NCCL_P2P_DISABLE=0\n")
        self.assertEqual(self.choices(NCCL_CONF_FILE=self.named), (["p2p"], "tree"))
        self.assertEqual(self.choices(NCCL_CONF_FILE=os.devnull), (["host"], "tree"))
        self.assertEqual(self.choices(NCCL_P2P_DISABLE=0, NCCL_ALGO=""), (["p2p"], "oneshot"))
        self.assertEqual(self.choices(NCCL_CONF_FILE="none"), (["p2p"], "oneshot"))

    def test_the_log_and_the_drawing_follow_them(self):
        self.user.write_text("NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE=log\nNCCL_P2P_DISABLE=1\n")
        self.assertEqual(self.perf().stderr, "")
        self.assertIn(" INFO ", (self.scratch / "log").read_text())
        topo = json.loads(self.riser("topo", "--json", **virtual("p2p:2")).stdout)
        self.assertEqual([link["transport"] for link in topo["links"]], ["host"] * 2)

    def test_the_doctor_says_where_a_setting_comes_from(self):
        self.system.write_text("NCCL_P2P_DISABLE=1\nHSA_NO_SCRATCH_RECLAIM=1\nRCCL_MSCCL_ENABLE=0")
        self.doctor()
        self.expect("variables", "note", "It is 1 in /etc/rccl.conf.", "NCCL_P2P_DISABLE")
        self.expect("variables", "warning", "no effect", "HSA_NO_SCRATCH_RECLAIM")
        self.assertNotIn("RCCL_MSCCL_ENABLE", json.dumps(self.findings))
        self.user.write_text("NCCL_ALGO Ring")
        self.doctor()
        self.expect("variables", "warning", f"line 1 of {self.user}")

    def test_a_file_that_only_rccl_would_obey_fails_the_start(self):
        os.mkfifo(self.scratch / "pipe")
        (self.scratch / "large").write_text("#" * ((1 << 20) + 1))
        for file, cause in (
            ("pipe", "pipe is not a plain file"),
            ("large", "larger than the limit"),
        ):
            with self.subTest(file):
                self.assertIn(cause, self.perf(status=1, NCCL_CONF_FILE=file).stderr)

    def test_what_rccl_skips_too_gets_a_warning(self):
        self.named.write_text("NCCL_P2P_DISABLE=perhaps")
        (self.scratch / "wide").write_text("NCCL_ALGO=Ring", encoding="utf-16")
        for file, cause in (
            ("absent", "NCCL_CONF_FILE: cannot read absent: No such file"),
            ("home", "Is a directory"),
            ("wide", "UTF-16"),
            ("my.conf", 'NCCL_P2P_DISABLE is "perhaps" in my.conf, but it must be 0 or 1'),
        ):
            with self.subTest(file):
                self.assertRegex(self.perf(NCCL_CONF_FILE=file).stderr, f"WARN .*{cause}.*ignored")


if __name__ == "__main__":
    unittest.main()
