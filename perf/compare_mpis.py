"""Times two host ranks against Open MPI and MPICH, and prints and plots Riser's lead."""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent
ALLREDUCES = {
    "allreduce": "Allreduce",
    "in-place": "Allreduce in place",
    "registered": "Allreduce on registered buffers",
}
OTHERS = {
    "broadcast": "Broadcast",
    "gather": "Gather",
    "scatter": "Scatter",
    "reduce": "Reduce",
    "allgather": "Allgather",
    "reduce-scatter": "Reduce-scatter",
    "alltoall": "Alltoall",
}
EVENTS = ALLREDUCES | OTHERS
SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
PLACEMENTS = {"near": "The cores share a cache", "far": "The cores do not"}


class Timing(NamedTuple):
    """Medians from one run, in microseconds. Only some events have a bare exchange."""

    mpi: float
    riser: float
    bare: float


class Cell(NamedTuple):
    event: str
    placement: str
    size: int


# By MPI, each run's timing.
Samples = dict[Cell, dict[str, list[Timing]]]


def measure(launchers: dict[str, list[str]], runs: int, minutes: float) -> Samples:
    """The hypervisor may withhold a placement for long, so it comes back to what is missing."""
    samples: Samples = defaultdict(lambda: {name: [] for name in launchers})
    deadline = time.monotonic() + 60 * minutes
    wanted = list(itertools.product(EVENTS, launchers, PLACEMENTS))
    while wanted and time.monotonic() < deadline:
        event, name, placement = wanted.pop(0)
        sizes = [size for size in SIZES if len(samples[Cell(event, placement, size)][name]) < runs]
        if not sizes:
            continue
        command = [*launchers[name], event, placement, *map(str, sizes)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        for row in (line.split() for line in output.splitlines()):
            if row[0].isdigit():
                timing = Timing(float(row[1]), float(row[2]), float(row[6]))
                samples[Cell(event, row[4], int(row[0]))][name].append(timing)
        wanted.append((event, name, placement))
    return samples


def leads_of(samples: Samples, event: str, placement: str, side: str = "riser") -> list[float]:
    """At each size, the median lead over the closer MPI. NaN where a run is missing."""

    def lead(by_mpi: dict[str, list[Timing]]) -> float:
        if not all(by_mpi.values()):
            return math.nan
        leads: list[float] = [
            statistics.median(timing.mpi / getattr(timing, side) for timing in timings)
            for timings in by_mpi.values()
        ]
        return min(leads)

    return [lead(samples[Cell(event, placement, size)]) for size in SIZES]


def size_label(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print("| " + " | ".join(header) + " |", "|" + "---|" * len(header), sep="\n")
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print()


def print_tables(samples: Samples) -> None:
    sizes = [size_label(size) for size in SIZES]
    for placement, title in PLACEMENTS.items():
        leads = {label: leads_of(samples, event, placement) for event, label in EVENTS.items()}
        for event in ("allreduce", "broadcast", "alltoall"):
            leads[f"Bare {event}"] = leads_of(samples, event, placement, "bare")
        print_table(
            [title, *sizes, "Geometric mean"],
            [
                [label, *(f"{lead:.2f}" for lead in [*row, math.prod(row) ** (1 / len(row))])]
                for label, row in leads.items()
            ],
        )

    def time_of(cell: Cell) -> str:
        times = [timing.riser for timings in samples[cell].values() for timing in timings]
        return short(statistics.median(times or [math.nan]))

    print_table(
        ["Riser's allreduce, µs", *sizes],
        [
            [title, *(time_of(Cell("allreduce", placement, size)) for size in SIZES)]
            for placement, title in PLACEMENTS.items()
        ],
    )


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def plot(samples: Samples, events: dict[str, str], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "riser"})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for axes, (placement, title) in zip(panels, PLACEMENTS.items()):
        for event, label in events.items():
            sizes = [size_label(size) for size in SIZES]
            axes.plot(sizes, leads_of(samples, event, placement), "o-", label=label)
        axes.axhline(1, color="gray", linestyle="--", label="The faster of Open MPI and MPICH")
        axes.set(title=title, xlabel="Size")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="Times as fast")
    panels[0].set_ylim(bottom=0)
    figure.suptitle("Two host ranks, measured")
    figure.legend(*panels[0].get_legend_handles_labels(), fontsize="small", loc="outside right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/release")
    parser.add_argument("--mpich", type=Path, default=ROOT / "build/conda/mpich")
    parser.add_argument("--plots", type=Path, default=ROOT / "docs/plots")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--minutes", type=float, default=30, help="when to give up on what is missing"
    )
    options = parser.parse_args()

    targets = ["compare-mpi", "compare-mpich"]
    subprocess.run(["cmake", "--build", options.build, "--target", *targets], check=True)
    open_mpi, mpich = (str(options.build / "bin" / target) for target in targets)
    launchers = {
        "Open MPI": ["mpirun", "-np", "2", "--bind-to", "core", open_mpi],
        "MPICH": [str(options.mpich / "bin/mpiexec"), "-n", "2", "-bind-to", "core", mpich],
    }
    samples = measure(launchers, options.runs, options.minutes)
    print_tables(samples)
    options.plots.mkdir(parents=True, exist_ok=True)
    plot(samples, ALLREDUCES, options.plots / "allreduce.svg")
    plot(samples, OTHERS, options.plots / "collectives.svg")


if __name__ == "__main__":
    main()
