"""`riser run`, on mock PyTorches and on programs that find RCCL in each other way."""

import os
import signal
import subprocess
import sys
import unittest

from mock_pytorch import ORIGINAL_VERSION, PyTorchTest, rccl, snapshot
from program import CLEAN, RISER

NOT_LOADED, NOT_CALLED = "no process loaded Riser", "no process made a collective call"
SUM = """
int ncclCommInitAll(), ncclAllReduce(), ncclCommDestroy(), printf(const char*, ...);
int main(void) {
  void* comm;
  int value = 5, sum = 0;
  if (ncclCommInitAll(&comm, 1, 0L) || ncclAllReduce(&value, &sum, 1L, 2, 0, comm, 0L)) return 1;
  printf("%d", sum);
  return ncclCommDestroy(comm);
}
"""
# As vLLM does, and then by the other names, from a thread.
OPEN_BY_NAME = """
import ctypes, sys, threading
def show():
    for name in sys.argv[1:]:
        function, version = ctypes.CDLL(name).ncclGetVersion, ctypes.c_int()
        function(ctypes.byref(version))
        print(version.value > 20000, ctypes.cast(function, ctypes.c_void_p).value)
threading.Thread(target=show).start()
"""


class Run(PyTorchTest):
    def run_on_riser(self, *command, **options):
        return self.riser("run", "--", *command, TMPDIR=self.scratch, **options)

    def expect_riser(self, **variables):
        before = snapshot(self.scratch), sorted(self.scratch.iterdir())
        result = self.run_on_riser(*self.print_version(), **variables)
        self.assertGreater(int(result.stdout), 20000)
        self.assertIn(NOT_CALLED, result.stderr)
        self.assertEqual((snapshot(self.scratch), sorted(self.scratch.iterdir())), before)
        self.assertEqual(self.version(), ORIGINAL_VERSION)

    def test_every_layout_of_pytorch_keeps_what_its_rccl_brings(self):
        for file in (
            "torch/lib/librccl.so",
            "torch.libs/librccl-0a1b2c3d.so.1.0.60400",
            "_rocm_sdk_libraries_gfx110X_all/lib/librccl.so.1",
        ):
            with self.subTest(file):
                self.make_with_smi(file)
                self.expect_riser()
        rocm = self.make_on_system_rocm()
        self.expect_riser()
        self.expect_riser(LD_LIBRARY_PATH=rocm)

    def test_all_names_lead_to_one_copy(self):
        self.make_with_smi()
        names = [self.file, "librccl.so.1", "librccl.so"]
        for order in (names, names[::-1]):
            lines = self.run_on_riser(
                sys.executable, "-c", OPEN_BY_NAME, *order
            ).stdout.splitlines()
            self.assertEqual(lines, [lines[0]] * len(names))
            self.assertRegex(lines[0], "^True")

    def test_a_linked_program_needs_no_rccl_and_may_be_a_grandchild(self):
        command = [os.environ["CXX"], "-w", "-xc", "-std=gnu11", "-", "-xnone", "-o", "sum"]
        stub = "int ncclCommInitAll(){} int ncclAllReduce(){} int ncclCommDestroy(){}"
        self.mock_library("stub.so", stub, "-Wl,-soname,librccl.so.1")
        subprocess.run([*command, "stub.so"], input=SUM, text=True, check=True, cwd=self.scratch)
        result = self.run_on_riser("sh", "-c", "./sum; exit 7", status=7, RISER_DEVICE="host")
        self.assertEqual((result.stdout, result.stderr), ("5", ""))

    def test_a_plugin_is_left_alone(self):
        plugin = self.scratch / "librccl-net.so"
        plugin.write_bytes(rccl(plugin.name).read_bytes())
        result = self.run_on_riser(sys.executable, "-c", OPEN_BY_NAME, plugin)
        self.assertRegex(result.stdout, "^False")
        self.assertIn(NOT_LOADED, result.stderr)

    def test_words_and_statuses_pass_through(self):
        words = ["--help", "--", "a b", ""]
        self.assertEqual(self.riser("run", "printf", "%s|", *words).stdout, "--help|--|a b||")
        self.run_on_riser("sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
        self.assertEqual(
            self.run_on_riser("absent", status=127).stderr,
            "riser: cannot run absent: No such file or directory\n",
        )
        self.assertIn("usage", self.riser("run", "--", status=2).stderr)
        self.assertIn("COMMAND", self.riser("run", "--help").stdout)

    def test_a_signal_reaches_the_program(self):
        waiter = "import signal, time; signal.signal(15, lambda *_: exit(9)); print(flush=True)"
        command = [RISER, "run", "--", sys.executable, "-c", waiter + "; time.sleep(200)"]
        with subprocess.Popen(command, env=CLEAN, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.terminate()
        self.assertEqual(process.returncode, 9)

    def test_riser_perf_is_a_command_too(self):
        result = self.riser("perf", "allreduce", "-e", 8, RISER_DEVICE="host")
        self.assertIn("riser-perf allreduce: 2 ranks", result.stdout)
        self.assertIn("--minbytes", self.riser("perf", "--help").stdout)


if __name__ == "__main__":
    unittest.main()
