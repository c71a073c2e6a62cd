"""The calibrated choice against every forced one, by the modelled time of virtual cards.

Usage: compare_choices.py RISER_PERF [RIG:CARDS...]
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

RIGS = ["fast-p2p:2", "slow-p2p:2", "slow-host:2", "contended-p2p:4", "switched-p2p:4"]
# Sizes double, so every other one lies between those that the calibration times.
SMALL, LARGE = ("4K", "128K"), ("256K", "1M")
MOST_LAG = 1.1
# Four virtual cards, with two under each switch.
TWO_SWITCHES = Path(__file__).with_name("two-switches.xml")


def times(program: str, rig: str, sizes: tuple[str, str], variables: dict[str, str]) -> list[float]:
    name, cards = rig.split(":")
    command = [program, "allreduce", "--virtual", name, "--ranks", "1", "-g", cards]
    command += ["-b", sizes[0], "-e", sizes[1], "-f", "2", "-d", "bfloat16", "-c", "0", "--json"]
    if name == "switched-p2p":
        variables = {"HWLOC_XMLFILE": str(TWO_SWITCHES), **variables}
    output = subprocess.check_output(command, env={**os.environ, **variables})
    return [row["time_us"] for row in json.loads(output)["rows"]]


def forced_ways(rig: str) -> Iterator[dict[str, str]]:
    """Those that keep the sum order. Between two cards, the others are no different."""
    algorithms = ["oneshot", "twoshot"] + ([] if rig.endswith(":2") else ["hierarchical"])
    for transport in ["host"] if rig.startswith("slow-host") else ["p2p", "host"]:
        for algorithm in algorithms:
            for protocol in ("Simple", "LL"):
                for channels in ("32", "8", "4", "2", "1")[protocol == "Simple" :]:
                    yield {
                        "RISER_TRANSPORT": transport,
                        "RISER_ALGO": algorithm,
                        "NCCL_PROTO": protocol,
                        "NCCL_MAX_NCHANNELS": channels,
                    }
    yield {"RISER_COPY_ENGINE_FROM": "0", "RISER_PROFILE": "none"}


def best_forced(program: str, rig: str) -> list[float]:
    ways = list(forced_ways(rig))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        small = list(pool.map(partial(times, program, rig, SMALL), ways))
        # LL sends twice the bytes, so once behind Simple it stays so. It is very slow to simulate.
        is_ll = [way.get("NCCL_PROTO") == "LL" for way in ways]
        simple = min(row[-1] for row, ll in zip(small, is_ll) if not ll)
        left = [way for way, row, ll in zip(ways, small, is_ll) if not ll or row[-1] < simple]
        large = list(pool.map(partial(times, program, rig, LARGE), left))
    return [min(each) for rows in (small, large) for each in zip(*rows)]


def main() -> int:
    program, *rigs = sys.argv[1:]
    worst = 0.0
    for rig in rigs or RIGS:
        sizes = (SMALL[0], LARGE[1])
        with tempfile.TemporaryDirectory() as cache:
            calibrated = times(program, rig, sizes, {"XDG_CACHE_HOME": cache})
        modelled = times(program, rig, sizes, {"RISER_PROFILE": "none"})
        best = best_forced(program, rig)
        for name, row in (("calibrated", calibrated), ("by the model", modelled)):
            lags = " ".join(f"{time / least:5.2f}" for time, least in zip(row, best))
            print(f"{rig:16} {name:13} {lags}", flush=True)
        worst = max(worst, *(time / least for time, least in zip(calibrated, best)))
    return 0 if worst <= MOST_LAG else 1


if __name__ == "__main__":
    sys.exit(main())
