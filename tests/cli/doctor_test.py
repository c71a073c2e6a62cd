"""Every finding of `riser doctor`, on synthetic machines with virtual cards in their slots."""

import json
import os
import resource
import shutil
import socket
import struct
import subprocess
import unittest

import machines
from program import PREFIX, ProgramTest, virtual

FIRST, SECOND = "0000:03:00.0", "0000:07:00.0"
STATUSES = {"ok": 0, "note": 0, "unknown": 0, "warning": 3, "error": 1}


class DoctorTest(ProgramTest):
    options = ("--quick",)

    def setUp(self):
        super().setUp()
        self.use(machines.two_slots)

    def use(self, build):
        shutil.rmtree(self.scratch / "machine", ignore_errors=True)
        self.machine = build(self.scratch / "machine")
        self.root = self.machine.root

    def doctor(self, *arguments, rig="p2p:2", **variables):
        variables = {**virtual(rig), "HWLOC_FSROOT": self.root, **variables}
        result = self.riser("doctor", "--json", *self.options, *arguments, status=None, **variables)
        self.assertTrue(result.stdout, result.stderr)
        answer = json.loads(result.stdout)
        self.findings = answer["findings"]
        self.assertEqual(result.returncode, STATUSES[answer["status"]])
        statuses = {finding["status"] for finding in self.findings}
        self.assertEqual(answer["status"], max(statuses, key=list(STATUSES).index))
        for finding in self.findings:
            if finding["status"] != "ok":
                self.assertTrue(finding["cost"] and finding["remedy"], finding)
        return answer["status"]

    def expect(self, check, status, words, subject=None):
        candidates = [finding for finding in self.findings if finding["check"] == check]
        self.assertTrue(
            any(
                finding["status"] == status
                and subject in (None, finding["subject"])
                and words in " ".join(finding.values())
                for finding in candidates
            ),
            json.dumps(candidates, indent=1),
        )

    def mock_runtime(self, source, on_virtual_cards=False):
        """The folder of a HIP runtime with these functions, and perhaps the virtual ones."""
        base = PREFIX / "lib/riser/vgpu/libamdhip64.so.6"
        command = [os.environ["CXX"], "-shared", "-fPIC", "-w", "-xc", "-std=gnu11", "-", "-xnone"]
        command += ["-o", self.scratch / "libamdhip64.so.7"]
        if on_virtual_cards:
            command += ["-Wl,--no-as-needed", base, f"-Wl,-rpath,{base.parent}"]
        subprocess.run(command, input=source, text=True, check=True)
        return self.scratch

    def card(self, **files):
        self.machine.write(self.machine.pci("07:00.0"), **files)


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
            self.doctor(LD_LIBRARY_PATH=self.mock_runtime(source, on_virtual_cards=True))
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
        self.doctor(RISER_VGPU_ARCH="gfx1100,gfx906")
        self.expect("kernels", "error", "gfx906", SECOND)

    def test_an_integrated_gpu(self):
        self.use(machines.am5_desktop)
        self.doctor(rig="p2p:4")
        self.expect("integrated", "warning", "HIP_VISIBLE_DEVICES=0,1,2,", "0000:0f:00.0")

    def test_ipc(self):
        self.doctor(rig="no-ipc:2", HSA_ENABLE_IPC_MODE_LEGACY=1)
        self.expect("ipc", "warning", "HSA_ENABLE_IPC_MODE_LEGACY=0")
        self.expect("variables", "warning", "mainline", "HSA_ENABLE_IPC_MODE_LEGACY")
        self.machine.write("sys/module/amdgpu", version="6.12.12")
        self.assertEqual(self.doctor(HSA_ENABLE_IPC_MODE_LEGACY=1), "ok")

    def test_variables(self):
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
        statuses.update(dict.fromkeys(noted.split(), "note"))
        self.doctor(**dict(setting.split("=") for setting in statuses))
        for setting, status in statuses.items():
            name, value = setting.split("=")
            self.expect("variables", status, f"It is {value}.", name)
        self.assertEqual(self.doctor(HIP_LAUNCH_BLOCKING=0, RISER_DEVICE=" Auto"), "ok")
        self.doctor(RISER_ALGO="fastest", HWLOC_XMLFILE="absent.xml")
        self.expect("variables", "error", "RISER_ALGO")
        self.expect("variables", "warning", "another machine", "HWLOC_XMLFILE")
        self.expect("hwloc", "warning", "ignore switches")

    def test_rdma_ports_and_memlock(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10))

        self.doctor(prepare=limit)
        self.expect("memlock", "ok", "only to RDMA")
        self.use(machines.epyc_box)
        adapter = self.root / "sys/class/infiniband/mlx5_0"
        self.machine.write(adapter / "ports/2", state="1: DOWN")
        self.machine.write(adapter / "ports/3")
        self.doctor(prepare=limit)
        self.expect("memlock", "warning", "64 KiB")
        self.expect("rdma", "ok", "100 Gb/sec", "mlx5_0 port 1")
        self.expect("rdma", "note", "DOWN", "mlx5_0 port 2")
        self.expect("rdma", "unknown", "cannot be read", "mlx5_0 port 3")


class Board(DoctorTest):
    def test_chipset_slots(self):
        self.use(machines.am5_desktop)
        self.doctor(rig="p2p:3", HIP_VISIBLE_DEVICES="0,2")
        self.expect("slot", "ok", "Gen4 x16", FIRST)
        self.expect("slot", "warning", "chipset at Gen4 x4", "0000:0b:00.0")
        self.expect("slot", "warning", "up to 4 times slower")
        self.use(machines.intel_desktop)
        self.doctor(rig="no-p2p:2")
        self.expect("slot", "warning", "chipset", SECOND)
        self.expect("p2p-route", "note", "no peer traffic")

    def test_narrow_slots(self):
        self.machine.link("00:01.1", "max", 8, 16)
        self.machine.link("00:01.2", "max", 16, 5)
        self.doctor()
        self.expect("slot", "note", "gives Gen4 x8", FIRST)
        self.expect("slot", "warning", "gives Gen2 x16", SECOND)

    def test_a_slow_link_counts_only_under_load(self):
        self.machine.link("05:00.0", "current", 1, 2.5)
        self.doctor()
        self.expect("slot", "warning", "stays at Gen1 x1", SECOND)
        self.doctor(rig="p2p:1")
        self.expect("slot", "unknown", "could not be seen under load", SECOND)

    def test_a_small_bar(self):
        self.card(mem_info_vis_vram_total=256 << 20)
        self.doctor()
        self.expect("bar", "warning", "256 MiB of 24 GiB", SECOND)

    def test_a_bar_beyond_the_dma_mask(self):
        self.card(resource="0x0000380000000000 0x00003807ffffffff 0x000000000014220c")
        self.doctor()
        self.expect("bar-address", "ok", "within", FIRST)
        self.expect("bar-address", "warning", f"44 bits that {FIRST}", SECOND)
        self.machine.write(self.machine.pci("03:00.0") / "iommu_group", type="DMA-FQ")
        self.doctor()
        self.expect("bar-address", "note", "through the IOMMU", SECOND)
        self.expect("iommu", "warning", "iommu=pt", FIRST)

    def test_no_iommu(self):
        shutil.rmtree(self.machine.pci("07:00.0") / "iommu_group")
        self.doctor()
        self.expect("iommu", "ok", "no IOMMU", SECOND)

    def test_p2p_in_the_kernel(self):
        self.machine.write("sys/module/amdgpu/parameters", pcie_p2p="N", debug_mask=0)
        self.doctor()
        self.expect("p2p-kernel", "warning", "pcie_p2p is off")
        (self.root / "sys/module/amdgpu/parameters/pcie_p2p").unlink()
        self.doctor()
        self.expect("p2p-kernel", "warning", "CONFIG_HSA_AMD_P2P")

    def test_acs(self):
        self.use(machines.switch_box)
        cards = {"rig": "p2p:3", "HIP_VISIBLE_DEVICES": "1,2"}
        self.doctor(**cards)
        self.expect("acs", "unknown", "Only root", "0000:04:00.0")
        self.expect("p2p-route", "ok", "share a switch")
        for port, control in (("04:00.0", 0x1D), ("04:01.0", 0x01)):
            file = self.machine.pci(port) / "config"
            config = bytearray(file.read_bytes().ljust(4096, b"\0"))
            struct.pack_into("<HH", config, 0x100, 0x0001, 0x1481)
            struct.pack_into("<HHHH", config, 0x148, 0x000D, 0x0001, 0x5F, control)
            file.write_bytes(config)
        self.doctor(**cards)
        self.expect("acs", "warning", "disable_acs_redir=0000:04:00.0")
        self.expect("acs", "ok", "directly", "0000:04:01.0")

    def test_a_passthrough_vm(self):
        self.use(machines.passthrough_vm)
        self.doctor(rig="no-p2p:2")
        self.expect("slot", "unknown", "virtual machine")
        self.expect("acs", "unknown", "cannot be seen")
        self.expect("atomics", "note", "no PCIe atomics", SECOND)

    def test_what_cannot_be_read_is_unknown(self):
        self.use(lambda root: machines.Machine(root, ("CentaurHauls", 7), "KX-7000"))
        (self.root / "sys/module/amdgpu/parameters/pcie_p2p").chmod(0)
        self.assertEqual(self.doctor(), "unknown")
        for check in [
            "driver",
            "slot",
            "bar",
            "bar-address",
            "p2p-kernel",
            "p2p-route",
            "acs",
            "iommu",
            "atomics",
        ]:
            statuses = {finding["status"] for finding in self.findings if finding["check"] == check}
            self.assertEqual(statuses, {"unknown"}, check)


class Reports(DoctorTest):
    def test_the_text_gives_cost_and_remedy(self):
        self.card(mem_info_vis_vram_total=256 << 20)
        variables = {"HWLOC_FSROOT": self.root, **virtual("p2p:2")}
        text = self.riser("doctor", "--quick", status=3, **variables).stdout
        self.assertRegex(text, rf"warning +bar +{SECOND}: Its BAR[\s\S]*Cost: [\s\S]*Mend: ")
        self.assertIn(f"{FIRST}, {SECOND}: It runs at Gen4 x16", text)
        self.assertIn("0 errors, 1 warning, 0 unknown", text)

    def test_a_report_is_anonymous_and_replays(self):
        self.use(machines.epyc_box)
        self.doctor("--report", "report.json", rig="one-way-p2p:6")
        text = (self.scratch / "report.json").read_text()
        for secret in ("secret", "8675309", "b8599f03", "b859:9f03", str(self.scratch)):
            self.assertNotIn(secret, text.lower())
        self.assertNotIn(f'"{socket.gethostname()}"', text)
        self.assertEqual(json.loads(text)["findings"], self.findings)
        live = self.riser("topo", "--json", HWLOC_FSROOT=self.root, **virtual("one-way-p2p:6"))
        self.assertEqual(self.riser("topo", "--json", "--input", "report.json").stdout, live.stdout)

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
        for collective in [
            "allreduce",
            "broadcast",
            "reduce",
            "gather",
            "scatter",
            "allgather",
            "alltoall",
        ]:
            self.expect("self-test", "ok", collective)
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
        self.doctor(LD_LIBRARY_PATH=self.mock_runtime(source, on_virtual_cards=True))
        self.expect("self-test", "error", "wrong elements", "allreduce")

    def test_a_crash_is_a_finding(self):
        source = "int raise(int); int hipModuleLaunchKernel(void) { return raise(9); }"
        self.doctor(LD_LIBRARY_PATH=self.mock_runtime(source, on_virtual_cards=True))
        self.expect("self-test", "error", "crashed with signal 9")

    def test_the_profile(self):
        (self.scratch / "profile").write_text("{")
        self.doctor(RISER_PROFILE="profile")
        self.expect("profile", "warning", "truncated")


if __name__ == "__main__":
    unittest.main()
