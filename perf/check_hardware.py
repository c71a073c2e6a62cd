"""Runs riser doctor, times Riser and the system's RCCL in turn, and saves one report."""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import json
import mmap
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COLLECTIVES = ["allreduce", "allgather", "reducescatter", "broadcast"]
COLLECTIVES += ["reduce", "gather", "scatter", "alltoall"]
ROUNDS = 3
KEPT_LINES = 40
# With these riser-perf would leave the cards, or take itself for one rank of a launcher's job.
MISLEADING = ["NCCL_COMM_ID", "OMPI_COMM_WORLD_RANK", "RANK", "SLURM_PROCID"]
NAMES = {"riser": "Riser", "rccl": "RCCL"}
FAILURES = {
    "wrong": "gave wrong results",
    "timeout": "did not finish within --time-limit",
    "failed": "failed",
}


def anonymous(text: str) -> str:
    """By the doctor's rules. RCCL's log also glues the host's name to other words."""

    def masked(match: re.Match[str]) -> str:
        word = match[0]
        bare = word.rstrip(".:")
        for name in (word, bare, bare.rpartition(":")[0]):
            with contextlib.suppress(ValueError):
                ipaddress.ip_address(name)
                return "ADDRESS" + word[len(name) :]
        return word

    home = os.environ.get("HOME", "")
    if len(home) > 1:
        text = text.replace(home, "~")
    host = re.escape(os.uname().nodename.partition(".")[0])
    text = re.sub(rf"(?i)(?<![a-z0-9]){host}(\.[a-z][\w-]*)*(?![a-z0-9])", "HOST", text)
    text = re.sub(r"\b(enx|wlx)[0-9a-f]{12}\b|\d{1,3}(\.\d{1,3}){3}(?![\w])", "ADDRESS", text)
    return re.sub(r"(?i)(?<![\w.])(?:[0-9a-f]{0,4}:){2}[0-9a-f:.]*(?!\w)", masked, text)


def is_riser(library: Path) -> bool:
    """As riser install tells."""
    with library.open("rb") as file, contextlib.suppress(ValueError):  # An empty file has no map.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(b"RISER_TRANSPORT") >= 0
    return False


def rccl_candidates() -> Iterator[Path]:
    """In the order in which Riser looks for the HIP runtime, so that the two belong together."""
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield Path(folder, "librccl.so.1")
    if ldconfig := shutil.which("ldconfig") or shutil.which("/sbin/ldconfig"):
        cache = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout
        yield from map(Path, re.findall(r"\slibrccl\.so\.1 .*=> (.*)", cache))
    yield Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib/librccl.so.1")


def system_rccl() -> Path | None:
    readable = (file for file in rccl_candidates() if os.access(file, os.R_OK))
    return next((file for file in readable if not is_riser(file)), None)


def run_limited(command: list[str], seconds: float) -> tuple[int | None, str, str]:
    """The exit status, which is None after the limit, and the two outputs."""
    # Both libraries then say what goes wrong before the limit, and keep off the network.
    defaults = {"NCCL_DEBUG": "WARN", "RISER_TIMEOUT": str(seconds / 2), "NCCL_SOCKET_IFNAME": "lo"}
    # Files, since a process that is stuck in the driver would never close a pipe.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, env={**defaults, **os.environ}, stdout=output, stderr=errors
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            process.kill()  # Its ranks end with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        output.seek(0)
        errors.seek(0)
        return (
            status,
            output.read().decode(errors="replace"),
            errors.read().decode(errors="replace"),
        )


@dataclass
class Series:
    """One library's runs of one collective. The first that goes wrong is the last."""

    outcome: str = "unfinished"
    messages: list[str] = field(default_factory=list)
    runs: list[Json] = field(default_factory=list)

    def add_run(self, command: list[str], seconds: float) -> None:
        status, output, errors = run_limited(command, seconds)
        self.messages = anonymous(errors).splitlines()[-KEPT_LINES:]
        # A library that hangs only on its way out has still been timed.
        with contextlib.suppress(json.JSONDecodeError):
            self.runs.append(json.loads(output))
        if any(row["wrong"] for run in self.runs for row in run["rows"]):
            self.outcome = "wrong"
        elif status != 0:
            self.outcome = "timeout" if status is None else "failed"
        elif len(self.runs) == ROUNDS:
            self.outcome = "ok"

    def medians(self) -> dict[int, float]:
        """Microseconds by size. The time of a wrong result does not count."""
        times: dict[int, list[float]] = {}
        for run in self.runs:
            for row in run["rows"]:
                if not row["wrong"]:
                    times.setdefault(row["bytes"], []).append(row["time_us"])
        return {size: statistics.median(each) for size, each in times.items()}


@dataclass
class Sweep:
    """One collective, by library."""

    series: dict[str, Series]

    def medians(self) -> list[Json]:
        rows: dict[int, Json] = {}
        for library, series in self.series.items():
            for size, time in series.medians().items():
                rows.setdefault(size, {"bytes": size})[f"{library}_us"] = time
        return [rows[size] for size in sorted(rows)]

    def json(self) -> Json:
        libraries = {library: asdict(series) for library, series in self.series.items()}
        return {"medians": self.medians(), **libraries}

    def lines(self) -> Iterator[str]:
        runs = [run for series in self.series.values() for run in series.runs]
        if runs:
            yield f"{runs[0]['ranks']} ranks; {runs[0].get('note', 'medians, out of place')}"
            yield f"{'bytes':>12}{'Riser (us)':>14}{'RCCL (us)':>14}{'RCCL/Riser':>14}"
        for row in self.medians():
            ours, theirs = row.get("riser_us"), row.get("rccl_us")
            cells = (ours, theirs, theirs / ours if ours and theirs else None)
            yield f"{row['bytes']:12}" + "".join(f"{c:14.2f}" if c else f"{'-':>14}" for c in cells)
        for library, series in self.series.items():
            if series.outcome != "ok":
                yield f"{NAMES[library]} {FAILURES[series.outcome]}."
                yield from (f"  {line}" for line in series.messages[-5:])


def save(report: Json, file: Path) -> None:
    """After every step, and onto the disk, since the next step may freeze the machine."""
    draft = file.with_name(file.name + ".part")
    with draft.open("w") as text:
        json.dump(report, text, indent=1)
        text.flush()
        os.fsync(text.fileno())
    draft.replace(file)


def run_doctor(prefix: Path) -> tuple[int, Json]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        status = subprocess.call([prefix / "bin/riser", "doctor", "--report", file])
        if not file.exists():
            sys.exit(f"check-hardware: riser doctor ended with status {status}, and left no report")
        return status, json.loads(file.read_bytes())


def run_sweeps(options: argparse.Namespace, report: Json) -> bool:
    """Whether all of Riser's runs went well. What becomes of RCCL's is only recorded."""
    libraries: dict[str, list[str]] = {"riser": []}
    if rccl := options.rccl or system_rccl():
        libraries["rccl"] = ["--rccl", str(rccl.absolute())]
        report["rccl"] = {"file": anonymous(str(rccl.absolute())), "is_riser": is_riser(rccl)}
        print(f"\nRCCL is {rccl}{', a copy of Riser' if report['rccl']['is_riser'] else ''}.")
    else:
        print("\nNo RCCL was found, so Riser runs alone. Install it, or name one with --rccl.")

    report["sweeps"] = {}
    all_well = True
    for collective in options.collectives:
        print(f"\n{collective}", flush=True)
        command = [str(options.prefix / "bin/riser-perf"), collective, "--json"]
        command += ["-b", "4", "-e", options.maxbytes, "-f", "4"]
        sweep = Sweep({library: Series() for library in libraries})
        for library in ROUNDS * list(libraries):
            if sweep.series[library].outcome == "unfinished":
                sweep.series[library].add_run(command + libraries[library], options.time_limit)
                report["sweeps"][collective] = sweep.json()
                save(report, options.report)
        print("\n".join(sweep.lines()))
        all_well = all_well and sweep.series["riser"].outcome == "ok"
    return all_well


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/check-hardware", description=__doc__)
    add = parser.add_argument
    add("prefix", type=Path, help=argparse.SUPPRESS)
    add("collectives", nargs="*", metavar="COLLECTIVE", help="default: all eight")
    add("-e", "--maxbytes", default="64M", metavar="SIZE", help="the last size (default 64M)")
    add("--rccl", type=Path, metavar="FILE", help="in place of the system's librccl.so.1")
    add("--report", type=Path, default="riser-hardware.json", metavar="FILE")
    add("--time-limit", type=float, default=120, metavar="SECONDS", help="of a run (default 120)")
    options = parser.parse_intermixed_args()
    options.collectives = options.collectives or COLLECTIVES
    if unknown := sorted(set(options.collectives) - set(COLLECTIVES)):
        parser.error(f"{unknown[0]} is none of {', '.join(COLLECTIVES)}")
    if not re.fullmatch(r"(?i)[1-9]\d*[KMG]?", options.maxbytes):
        parser.error(f"--maxbytes is {options.maxbytes}, but it must be a size, as in 16M")
    if options.rccl and not options.rccl.is_file():
        parser.error(f"--rccl is {options.rccl}, which is not a file")
    if not options.report.parent.is_dir() or options.report.exists() != options.report.is_file():
        parser.error(f"--report is {options.report}, but it must be a file in an existing folder")
    if not 0 < options.time_limit < float("inf"):
        parser.error("--time-limit must be a positive number of seconds")
    return options


def check(options: argparse.Namespace) -> int:
    for name in MISLEADING:
        os.environ.pop(name, None)
    os.environ["RISER_DEVICE"] = "auto"  # Over any settings file.
    status, report = run_doctor(options.prefix)
    save(report, options.report)
    if not any(each["check"] == "cards" and each["status"] == "ok" for each in report["findings"]):
        print("\nThere is no card that Riser can use, so nothing was tested or timed on a GPU.")
    elif not run_sweeps(options, report):
        status = 1
    print(f"\nThe report is {options.report}.")
    return status


if __name__ == "__main__":
    # As exceptions, so that no run is left spinning on the cards.
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(check(parse_options()))
    except OSError as error:
        sys.exit(f"check-hardware: {error}")
