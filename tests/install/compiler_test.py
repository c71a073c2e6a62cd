"""Which compiler the build takes for the kernels, and what it says, among mock compilers."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "cmake/HipCompiler.cmake"
TOOLS = ("clang-offload-bundler", "ld.lld", "llvm-objdump", "llvm-readelf")
ROCM = "rocm/llvm/bin/amdclang++"


class Compiler(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)

    def add(self, name, major, tools=TOOLS):
        compiler = self.root / name
        compiler.parent.mkdir(parents=True, exist_ok=True)
        compiler.write_text(f"#!/bin/sh\necho {major}.0.0\n")
        compiler.chmod(0o755)
        for tool in tools:
            (compiler.parent / tool).touch()

    def choose(self, *options, status=0, targets="gfx1100;gfx1201", **variables):
        """Its messages, on one line."""
        command = [shutil.which("cmake"), "-DRISER_RADEON_CODE=ON", *options]
        result = subprocess.run(
            [*command, f"-DRISER_GPU_TARGETS={targets}", "-P", SCRIPT],
            env={"PATH": self.root / "bin", "ROCM_PATH": self.root / "rocm", **variables},
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return " ".join((result.stdout + result.stderr).split())

    def test_native_targets_are_those_of_the_cards(self):
        self.add("bin/clang++-22", 22)
        (self.root / "bin/cat").symlink_to(shutil.which("cat"))

        def targets(*versions, **variables):
            nodes = Path(tempfile.mkdtemp(dir=self.root))
            for index, version in enumerate(versions):
                (nodes / str(index)).mkdir()
                text = f"simd_count 240\ngfx_target_version {version}\nvendor_id 4098\n"
                (nodes / str(index) / "properties").write_text(text)
            said = self.choose(f"-DRISER_KFD_NODES={nodes}", targets="native", **variables)
            return said.split("kernels for ")[1].split(",")[0]

        self.assertEqual(targets(0, 90006, 90006, 120001), "gfx906;gfx1201")
        self.assertEqual(targets(90008, 90010, 100100), "gfx908;gfx90a;gfx1010")
        self.assertEqual(
            targets(90012, 100303, 110503), "gfx9-generic;gfx10-3-generic;gfx11-generic"
        )
        self.assertEqual(targets(100301, HSA_OVERRIDE_GFX_VERSION="10.3.0"), "gfx1031;gfx1030")
        for none in ((), (0, 80003, 90402)):
            self.assertEqual(targets(*none), "gfx1030;gfx1100;gfx1201")

    def test_the_tested_one_comes_first(self):
        self.add(ROCM, 22)
        self.assertRegex(
            self.choose(), "tested with clang\\+\\+-22, but this build takes .*amdclang"
        )
        self.add("bin/clang++-22", 22)
        expected = f"-- Riser: kernels for gfx1100;gfx1201, by {self.root}/bin/clang++-22"
        self.assertEqual(self.choose(), expected)

    def test_one_without_its_tools_is_passed_over(self):
        self.add(ROCM, 20)
        self.add("bin/clang++-22", 22, TOOLS[1:])
        said = self.choose()
        self.assertIn("lacks clang-offload-bundler", said)
        self.assertIn(f"by {self.root / ROCM}", said)

    def test_no_kernel_is_left_out_quietly(self):
        for major, cause in ((18, "no compiler for Radeons"), (19, "miscompiles for gfx12")):
            self.add(ROCM, major)
            self.assertRegex(self.choose(), f"CMake Warning.*{cause}")
            self.assertIn(cause, self.choose("-DRISER_NEEDS_KERNELS=ON", status=1))
        self.assertIn("kernels for gfx1100,", self.choose())


if __name__ == "__main__":
    unittest.main()
