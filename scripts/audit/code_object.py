"""Reads an AMDGPU code object through LLVM's tools."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


class AuditError(Exception):
    """The code object could not be read, so nothing can be said for it."""


@dataclass(frozen=True)
class Kernel:
    name: str
    metadata: str
    instructions: list[str] = field(default_factory=list)
    addresses: list[int] = field(default_factory=list)
    encodings: list[int] = field(default_factory=list)  # The first 32 bits of each.
    marks: dict[int, str] = field(default_factory=dict)  # Of RISER_MARK, by instruction.
    own_vram: list[int] = field(default_factory=list)  # The instruction after each such label.

    def code_bytes(self) -> int:
        """Up to the padding at its end."""
        padding = ("s_code_end", "s_nop 0")
        last = max(at for at, each in enumerate(self.instructions) if each not in padding)
        return self.addresses[last] + 4 - self.addresses[0]

    def number(self, key: str) -> int:
        match = re.search(rf"\.{key}:\s+(\d+)", self.metadata)
        if match is None:
            raise AuditError(f"kernel {self.name} has no .{key} in its metadata")
        return int(match[1])


@dataclass(frozen=True)
class CodeObject:
    target: str
    kernels: list[Kernel]

    @property
    def generation(self) -> str:
        """As in gfx11, for gfx1151 and gfx11-generic. From gfx90a on, CDNA has other cache bits."""
        if self.target.startswith(("gfx90a", "gfx94", "gfx95", "gfx9-4")):
            return self.target
        family, _, rest = self.target.partition("-")
        return family if rest else family[:-2]


def _run(tools: Path, tool: str, *arguments: str) -> str:
    try:
        return subprocess.run(
            [str(tools / tool), *arguments], check=True, capture_output=True, text=True
        ).stdout
    except OSError as error:
        raise AuditError(f"cannot run {tools / tool}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        raise AuditError(f"{tool} failed: {error.stderr.strip()}") from error


def _add_code(kernels: dict[str, Kernel], disassembly: str) -> None:
    current = None
    for line in disassembly.splitlines():
        if line.startswith("\t"):
            instruction, commented, comment = line.partition("//")
            if current is not None and commented:
                current.instructions.append(" ".join(instruction.split()))
                address, encoding = comment.replace(":", " ").split()[:2]
                current.addresses.append(int(address, 16))
                current.encodings.append(int(encoding, 16))
        elif mark := re.fullmatch(r"[0-9a-f]+ <riser_mark_(\w+)_\d+>:", line):
            if current is not None:
                current.marks[len(current.instructions)] = mark[1]
        elif re.fullmatch(r"[0-9a-f]+ <riser_own_vram_\d+>:", line):
            if current is not None:
                current.own_vram.append(len(current.instructions))
        elif label := re.fullmatch(r"[0-9a-f]+ <(.+)>:", line):
            current = kernels.get(label[1])


def read(path: Path, tools: Path) -> CodeObject:
    notes = _run(tools, "llvm-readelf", "--notes", str(path))
    target = re.search(r"amdhsa\.target:.*--(gfx[\w:+-]+)", notes)
    kernels = {}
    for metadata in re.split(r"^  - (?=\.)", notes, flags=re.MULTILINE)[1:]:
        symbol = re.search(r"\.symbol:\s+(\S+)\.kd", metadata)
        name = symbol[1] if symbol else ""
        kernels[name] = Kernel(name, metadata)
    if target is None or not kernels:
        raise AuditError("it holds no AMDGPU kernel")
    if ":" in target[1]:
        raise AuditError(f"{target[1]} loads under only one setting of xnack or sramecc")
    _add_code(kernels, _run(tools, "llvm-objdump", "-d", "--show-all-symbols", str(path)))
    if not all(kernel.instructions for kernel in kernels.values()):
        raise AuditError("a kernel in the metadata has no code")
    return CodeObject(target[1], list(kernels.values()))
