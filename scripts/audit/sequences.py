"""The instructions that each synchronising primitive must compile to, by generation.

Each entry names a kernel of src/kernels/primitives.cpp. Its patterns must match instructions in
that order. Waits may be merged with others, so a pattern names only the counter that matters.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from code_object import CodeObject


@dataclass(frozen=True)
class Generation:
    system_load: str
    system_store: str
    card_load: str
    card_store: str
    write_back: list[str]
    stores_done: str
    acquire: list[str]
    card_acquire: list[str]
    workgroup_acquire: list[str]
    loads_done: str
    lds_done: str
    barrier: list[str]
    clock: str

    @property
    def release(self) -> list[str]:
        return self.write_back or [self.stores_done]


_OPERANDS = r"v[^ ]*, [^ ]*, [^ ]*( offset:\d+)?"
_LOAD_8 = rf"global_load_(dwordx2|b64) {_OPERANDS}"
_STORE_4 = rf"global_store_(dword|b32) {_OPERANDS}"
_STORE_8 = rf"global_store_(dwordx2|b64) {_OPERANDS}"
_LOAD_16 = rf"global_load_(dwordx4|b128) {_OPERANDS}"
_STORE_16 = rf"global_store_(dwordx4|b128) {_OPERANDS}"
_REALTIME_MESSAGE = r"s_sendmsg_rtn_b64 .*MSG_RTN_GET_REALTIME\)"


def _before_rdna4(load_bits: str, clock: str) -> Generation:
    return Generation(
        system_load=f" {load_bits}",
        system_store="",
        card_load=f" {load_bits}",
        card_store="",
        write_back=[],
        stores_done=r"s_waitcnt_vscnt null, 0x0",
        acquire=["buffer_gl1_inv", "buffer_gl0_inv"],
        card_acquire=["buffer_gl1_inv", "buffer_gl0_inv"],
        workgroup_acquire=["buffer_gl0_inv"],
        loads_done=r"s_waitcnt vmcnt\(0\).*",
        lds_done=r"s_waitcnt .*lgkmcnt\(0\)",
        barrier=["s_barrier"],
        clock=clock,
    )


def _gfx9(write_back: list[str], invalidate_l2: list[str]) -> Generation:
    """One counter serves loads and stores, and a workgroup's waves share their L1."""
    accesses_done = r"s_waitcnt vmcnt\(0\).*"
    return Generation(
        system_load=" glc",
        system_store="",
        card_load=" glc",
        card_store="",
        write_back=[*write_back, accesses_done] if write_back else [],
        stores_done=accesses_done,
        acquire=[*invalidate_l2, "buffer_wbinvl1_vol"],
        card_acquire=["buffer_wbinvl1_vol"],
        workgroup_acquire=[],
        loads_done=accesses_done,
        lds_done=r"s_waitcnt .*lgkmcnt\(0\)",
        barrier=["s_barrier"],
        clock=r"s_memrealtime .*",
    )


GENERATIONS = {
    "gfx9": _gfx9([], []),
    "gfx90a": _gfx9(["buffer_wbl2"], ["buffer_invl2"]),
    "gfx10": _before_rdna4("glc dlc", r"s_memrealtime .*"),
    "gfx11": _before_rdna4("glc", _REALTIME_MESSAGE),
    "gfx12": Generation(
        system_load=" scope:SCOPE_SYS",
        system_store=" scope:SCOPE_SYS",
        card_load=" scope:SCOPE_DEV",
        card_store=" scope:SCOPE_DEV",
        write_back=["global_wb scope:SCOPE_SYS", r"s_wait_storecnt(_dscnt)? 0x0"],
        stores_done=r"s_wait_storecnt(_dscnt)? 0x0",
        acquire=["global_inv scope:SCOPE_SYS"],
        card_acquire=["global_inv scope:SCOPE_DEV"],
        workgroup_acquire=["global_inv scope:SCOPE_SE"],
        loads_done=r"s_wait_loadcnt(_dscnt)? 0x0",
        lds_done=r"s_wait_(\w+_)?dscnt 0x0",
        barrier=[r"s_barrier_signal .*", r"s_barrier_wait .*"],
        clock=_REALTIME_MESSAGE,
    ),
}


def _expected(of: Generation) -> dict[str, list[str]]:
    poll = _LOAD_8 + of.system_load
    flag = _STORE_8 + of.system_store
    flush = [_STORE_4 + of.system_store, of.stores_done]
    return {
        "primitive_load_system": [poll],
        "primitive_store_system": [flag],
        "primitive_release": [_STORE_16, *of.release, flag],
        "primitive_release_after_load": [_LOAD_16, of.loads_done, flag],
        "primitive_acquire": [poll, of.loads_done, *of.acquire, _LOAD_16],
        "primitive_card_fences": [
            _LOAD_8 + of.card_load,
            of.loads_done,
            *of.card_acquire,
            _LOAD_16,
            _STORE_16,
            of.stores_done,
            _STORE_8 + of.card_store,
        ],
        "primitive_barrier": of.barrier,
        "primitive_lds_barrier": [r"ds_(write|store)_.*", of.lds_done, *of.barrier],
        "primitive_nap": [r"s_sleep \d+"],
        "primitive_ticks": [of.clock],
        "primitive_put": [_LOAD_16, _STORE_16],
        "primitive_seal": [_STORE_16, of.stores_done, *of.barrier, *of.write_back],
        "primitive_signal": [*flush, flag],
        "primitive_wait": [poll, r"s_sleep \d+", poll],
        "primitive_read_back": [*flush, poll, of.loads_done, flag],
        "primitive_admit": [*of.acquire, *of.barrier, *of.workgroup_acquire, _LOAD_16],
        "primitive_lock": [
            r"global_atomic_cmpswap_.*",
            _LOAD_8 + of.card_load,
            _STORE_8 + of.card_store,
            _STORE_8 + of.card_store,
        ],
    }


def sequence_flaws(code: CodeObject) -> Iterator[str]:
    generation = GENERATIONS.get(code.generation)
    if generation is None:
        yield f"no instruction sequences are known for {code.target}"
        return
    kernels = {kernel.name: kernel for kernel in code.kernels}
    for name, patterns in _expected(generation).items():
        if name not in kernels:
            yield f"kernel {name} is missing"
            continue
        rest = iter(kernels[name].instructions)
        for pattern in patterns:
            if not any(re.fullmatch(pattern, instruction) for instruction in rest):
                yield f"kernel {name} lacks '{pattern}' in its sequence"
                break
