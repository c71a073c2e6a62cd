"""What `riser doctor` finds about slots, bridges and firmware."""

import shutil
import struct
import unittest

import machines
from doctor import FIRST, SECOND, DoctorTest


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

    def test_a_slow_link_does_not_hide_the_chipset(self):
        self.use(machines.am5_desktop)
        self.machine.link("04:00.0", "current", 2, 16)
        self.machine.link("09:00.0", "max", 4, 16)
        self.doctor(rig="p2p:3", HIP_VISIBLE_DEVICES="0,2")
        self.expect("slot", "warning", "link above 0000:04:00.0 stays at Gen4 x2", "0000:0b:00.0")
        self.expect("slot", "warning", "Their traffic slows", "0000:0b:00.0")

    def test_a_card_kept_for_a_guest_is_no_peer(self):
        shutil.rmtree(self.root / machines.KFD / "2")
        (self.machine.pci("07:00.0") / "driver").unlink()
        (self.machine.pci("07:00.0") / "driver").symlink_to("../../drivers/vfio-pci")
        self.card(dma_mask_bits=32)
        self.machine.write(self.machine.pci("03:00.0") / "iommu_group", type="DMA-FQ")
        self.doctor(rig="p2p:1")
        self.assertEqual(self.statuses("bar-address"), set())
        self.assertEqual(self.statuses("atomics"), {"ok"})
        self.assertEqual(self.statuses("iommu"), {"note"})

    def test_the_route_through_the_processor(self):
        self.doctor()
        self.expect("p2p-route", "ok", "through this processor")
        cpuinfo = self.root / "proc/cpuinfo"
        cpuinfo.write_text(cpuinfo.read_text().replace("AuthenticAMD", "GenuineIntel"))
        self.doctor()
        self.expect("p2p-route", "ok", "The driver lists a peer link")

    def test_a_switch_alone_does_not_promise_a_route(self):
        self.use(machines.switch_server)
        cpuinfo = self.root / "proc/cpuinfo"
        cpuinfo.write_text(cpuinfo.read_text().replace("AuthenticAMD", "GenuineIntel"))
        self.doctor(rig="p2p:3", HIP_VISIBLE_DEVICES="1,2")
        self.expect("p2p-route", "ok", "share a switch")
        shutil.rmtree(self.root / machines.KFD / "1/p2p_links")
        self.doctor(rig="no-p2p:3", HIP_VISIBLE_DEVICES="1,2")
        self.expect("p2p-route", "unknown", "redirects it (ACS)")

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
        self.use(machines.switch_server)
        cards = {"rig": "p2p:3", "HIP_VISIBLE_DEVICES": "1,2"}
        self.doctor(**cards)
        self.expect("acs", "unknown", "Only root", "0000:04:00.0")
        self.expect("p2p-route", "ok", "share a switch")

        def control(port, bits):
            file = self.machine.pci(port) / "config"
            config = bytearray(file.read_bytes().ljust(4096, b"\0"))
            struct.pack_into("<HH", config, 0x100, 0x0001, 0x1481)
            struct.pack_into("<HHHH", config, 0x148, 0x000D, 0x0001, 0x5F, bits)
            file.write_bytes(config)

        control("04:00.0", 0x1D)
        control("04:01.0", 0x01)
        self.doctor(**cards)
        self.expect("acs", "warning", "disable_acs_redir=0000:04:00.0.")
        self.expect("acs", "ok", "directly", "0000:04:01.0")
        control("04:01.0", 0x1D)
        self.doctor(**cards)
        self.expect("acs", "warning", "disable_acs_redir=0000:04:00.0;0000:04:01.0 ")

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
            self.assertEqual(self.statuses(check), {"unknown"}, check)


if __name__ == "__main__":
    unittest.main()
