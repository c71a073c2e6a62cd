"""What `riser doctor` finds about software, the network and running cards, and its reports."""

import json
import os
import resource
import signal
import socket
import unittest

import machines
from doctor import FIRST, SECOND, DoctorTest
from program import SOURCE, virtual


class Software(DoctorTest):
    def test_a_sound_machine_has_nothing_to_mend(self):
        self.assertEqual(self.doctor(), "ok", self.findings)
        checks = "runtime cards access driver kernels ipc slot bar bar-address p2p-kernel p2p-route"
        checks += " acs iommu atomics rdma memlock variables"
        self.assertEqual({finding["check"] for finding in self.findings}, set(checks.split()))

    def test_no_gpu_is_said_with_what_still_works(self):
        self.use(lambda root: machines.Machine(root, machines.ZEN, "AMD Ryzen"))
        self.assertEqual(self.doctor(rig=None), "warning")
        self.expect("cards", "warning", "host ranks, virtual cards")

    def test_cards_that_the_runtime_lacks(self):
        self.doctor(rig=None)
        self.expect("cards", "error", "no runtime shows it")

    def test_no_runtime_at_all(self):
        folders = {"LD_LIBRARY_PATH": self.scratch, "ROCM_PATH": self.scratch}
        nowhere = {"rig": None, **folders, **self.without_library("libamdhip64")}
        self.doctor(**nowhere)
        self.expect("runtime", "error", "No HIP runtime")
        self.expect("bar", "ok", "covers all", SECOND)
        self.use(lambda root: machines.Machine(root, machines.ZEN, "AMD Ryzen"))
        self.assertEqual(self.doctor(**nowhere), "warning")
        self.expect("runtime", "note", "No HIP runtime")

    def test_runtimes_without_uncached_vram(self):
        def version(number, **variables):
            source = f"int hipRuntimeGetVersion(int* version) {{ *version = {number}; return 0; }}"
            return self.on_mock(source, **variables)

        version(50600000, RISER_VGPU_ABI=5)
        self.expect("runtime", "warning", "HIP 5.6 has no uncached VRAM")
        node = self.root / machines.KFD / "2/properties"
        node.write_text(node.read_text().replace("110000", "120001"))
        version(70152802, RISER_VGPU_ABI=7)
        self.expect("runtime", "note", "ROCm 7.2", SECOND)
        self.assertEqual(version(70200000, RISER_VGPU_ABI=7), "ok")

    def test_a_runtime_that_crashes_loses_no_other_finding(self):
        def ignore_children():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)

        self.card(mem_info_vis_vram_total=256 << 20)
        for function in ("hipGetDeviceCount", "hipMemcpyAsync"):
            source = f"int raise(int); int {function}(void) {{ return raise(9); }}"
            self.on_mock(source, "--report", function, prepare=ignore_children)
            self.expect("runtime", "error", "crashed with signal 9")
            self.expect("bar", "warning", "256 MiB", SECOND)
            self.assertIn(SECOND, self.riser("topo", "--input", function).stdout)

    def test_what_a_runtime_prints_stays_out_of_the_json(self):
        source = """
            #include <unistd.h>
            __attribute__((constructor)) static void greet(void) { write(1, "hello", 5); }"""
        self.assertEqual(self.on_mock(source), "ok")

    def test_runtime_versions(self):
        for major in (5, 7):
            self.doctor(RISER_VGPU_ABI=major)
            self.expect("runtime", "ok", f"HIP {major}.")

    def test_a_runtime_that_fails(self):
        self.doctor(LD_LIBRARY_PATH=self.mock_runtime("int hipInit(void) { return 0; }"))
        self.expect("runtime", "error", "has no function")

    def test_a_runtime_that_is_too_old_too_new_or_silent(self):
        for answer, status, words in (
            ("*version = 40500000; return 0;", "error", "is HIP 4"),
            ("*version = 90100000; return 0;", "warning", "HIP 9.1"),
            ("return 100;", "unknown", "does not tell its version"),
        ):
            source = f"int hipRuntimeGetVersion(int* version) {{ {answer} }}"
            self.on_mock(source)
            self.expect("runtime", status, words)

    def test_access_to_the_devices(self):
        (self.root / "dev/kfd").chmod(0)
        (self.root / "dev/dri/renderD130").unlink()
        self.doctor()
        self.expect("access", "error", "usermod -aG render", "")
        self.expect("access", "error", "renderD130 does not exist", SECOND)
        (self.root / "dev/kfd").unlink()
        self.doctor()
        self.expect("access", "error", "/dev/kfd does not exist")

    def test_a_container_that_was_given_one_card_still_works(self):
        (self.root / "dev/dri/renderD130").unlink()
        self.assertEqual(self.doctor(rig="p2p:1"), "warning")
        self.expect("access", "warning", "The card cannot be used", SECOND)

    def test_the_drivers_hold_on_a_card(self):
        driver = self.machine.pci("07:00.0") / "driver"
        (self.root / machines.KFD / "2/properties").chmod(0)
        self.doctor(rig="p2p:1")
        self.expect("driver", "ok", "Linux 6.12.0", FIRST)
        self.expect("driver", "warning", "does not offer it", SECOND)
        driver.unlink()
        self.doctor(rig="p2p:1")
        self.expect("driver", "warning", "No driver", SECOND)
        driver.symlink_to("../../drivers/vfio-pci")
        self.doctor(rig="p2p:1")
        self.expect("driver", "warning", "vfio-pci", SECOND)

    def test_a_card_without_kernels(self):
        self.doctor(RISER_VGPU_ARCH="gfx1100,gfx803")
        self.expect("kernels", "error", "gfx803", SECOND)

    def test_an_integrated_gpu(self):
        self.use(machines.am5_desktop)
        self.doctor(rig="p2p:4")
        self.expect("integrated", "warning", "HIP_VISIBLE_DEVICES=0,1,2,", "0000:0f:00.0")
        for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
            self.doctor(rig="p2p:4", **{name: "3,0"})
            self.expect("integrated", "warning", f"Take it out of {name}")

    def test_ipc(self):
        self.doctor(rig="no-ipc:2")
        self.expect("ipc", "warning", "ROCm 6.3 or later, or install AMD's DKMS driver")
        self.doctor(rig="no-ipc:2", RISER_VGPU_ABI=7, HSA_ENABLE_IPC_MODE_LEGACY=1)
        self.expect("ipc", "warning", "Upgrade ROCm and Linux")
        self.expect("ipc", "note", "mainline", "HSA_ENABLE_IPC_MODE_LEGACY")
        self.assertEqual(self.doctor(RISER_VGPU_ABI=7), "ok")
        self.on_mock("int hipRuntimeGetVersion(int* version) { *version = 60400000; return 0; }")
        self.expect("ipc", "note", "Set HSA_ENABLE_IPC_MODE_LEGACY=0")
        self.machine.write("sys/module/amdgpu", version="6.12.12")
        self.assertEqual(self.doctor(RISER_VGPU_ABI=7, HSA_ENABLE_IPC_MODE_LEGACY=1), "ok")
        self.doctor(rig="no-ipc:2", RISER_VGPU_ABI=7, HSA_ENABLE_IPC_MODE_LEGACY=0)
        self.expect("ipc", "warning", "Try HSA_ENABLE_IPC_MODE_LEGACY=1")
        self.on_mock("int hipExtMallocWithFlags(void) { return 2; }")
        self.expect("ipc", "unknown", "out of memory", SECOND)

    def test_a_driver_that_cannot_suspend_kernels(self):
        self.machine.write("sys/module/amdgpu/parameters", cwsr_enable="1")
        self.assertEqual(self.doctor(), "ok")
        self.machine.write("sys/module/amdgpu/parameters", cwsr_enable="0")
        self.doctor()
        self.expect("cwsr", "warning", "Take amdgpu.cwsr_enable=0 out")

    def test_variables(self):
        self.doctor(NCCL_P2P_LEVEL="NODE", NCCL_TOPO_FILE="a.xml")
        self.expect("variables", "warning", "ignored", "NCCL_P2P_LEVEL")
        self.expect("variables", "warning", "no effect", "NCCL_TOPO_FILE")
        statuses = {"HIP_LAUNCH_BLOCKING=1": "warning", "AMD_SERIALIZE_KERNEL=3": "warning"}
        for warned in (
            "NCCL_ALGO=Tree",
            "NCCL_PROTO=Simple",
            "RISER_ALGO=ring",
            "RISER_DEVICE=host",
        ):
            statuses[warned] = "warning"
        noted = "NCCL_P2P_DISABLE=1 NCCL_P2P_LEVEL=PIX RISER_TRANSPORT=host NCCL_MAX_NCHANNELS=1"
        noted += " RISER_TIMEOUT=0 HSA_OVERRIDE_GFX_VERSION=11.0.0"
        noted += " NCCL_MAX_CTAS=1 NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=1"
        statuses.update(dict.fromkeys(noted.split(), "note"))
        self.doctor(**dict(setting.split("=") for setting in statuses))
        for setting, status in statuses.items():
            name, value = setting.split("=")
            self.expect("variables", status, f"It is {value}.", name)
        self.assertEqual(self.doctor(HIP_LAUNCH_BLOCKING=0, RISER_DEVICE=" Auto"), "ok")
        self.doctor(RISER_ALGO="fastest", HWLOC_XMLFILE="absent.xml", HWLOC_SYNTHETIC="pu:1")
        self.expect("variables", "error", "RISER_ALGO")
        self.expect("variables", "warning", "another machine", "HWLOC_XMLFILE")
        self.expect("variables", "warning", "another machine", "HWLOC_SYNTHETIC")
        self.expect("hwloc", "warning", "ignore switches")

    def test_a_forced_network_transport(self):
        for transport in ("tcp", "verbs"):
            self.doctor(RISER_TRANSPORT=transport)
            self.expect("variables", "warning", "network's way", "RISER_TRANSPORT")
        self.expect("rdma", "error", "no port is active")
        self.use(machines.epyc_server)
        self.doctor(RISER_TRANSPORT="verbs")
        self.assertNotIn("error", self.statuses("rdma"))


class Network(DoctorTest):
    def test_ports(self):
        self.use(machines.epyc_server)
        adapter = self.root / "sys/class/infiniband/mlx5_0"
        self.machine.write(adapter / "ports/2", state="1: DOWN")
        self.machine.write(adapter / "ports/3")
        self.doctor()
        self.expect("rdma", "ok", "100 Gb/sec", "mlx5_0 port 1")
        self.expect("rdma", "note", "DOWN", "mlx5_0 port 2")
        self.expect("rdma", "unknown", "cannot be read", "mlx5_0 port 3")

    def test_a_container_without_the_device_or_the_library(self):
        self.use(machines.epyc_server)
        self.machine.write("sys/class/infiniband_verbs/uverbs0", ibdev="mlx5_0")
        self.doctor(**self.without_library("libibverbs"))
        self.expect("rdma", "note", "cannot open /dev/infiniband/uverbs0", "mlx5_0")
        self.expect("rdma", "note", "libibverbs is not installed")
        self.machine.write("dev/infiniband", uverbs0="")
        self.mock_library("libibverbs.so.1", "")
        self.on_mock("")
        self.assertEqual(self.statuses("rdma"), {"ok"})

    def test_a_low_memlock(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10))

        self.doctor(prepare=limit)
        self.expect("memlock", "ok", "only to RDMA")
        self.use(machines.epyc_server)
        for uid_map, capabilities, status in (
            ("0 0 4294967295", "00000000a80425fb", "warning"),
            ("0 0 4294967295", "00000000a80465fb", "ok"),
            ("0 1000 1", "000001ffffffffff", "warning"),
        ):
            self.machine.write("proc/self", uid_map=uid_map, status=f"CapEff:\t{capabilities}")
            self.doctor(prepare=limit)
            self.expect("memlock", status, "64 KiB")

    def test_a_memlock_that_is_ample_or_cannot_be_read(self):
        self.use(machines.epyc_server)
        options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        for answer, status, words in (
            ("limit->rlim_cur = RLIM_INFINITY; return 0;", "ok", "unlimited"),
            ("limit->rlim_cur = 1 << 30; return 0;", "ok", "1 GiB."),
            ("return -1;", "unknown", "cannot be read"),
        ):
            source = f"""
                #define _GNU_SOURCE
                #include <sys/resource.h>
                int getrlimit(__rlimit_resource_t which, struct rlimit* limit) {{
                  if (which != RLIMIT_MEMLOCK) return prlimit(0, which, 0, limit);
                  {answer}
                }}"""
            self.mock_library("limits.so", source)
            self.doctor(LD_PRELOAD="./limits.so", ASAN_OPTIONS=options)
            self.expect("memlock", status, words)


class Reports(DoctorTest):
    def test_the_text_gives_cost_and_remedy(self):
        self.card(mem_info_vis_vram_total=256 << 20)
        variables = {"HWLOC_FSROOT": self.root, **virtual("p2p:2")}
        text = self.riser("doctor", "--quick", status=3, **variables).stdout
        self.assertRegex(text, rf"warning +bar +{SECOND}: Its BAR[\s\S]*Cost: [\s\S]*Mend: ")
        self.assertIn(f"{FIRST}, {SECOND}: It runs at Gen4 x16", text)
        self.assertIn("0 errors, 1 warning, 0 unknown", text)

    def test_a_report_is_anonymous_and_replays(self):
        self.use(machines.epyc_server)
        self.doctor("--report", "report.json", rig="one-way-p2p:6")
        text = (self.scratch / "report.json").read_text()
        for secret in ("secret", "8675309", "b8599f03", "b859:9f03", str(self.scratch)):
            self.assertNotIn(secret, text.lower())
        self.assertNotIn(f'"{socket.gethostname()}"', text)
        self.assertEqual(json.loads(text)["findings"], self.findings)
        live = self.riser("topo", "--json", HWLOC_FSROOT=self.root, **virtual("one-way-p2p:6"))
        self.assertEqual(self.riser("topo", "--json", "--input", "report.json").stdout, live.stdout)

    def test_a_report_masks_what_findings_quote(self):
        value = f"{socket.gethostname()} 192.0.2.7 {self.scratch}/file"
        self.doctor("--report", "report.json", RISER_TIMEOUT=value)
        self.expect("variables", "note", value)
        self.findings = json.loads((self.scratch / "report.json").read_text())["findings"]
        self.expect("variables", "note", "It is HOST ADDRESS ~/file.")

    def test_a_report_that_cannot_be_saved_loses_no_finding(self):
        result = self.riser(
            "doctor", "--quick", "--report", "absent/report", status=1, **virtual(None)
        )
        self.assertIn("cannot write absent/report", result.stderr)
        self.assertIn("variables", result.stdout)


class SelfTest(DoctorTest):
    options = ()

    def test_sound_cards_pass_and_nothing_changes(self):
        def files():
            return {path: path.lstat().st_mtime_ns for path in self.scratch.rglob("*")}

        before = files()
        self.assertEqual(self.doctor(NCCL_TOPO_DUMP_FILE="dump.json"), "ok", self.findings)
        self.expect("paths", "ok", "2 of 2")
        self.expect("profile", "ok", "by a model")
        collectives = "allreduce broadcast reduce gather scatter allgather reducescatter alltoall"
        for collective in [*collectives.split(), "alltoallv", "sendrecv"]:
            self.expect("self-test", "ok", "Right on 2 cards", collective)
        self.assertEqual(files(), before)

    def test_host_ranks_are_tested_without_a_gpu(self):
        self.doctor(rig=None)
        self.expect("self-test", "ok", "2 host ranks")

    def test_paths_that_the_driver_refuses(self):
        self.doctor(rig="no-p2p:2")
        self.expect("paths", "note", "the driver refuses peer access")
        self.expect("self-test", "ok", "2 cards")

    def test_paths_that_fail_reach_the_report(self):
        self.doctor("--report", "report.json", rig="corrupt-p2p:2")
        self.expect("paths", "warning", "stale or", f"{FIRST} to {SECOND}")
        self.assertIn("the path test failed", self.riser("topo", "--input", "report.json").stdout)

    def test_host_memory_that_fails(self):
        self.doctor(rig="stale-host:2", RISER_TIMEOUT=4)
        self.expect("self-test", "error", "not coherent")

    def test_wrong_results(self):
        source = """
            #include <dlfcn.h>
            int hipMemcpyAsync(char* to, void* from, unsigned long size, int kind, void* stream) {
              int (*copy)() = dlsym((void*)-1, "hipMemcpyAsync");
              return copy(to, from, size > 100000 ? size - 8 : size, kind, stream);
            }"""
        self.on_mock(source)
        for collective in ("allreduce", "sendrecv", "alltoallv"):
            self.expect("self-test", "error", "wrong elements", collective)

    def test_a_crash_is_a_finding(self):
        source = "int raise(int); int hipModuleLaunchKernel(void) { return raise(9); }"
        self.on_mock(source)
        self.expect("self-test", "error", "crashed with signal 9")

    def test_a_late_crash_keeps_the_earlier_findings(self):
        source = """
            #include <dlfcn.h>
            int raise(int);
            int hipMalloc(void** address, unsigned long size) {
              int (*allocate)() = dlsym((void*)-1, "hipMalloc");
              return size == 30011 * 4 + 1 ? raise(9) : allocate(address, size);
            }"""
        self.on_mock(source, "--report", "report.json", rig="corrupt-p2p:2")
        self.expect("self-test", "error", "in allreduce: its process crashed")
        self.expect("paths", "warning", "the path test failed")
        self.assertIn("the path test failed", self.riser("topo", "--input", "report.json").stdout)

    def test_an_error_on_one_card_ends_all_with_its_cause(self):
        source = """
            #include <dlfcn.h>
            int hipGetDevice(int*);
            int hipMalloc(void** address, unsigned long size) {
              int (*allocate)() = dlsym((void*)-1, "hipMalloc"), card;
              hipGetDevice(&card);
              return card == 1 && size == 30011 * 4 + 1 ? 2 : allocate(address, size);
            }"""
        self.on_mock(source)
        self.expect("self-test", "error", "in allreduce: cannot allocate")

    def test_a_runtime_that_fails_is_not_tried_again(self):
        self.on_mock("int hipGetDeviceCount(void) { return 999; }")
        self.expect("runtime", "error", "cannot count the cards")
        self.assertEqual(self.statuses("self-test"), {"unknown"})

    def test_a_forced_network_transport_is_the_one_tested(self):
        self.assertEqual(self.doctor("--report", "report.json", RISER_TRANSPORT="tcp"), "warning")
        self.assertEqual((self.statuses("paths"), self.statuses("self-test")), ({"note"}, {"ok"}))
        self.expect("paths", "note", "It takes tcp", f"{FIRST} to {SECOND}")
        self.expect("profile", "ok", "under this RISER_TRANSPORT")
        self.assertIn("p2p:1", self.riser("topo", "--input", "report.json").stdout)
        self.doctor(RISER_TRANSPORT="verbs", NCCL_IB_DISABLE=1)
        self.expect("self-test", "error", "in start-up")

    def test_the_profile(self):
        sample = SOURCE / "tests/topology/fixtures/synthetic-profile-v1.json"
        self.doctor(RISER_PROFILE=sample)
        self.expect("profile", "ok", "chosen by a tuning profile")
        self.doctor(RISER_PROFILE=sample, rig="corrupt-p2p:2")
        self.expect("profile", "warning", "p2p paths that have failed")
        self.doctor(RISER_PROFILE=sample, RISER_ALGO="ring")
        self.expect("profile", "ok", "No tuning profile is read under this RISER_ALGO")
        (self.scratch / "profile").write_text("{")
        self.doctor(RISER_PROFILE="profile")
        self.expect("profile", "warning", "truncated")


if __name__ == "__main__":
    unittest.main()
