"""Where a wave may go from each instruction of a kernel."""

from __future__ import annotations

import re

from code_object import AuditError, Kernel


def _signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _far_target(kernel: Kernel, index: int) -> int:
    """A far branch adds a constant to the address after its s_getpc."""
    offset = 0
    for earlier in range(index - 1, -1, -1):
        instruction = kernel.instructions[earlier]
        if re.match(r"s_add(_co)?_u32", instruction):
            offset = _signed(int(instruction.split()[-1].strip("lit()"), 0), 32)
        elif re.match(r"s_get_?pc_", instruction):
            return kernel.addresses[earlier + 1] + offset
    raise AuditError(f"kernel {kernel.name} jumps to an unknown address")


def successors(kernel: Kernel) -> list[list[int]]:
    """By index. Of a conditional branch's two, the first is the next instruction."""
    index_at = {address: index for index, address in enumerate(kernel.addresses)}
    graph = []
    for index, instruction in enumerate(kernel.instructions):
        goes_on = not re.match(r"s_(branch|set_?pc_|endpgm)", instruction)
        following = [index + 1] if goes_on and index + 1 < len(kernel.instructions) else []
        if re.match(r"s_c?branch", instruction):
            words = 1 + _signed(kernel.encodings[index], 16)
            following.append(index_at[kernel.addresses[index] + 4 * words])
        elif re.match(r"s_set_?pc_", instruction):
            following.append(index_at[_far_target(kernel, index)])
        graph.append(following)
    return graph


def active_successors(kernel: Kernel) -> list[list[int]]:
    """The same, for a wave that skips nothing for want of active threads."""
    return [
        ways[:1] if instruction.startswith("s_cbranch_execz") else ways
        for instruction, ways in zip(kernel.instructions, successors(kernel))
    ]
