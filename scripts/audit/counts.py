"""Counts instructions along a kernel's usual ways, which pass no `aside` and run each loop once."""

from __future__ import annotations

from collections.abc import Callable

from code_object import Kernel
from flow import active_successors

Weight = Callable[[str], int]


def _each(_: str) -> int:
    return 1


class UsualWays:
    """Those from one instruction, with all threads active."""

    def __init__(
        self, kernel: Kernel, start: int = 0, avoided: tuple[str, ...] = (), required: str = ""
    ) -> None:
        """The ways pass no `avoided` mark, and must pass the `required` one."""
        self._code = kernel.instructions
        self._start = start
        self._next: dict[int, list[int]] = {}
        self._order: list[int] = []  # Each instruction comes after all that follow it.

        graph = active_successors(kernel)
        open_ones = {start}
        stack = [(start, iter(graph[start]))]
        self._next[start] = []
        while stack:
            index, ways = stack[-1]
            to = next(ways, None)
            if to is None:
                stack.pop()
                open_ones.remove(index)
                self._order.append(index)
            elif to not in open_ones and kernel.marks.get(to) not in ("aside", *avoided):
                self._next[index].append(to)
                if to not in self._next:
                    self._next[to] = []
                    open_ones.add(to)
                    stack.append((to, iter(graph[to])))
        marked = (index for index in self._order if kernel.marks.get(index) == required)
        self._waypoint = next(marked, None) if required else start

    def longest(self, ends: Callable[[int], bool], weight: Weight = _each) -> int | None:
        """The most before the first instruction that `ends` a way, or None if none does."""
        if self._waypoint is None:
            return None
        before = self._lengths(lambda index: index == self._waypoint, weight).get(self._start)
        after = self._lengths(ends, weight).get(self._waypoint)
        return None if before is None or after is None else before + after

    def _lengths(self, ends: Callable[[int], bool], weight: Weight) -> dict[int, int]:
        rest: dict[int, int] = {}
        for index in self._order:
            if ends(index):
                rest[index] = 0
            elif onward := [rest[to] for to in self._next[index] if to in rest]:
                rest[index] = weight(self._code[index]) + max(onward)
        return rest
