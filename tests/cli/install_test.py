"""`riser install` on mock environments, whose PyTorch links RCCL as real wheels do."""

import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import unittest
import venv
from pathlib import Path

from program import CLEAN, PREFIX, ProgramTest

OURS = PREFIX / "lib/riser/rccl/librccl.so.1"
ORIGINAL_VERSION, NEWER_VERSION = 7, 8
BUILT = tempfile.TemporaryDirectory()

RCCL = """
int ncclGetVersion(int* version) { *version = %d; return 0; }
int ncclGroupStart(void) { return 0; }
int ncclFromTheFuture(void) { return 0; }
"""
TORCH = """
int ncclGetVersion(int*), ncclGroupStart(void), ncclFromTheFuture(void);
int ncclOptional(void) __attribute__((weak));
int version(void) { int found; ncclGetVersion(&found); return found; }
int other(void) { return ncclGroupStart() + ncclOptional() %s; }
"""
INIT = """
import ctypes, glob, os
here = os.path.dirname(__file__)
for sdk in sorted(glob.glob(here + "/../_rocm_sdk_libraries*/lib/librccl.so*"))[:1]:
    ctypes.CDLL(sdk, mode=ctypes.RTLD_GLOBAL)
version = ctypes.CDLL(here + "/lib/libtorch_hip.so").version()
"""
# Ends the process just before its Nth change to the disk.
KILLER = """
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
static long calls, fatal;
__attribute__((constructor)) static void start(void) {
  fatal = atol(getenv("KILL_AT"));
  unsetenv("LD_PRELOAD");
}
#define WATCH(name) long name(void* a, void* b, void* c) { \\
  if (++calls == fatal) raise(SIGKILL); \\
  return ((long (*)(void*, void*, void*))dlsym((void*)-1, #name))(a, b, c); }
WATCH(write) WATCH(fsync) WATCH(link) WATCH(symlink)
WATCH(rename) WATCH(unlink) WATCH(remove)
"""
LIBRARIES = {}


def library(source, *flags):
    if (source, flags) not in LIBRARIES:
        path = Path(BUILT.name) / f"{len(LIBRARIES)}.so"
        command = [os.environ["CXX"], "-shared", "-fPIC", "-w", "-o", path]
        command += ["-xc", "-", "-xnone", *flags]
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


class Install(ProgramTest):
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

    def version(self):
        command = [self.home / "bin/python", "-B", "-c", "import torch; print(torch.version)"]
        return int(subprocess.check_output(command, env=CLEAN))

    def round_trip(self, where=None):
        before = snapshot(self.scratch)
        where = where or self.home
        self.assertIn("PyTorch loads Riser from", self.riser("install", where).stdout)
        self.assertGreater(self.version(), 20000)
        installed = snapshot(self.scratch)
        self.assertIn("up to date", self.riser("install", where).stdout)
        self.assertEqual(snapshot(self.scratch), installed)
        self.riser("install", where, "--undo")
        self.assertEqual(snapshot(self.scratch), before)
        self.assertEqual(self.version(), ORIGINAL_VERSION)

    def refused(self, cause, **variables):
        before = snapshot(self.scratch)
        self.assertIn(cause, self.riser("install", self.home, status=1, **variables).stderr)
        self.assertEqual(snapshot(self.scratch), before)

    def test_every_name_that_wheels_use(self):
        for file in (
            "torch/lib/librccl.so",
            "torch/lib/librccl.so.1",
            "torch.libs/librccl-0a1b2c3d.so.1.0.60400",
            "_rocm_sdk_libraries_gfx110X_all/lib/librccl.so.1",
        ):
            with self.subTest(file):
                self.make(file)
                self.round_trip()

    def test_every_way_to_name_the_environment(self):
        self.make()
        for where in (self.home / "bin/python", self.site, self.site / "torch"):
            with self.subTest(where):
                self.round_trip(where)
        self.riser("install", PATH=self.home / "bin")
        self.assertEqual(self.file.read_bytes(), OURS.read_bytes())

    def test_finding_pytorch_does_not_import_it(self):
        self.make()
        (self.site / "torch/__init__.py").write_text("raise SystemExit(1)")
        (self.scratch / "torch.py").touch()
        self.assertIn(str(self.site), self.riser("install", self.home, "--undo").stdout)

    def test_a_package_cache_is_left_alone(self):
        for share in (os.link, os.symlink):
            with self.subTest(share.__name__):
                self.make()
                cached = self.file.rename(self.home / "cached.so")
                share(cached, self.file)
                self.riser("install", self.home)
                self.assertEqual(cached.read_bytes(), rccl("librccl.so").read_bytes())
                self.assertGreater(self.version(), 20000)
                self.riser("install", self.home, "--undo")
                self.assertTrue(self.file.samefile(cached))

    def test_conda_keeps_a_chain_of_links_in_its_prefix(self):
        self.make("../../librccl.so.1", rpath="$ORIGIN/../../../..")
        (self.home / "conda-meta").mkdir()
        real = self.file.rename(self.home / "lib/librccl.so.1.0")
        self.file.symlink_to(real.name)
        plugin = shutil.copy(real, self.home / "lib/librccl-net.so")
        self.round_trip()
        self.riser("install", self.home)
        self.assertTrue(self.file.is_symlink())
        self.assertEqual(plugin.read_bytes(), rccl("librccl.so.1").read_bytes())

    def test_a_pytorch_on_the_systems_rccl(self):
        self.make("../../../rocm/librccl.so.1", rpath="$ORIGIN:$ORIGIN/../../../../../rocm")
        self.round_trip()

    def test_another_copy_that_wins_undoes_it(self):
        self.make("../../../rocm/librccl.so.1", rpath="$ORIGIN/../../../../../rocm")
        self.refused("rocm/librccl.so.1, which is not Riser")

    def test_a_failing_import_undoes_it(self):
        self.make()
        (self.site / "torch/__init__.py").write_text("raise ImportError('no libdrm')")
        self.refused("no libdrm")

    def test_a_missing_symbol_changes_nothing(self):
        self.make(needs="+ ncclFromTheFuture()")
        self.refused("imports ncclFromTheFuture, which")

    def test_other_environments_are_explained(self):
        self.make()
        torch = self.site / "torch/lib/libtorch_hip.so"
        torch.write_bytes(torch.read_bytes()[:1000])
        self.refused("libtorch_hip.so is truncated")
        torch.unlink()
        self.refused("not built for ROCm")
        shutil.rmtree(self.site / "torch")
        self.refused("has no PyTorch")
        self.assertIn("is not a Python", self.riser("install", self.scratch, status=1).stderr)
        self.assertIn("cannot run absent", self.riser("install", "absent", status=1).stderr)

    def test_check_tells_which_copy_loads(self):
        self.make()
        self.assertIn("not Riser", self.riser("install", self.home, "--check", status=1).stderr)
        self.assertEqual(self.version(), ORIGINAL_VERSION)
        self.riser("install", self.home)
        self.assertIn(str(self.file), self.riser("install", self.home, "--check").stdout)

    def test_an_upgrade_of_pytorch_is_never_undone(self):
        for again in (False, True):
            with self.subTest(install_again=again):
                self.make()
                self.riser("install", self.home)
                self.file.unlink()
                shutil.copy(rccl("librccl.so", NEWER_VERSION), self.file)
                if again:
                    self.riser("install", self.home)
                self.riser("install", self.home, "--undo")
                self.assertEqual(self.version(), NEWER_VERSION)
                self.assertEqual(list(self.file.parent.glob(".*")), [])

    def test_an_upgrade_of_riser_keeps_the_original(self):
        self.make()
        self.riser("install", self.home)
        self.file.write_bytes(OURS.read_bytes() + b"an older release")
        self.assertIn("Updated", self.riser("install", self.home).stdout)
        self.riser("install", self.home, "--undo")
        self.assertEqual(self.version(), ORIGINAL_VERSION)

    def test_undo_never_removes_the_only_library(self):
        self.make()
        shutil.copy(OURS, self.file)
        self.assertIn("not kept", self.riser("install", self.home, "--undo", status=1).stderr)
        self.assertGreater(self.version(), 20000)

    def test_killed_at_any_point(self):
        self.make()
        before = snapshot(self.home)
        whole = (self.file.read_bytes(), OURS.read_bytes())
        for undo in ([], ["--undo"]):
            for point in range(1, 100):
                if undo:
                    self.riser("install", self.site)
                killer = {"LD_PRELOAD": library(KILLER), "KILL_AT": point}
                result = self.riser("install", self.site, *undo, status=None, **killer)
                self.assertIn(self.file.read_bytes(), whole)
                self.riser("install", self.site, "--undo")
                self.assertEqual(snapshot(self.home), before)
                if result.returncode != -signal.SIGKILL:
                    break
            self.assertEqual(result.returncode, 0)
            self.assertGreater(point, 1 if undo else 5)


if __name__ == "__main__":
    unittest.main()
