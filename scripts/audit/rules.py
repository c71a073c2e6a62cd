"""What no kernel may contain, if it is to launch and work on a desktop board."""

from __future__ import annotations

import re
from collections.abc import Iterator

from code_object import Kernel

_LONG_BRANCH_INSTRUCTIONS = 8
# By the width of a wave. With these, three workgroups fit a processor of RDNA, and one fits any
# other, as src/hip/targets.hpp assumes.
_MOST_REGISTERS = {32: 160, 64: 128}
_STORES_DONE = {32: r"s_wait_storecnt(_dscnt)? 0x0", 64: r"s_waitcnt vmcnt\(0\).*"}


def _calls(kernel: Kernel) -> Iterator[str]:
    for index, instruction in enumerate(kernel.instructions):
        opcode, _, operands = instruction.partition(" ")
        if re.match(r"s_(swap_?pc|call)_", opcode):
            yield instruction
        elif re.match(r"s_set_?pc_", opcode):
            # A far branch adds a constant to its own address, and is no call.
            before = kernel.instructions[max(0, index - _LONG_BRANCH_INSTRUCTIONS) : index]
            own_address = rf"s_get_?pc_\w+ {re.escape(operands)}"
            if not any(re.fullmatch(own_address, earlier) for earlier in before):
                yield instruction


def _writes_back_without_waiting(kernel: Kernel) -> bool:
    """Some compilers drop the wait when the wave has no store of its own outstanding."""
    pending = False
    for instruction in kernel.instructions:
        if pending and re.match(
            r"global_(store|atomic)|s_barrier|s_c?branch|s_endpgm", instruction
        ):
            return True
        if instruction.startswith(("global_wb", "buffer_wbl2")):
            pending = True
        elif re.fullmatch(_STORES_DONE[kernel.number("wavefront_size")], instruction):
            pending = False
    return False


def launch_flaws(kernel: Kernel) -> Iterator[str]:
    if "hidden_hostcall_buffer" in kernel.metadata:
        yield "declares a hostcall buffer, which a card without PCIe atomics refuses"
    if (
        kernel.number("private_segment_fixed_size") != 0
        or re.search(r"\.uses_dynamic_stack:\s+true", kernel.metadata)
        or any(instruction.startswith("scratch_") for instruction in kernel.instructions)
    ):
        yield "uses scratch memory"
    if call := next(_calls(kernel), None):
        yield f"makes an indirect call ({call})"
    if _writes_back_without_waiting(kernel):
        yield "has a write-back that nothing waits for"


def collective_flaws(kernel: Kernel) -> Iterator[str]:
    registers = kernel.number("vgpr_count")
    if registers > _MOST_REGISTERS[kernel.number("wavefront_size")]:
        yield f"takes {registers} registers, so its workgroups might not all run at once"
    if any(re.match(r"v_fma_mix(lo|hi)_", instruction) for instruction in kernel.instructions):
        yield "fuses arithmetic into a conversion, and so departs from the defined results"
    atomics = [
        instruction
        for instruction in kernel.instructions
        if re.match(r"(global|flat|buffer|image|s|s_buffer)_atomic_", instruction)
    ]
    # The source marks each compare-and-swap on the card's own VRAM, and virtual cards check that.
    others = [each for each in atomics if not each.startswith("global_atomic_cmpswap_")]
    if unmarked := others or atomics[len(kernel.own_vram) :]:
        yield f"has a read-modify-write atomic ({unmarked[0]}), which needs PCIe atomics"
