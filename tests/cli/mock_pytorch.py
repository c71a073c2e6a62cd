"""Mock environments, whose PyTorch links RCCL as real ones do."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

from program import CLEAN, PREFIX, ProgramTest

OURS = PREFIX / "lib/riser/rccl/librccl.so.1"
ORIGINAL_VERSION = 7
BUILT = tempfile.TemporaryDirectory()

RCCL = """
int ncclGetVersion(int* version) { *version = %d; return 0; }
int ncclGroupStart(void) { return 0; }
int ncclFromTheFuture(void) { return 0; }
"""
TORCH = """
int ncclGetVersion(int*), ncclGroupStart(void), ncclFromTheFuture(void), rsmi_init(void);
int ncclOptional(void) __attribute__((weak));
int version(void) { int found; ncclGetVersion(&found); return found; }
int other(void) { return ncclGroupStart() + ncclOptional() %s; }
"""
INIT = """
import ctypes, glob, os
here = os.path.dirname(__file__)
for sdk in sorted(glob.glob(here + "/../_rocm_sdk_libraries*/lib/librccl.so*"))[:1]:
    ctypes.CDLL(sdk, mode=ctypes.RTLD_GLOBAL)
for first in glob.glob(here + "/lib/libtorch_global_deps.so"):
    ctypes.CDLL(first, mode=ctypes.RTLD_GLOBAL)
version = ctypes.CDLL(here + "/lib/libtorch_hip.so").version()
"""
LIBRARIES = {}


def library(source, *flags):
    if (source, flags) not in LIBRARIES:
        path = Path(BUILT.name) / f"{len(LIBRARIES)}.so"
        command = [os.environ["CXX"], "-shared", "-fPIC", "-w", "-o", path]
        command += ["-xc", "-", "-xnone", "-Wl,--as-needed", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        LIBRARIES[source, flags] = path
    return LIBRARIES[source, flags]


def rccl(soname, version=ORIGINAL_VERSION):
    return library(RCCL % version, f"-Wl,-soname,{soname}")


def snapshot(folder):
    return {
        path: os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


class PyTorchTest(ProgramTest):
    def make(self, file="torch/lib/librccl.so", needs="", rpath="$ORIGIN:$ORIGIN/../../torch.libs"):
        self.home = Path(tempfile.mkdtemp(dir=self.scratch))
        venv.create(self.home, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": self.home}))
        self.file = self.site / file
        (self.site / "torch/lib").mkdir(parents=True)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        (self.site / "torch/__init__.py").write_text(INIT)
        shutil.copy(rccl(self.file.name), self.file)
        torch = library(TORCH % needs, rccl(self.file.name), f"-Wl,-rpath,{rpath}")
        shutil.copy(torch, self.site / "torch/lib/libtorch_hip.so")

    def make_with_smi(self, file="torch/lib/librccl.so", tags="--disable-new-dtags", **options):
        """As ROCm PyTorch 2.8 to 2.11, which gets rsmi_init only because RCCL needs its library."""
        self.make(file, "+ rsmi_init()", **options)
        smi = library("int rsmi_init(void) { return 0; }", "-Wl,-soname,librocm_smi64.so")
        shutil.copy(smi, self.file.parent / "librocm_smi64.so")
        source = RCCL % ORIGINAL_VERSION + "int start(void) { return rsmi_init(); }"
        flags = f"-Wl,-soname,librccl.so.1,{tags},-rpath,$ORIGIN"
        shutil.copy(library(source, smi, flags), self.file)

    def make_on_system_rocm(self, has_global_deps=True):
        """Gives ROCm's folder, which PyTorch has in its RUNPATH."""
        rpath = "$ORIGIN:$ORIGIN/../../../../../rocm,--enable-new-dtags"
        self.make_with_smi("../../../rocm/librccl.so.1", "--enable-new-dtags", rpath=rpath)
        if has_global_deps:
            shutil.copy(library("int empty;"), self.site / "torch/lib/libtorch_global_deps.so")
        return self.home / "rocm"

    def print_version(self):
        return [self.home / "bin/python", "-B", "-c", "import torch; print(torch.version)"]

    def version(self, **variables):
        return int(subprocess.check_output(self.print_version(), env={**CLEAN, **variables}))
