"""Libraries that Riser loads at run time, when they are present but do not load."""

import sys
import unittest

from doctor import DoctorTest
from program import PREFIX, virtual

PERF = PREFIX / "bin/riser-perf"
ALL_REDUCE = ("allreduce", "--ranks", 2, "-e", 8)
START_ALL = """
import ctypes, sys
rccl = ctypes.CDLL(sys.argv[1])
rccl.ncclGetLastError.restype = ctypes.c_char_p
result = rccl.ncclCommInitAll((ctypes.c_void_p * 2)(), 2, None)
print(result, rccl.ncclGetLastError(None).decode(), end="")
"""


class BrokenLibraries(DoctorTest):
    def lacking_a_dependency(self, name):
        self.mock_library("libgone.so", "int gone;")
        self.mock_library(name, "", "-Wl,--no-as-needed", f"-L{self.scratch}", "-lgone")
        (self.scratch / "libgone.so").unlink()
        return self.scratch

    def test_a_hip_runtime_makes_no_host_ranks(self):
        load = ("-c", START_ALL, PREFIX / "lib/riser/rccl/librccl.so.1")
        folder = self.lacking_a_dependency("libamdhip64.so.7")
        output = self.riser(*load, program=sys.executable, LD_LIBRARY_PATH=folder).stdout
        self.assertRegex(output, "^1 .*libamdhip64.so.7.*libgone.so: cannot open shared object")
        output = self.riser(
            *load, program=sys.executable, LD_LIBRARY_PATH=folder, RISER_DEVICE="host"
        ).stdout
        self.assertEqual(output, "0 ")

    def test_each_way_in_which_a_hip_runtime_fails_is_named(self):
        runtime = self.scratch / "libamdhip64.so.7"
        for spoil, cause in (
            (lambda: self.lacking_a_dependency(runtime.name), "libgone.so: cannot open"),
            (runtime.touch, "file too short"),
            (lambda: runtime.symlink_to("absent"), "No such file"),
            (
                lambda: self.mock_runtime("int lost(void); int f(void) { return lost(); }"),
                "undefined symbol: lost",
            ),
        ):
            with self.subTest(cause):
                runtime.unlink(missing_ok=True)
                spoil()
                result = self.riser(
                    *ALL_REDUCE, program=PERF, status=1, LD_LIBRARY_PATH=self.scratch
                )
                self.assertIn(cause, result.stderr)
                self.doctor(LD_LIBRARY_PATH=self.scratch)
                self.expect("runtime", "error", cause)

    def test_folders_that_cannot_be_searched_hold_no_runtime(self):
        (self.scratch / "closed").mkdir(mode=0)
        (self.scratch / "file").touch()
        folders = f"{self.scratch}/closed:{self.scratch}/file:{virtual(None)['LD_LIBRARY_PATH']}"
        self.assertEqual(self.doctor(LD_LIBRARY_PATH=folders), "ok")

    def test_hwloc_and_libibverbs_are_named_with_the_loaders_message(self):
        self.lacking_a_dependency("libhwloc.so.15")
        folder = self.lacking_a_dependency("libibverbs.so.1")
        (self.root / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
        self.doctor(LD_LIBRARY_PATH=f"{folder}:{virtual(None)['LD_LIBRARY_PATH']}")
        self.expect("hwloc", "warning", "libgone.so")
        self.expect("rdma", "warning", "libgone.so")
        variables = {"LD_LIBRARY_PATH": folder, "RISER_DEVICE": "host"}
        result = self.riser(*ALL_REDUCE, program=PERF, **variables)
        self.assertRegex(result.stderr, "WARN libhwloc.so.15 is present.*libgone.so")


if __name__ == "__main__":
    unittest.main()
