"""Reads an AMDGPU code object through LLVM's tools."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


class AuditError(Exception):
    """The code object could not be read, so nothing can be said for it."""


@dataclass(frozen=True)
class Kernel:
    name: str
    metadata: str
    instructions: list[str]

    def number(self, field: str) -> int:
        match = re.search(rf"\.{field}:\s+(\d+)", self.metadata)
        if match is None:
            raise AuditError(f"kernel {self.name} has no .{field} in its metadata")
        return int(match[1])


@dataclass(frozen=True)
class CodeObject:
    target: str
    kernels: list[Kernel]

    @property
    def generation(self) -> str:
        """As in gfx11, for gfx1151."""
        return self.target[:-2]


def _run(tools: Path, tool: str, *arguments: str) -> str:
    try:
        return subprocess.run(
            [str(tools / tool), *arguments], check=True, capture_output=True, text=True
        ).stdout
    except OSError as error:
        raise AuditError(f"cannot run {tools / tool}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        raise AuditError(f"{tool} failed: {error.stderr.strip()}") from error


def _functions(disassembly: str) -> dict[str, list[str]]:
    functions: dict[str, list[str]] = {}
    current: list[str] = []
    for line in disassembly.splitlines():
        if label := re.fullmatch(r"[0-9a-f]+ <(.+)>:", line):
            current = functions.setdefault(label[1], [])
        elif line.startswith("\t"):
            current.append(" ".join(line.split("//")[0].split()))
    return functions


def read(path: Path, tools: Path) -> CodeObject:
    notes = _run(tools, "llvm-readelf", "--notes", str(path))
    functions = _functions(_run(tools, "llvm-objdump", "-d", str(path)))
    target = re.search(r"amdhsa\.target:.*--(gfx\w+)", notes)
    kernels = []
    for metadata in re.split(r"^  - (?=\.)", notes, flags=re.MULTILINE)[1:]:
        symbol = re.search(r"\.symbol:\s+(\S+)\.kd", metadata)
        if symbol is None or not functions.get(symbol[1]):
            raise AuditError("a kernel in the metadata has no code")
        kernels.append(Kernel(symbol[1], metadata, functions[symbol[1]]))
    if target is None or not kernels:
        raise AuditError("it holds no AMDGPU kernel")
    return CodeObject(target[1], kernels)
