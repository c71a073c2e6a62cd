"""riser-perf as its users run it. RISER_PERF names the program."""

import json
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

PERF = os.environ["RISER_PERF"]
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("RISER_", "NCCL_", "SLURM_", "OMPI_", "HIP_", "MASTER_", "LOCAL_"))
    and name != "RANK"
}
CLEAN["NCCL_CONF_FILE"] = "none"
HOST = {"RISER_DEVICE": "host"}
RCCL = Path(PERF).parent.parent / "lib/riser/rccl/librccl.so.1"


def start(arguments, environment=None, launcher=()):
    return subprocess.Popen(
        [*launcher, PERF, *arguments.split()],
        env={**CLEAN, "RISER_TIMEOUT": "120", "NCCL_SOCKET_IFNAME": "lo", **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=250)
    return process.returncode, output, errors


class RiserPerf(unittest.TestCase):
    def report(self, arguments, environment=None, launcher=()):
        status, output, errors = finish(start(arguments + " --json", environment, launcher))
        self.assertEqual(status, 0, errors)
        report = json.loads(output)
        self.assertEqual({row["wrong"] for row in report["rows"]}, {0})
        return report

    def test_json_has_a_row_for_each_size(self):
        report = self.report("allreduce --ranks 3 -b 8 -e 8K -f 4 --algo tree", HOST)
        self.assertEqual(report["backend"], "host")
        self.assertEqual([row["bytes"] for row in report["rows"]], [8, 32, 128, 512, 2048, 8192])
        for row in report["rows"]:
            self.assertEqual((row["algorithm"], row["transports"]), ("tree", ["host"]))
            self.assertAlmostEqual(row["busbw_gbs"], row["bytes"] / row["time_us"] / 1e3 * 4 / 3)

    def test_every_collective_type_and_operation(self):
        for collective, rows in [
            *((name, 120) for name in ["all_reduce", "reduce", "reduce_scatter"]),
            *((name, 24) for name in ["broadcast", "gather", "allgather", "scatter", "alltoall"]),
            *((name, 24) for name in ["sendrecv", "alltoallv"]),
        ]:
            report = self.report(
                f"{collective} -g 5 -b 1000 -e 70K -i 69K -d all -o all -r 2", HOST
            )
            self.assertEqual(len(report["rows"]), rows)

    def test_exchanges_on_cards_and_with_one_rank(self):
        for collective, share in (("sendrecv", 1), ("alltoallv", 2 / 3)):
            row = self.report(f"{collective} -g 3 -b 96K -e 96K --virtual p2p")["rows"][0]
            self.assertEqual((row["bytes"], row["transports"]), (96 << 10, ["p2p"]))
            self.assertAlmostEqual(row["busbw_gbs"], row["bytes"] / row["time_us"] / 1e3 * share)
            self.report(f"{collective} --ranks 1 -b 0 -e 64", HOST)

    def test_virtual_cards_report_their_transport(self):
        for rig, transport in [("p2p", "p2p"), ("no-p2p", "host")]:
            report = self.report(f"allreduce --ranks 3 -b 1K -e 1M -f 32 --virtual {rig}")
            self.assertEqual(report["backend"], "virtual")
            self.assertEqual([row["transports"] for row in report["rows"]], [[transport]] * 3)

    def test_the_table_disowns_virtual_times(self):
        status, output, _ = finish(start("gather -e 64 --virtual p2p", {"RISER_VGPU_SEED": "77"}))
        self.assertEqual(status, 0)
        for text in ["not GPU times", "seed 77", "busbw", "#wrong", "Out of bounds values : 0 OK"]:
            self.assertIn(text, output)

    def test_an_integrated_gpu_is_left_out(self):
        cards = {"RISER_VGPU": "p2p:3", "RISER_VGPU_ARCH": "gfx1036,gfx1100,gfx1100"}
        cards["LD_LIBRARY_PATH"] = str(RCCL.parent.parent / "vgpu")
        status, output, errors = finish(start("allreduce -e 8 -n 1 -w 0", cards))
        self.assertEqual(status, 0, errors)
        self.assertEqual(re.findall(r"card (\d)", output), ["1", "2"])

    def test_every_collective_of_another_rccl(self):
        folder = {"LD_LIBRARY_PATH": str(RCCL.parent)}
        others = ["allreduce", "reduce", "reducescatter", "broadcast", "allgather", "gather"]
        for collective in [*others, "scatter", "alltoall", "sendrecv", "alltoallv"]:
            arguments = f"{collective} -b 1K -e 1K -r 1 -o max --virtual p2p --rccl {RCCL.name}"
            report = self.report(arguments, folder)
            self.assertRegex(report["rccl"], r"^2\.\d\d\.\d+$")
            self.assertNotIn("algorithm", report["rows"][0])
            self.assertEqual(report["collective"], collective)
            in_place = collective in [*others, "scatter"]
            self.assertEqual("in_place_time_us" in report["rows"][0], in_place)

    def test_wrong_results_fail(self):
        # Readers take LL words that have not arrived yet.
        for seed in range(20):
            mutation = {"RISER_VGPU_OMIT": "guard@threads_that_lack", "RISER_VGPU_SEED": str(seed)}
            arguments = "allreduce -g 4 -b 1K -e 1K --virtual p2p --json"
            status, output, errors = finish(start(arguments, mutation))
            if output and json.loads(output)["rows"][0]["wrong"] > 0:
                self.assertEqual(status, 1, errors)
                return
        self.fail("no run reported a wrong element")

    def test_bad_usage_is_explained(self):
        for arguments, text in [
            ("reduce_everything", "allreduce"),
            ("allreduce -b 1M -e 1K", "--minbytes is larger"),
            ("allreduce -b lots", "--minbytes"),
            ("allreduce -e -5", "--maxbytes"),
            ("allreduce -f 1", "--stepfactor"),
            ("allreduce --ranks 0", "--ranks"),
            ("allreduce --algo fastest", "ring"),
            ("allreduce --rccl librccl.so.1 --algo ring", "excludes"),
            ("allreduce --rccl ./absent.so", "cannot load RCCL: ./absent.so"),
            ("allreduce --virtual p2p --rccl libm.so.6", "no function ncclAllGather"),
            ("broadcast --ranks 2 -r 2", "--root is 2"),
            ("allreduce --virtual pcie", "no-p2p"),
            ("allreduce --virtual p2p:2 --ranks 3", "both on card"),
        ]:
            with self.subTest(arguments):
                status, _, errors = finish(start(arguments))
                self.assertNotEqual(status, 0)
                self.assertIn(text, errors)

    def test_ranks_from_torchrun_and_slurm_variables(self):
        job = str(os.getpid())
        for rank, rest in [
            ("RANK", {"WORLD_SIZE": "3", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": job}),
            ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": "3", "SLURM_JOB_ID": job}),
        ]:
            ranks = [
                start("allreduce -e 64 --json", {**HOST, **rest, rank: str(i)}) for i in range(3)
            ]
            results = [finish(process) for process in ranks]
            self.assertEqual([status for status, _, _ in results], [0, 0, 0], results)
            self.assertEqual(json.loads(results[0][1])["ranks"], 3)
            self.assertEqual(results[1][1], "")

    def test_a_job_on_several_machines_says_what_it_lacks(self):
        torchrun = {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
        slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}
        open_mpi = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "4"}
        for variables, text in [
            (torchrun, "set NCCL_COMM_ID"),
            ({**slurm, "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}, "set NCCL_COMM_ID"),
            ({**open_mpi, "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "set NCCL_COMM_ID"),
            ({**torchrun, "NCCL_COMM_ID": "localhost"}, 'NCCL_COMM_ID is "localhost"'),
            ({**torchrun, "MASTER_ADDR": "::1", "MASTER_PORT": "65536"}, "MASTER_PORT is 65536"),
            ({**torchrun, "LOCAL_WORLD_SIZE": "few"}, 'LOCAL_WORLD_SIZE is "few"'),
        ]:
            with self.subTest(variables):
                status, _, errors = finish(start("allreduce", variables))
                self.assertEqual(status, 1)
                self.assertIn(text, errors)

    @unittest.skipUnless(shutil.which("mpirun.openmpi"), "Open MPI is not installed")
    def test_ranks_from_open_mpi(self):
        launcher = ["mpirun.openmpi", "--oversubscribe", "-np", "3"]
        if os.geteuid() == 0:
            launcher.append("--allow-run-as-root")
        self.assertEqual(self.report("allreduce -e 64", HOST, launcher)["ranks"], 3)


if __name__ == "__main__":
    unittest.main()
