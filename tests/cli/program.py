"""Runs the program that RISER_CLI names, away from the caller's settings and files."""

import ctypes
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
    and name != "CUDA_VISIBLE_DEVICES"
}
CLEAN["NCCL_SOCKET_IFNAME"] = "lo"
CLEAN["NCCL_CONF_FILE"] = "none"


def virtual(rig, **variables):
    """Virtual cards, or for None, a runtime without cards, whatever this machine has."""
    cards = {"RISER_VGPU": rig} if rig else {}
    return {"LD_LIBRARY_PATH": PREFIX / "lib/riser/vgpu", **cards, **variables}


def obey_permissions():
    """Takes from root, in the program about to start, the power to read any file."""
    drop_capability, override_permissions, read_anything = 24, 1, 2
    for capability in (override_permissions, read_anything):
        ctypes.CDLL(None).prctl(drop_capability, capability, 0, 0, 0)


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="riser cli ")
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name).resolve()

    def mock_library(self, name, source, *options):
        command = [os.environ["CXX"], "-shared", "-fPIC", "-w", "-xc", "-std=gnu11", "-", "-xnone"]
        command += ["-o", self.scratch / name, *options]
        subprocess.run(command, input=source, text=True, check=True)

    def mock_runtime(self, source, on_virtual_cards=False):
        """The folder of a HIP runtime with these functions, and perhaps the virtual ones."""
        base = PREFIX / "lib/riser/vgpu/libamdhip64.so.6"
        options = ["-Wl,--no-as-needed", base, f"-Wl,-rpath,{base.parent}"]
        self.mock_library("libamdhip64.so.7", source, *(options if on_virtual_cards else []))
        return self.scratch

    def without_library(self, stem):
        """Variables with which the loader does not find the system's own."""
        source = """
            #include <string.h>
            unsigned la_version(unsigned version) { return version; }
            char* la_objsearch(char* name, void* cookie, unsigned flag) {
                return name[0] == '/' && strstr(name, STEM) ? "/absent" : name;
            }"""
        self.mock_library("hider.so", source, f'-DSTEM="{stem}"')
        # An auditor fixes the thread-local block early, and ThreadSanitizer's part of it is large.
        room = f"glibc.rtld.optional_static_tls={1 << 20}"
        return {"LD_AUDIT": self.scratch / "hider.so", "GLIBC_TUNABLES": room}

    def riser(self, *arguments, status=0, program=RISER, prepare=obey_permissions, **variables):
        """A status of None accepts any."""
        result = subprocess.run(
            [program, *map(str, arguments)],
            env={**CLEAN, "HOME": str(self.scratch), **{k: str(v) for k, v in variables.items()}},
            cwd=self.scratch,
            capture_output=True,
            encoding="utf-8",
            timeout=280,
            preexec_fn=prepare,
        )
        if status is not None:
            self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result
