"""What keeps a collective kernel fast. The source marks its paths with RISER_MARK:

bulk_begin, bulk_end      one pass of a loop that moves payload
whole_begin               in place of bulk_begin, in a copy's or a sum's loop over whole passes
lossless_begin,           one pass of a codec over 64 B of bfloat16 a thread, up to coded_end
lossy_begin
first_store               where a small message first leaves the card
aside                     a place that a usual call does not pass
control_threads, movers   work of which no wave does both between two barriers
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from code_object import Kernel
from counts import UsualWays
from flow import successors

MAIN_KERNEL = "riser_collectives"
MOST_REGISTERS = 96
FEWEST_LOADS_IN_FLIGHT = 3
# The argument gives the addresses, and they give the input and the queue's position.
MOST_ROUND_TRIPS = 2
# In one pass of 2 KiB with one source and one target: a copy, and sums of float, half and bfloat16.
MOST_PASS_INSTRUCTIONS = (50, 100, 150, 330)
# In one pass that decodes a source, keeps the result and codes it. The lossless ones are a copy and
# a sum. The lossy one also adds the input, and decodes what it has sent.
MOST_CODEC_INSTRUCTIONS = {"lossless_begin": (700, 1000), "lossy_begin": (2000,)}

_ACCESS = re.compile(r"(global|flat|buffer)_(load|store)_(\w+)")
_WIDEST = ("dwordx4", "b128")
# By counter: the instructions that raise it, and those that wait for it.
_COUNTERS = [
    (re.compile(issues), re.compile(waits))
    for issues, waits in [
        (r"(global|flat|buffer)_load_", r"s_waitcnt .*vmcnt|s_wait_loadcnt"),
        (r"(global|flat|buffer)_store_", r"s_waitcnt_vscnt|s_wait_storecnt"),
        (r"s_(buffer_)?load_", r"s_waitcnt .*lgkmcnt|s_wait_kmcnt"),
    ]
]
_LOAD, _WAIT_FOR_LOAD = _COUNTERS[0]

State = TypeVar("State", bound=Hashable)


def _explore(
    start: int, state: State, step: Callable[[int, State], Iterable[tuple[int, State]]]
) -> set[tuple[int, State]]:
    """Every instruction that a wave can reach, with every state that it can then be in."""
    seen = {(start, state)}
    pending = [(start, state)]
    while pending:
        new = set(step(*pending.pop())) - seen
        seen |= new
        pending += new
    return seen


class _Progress(NamedTuple):
    trips: int = 0  # Round trips to memory that have ended, one after another.
    ends: tuple[int, ...] = (0,) * len(_COUNTERS)  # By counter, the trip of its latest access.
    role: str = ""


class Paths:
    def __init__(self, kernel: Kernel, graph: list[list[int]]) -> None:
        self._code = kernel.instructions
        self._marks = kernel.marks
        self._next = graph

    def bulk_loops(self) -> list[int]:
        return [
            index for index, mark in self._marks.items() if mark in ("bulk_begin", "whole_begin")
        ]

    def accesses(self, loop: int) -> list[re.Match[str]]:
        def step(index: int, _: None) -> list[tuple[int, None]]:
            ends = self._marks.get(index) == "bulk_end"
            return [] if ends else [(to, None) for to in self._next[index]]

        found = (_ACCESS.match(self._code[index]) for index, _ in _explore(loop, None, step))
        return [access for access in found if access]

    def codec_instructions(self, begin: str) -> list[int]:
        """For each loop with this mark, in rising order: all that a usual pass can run."""
        aside = set()
        for index in (index for index, mark in self._marks.items() if mark == "aside"):
            # The compiler may move part of the work before its mark.
            while self._next[index - 1] == [index]:
                index -= 1
            aside.add(index)

        def step(index: int, _: None) -> list[tuple[int, None]]:
            ends = index in aside or self._marks.get(index) == "coded_end"
            return [] if ends else [(to, None) for to in self._next[index]]

        starts = [index for index, mark in self._marks.items() if mark == begin]
        return sorted(len(_explore(start, None, step)) for start in starts)

    def loads_in_flight(self, loop: int) -> int:
        """The fewest that a wave with all threads active has issued when it first waits for one."""
        counts = []

        def step(index: int, loads: int) -> list[tuple[int, int]]:
            instruction = self._code[index]
            if self._marks.get(index) == "bulk_end":
                return []
            if loads and _WAIT_FOR_LOAD.match(instruction):
                counts.append(loads)
                return []
            ways = self._next[index]
            if instruction.startswith("s_cbranch_exec"):
                ways = [ways[instruction.startswith("s_cbranch_execnz")]]
            return [(to, loads + bool(_LOAD.match(instruction))) for to in ways if loads < 64]

        _explore(loop, 0, step)
        return min(counts, default=0)

    def most_loads_in_flight(self) -> int:
        def step(index: int, loads: int) -> list[tuple[int, int]]:
            instruction = self._code[index]
            loads = (
                0 if _WAIT_FOR_LOAD.match(instruction) else loads + bool(_LOAD.match(instruction))
            )
            return [(to, loads) for to in self._next[index] if loads < 64]

        return max(loads for _, loads in _explore(0, 0, step))

    def round_trips(self, is_first_store: Callable[[int], bool]) -> int | None:
        """The most on any way to a first store. A wait counts as one for all that is in flight."""

        def step(index: int, at: _Progress) -> list[tuple[int, _Progress]]:
            instruction, mark = self._code[index], self._marks.get(index, "")
            if mark == "aside" or is_first_store(index):
                return []
            if mark in ("control_threads", "movers"):
                if at.role not in ("", mark):
                    return []
                at = at._replace(role=mark)
            elif instruction.startswith("s_barrier"):
                at = at._replace(role="")
            for counter, (issues, waits) in enumerate(_COUNTERS):
                if issues.match(instruction):
                    # The bound ends the search in a loop.
                    trip = min(at.trips + 1, 4 * MOST_ROUND_TRIPS)
                    at = at._replace(ends=(*at.ends[:counter], trip, *at.ends[counter + 1 :]))
                elif waits.match(instruction):
                    at = at._replace(trips=max(at.trips, at.ends[counter]))
            return [(to, at) for to in self._next[index]]

        reached = _explore(0, _Progress(), step)
        return max((at.trips for index, at in reached if is_first_store(index)), default=None)


def round_trip_flaws(paths: Paths, is_first_store: Callable[[int], bool]) -> Iterator[str]:
    if (trips := paths.round_trips(is_first_store)) is None:
        yield "marks no way to a first store"
    elif trips > MOST_ROUND_TRIPS:
        yield f"waits for {trips} round trips to memory before a small message's first store"


def pass_instructions(kernel: Kernel) -> list[int]:
    """Of each loop over whole passes, in rising order."""
    starts = [index for index, mark in kernel.marks.items() if mark == "whole_begin"]
    return sorted(
        UsualWays(kernel, start).longest(lambda index: kernel.marks.get(index) == "bulk_end") or 0
        for start in starts
    )


def budget_flaws(counts: list[int], budgets: tuple[int, ...]) -> Iterator[str]:
    if len(counts) != len(budgets) or not all(
        0 < count <= most for count, most in zip(counts, budgets)
    ):
        yield f"takes {counts} instructions for its passes, beyond {budgets}"


def speed_flaws(kernel: Kernel) -> Iterator[str]:
    is_main = kernel.name == MAIN_KERNEL
    if not is_main and not kernel.marks:
        return
    if (registers := kernel.number("vgpr_count")) > MOST_REGISTERS:
        yield f"takes {registers} registers, where {MOST_REGISTERS} should do"
    paths = Paths(kernel, successors(kernel))
    for loop in paths.bulk_loops():
        where = f"in the bulk loop at {kernel.addresses[loop]:#x}"
        if narrow := [each[0] for each in paths.accesses(loop) if each[3] not in _WIDEST]:
            yield f"has an access of under 128 bits ({narrow[0]}) {where}"
        if (loads := paths.loads_in_flight(loop)) < FEWEST_LOADS_IN_FLIGHT:
            yield f"has too few loads in flight ({loads}) {where}"
    if not is_main:
        return
    if not paths.bulk_loops():
        yield "marks no bulk loop"
    yield from round_trip_flaws(paths, lambda index: kernel.marks.get(index) == "first_store")
    yield from budget_flaws(pass_instructions(kernel), MOST_PASS_INSTRUCTIONS)
    for begin, budgets in MOST_CODEC_INSTRUCTIONS.items():
        yield from budget_flaws(paths.codec_instructions(begin), budgets)
