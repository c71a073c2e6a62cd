"""libriser_mpi.so under one MPI, whose launcher and programs the environment names.

RISER_TEST_ROUND gives other seeds and more calls, and adds the tests that are otherwise skipped.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from collections import Counter, defaultdict
from pathlib import Path

SHIM = os.environ["SHIM"]
ROUND = int(os.environ.get("RISER_TEST_ROUND", "0"))
UNROOTED = ["Allgather", "Allreduce", "Alltoall", "Reduce_scatter_block"]
ROOTED = ["Bcast", "Gather", "Reduce", "Scatter"]
SERVED = [
    *UNROOTED,
    *ROOTED,
    *["Allgatherv", "Alltoallv", "Alltoallw", "Gatherv", "Scatterv", "Reduce_scatter"],
    *["Scan", "Exscan", "Barrier"],
]
AMONG_NEIGHBOURS = [f"Neighbor_{name.lower()}" for name in SERVED if re.match("All[gt]", name)]
RISER_RUN = [os.environ["RISER"], "run", "--"]
CARDS = {"RISER_VGPU": "p2p:4", "LD_LIBRARY_PATH": os.environ["VIRTUAL_CARDS"]}

# Both MPIs stay on this machine's loopback and shared memory, give way while they wait, and need
# both ends' help for a large message.
LAUNCHER = {
    **{
        name: value for name, value in os.environ.items() if not re.match("RISER_|NCCL_|HIP_", name)
    },
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_CONF_FILE": "none",
}


# For what is the same code on every MPI, as starting a job is most of a test's time.
on_one_mpi = unittest.skipIf("SECOND_MPI" in os.environ and not ROUND, "the first MPI runs it")


def forms_of(names):
    return [f"MPI_{form}" for name in names for form in (name, f"I{name.lower()}", f"{name}_init")]


class Job:
    """Runs a program. counts[rank][function] then has the report's figures by outcome."""

    def __init__(
        self, program, *arguments, ranks=2, preload=SHIM, last_rank=(), before=(), **settings
    ):
        """`last_rank` has settings for that rank alone. `before` comes before the launcher."""
        # A launcher would mix the ranks' lines.
        folder = tempfile.TemporaryDirectory()
        logs = {"RISER_MPI_REPORT": "all", "NCCL_DEBUG_FILE": f"{folder.name}/%p"}
        settings = {"LD_PRELOAD": preload, **logs, **settings}
        start = ["env", *(f"{name}={value}" for name, value in settings.items())]
        program = [os.environ.get(program, program), *arguments]
        command = [
            *before,
            os.environ["MPIEXEC"],
            "-n",
            str(ranks - bool(last_rank)),
            *start,
            *program,
        ]
        if last_rank:
            command += [":", "-n", "1", *start, *last_rank, *program]
        with subprocess.Popen(
            command,
            env=LAUNCHER,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                self.output, self.log = process.communicate(timeout=200)
            except subprocess.TimeoutExpired:
                # The launcher then ends its ranks, which a kill would leave running.
                process.send_signal(signal.SIGTERM)
                self.output, self.log = process.communicate()
                self.log += "\nThe job hung."
        with folder:
            self.log += "".join(file.read_text() for file in Path(folder.name).iterdir())
        self.succeeded = process.returncode == 0 and "hung" not in self.log
        self.warnings = re.findall(r"riser\[\d+\] WARN (.*)", self.log)
        self.counts = defaultdict(dict)
        for rank, function, text in re.findall(r"INFO rank (\d+): (MPI_\w+): (.*)", self.log):
            outcomes = re.findall(r"(?:\(|, )([a-z][a-z -]*) (\d+)(?=[,)])", text)
            self.counts[int(rank)][function] = Counter({name: int(n) for name, n in outcomes})


class Case(unittest.TestCase):
    def run_job(self, *arguments, warnings=0, **settings):
        job = Job(*arguments, **settings)
        self.assertTrue(job.succeeded, job.log)
        if warnings is not None:
            self.assertEqual(len(job.warnings), warnings, job.log)
        return job

    def play(self, *scenarios, **settings):
        return self.run_job("SCENARIOS", *scenarios, **{"RISER_MPI_WARMUP": 0, **settings})

    def assert_allreduces(self, job, **expected):
        expected = {name.replace("_", "-"): count for name, count in expected.items()}
        for rank in (0, 1):
            self.assertEqual(job.counts[rank].get("MPI_Allreduce"), expected, job.log)


class Programs(Case):
    def test_conjugate_gradient_gives_the_same_answer(self):
        def solve(program, **settings):
            job = self.run_job(program, "40", ranks=3, **settings)
            figures = re.fullmatch(r"(\d+) iterations, norm (.*), largest error (.*)\n", job.output)
            iterations, norm, error = map(float, figures.groups())
            self.assertLess(error, 1e-7)
            return job, iterations, norm

        plain, plain_iterations, plain_norm = solve("SOLVER", preload="")
        self.assertEqual(plain.counts, {})
        for program, preload in [("SOLVER", SHIM), ("LINKED_SOLVER", "")]:
            job, iterations, norm = solve(program, preload=preload)
            self.assertAlmostEqual(iterations, plain_iterations, delta=2)
            self.assertAlmostEqual(norm, plain_norm, delta=1e-8)
            self.assert_allreduces(job, host=2 * iterations + 1)
            for function in ["MPI_Bcast", "MPI_Scatter", "MPI_Reduce", "MPI_Gather"]:
                self.assertEqual(job.counts[2][function], {"host": 1})

    def test_exports(self):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", SHIM], text=True)
        names = {line.split()[-1] for line in symbols.splitlines()}
        self.assertEqual(
            {f"P{name}" for name in names if name[0] == "M"}, {n for n in names if n[0] != "M"}
        )
        names = {re.sub("^P?MPIX?|_c$", "", name) for name in names}
        others = ["Init", "Init_thread", "Finalize", "Start", "Startall", "Comm_disconnect"]
        others += [f"{kind}_free" for kind in ["Comm", "Request", "Type", "Op"]]
        expected = {*forms_of(SERVED + AMONG_NEIGHBOURS), *(f"MPI_{name}" for name in others)}
        self.assertEqual({f"MPI{name}" for name in names}, expected)

    def build_fortran(self):
        """Its own code reaches MPI's C library only through the library of the bindings."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        source = Path(__file__).resolve().with_name("bindings.f90")
        subprocess.run(
            [os.environ["MPIFORT"], "-Wl,--as-needed", source, "-o", "bindings"],
            cwd=folder.name,
            env={**LAUNCHER, "PATH": f"{Path(os.environ['MPIFORT']).parent}:{os.environ['PATH']}"},
            check=True,
        )
        return f"{folder.name}/bindings"

    def test_fortran_bindings(self):
        program = self.build_fortran()
        expected = {"MPI_Allreduce": 5, "MPI_Iallgather": 1, "MPI_Barrier": 1}
        for how in [{}, {"preload": "", "before": RISER_RUN}]:
            job = self.run_job(program, **how)
            self.assertEqual(job.counts[1], {name: {"host": n} for name, n in expected.items()})

    def test_riser_run_picks_the_shim(self):
        for program, preload in [("SOLVER", ""), ("SOLVER", SHIM), ("LINKED_SOLVER", "")]:
            job = self.run_job(program, "10", preload=preload, before=RISER_RUN)
            self.assertEqual(job.counts[1]["MPI_Bcast"], {"host": 1})
            self.assertEqual(job.log.count("rank 1: in all"), 1)
            self.assertNotIn("riser:", job.log)

    def test_riser_run_serves_a_library_that_is_loaded_later(self):
        listing = subprocess.check_output(["ldd", os.environ["SOLVER"]], text=True)
        library = re.search(r"libmpi\.so\S* => (\S+)", listing)[1]
        script = (
            f"import ctypes; mpi = ctypes.CDLL('{library}'); "
            "mpi.MPI_Init(None, None); mpi.MPI_Finalize()"
        )
        job = self.run_job(sys.executable, "-c", script, preload="", before=RISER_RUN)
        self.assertIn("rank 1: in all: 0 served", job.log)

    @on_one_mpi
    def test_riser_run_leaves_an_unknown_mpi_alone(self):
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/libmpi.so.1"
            source = "int MPI_Init(void) { return 42; }"
            subprocess.run(
                ["cc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True
            )
            script = f"import ctypes; print(ctypes.CDLL('{library}').MPI_Init())"
            result = subprocess.run(
                [*RISER_RUN, sys.executable, "-c", script], capture_output=True, text=True
            )
        self.assertEqual(result.stdout, "42\n")
        self.assertIn(f"no MPI shim fits {library}", result.stderr)

    @unittest.skipUnless(os.environ.get("FOREIGN_SHIM"), "the build has only one kind of MPI")
    def test_a_shim_for_another_mpi_says_so(self):
        for program in ["SOLVER", self.build_fortran()]:
            job = Job(program, ranks=1, preload=os.environ["FOREIGN_SHIM"])
            self.assertFalse(job.succeeded)
            self.assertRegex(job.log, "was built for .*, but the program runs on")

    @on_one_mpi
    def test_helper_needs_no_shim(self):
        self.play("helper", preload="")


class Calls(Case):
    def assert_each(self, job, functions, outcome):
        for function in functions:
            self.assertGreater(job.counts[1][function][outcome], 0, (function, outcome))

    def test_random_calls_agree_with_pmpi(self):
        calls = 3000 if ROUND else 530
        job = self.play(f"random:{ROUND + 1}:{calls}", ranks=3 + ROUND % 2)
        self.assert_each(job, forms_of(SERVED), "host")
        self.assert_each(job, forms_of(AMONG_NEIGHBOURS), "function")
        self.assertEqual(
            set(sum(job.counts[1].values(), Counter())) - {"warm-up"},
            {"host", "communicator", "size", "function"},
        )
        self.assertEqual(job.counts[1], job.counts[2])
        self.assertEqual(sum(sum(row.values()) for row in job.counts[0].values()), calls)

    def test_random_calls_on_two_ranks(self):
        self.play(f"random:{ROUND + 401}:{1500 if ROUND else 200}")

    def test_random_calls_on_cards(self):
        random = f"random:{ROUND + 101}:{3000 if ROUND else 530}"
        scenarios = ["threads_allowed", "own_cards", random, "odd_types", "large_rooted_calls"]
        job = self.play(*scenarios, ranks=3, **CARDS)
        self.assert_each(
            job, [f"MPI_{name}" for name in ["Allgather", "Alltoall", *ROOTED]], "cards"
        )
        self.assert_each(job, forms_of(set(SERVED) - {"Barrier"}), "staged")

    @on_one_mpi
    def test_random_calls_over_tcp(self):
        scenarios = [f"random:{ROUND + 201}:200", "progress", "root_runs_ahead"]
        job = self.play(*scenarios, ranks=3, RISER_TRANSPORT="tcp")
        self.assertGreater(sum(job.counts[1].values(), Counter())["host"], 220)

    def test_types_and_buffers(self):
        job = self.play(
            "signs",
            "odd_types",
            "mixed_count_widths",
            "read_only_roots",
            "helper",
            "changing_lists",
        )
        self.assert_allreduces(job, host=10)
        self.assertEqual(job.counts[1]["MPI_Bcast"], {"host": 5})

    @unittest.skipUnless(ROUND, "it needs 9 GB")
    def test_over_two_gigabytes(self):
        job = self.play("huge", "huge_element")
        self.assert_allreduces(job, host=1)
        self.assertEqual(job.counts[0]["MPI_Bcast"], {"host": 2})

    def test_pending_messages_progress(self):
        job = self.play("amid_a_duplication", "progress", "progress_amid_requests")
        self.assertEqual(set(job.counts[0]["MPI_Allreduce"]), {"host"})
        self.assertEqual(job.counts[0]["MPI_Bcast"], {"host": 1})

    def test_a_waiting_rank_does_not_sleep(self):
        self.assert_allreduces(self.play("waiting_rank_answers"), host=1)

    def test_a_root_may_run_ahead(self):
        scenarios = ["", "_without_blocking", "_and_computes", "_and_ends"]
        scenarios = [f"root_runs_ahead{how}" for how in scenarios]
        for settings in [{}, CARDS]:
            job = self.play(*["own_cards"] * bool(settings), *scenarios, **settings)
            self.assertEqual(job.counts[0]["MPI_Bcast"], {"host": 60})
            self.assertEqual(job.counts[0]["MPI_Ibcast"], {"host": 160})

    def test_repeated_calls_take_new_contents(self):
        for ranks in (2, 3):
            counts = self.play("repeated_calls", ranks=ranks).counts[0]
            self.assertEqual(counts["MPI_Iscan"], {"host": 36})
            self.assertEqual(set(sum(counts.values(), Counter())), {"host"})

    def test_calls_take_other_buffers_and_counts(self):
        cases = "many_counts", "reused_handles", "ignored_lists", "overlapping_buffers"
        for ranks in (2, 3):
            counts = self.play("varied_calls", *cases, MALLOC_PERTURB_=165, ranks=ranks).counts[0]
            self.assertEqual(counts["MPI_Gatherv"], {"host": 228})
            self.assertEqual(set(sum(counts.values(), Counter())), {"host", "size"})

    def test_uneven_calls_change_their_sizes_and_types(self):
        for ranks, settings in [(2, {}), (3, {}), (2, {"RISER_TRANSPORT": "tcp"})]:
            job = self.play("resized_messages", "resized_shares", ranks=ranks, **settings)
            counts = job.counts[0]
            self.assertGreater(counts["MPI_Ireduce_scatter"]["host"], 50)
            self.assertEqual(counts["MPI_Alltoallw"] + counts["MPI_Ialltoallw"], {"host": 160})

    def test_types_last_as_long_as_their_calls_and_no_longer(self):
        open_calls = "types_of_nonblocking_calls", "operation_of_an_open_call"
        job = self.play("two_delayed_frees", "reused_signatures", *open_calls)
        self.assertEqual(job.counts[1]["MPI_Iscatterv"], {"host": 5})
        self.assertEqual(job.counts[0]["MPI_Allgather_init"], {"host": 1})

    def test_small_persistent_calls_with_a_root_are_left_to_mpi(self):
        scenarios = ["persistent_root_runs_ahead", "one_large_persistent_block"]
        job = self.run_job("SCENARIOS", *scenarios, ranks=3)
        for rank in range(3):
            self.assertEqual(job.counts[rank]["MPI_Bcast_init"], {"size": 1})
            self.assertEqual(job.counts[rank]["MPI_Scatterv_init"], {"size": 1, "host": 1})

    def test_open_calls(self):
        scenarios = [
            "open_call_moves_during_a_receive",
            "persistent_calls_in_any_order",
            "padded_elements",
        ]
        job = self.play(*scenarios, ranks=3)
        self.assertEqual(job.counts[0]["MPI_Iallreduce"], {"host": 3})
        self.assertEqual(job.counts[0]["MPI_Allreduce_init"], {"host": 5})

    @on_one_mpi
    def test_the_callers_rounding_mode_changes_no_result(self):
        self.assert_allreduces(self.play("rounding_modes"), host=1)

    def test_threads(self):
        job = self.play("threads", "threads_leave_calls_open")
        self.assert_allreduces(job, host=105)
        self.assertEqual(job.counts[0]["MPI_Iallreduce"], {"host": 174, "warm-up": 6})

    @on_one_mpi
    def test_threads_share_one_hardware_queue(self):
        job = self.play("own_cards", "threads", GPU_MAX_HW_QUEUES=1, **CARDS)
        counts = job.counts[0]["MPI_Allreduce"]
        self.assertEqual(counts["cards"] + counts["staged"], 60)


@on_one_mpi
class Cards(Case):
    def test_ranks_on_one_card_stage(self):
        job = self.play("one_card", "add_up", warnings=1, **CARDS)
        self.assert_allreduces(job, staged=3)
        self.assertRegex(job.warnings[0], "through host memory: .*both on card")

    def test_a_runtime_that_one_rank_loads_late(self):
        job = self.play("add_up", "card_on_rank_1", "add_up", **CARDS)
        self.assertEqual(job.counts[0]["MPI_Allreduce"], {"host": 6})
        self.assertEqual(job.counts[1]["MPI_Allreduce"], {"host": 3, "staged": 3})

    def test_a_runtime_that_cannot_be_used_leaves_all_to_mpi(self):
        with tempfile.TemporaryDirectory() as folder:
            runtime = f"{folder}/libamdhip64.so.6"
            subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", runtime], check=True)
            job = self.play("add_up", preload=f"{SHIM}:{runtime}", warnings=1)
            late = self.play("unusable_runtime", LD_LIBRARY_PATH=folder, warnings=None)
        self.assertIn("MPI_Allreduce: cannot tell which buffers are on cards", late.warnings[0])
        self.assert_allreduces(job, communicator=3)
        self.assertRegex(job.warnings[0], "left to MPI: cannot tell which buffers are on cards")

    def test_buffers_on_another_card_stage(self):
        self.assert_allreduces(self.play("change_of_card", **CARDS), cards=2, staged=1)

    def test_an_operation_may_write_the_gaps_of_a_staged_buffer(self):
        self.assert_allreduces(self.play("own_cards", "padded_elements", **CARDS), staged=1)

    def test_a_buffer_that_is_partly_on_a_card_is_refused(self):
        job = self.play("own_cards", "mixed_blocks", warnings=None, **CARDS)
        self.assertIn("MPI_Alltoallw: the blocks of one buffer must all lie on the host", job.log)


class Errors(Case):
    def test_errors_reach_the_handler_once(self):
        job = self.play("bad_arguments", "disagreements", "nonblocking_disagreement", warnings=None)
        self.assertRegex(
            job.log, '"quarrel": the ranks disagree: .*count 1.*count 2|count 2.*count 1'
        )
        self.assertIn(
            "MPI_Scatter: the root sends blocks of 8 bytes, but receives blocks of 4", job.log
        )

    @on_one_mpi
    def test_a_handler_may_free_the_communicator(self):
        self.play("handler_frees_the_communicator", MALLOC_PERTURB_=165, warnings=None)
        self.play("handler_ends_the_program", warnings=None)

    def test_a_request_ends_when_its_handler_throws(self):
        self.play("handler_throws", warnings=None)

    def test_types_must_match_as_mpi_defines_it(self):
        job = self.play("matching_types", "differing_types", "one_call_is_empty", warnings=None)
        self.assertEqual(job.counts[0]["MPI_Allgather"], {"host": 14})
        self.assertRegex(job.log, "the ranks disagree: .*holding 32-bit integers")
        self.assertRegex(job.log, "MPI_Allgather: rank . sends double, but receives float")
        self.assertRegex(job.log, "the ranks disagree: .*for a call that is passed on to MPI")

    @on_one_mpi
    def test_uneven_blocks_and_mpis_operations_must_match(self):
        job = self.play("uneven_disagreements", warnings=None)
        self.assertRegex(job.log, "the ranks disagree: .*count 4.*count 8|count 8.*count 4")
        self.assertRegex(job.log, "the ranks disagree: .*for BAND.*for BOR|for BOR.*for BAND")

    @on_one_mpi
    def test_types_must_match_on_cards(self):
        job = self.play("own_cards", "matching_types", "differing_types", warnings=None, **CARDS)
        self.assertGreater(job.counts[0]["MPI_Allgather"]["cards"], 0)

    def test_a_rank_that_finalizes_is_named(self):
        job = self.play("early_finalize", warnings=None)
        self.assertRegex(job.log, r"rank 1 \(process \d+\) has left.* cannot complete broadcast")

    def test_errors_are_fatal_by_default(self):
        job = Job("SCENARIOS", "fatal")
        self.assertFalse(job.succeeded)
        self.assertIn("the ranks disagree", job.log)
        self.assertNotIn("hung", job.log)

    @on_one_mpi
    def test_a_timeout_that_is_asked_for(self):
        job = self.play("absence", RISER_TIMEOUT=2, warnings=None)
        self.assertRegex(
            job.log, r"rank 0 waited 2 s \(RISER_TIMEOUT\).*rank 1 .*has not made the call"
        )

    @on_one_mpi
    def test_one_ranks_bad_setting_leaves_all_to_mpi(self):
        job = self.play("add_up", last_rank=["RISER_ALGO=fastest"], warnings=1)
        self.assert_allreduces(job, communicator=3)
        self.assertRegex(job.warnings[0], 'left to MPI: RISER_ALGO is "fastest"')

    @on_one_mpi
    def test_a_start_that_fails_leaves_all_to_mpi(self):
        job = self.play("add_up", last_rank=["RISER_ALGO=tree"], warnings=1)
        self.assert_allreduces(job, communicator=3)
        self.assertRegex(job.warnings[0], "left to MPI: .*RISER_ALGO is unset on rank 0 but tree")


class Communicators(Case):
    def test_freed_ones_leave_nothing(self):
        job = self.play("freed", ranks=3)
        self.assertEqual(job.counts[0]["MPI_Allreduce"], {"host": 5, "one rank": 2})

    def test_calls_from_delete_callbacks(self):
        self.assert_allreduces(self.play("callbacks"), host=6)

    @on_one_mpi
    def test_only_so_many_are_served_at_once(self):
        self.assert_allreduces(self.play("many"), host=64, communicator=3)

    @on_one_mpi
    def test_they_start_when_they_have_done_enough(self):
        job = self.run_job("SCENARIOS", "short_lived", "long_lived")
        self.assert_allreduces(job, warm_up=1060, host=6)
        self.assertEqual(job.counts[0]["MPI_Bcast"], {"warm-up": 1})

    @on_one_mpi
    def test_the_program_keeps_its_descriptors(self):
        self.assert_allreduces(self.play("descriptors"), host=60)

    @on_one_mpi
    def test_ranks_agree_on_the_warm_up(self):
        job = self.run_job("SCENARIOS", "callbacks", last_rank=["RISER_MPI_WARMUP=1"])
        self.assert_allreduces(job, warm_up=3, host=3)


@on_one_mpi
class Machines(Case):
    def setUp(self):
        probe = "unshare --net ip link add eth0 type veth peer name eth1"
        if subprocess.run(probe, shell=True, capture_output=True).returncode != 0:
            self.assertNotEqual(os.environ.get("CI"), "true", f"{probe} failed")
            self.skipTest("network namespaces cannot be made here")

    def test_random_calls_between_two(self):
        scenarios = ["part_ways", "lay_cable", f"random:{ROUND + 301}:100", "callbacks"]
        job = self.play(*scenarios, NCCL_SOCKET_IFNAME="eth0", NCCL_COMM_ID="10.77.0.9:1")
        self.assertGreater(job.counts[1]["MPI_Allreduce"]["host"], 6)

    def test_ranks_that_cannot_reach_each_other_stay_with_mpi(self):
        job = self.play("part_ways", "add_up_anew", NCCL_SOCKET_IFNAME="", warnings=1)
        self.assert_allreduces(job, communicator=1)
        self.assertRegex(job.warnings[0], "left to MPI: .*node")


@on_one_mpi
class Report(Case):
    def test_rank_0_alone(self):
        job = self.play("add_up", RISER_MPI_REPORT=1)
        self.assertEqual(
            re.sub(r"riser\[\d+\] ", "", job.log),
            "INFO rank 0: MPI_Allreduce: 3 served (host 3), 0 passed on\n"
            "INFO rank 0: in all: 3 served, 0 passed on\n",
        )

    def test_silent_by_default(self):
        self.assertEqual(self.play("add_up", RISER_MPI_REPORT="").log, "")

    def test_bad_values_warn(self):
        job = self.play("callbacks", RISER_MPI_REPORT="yes", RISER_MPI_WARMUP="-1", warnings=4)
        self.assertIn('RISER_MPI_REPORT is "yes", but it must be one of: 0, 1, all', job.warnings)
        self.assertRegex(job.log, 'RISER_MPI_WARMUP is "-1"')


if __name__ == "__main__":
    unittest.main()
