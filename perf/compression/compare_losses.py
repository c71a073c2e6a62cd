"""Trains a transformer by DDP on two host ranks, exactly and over int8, and plots both losses."""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import riser  # noqa: F401
import torch
import torch.distributed as dist
from transformer import ROOT, Transformer, train

RANKS, STEPS, LAST_STEPS = 2, 300, 50


def plot(losses: dict[str, list[float]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "riser"})
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for (codec, curve), style in zip(losses.items(), ("-", "--")):
        axes.plot(curve, style, label=f"RISER_COMPRESS={codec}", linewidth=1)
    axes.set(title="DDP on two host ranks, measured", xlabel="Step", ylabel="Loss of rank 0")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def run_rank(rank: int, store: str, path: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("riser", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    losses = {}
    for codec in ("none", "int8"):
        os.environ["RISER_COMPRESS"] = codec
        model = torch.nn.parallel.DistributedDataParallel(
            Transformer(), process_group=dist.new_group()
        )
        losses[codec] = train(model, range(rank, RANKS * STEPS, RANKS))
    dist.destroy_process_group()
    if rank != 0:
        return
    for codec, curve in losses.items():
        mean = statistics.mean(curve[-LAST_STEPS:])
        print(f"{codec}: mean loss of the last {LAST_STEPS} steps {mean:.4f}")
    print(f"largest gap {max(abs(exact - lossy) for exact, lossy in zip(*losses.values())):.4f}")
    plot(losses, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/plots/losses.svg")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (f"{folder}/store", parser.parse_args().plot), RANKS)


if __name__ == "__main__":
    main()
