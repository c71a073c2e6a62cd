"""Audits AMDGPU code objects, and exits with 1 if any has a flaw."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import code_object
import small
from rules import collective_flaws, launch_flaws
from sequences import sequence_flaws
from speed import MAIN_KERNEL, speed_flaws


def find_flaws(path: Path, rules: str, tools: Path) -> list[str]:
    code = code_object.read(path, tools)
    flaws = list(sequence_flaws(code)) if rules == "primitives" else []
    if rules == "fast":
        names = [kernel.name for kernel in code.kernels]
        flaws += [
            f"kernel {name} is missing"
            for name in [MAIN_KERNEL, *small.KERNELS]
            if name not in names
        ]
    for kernel in code.kernels:
        found = list(launch_flaws(kernel))
        # These use atomics, but only on the card's own memory, as virtual cards check.
        uses_atomics = kernel.name.startswith(("riser_region_", "riser_one_sided"))
        if rules != "launchable" and not uses_atomics:
            found += collective_flaws(kernel)
        if rules == "fast":
            found += speed_flaws(kernel)
        if rules == "fast" and kernel.name.startswith(small.PREFIX):
            found += small.small_flaws(kernel)
        flaws += [f"kernel {kernel.name} {flaw}" for flaw in found]
    return [f"{code.target}: {flaw}" for flaw in flaws]


def main() -> int:
    parser = argparse.ArgumentParser(prog="audit", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of llvm-objdump")
    parser.add_argument(
        "rules",
        choices=["launchable", "collective", "fast", "primitives"],
        help="launchable: no hostcall, scratch or call; collective: no remote atomics either; "
        "fast: as collective, with few registers, wide loops and a short way to the first store; "
        "primitives: as collective, with the instruction sequences",
    )
    parser.add_argument("objects", type=Path, nargs="+")
    arguments = parser.parse_args()

    passed = True
    for path in arguments.objects:
        try:
            flaws = find_flaws(path, arguments.rules, arguments.tools)
        except code_object.AuditError as error:
            flaws = [str(error)]
        for flaw in flaws:
            print(f"{path}: audit failed: {flaw}", file=sys.stderr)
        passed = passed and not flaws
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
