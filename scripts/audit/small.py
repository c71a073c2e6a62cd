"""What keeps the small kernels small. speed.py says what the marks mean."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from code_object import AuditError, Kernel
from counts import UsualWays
from flow import active_successors
from speed import Paths, round_trip_flaws

PREFIX = "riser_small_"
KERNELS = [
    *(
        f"{PREFIX}{shape}_{element}"
        for shape in ("one_shot", "two_shot")
        for element in ("half", "bfloat16", "float")
    ),
    f"{PREFIX}all_gather",
]

MOST_CODE_BYTES = 8192
MOST_ARGUMENT_BYTES = 128
# Two words from each of seven peers.
FEWEST_LOADS_IN_FLIGHT = 14


class Counts(NamedTuple):
    """For one hop of a call on two cards, in which no poll has to be repeated."""

    to_first_store: int
    in_longest_wave: int
    barriers: int


# Two cards take one hop for a small call. Two-shot has two, and first loads a unit for seven peers.
MOST = Counts(80, 300, 1)
MOST_FOR_TWO_SHOT = Counts(200, 450, 1)
# A wide wave first ends the threads that have no unit.
WIDE_WAVE_START = 4


# The movers pass theirs once they have sent.
_ROLES = ("control_threads", "movers")
_CACHE_FENCE = r"global_(wb|inv)|buffer_(gl\d_inv|wbinvl1|wbl2|invl2)"


def _stores(kernel: Kernel, index: int) -> bool:
    return kernel.instructions[index].startswith("global_store")


def _is_barrier(instruction: str) -> int:
    return bool(re.match(r"s_barrier($|_signal)", instruction))


def count(kernel: Kernel) -> Counts:
    def ends(index: int) -> bool:
        return kernel.instructions[index] == "s_endpgm"

    def found(length: int | None) -> int:
        if length is None:
            raise AuditError(f"kernel {kernel.name} has no usual way for one of its waves")
        return length

    sending = UsualWays(kernel, avoided=_ROLES)
    movers = UsualWays(kernel, avoided=("control_threads",), required="movers")
    control_threads = UsualWays(kernel, avoided=("movers",), required="control_threads")
    return Counts(
        found(sending.longest(lambda at: _stores(kernel, at))),
        1 + max(found(wave.longest(ends)) for wave in (movers, control_threads)),
        max(found(wave.longest(ends, _is_barrier)) for wave in (movers, control_threads)),
    )


def small_flaws(kernel: Kernel) -> Iterator[str]:
    if (size := kernel.code_bytes()) > MOST_CODE_BYTES:
        yield f"has {size} bytes of code, where {MOST_CODE_BYTES} should do"
    if (size := kernel.number("kernarg_segment_size")) > MOST_ARGUMENT_BYTES:
        yield f"has {size} bytes of arguments, where {MOST_ARGUMENT_BYTES} should do"
    if any(re.match(_CACHE_FENCE, each) for each in kernel.instructions):
        yield "has a fence that acts on a whole cache"
    graph = active_successors(kernel)
    if (loads := Paths(kernel, graph).most_loads_in_flight()) < FEWEST_LOADS_IN_FLIGHT:
        yield f"has only {loads} loads in flight, so some peers' wait for others'"
    sending = [[to for to in ways if kernel.marks.get(to) not in _ROLES] for ways in graph]
    yield from round_trip_flaws(Paths(kernel, sending), lambda index: _stores(kernel, index))
    most = MOST_FOR_TWO_SHOT if "two_shot" in kernel.name else MOST
    if kernel.number("wavefront_size") == 64:
        most = most._replace(to_first_store=most.to_first_store + WIDE_WAVE_START)
    for name, has, allowed in zip(Counts._fields, count(kernel), most):
        if has > allowed:
            yield f"counts {has} {name.replace('_', ' ')}, where {allowed} should do"
