"""Libraries that Riser loads at run time: where it finds them, and when they do not load."""

import json
import shutil
import sys
import sysconfig
import unittest
import venv
from pathlib import Path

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
LEGACY_IPC_FAILS = """
char* getenv(const char*);
void* dlsym(void*, const char*);
int hipIpcGetMemHandle(void* handle, void* memory) {
  const char* legacy = getenv("HSA_ENABLE_IPC_MODE_LEGACY");
  int (*real)(void*, void*) = dlsym((void*)-1, "hipIpcGetMemHandle");
  return legacy && *legacy == '0' ? real(handle, memory) : 1;
}
"""
MODE_AFTER_LOADING = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1])
os.system("echo $HSA_ENABLE_IPC_MODE_LEGACY")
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


class Runtimes(DoctorTest):
    def transports(self, **variables):
        result = self.riser(*ALL_REDUCE, "--json", program=PERF, RISER_VGPU="p2p:2", **variables)
        report = json.loads(result.stdout)
        return report["backend"], report["rows"][0]["transports"]

    def test_one_that_lives_only_in_the_active_python_environment(self):
        for file in ("torch/lib/libamdhip64.so", "_rocm_sdk_core/lib/libamdhip64.so.7"):
            with self.subTest(file):
                home = self.scratch / Path(file).parts[0]
                venv.create(home, symlinks=True)
                site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": home}))
                for folder in (site / "torch", (site / file).parent):
                    folder.mkdir(parents=True, exist_ok=True)
                (site / "torch/__init__.py").touch()
                shutil.copy(PREFIX / "lib/riser/vgpu/libamdhip64.so.6", site / file)
                active = {"PATH": home / "bin", "LD_LIBRARY_PATH": ""}
                self.doctor(**active)
                self.expect("cards", "ok", "shows 2 cards")
                self.assertEqual(self.transports(**active), ("virtual", ["p2p"]))

    def test_the_legacy_ipc_mode_is_turned_off_only_where_the_driver_lacks_it(self):
        folder = self.mock_runtime(LEGACY_IPC_FAILS, on_virtual_cards=True)
        variables = {"LD_LIBRARY_PATH": folder, "HWLOC_FSROOT": self.root}
        for mode in ({}, {"HSA_ENABLE_IPC_MODE_LEGACY": 1}):
            self.assertEqual(self.transports(**variables, **mode)[1], ["p2p"])
        load = ("-c", MODE_AFTER_LOADING, PREFIX / "lib/riser/rccl/librccl.so.1")
        self.assertEqual(self.riser(*load, program=sys.executable, **variables).stdout, "0\n")
        self.machine.write("sys/module/amdgpu", version="6.12.12")
        self.assertEqual(self.transports(**variables)[1], ["host"])


if __name__ == "__main__":
    unittest.main()
