"""Times an allreduce of 16 MiB against Gloo and Open MPI, between two nodes on a link of 1 Gb/s.

The nodes are network namespaces, which end with this program. MPI has no bfloat16, and so sums as
many bytes of float.
"""

from __future__ import annotations

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIZE, TURNS = 16 << 20, 7
ADDRESSES = ("10.77.0.1", "10.77.0.2")
SHAPING = "tc qdisc add dev eth0 root tbf rate 1gbit burst 256kb latency 20ms"
OPEN_MPI = {
    "btl": "tcp,self",
    "pml": "ob1",
    "btl_tcp_if_include": "eth0",
    "oob_tcp_if_include": "eth0",
}


def mpi_all_reduce(values: Any) -> Callable[[], object]:
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    handles = [
        ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
        for name in ("float", "op_sum", "comm_world")
    ]
    sums = values.clone()
    return lambda: mpi.MPI_Allreduce(
        *(ctypes.c_void_p(each.data_ptr()) for each in (values, sums)), values.numel(), *handles
    )


def run_rank(rank: int) -> None:
    import riser  # noqa: F401
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    torch.manual_seed(rank)
    os.environ.update(GLOO_SOCKET_IFNAME="eth0", NCCL_SOCKET_IFNAME="eth0")
    dist.init_process_group(
        "gloo", init_method=f"tcp://{ADDRESSES[0]}:29500", rank=rank, world_size=2
    )
    values = torch.distributions.StudentT(5).sample((SIZE // 2,))
    values[::101] *= 8
    tensor = values.bfloat16()

    def by(group: Any) -> Callable[[], object]:
        return lambda: dist.all_reduce(tensor, group=group)

    calls = {"Gloo": by(None), "Open MPI": mpi_all_reduce(values[: SIZE // 4])}
    for codec in ("none", "lossless", "int8", "int6"):
        os.environ["RISER_COMPRESS"] = codec
        calls[f"Riser, {codec}"] = by(dist.new_group(backend="riser"))

    def seconds_of(call: Callable[[], object]) -> float:
        tensor.copy_(values)
        dist.barrier()
        start = time.perf_counter()
        call()
        seconds = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        return float(seconds)

    turns = [[seconds_of(call) for call in calls.values()] for _ in range(TURNS + 1)][1:]
    medians = dict(zip(calls, map(statistics.median, zip(*turns))))
    peer = min(medians["Gloo"], medians["Open MPI"])
    for name, seconds in medians.items() if rank == 0 else ():
        print(f"{name:>16} {seconds * 1e3:6.1f} ms  {peer / seconds:.2f} times the faster peer")
    dist.destroy_process_group()
    ctypes.CDLL("libmpi.so.40").MPI_Finalize()


def run_nodes() -> int:
    """This process is in the first node."""
    holder = ["unshare", "--net", "--uts", "sh", "-c", "hostname node1 && echo && cat"]
    with (
        subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as second,
        tempfile.TemporaryDirectory() as folder,
    ):
        assert second.stdout is not None
        second.stdout.readline()
        enter = f"nsenter --target {second.pid} --net --uts"
        subprocess.run(
            f"ip link add eth0 type veth peer eth0 netns {second.pid}".split(), check=True
        )
        for prefix, address in zip(("", enter), ADDRESSES):
            for command in (
                "ip link set lo up",
                f"ip addr add {address}/24 dev eth0",
                "ip link set eth0 up",
                SHAPING,
            ):
                subprocess.run(f"{prefix} {command}".split(), check=True)
        agent = Path(folder) / "enter"
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "$*"\n')
        agent.chmod(0o700)
        settings = {
            f"OMPI_MCA_{name}": value
            for name, value in {**OPEN_MPI, "plm_rsh_agent": str(agent)}.items()
        }
        launcher = [
            "mpirun",
            "--allow-run-as-root",
            "--bind-to",
            "none",
            "--host",
            ",".join(ADDRESSES),
        ]
        return subprocess.run(
            [*launcher, sys.executable, __file__], env=os.environ | settings, check=False
        ).returncode


def main() -> int:
    if rank := os.environ.get("OMPI_COMM_WORLD_RANK"):
        run_rank(int(rank))
        return 0
    if sys.argv[1:] == ["--in-namespace"]:
        return run_nodes()
    os.execvp(
        "unshare",
        ["unshare", "--map-root-user", "--net", sys.executable, __file__, "--in-namespace"],
    )


if __name__ == "__main__":
    raise SystemExit(main())
