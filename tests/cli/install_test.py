"""`riser install` on mock environments, whose PyTorch links RCCL as real wheels do."""

import os
import shutil
import signal
import unittest

from mock_pytorch import ORIGINAL_VERSION, OURS, PyTorchTest, library, rccl, snapshot
from program import PREFIX, RISER, virtual

NEWER_VERSION = 8
# Ends the process just before its Nth change to the disk.
KILLER = """
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
static long calls, fatal, process;
int getpid(void);
__attribute__((constructor)) static void start(void) {
  fatal = atol(getenv("KILL_AT"));
  process = getpid();
  unsetenv("LD_PRELOAD");
}
#define WATCH(name) long name(void* a, void* b, void* c) { \\
  if (getpid() == process && ++calls == fatal) raise(SIGKILL); \\
  return ((long (*)(void*, void*, void*))dlsym((void*)-1, #name))(a, b, c); }
WATCH(write) WATCH(fsync) WATCH(link) WATCH(symlink)
WATCH(rename) WATCH(unlink) WATCH(remove)
"""


class Install(PyTorchTest):
    def round_trip(self, where=None, **variables):
        before = snapshot(self.scratch)
        where = where or self.home
        said = self.riser("install", where, **variables).stdout
        self.assertIn(f"PyTorch loads Riser from {self.home}", said)
        self.assertNotIn(f"PyTorch loads Riser from {OURS}", said)
        self.assertGreater(self.version(**variables), 20000)
        installed = snapshot(self.scratch)
        self.assertIn("up to date", self.riser("install", where, **variables).stdout)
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

    def test_what_the_original_brought_in_still_arrives(self):
        for tags in ("--disable-new-dtags", "--enable-new-dtags"):
            self.make_with_smi(tags=tags)
            self.round_trip()
            self.round_trip(self.site)
        self.riser("install", self.home)
        self.home = self.home.rename(self.scratch / "moved")
        self.assertGreater(self.version(), 20000)

    def test_a_release_that_lost_those_is_mended(self):
        self.make_with_smi()
        self.file.rename(self.file.with_name(".riser-original.librccl.so"))
        shutil.copy(OURS, self.file)
        self.riser("install", self.home)
        self.assertGreater(self.version(), 20000)

    def test_a_pytorch_on_the_systems_rccl_which_stays_as_it_is(self):
        for has_global_deps in (True, False):
            rocm = self.make_on_system_rocm(has_global_deps)
            self.round_trip()
            self.round_trip(self.site, LD_LIBRARY_PATH=rocm)
            before = snapshot(rocm)
            self.riser("install", self.home)
            self.assertGreater(self.version(LD_LIBRARY_PATH=rocm), 20000)
            self.assertEqual(snapshot(rocm), before)

    def test_an_added_copy_follows_the_systems_rccl(self):
        self.make_on_system_rocm()
        shutil.copy(OURS, self.site / "torch/lib/librccl.so.1")
        (self.site / "torch/lib/.riser-added.librccl.so.1").touch()
        self.riser("install", self.home)
        self.assertGreater(self.version(), 20000)

    def test_an_update_that_does_not_load_brings_the_original_back(self):
        self.make()
        self.riser("install", self.home)
        self.file.write_bytes(OURS.read_bytes() + b"an older release")
        (self.site / "torch/__init__.py").write_text("raise ImportError('no libdrm')")
        self.riser("install", self.home, status=1)
        self.assertEqual(self.file.read_bytes(), rccl("librccl.so").read_bytes())

    def development_tree(self, link):
        folder = self.site / "_rocm_sdk_devel/lib"
        folder.mkdir(parents=True)
        names = [folder / f"librccl.so{version}" for version in ("", ".1", ".1.0")]
        for name in names:
            link(self.file, name)
        return names

    def test_amds_development_tree(self):
        for link in (os.link, os.symlink, shutil.copy):
            with self.subTest(link.__name__):
                self.make_with_smi("_rocm_sdk_libraries/lib/librccl.so.1")
                names = self.development_tree(link)
                self.round_trip()
                self.riser("install", self.home)
                for name in names:
                    self.assertIn(b"RISER_TRANSPORT", name.read_bytes())
                    self.assertEqual(name.samefile(self.file), link is not shutil.copy)
                self.riser("install", self.home, "--undo")
                self.assertEqual(names[0].samefile(self.file), link is not shutil.copy)

    def test_a_development_tree_that_came_after_is_undone_too(self):
        self.make("_rocm_sdk_libraries/lib/librccl.so.1")
        self.riser("install", self.home)
        names = self.development_tree(os.link)
        self.riser("install", self.home, "--undo")
        self.assertEqual(self.version(), ORIGINAL_VERSION)
        self.assertTrue(all(name.samefile(self.file) for name in names))

    def test_another_copy_that_wins_undoes_it(self):
        rocm = self.make_on_system_rocm()
        (self.site / "torch/__init__.py").write_text(
            f"import ctypes; ctypes.CDLL('{rocm}/librccl.so.1')"
        )
        self.refused("rocm/librccl.so.1, which is not Riser")

    def test_a_symbol_that_nothing_has_undoes_it(self):
        self.make(needs="+ rsmi_init()")
        for where in (self.home, self.site):
            before = snapshot(self.scratch)
            self.assertIn("rsmi_init", self.riser("install", where, status=1).stderr)
            self.assertEqual(snapshot(self.scratch), before)

    def test_a_card_without_kernels_changes_nothing(self):
        self.make()
        cards = virtual("p2p:2", RISER_VGPU_ARCH="gfx1100,gfx803")
        self.refused("is a gfx803, but this build has kernels only for", **cards)
        self.round_trip(**cards, HIP_VISIBLE_DEVICES="0")

    def test_the_environment_that_holds_the_program_needs_no_activation(self):
        self.make()
        shutil.copy(RISER, self.home / "bin")
        (self.home / "lib/riser").symlink_to(PREFIX / "lib/riser")
        self.riser("install", program=self.home / "bin/riser")
        self.assertGreater(self.version(), 20000)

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
