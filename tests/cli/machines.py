"""Synthetic machines, as the files that Linux would show. HWLOC_FSROOT points Riser at one.

None is a dump of real hardware. Their Radeons have the addresses of the virtual cards.
"""

import struct
from pathlib import Path

AMD_GPU, AMD, INTEL = 0x1002, 0x1022, 0x8086
GIB = 1 << 30
KFD = "sys/class/kfd/kfd/topology/nodes"
ZEN = ("AuthenticAMD", 25)


class Machine:
    def __init__(self, root, cpu, model, memory=(64,), sockets=1, flags="", host_bridge=0x14D8):
        """`memory` is the GiB of each NUMA node, which has one core."""
        self.root = Path(root)
        self.nodes = len(memory)
        self.gpus = {}
        cpuinfo = ""
        for node, gib in enumerate(memory):
            per_socket = self.nodes // sockets
            socket = node // per_socket
            package = ((1 << per_socket) - 1) << (socket * per_socket)
            self.write(
                f"sys/devices/system/cpu/cpu{node}/topology",
                physical_package_id=socket,
                core_id=node,
                core_siblings=f"{package:x}",
                thread_siblings=f"{1 << node:x}",
            )
            self.write(
                f"sys/devices/system/node/node{node}",
                cpumap=f"{1 << node:x}",
                meminfo=f"Node {node} MemTotal: {gib << 20} kB",
            )
            self.write(f"{KFD}/{node}", properties="cpu_cores_count 1\nsimd_count 0")
            cpuinfo += f"processor : {node}\nvendor_id : {cpu[0]}\ncpu family : {cpu[1]}\n"
            cpuinfo += f"model name : {model}\nflags : fpu {flags}\n\n"
        self.write("sys/devices/system/cpu", online=f"0-{self.nodes - 1}")
        self.write("proc", cpuinfo=cpuinfo)
        self.write("proc", **{"hwloc-nofile-info": "HostName: secret-host\nArchitecture: x86_64"})
        self.write("proc/sys/kernel", osrelease="6.12.0")
        self.write("sys/class/dmi/id", product_serial="SECRET-SERIAL", board_serial="SECRET-SERIAL")
        self.write("sys/module/amdgpu/parameters", pcie_p2p="Y")
        self.write("dev", kfd="")
        self.function("00:00.0", (AMD if cpu == ZEN else INTEL, host_bridge), 0x0600)

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.root / folder / name).write_text(f"{value}\n")

    def pci(self, address):
        return self.root / "sys/bus/pci/devices" / f"0000:{address}"

    def function(self, address, ids, kind, link=None, buses=None, node=None):
        """`link` is a width and a speed. Links idle at the lowest speed only where a test says."""
        config = bytearray(64)
        struct.pack_into("<HH6xH", config, 0, *ids, kind)
        if buses:
            config[0x0E] = 1
            config[0x18:0x1B] = (int(address[:2], 16), *buses)
        folder = self.pci(address)
        self.write(folder, vendor=hex(ids[0]), device=hex(ids[1]), **{"class": hex(kind << 8)})
        cpus = (1 << self.nodes) - 1 if node is None else 1 << node
        self.write(folder, local_cpus=f"{cpus:x}")
        (folder / "config").write_bytes(config)
        if link:
            self.link(address, "max", *link)
            self.link(address, "current", *link)

    def link(self, address, which, width, speed):
        modes = {f"{which}_link_width": width, f"{which}_link_speed": f"{speed:.1f} GT/s PCIe"}
        self.write(self.pci(address), **modes)

    def bridge(self, address, ids, first, last, link, node=None):
        self.function(address, ids, 0x0604, link, (first, last), node)

    def slot(self, port, ids, bus, link, node=None):
        """A port with a Navi 31 card, whose two bridges take the two buses before `bus`."""
        self.bridge(port, ids, bus - 2, bus, link, node)
        upstream = f"{bus - 2:02x}:00.0"
        self.bridge(upstream, (AMD_GPU, 0x1478), bus - 1, bus, (16, 16), node)
        self.link(upstream, "current", link[0], min(link[1], 16))
        self.bridge(f"{bus - 1:02x}:00.0", (AMD_GPU, 0x1479), bus, bus, (16, 16), node)
        self.gpu(bus, node=node)
        self.function(f"{bus:02x}:00.1", (AMD_GPU, 0xAB30), 0x0403, (16, 16), node=node)

    def gpu(self, bus, device=0x744C, target=110000, node=None):
        address = f"{bus:02x}:00.0"
        self.function(address, (AMD_GPU, device), 0x0300, (16, 16), node=node)
        start = 0xF000000000 + bus * 32 * GIB
        self.write(
            self.pci(address),
            mem_info_vram_total=24 * GIB,
            mem_info_vis_vram_total=24 * GIB,
            resource=f"{start:#018x} {start + 32 * GIB - 1:#018x} 0x000000000014220c",
            dma_mask_bits=44,
        )
        self.write(self.pci(address) / "iommu_group", type="identity")
        (self.pci(address) / "driver").symlink_to("../../drivers/amdgpu")
        index = self.gpus[bus] = self.nodes + len(self.gpus)
        self.write("dev/dri", **{f"renderD{128 + index}": ""})
        properties = f"simd_count 192\ngfx_target_version {target}\nvendor_id {AMD_GPU}\n"
        properties += f"device_id {device}\nlocation_id {bus << 8}\ndomain 0\n"
        properties += f"drm_render_minor {128 + index}\nunique_id 8675309123456789"
        self.write(f"{KFD}/{index}", properties=properties)
        self.kfd_link(bus, "io_links/0", node or 0, flags=1)

    def kfd_link(self, bus, folder, to, flags):
        properties = f"type 2\nnode_to {to}\nweight 20\nflags {flags}"
        self.write(f"{KFD}/{self.gpus[bus]}/{folder}", properties=properties)

    def allow_p2p(self):
        for bus, index in self.gpus.items():
            for other in set(self.gpus.values()) - {index}:
                self.kfd_link(bus, f"p2p_links/{other}", other, flags=3)
        return self


def two_slots(root):
    """Nothing to mend: two cards in x16 slots of the processor."""
    machine = Machine(root, ZEN, "AMD Ryzen Threadripper 7960X")
    machine.slot("00:01.1", (AMD, 0x14DB), 0x03, (16, 32))
    machine.slot("00:01.2", (AMD, 0x14DB), 0x07, (16, 32))
    return machine.allow_p2p()


def am5_desktop(root):
    """One card on the processor, one in the chipset's x4 slot, and the integrated GPU."""
    machine = Machine(root, ZEN, "AMD Ryzen 9 7950X")
    machine.slot("00:01.1", (AMD, 0x14DB), 0x03, (16, 32))
    machine.bridge("00:02.1", (AMD, 0x14DB), 0x04, 0x0B, (4, 16))
    machine.bridge("04:00.0", (AMD, 0x43F4), 0x05, 0x0B, (4, 16))
    machine.bridge("05:00.0", (AMD, 0x43F5), 0x06, 0x06, (1, 5))
    machine.function("06:00.0", (0x10EC, 0x8125), 0x0200, (1, 5))
    machine.slot("05:08.0", (AMD, 0x43F5), 0x0B, (4, 16))
    machine.bridge("00:08.1", (AMD, 0x14DD), 0x0F, 0x0F, (16, 16))
    machine.gpu(0x0F, device=0x164E, target=100306)
    return machine.allow_p2p()


def intel_desktop(root):
    """No P2P, Intel's own GPU, and a second card on the chipset."""
    machine = Machine(root, ("GenuineIntel", 6), "Intel(R) Core(TM) i5-14600K", host_bridge=0xA704)
    machine.function("00:02.0", (INTEL, 0xA780), 0x0300)
    machine.slot("00:01.0", (INTEL, 0xA70D), 0x03, (16, 32))
    machine.slot("00:1c.4", (INTEL, 0x7A3C), 0x07, (4, 16))
    return machine


def epyc_server(root):
    """Six cards over four NUMA nodes, of which node 1 has no memory; two NICs and a BMC."""
    machine = Machine(root, ZEN, "AMD EPYC 7443P", memory=(32, 0, 32, 32))
    for card, node in enumerate((3, 3, 1, 2, 0, 0)):
        bus = 3 + 4 * card
        machine.slot(f"{bus - 3:02x}:01.1", (AMD, 0x1483), bus, (16, 16), node)
    for bus, node, name in ((0x21, 3, "mlx5_0"), (0x31, 0, "rocexb8599f0300d4e5f6")):
        machine.bridge(f"{bus - 1:02x}:01.1", (AMD, 0x1483), bus, bus, (16, 16), node)
        machine.function(f"{bus:02x}:00.0", (0x15B3, 0x101B), 0x0207, (16, 16), node=node)
        folder = (
            machine.root / f"sys/devices/pci0000:{bus:02x}/0000:{bus:02x}:00.0/infiniband/{name}"
        )
        machine.write(folder, node_guid="b859:9f03:00d4:e5f6")
        machine.write(folder / "ports/1", state="4: ACTIVE", rate="100 Gb/sec (4X EDR)")
        machine.write("sys/class/infiniband")
        target = "../../" / folder.relative_to(machine.root / "sys")
        (machine.root / "sys/class/infiniband" / name).symlink_to(target)
    machine.bridge("40:01.1", (AMD, 0x1483), 0x41, 0x42, (1, 5), 2)
    machine.bridge("41:00.0", (0x1A03, 0x1150), 0x42, 0x42, (1, 5), 2)
    machine.function("42:00.0", (0x1A03, 0x2000), 0x0300, node=2)
    machine.write(machine.pci("00:00.0"), local_cpus="8")
    return machine.allow_p2p()


def passthrough_vm(root):
    """Two cards without their bridges, behind emulated ports, with no atomics and no P2P."""
    machine = Machine(root, ZEN, "AMD EPYC-Milan Processor", flags="hypervisor")
    machine.function("00:01.0", (0x1234, 0x1111), 0x0300)
    for port, bus in (("00:02.0", 0x03), ("00:02.1", 0x07)):
        machine.bridge(port, (0x1B36, 0x000C), bus, bus, (32, 16))
        machine.gpu(bus)
        machine.kfd_link(bus, "io_links/0", 0, flags=13)
    return machine


def switch_server(root):
    """Two cards under one switch, with a x16 uplink."""
    machine = Machine(root, ZEN, "AMD Ryzen 9 7950X")
    machine.bridge("00:01.1", (AMD, 0x14DB), 0x03, 0x0B, (16, 16))
    machine.bridge("03:00.0", (0x1000, 0xC010), 0x04, 0x0B, (16, 16))
    machine.slot("04:00.0", (0x1000, 0xC010), 0x07, (16, 16))
    machine.slot("04:01.0", (0x1000, 0xC010), 0x0B, (16, 16))
    return machine.allow_p2p()
