"""Passes a new group's id from its rank 0 to the others, through PyTorch's store.

A store may still hold the keys of an earlier group of the same name, from before a restart. So each
rank asks under a word that it has just made up, and rank 0 answers until all have heard.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist

_SHORTEST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.05
# How long a new rank 0 has to withdraw an earlier one's failure, and the default group to explain
# a lost store.
_GRACE_SECONDS = 1.0
_FAILURE = "riser/failure"


class Rendezvous:
    """`require_members` takes the seconds waited, and raises if a member will never come."""

    def __init__(self, store: Any, rank: int, require_members: Callable[[float], None]) -> None:
        self._store = store
        self._rank = rank
        self._require_members = require_members
        self._started = time.monotonic()

    @contextlib.contextmanager
    def hand_out(self, job_id: bytes, size: int) -> Iterator[Callable[[], None]]:
        """Gives rank 0 a function to call while it joins, which answers those that have asked."""
        store, round_name = self._store, secrets.token_hex(16)
        waiting = list(range(1, size))

        def answer() -> None:
            with self._using_store():
                waiting[:] = [r for r in waiting if not store.check([_heard(round_name, r)])]
                for rank in waiting:
                    if store.check([f"riser/asks/{rank}"]):
                        word = store.get(f"riser/asks/{rank}").decode()
                        store.set(f"riser/answer/{word}", f"{round_name} {job_id.hex()}")

        with self._using_store():
            store.set(_FAILURE, "")
        try:
            yield answer
        except BaseException as error:
            # For the ranks that have yet to ask.
            with contextlib.suppress(RuntimeError):
                store.set(_FAILURE, f"{round_name} {str(error) or type(error).__name__}")
            raise

    def ask(self, timeout: timedelta) -> bytes:
        word = secrets.token_hex(16)
        with self._using_store():
            self._store.set(f"riser/asks/{self._rank}", word)
            while not self._store.check([f"riser/answer/{word}"]):
                waited = self._waited()
                self._require_members(waited)
                if waited > _GRACE_SECONDS:
                    self._raise_missed_failure()
                if timeout and waited > timeout.total_seconds():
                    raise dist.DistBackendError(
                        f"riser: rank {self._rank} waited {timeout.total_seconds():g} s (the "
                        "group's timeout) in initialisation for rank 0"
                    )
                time.sleep(min(max(waited / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            round_name, job_id = self._store.get(f"riser/answer/{word}").decode().split()
            self._store.set(_heard(round_name, self._rank), "")
        return bytes.fromhex(job_id)

    def _waited(self) -> float:
        return time.monotonic() - self._started

    def _raise_missed_failure(self) -> None:
        """Each rank hears of a failure once, so that it can try again."""
        failure = self._store.get(_FAILURE).decode() if self._store.check([_FAILURE]) else ""
        round_name, _, cause = failure.partition(" ")
        if failure and not self._store.check([_heard(round_name, self._rank)]):
            self._store.set(_heard(round_name, self._rank), "")
            raise dist.DistBackendError(f"riser: rank 0 has given up on the group: {cause}")

    @contextlib.contextmanager
    def _using_store(self) -> Iterator[None]:
        """A store goes with the process that serves it, which may be a member."""
        try:
            yield
        except dist.DistBackendError:
            raise
        except RuntimeError as error:
            until = self._waited() + _GRACE_SECONDS
            while self._waited() < until:
                self._require_members(self._waited())
                time.sleep(_LONGEST_PAUSE_SECONDS)
            raise dist.DistBackendError(
                f"riser: rank {self._rank} lost PyTorch's store in initialisation: {error}"
            ) from error


def _heard(round_name: str, rank: int) -> str:
    return f"riser/heard/{round_name}/{rank}"
