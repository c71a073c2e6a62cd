"""`riser topo` on synthetic machines, on public exports, and on files as users bring them."""

import json
import shutil
import subprocess
import unittest
from collections import Counter

import machines
from program import PREFIX, SOURCE, ProgramTest, virtual

SAMPLE = SOURCE / "tests/topology/fixtures/synthetic-two-sockets.xml"
REPORT_V1 = SOURCE / "tests/topology/fixtures/synthetic-report-v1.json"
EXPORTS = SOURCE.parent / "shared/topologies"
NAPLES_NICS = {"15b3:101b": 1, "8086:1521": 2}


def buses(parts):
    return " ".join((part if isinstance(part, str) else part["pci"])[5:7] for part in parts)


def column(parts, name):
    return [part[name] for part in parts]


def sharing(gpus, level):
    """The buses of the GPUs under each part at this level, where -1 is the nearest."""
    groups = {}
    for gpu in gpus:
        groups.setdefault(gpu["under"][level], []).append(gpu)
    return [buses(group) for group in groups.values()]


class TopoTest(ProgramTest):
    def topo(self, *arguments, **variables):
        return json.loads(self.riser("topo", "--json", *arguments, **variables).stdout)


class SyntheticMachines(TopoTest):
    def on(self, build, **variables):
        self.machine = build(self.scratch / build.__name__)
        return self.again(**variables)

    def again(self, **variables):
        return self.topo(HWLOC_FSROOT=self.machine.root, **{**virtual(None), **variables})

    def test_am5_desktop(self):
        topo = self.on(machines.am5_desktop)
        self.assertEqual(buses(topo["gpus"]), "03 0b")
        self.assertEqual([gpu["link"]["width"] for gpu in topo["gpus"]], [16, 4])
        self.assertEqual(column(topo["gpus"], "architecture"), ["gfx1100"] * 2)
        self.assertEqual(column(topo["unused"], "reason"), ["it is an integrated GPU"])
        self.assertEqual(column(topo["switches"], "chipset"), [True])
        self.assertEqual(topo["gpus"][1]["under"], ["0000:00", "0000:04:00.0"])
        self.assertEqual(column(topo["links"], "transport"), ["p2p"] * 2)
        text = self.riser("topo", HWLOC_FSROOT=self.machine.root, **virtual(None)).stdout
        self.assertRegex(text, r"chipset 0000:04:00.0.*\n.*NIC.*\n.*─ \(Gen4 x4, 7.9 GB/s\) GPU 1")
        for heading in ("Ring\n  0 -> 1 -> 0", "Tree 2", "p2p:1", "1: the driver", "allreduce"):
            self.assertIn(heading, text)

    def test_an_integrated_gpu_is_known_by_its_port_or_by_its_target(self):
        self.on(machines.am5_desktop)
        self.assertEqual(buses(self.again(HWLOC_COMPONENTS="-linux:pci,-pci")["gpus"]), "03 0b")
        shutil.rmtree(self.machine.root / machines.KFD)
        self.assertEqual(buses(self.again()["gpus"]), "03 0b")

    def test_intel_desktop(self):
        topo = self.on(machines.intel_desktop)
        self.assertEqual(buses(topo["gpus"]), "03 07")
        self.assertEqual(column(topo["unused"], "pci"), ["0000:00:02.0"])
        self.assertEqual(topo["gpus"][1]["under"], ["0000:00", "0000:00:1c.4"])
        self.assertEqual(column(topo["links"], "reason"), ["the driver lists no peer link"] * 2)
        shutil.rmtree(self.machine.root / machines.KFD)
        self.assertIn("no peer traffic through this processor", self.again()["links"][0]["reason"])

    def test_arrow_lake_has_its_chipset_on_a_bus_of_its_own(self):
        self.on(machines.intel_desktop)
        self.machine.slot("80:1b.4", (machines.INTEL, 0x7F44), 0x83, (4, 16))
        self.machine.slot("80:1c.0", (machines.INTEL, 0x7F3D), 0x87, (4, 16))
        gpus = self.again()["gpus"]
        self.assertEqual(column(gpus[2:], "under"), [["0000:80", "0000:80:1b.4"]] * 2)

    def test_epyc_server(self):
        topo = self.on(machines.epyc_server)
        self.assertEqual(column(topo["numa_nodes"], "has_memory"), [True, False, True, True])
        self.assertEqual(column(topo["gpus"], "numa"), [3, 3, 0, 2, 0, 0])
        self.assertEqual(buses(topo["ring"]), "13 17 0b 0f 03 07")
        nics = buses(column(topo["gpus"], "nic")).split()
        self.assertEqual(
            (nics[:2], sorted(nics[2:4]), nics[4:]), (["21"] * 2, ["21", "31"], ["31"] * 2)
        )
        self.assertEqual(column(topo["unused"], "id"), ["1a03:2000"])

    def test_passthrough_vm(self):
        topo = self.on(machines.passthrough_vm)
        self.assertEqual(buses(topo["gpus"]), "03 07")
        self.assertEqual(column(topo["unused"], "id"), ["1234:1111"])
        self.assertEqual(column(topo["links"], "transport"), ["host"] * 2)

    def test_an_idle_link_is_only_a_hint(self):
        self.on(machines.two_slots)
        for end in ("00:01.1", "01:00.0"):
            self.machine.link(end, "current", 1, 2.5)
        link = self.again()["gpus"][0]["link"]
        self.assertEqual((link["seen_gbs"], link["width"], link["gts"]), (0.25, 16, 16))
        modes = "0: 2.5GT/s, x1 81Mhz *\n1: 8.0GT/s, x8 1143Mhz"
        self.machine.write(self.machine.pci("03:00.0"), pp_dpm_pcie=modes)
        link = self.again()["gpus"][0]["link"]
        self.assertEqual((link["width"], link["gts"]), (8, 8))

    def test_unreadable_and_garbled_files(self):
        self.on(machines.two_slots)
        (self.machine.root / machines.KFD / "2/properties").chmod(0)
        for end in ("00:01.1", "01:00.0"):
            self.machine.write(self.machine.pci(end), max_link_speed="Unknown", max_link_width=255)
        topo = self.again()
        self.assertEqual(column(topo["gpus"], "architecture"), ["gfx1100", None])
        self.assertEqual([gpu["link"]["width"] for gpu in topo["gpus"]], [None, 16])
        self.assertIn("assumed", topo["links"][0]["reason"])

    def test_the_runtime_has_the_last_word(self):
        topo = self.on(machines.epyc_server, **virtual("no-p2p:3"))
        self.assertEqual(buses(topo["ring"]), "0b 03 07")
        self.assertEqual(
            column(topo["unused"], "reason").count("the HIP runtime does not show it"), 3
        )
        self.assertEqual(set(column(topo["links"], "reason")), {"the driver refuses peer access"})

    def test_a_runtime_that_fails_leaves_the_systems_picture(self):
        root = machines.two_slots(self.scratch / "machine").root
        result = self.riser("topo", HWLOC_FSROOT=root, LD_LIBRARY_PATH=self.mock_runtime(""))
        self.assertIn("the HIP runtime fails", result.stderr)
        self.assertIn("2 GPUs", result.stdout)

    def test_links_are_read_once_the_runtime_has_woken_the_cards(self):
        self.on(machines.two_slots)
        source = f"""
            #include <stdio.h>
            __attribute__((constructor)) static void wake(void) {{
              FILE* file = fopen("{self.machine.pci("03:00.0")}/pp_dpm_pcie", "w");
              fputs("1: 8.0GT/s, x8 1143Mhz", file);
              fclose(file);
            }}"""
        folder = self.mock_runtime(source, on_virtual_cards=True)
        topo = self.again(RISER_VGPU="p2p:2", LD_LIBRARY_PATH=folder)
        self.assertEqual([gpu["link"]["width"] for gpu in topo["gpus"]], [8, 16])

    def test_settings_apply(self):
        self.on(machines.switch_server)
        self.assertEqual(self.again(NCCL_P2P_LEVEL="PIX")["links"][0]["transport"], "p2p")
        self.assertEqual(self.again(NCCL_P2P_DISABLE=1)["links"][0]["transport"], "host")
        self.on(machines.two_slots)
        self.assertIn("NCCL_P2P_LEVEL", self.again(NCCL_P2P_LEVEL="PXB")["links"][0]["reason"])
        ranges = self.again(RISER_ALGO="tree")["algorithms"]["allreduce"]
        self.assertEqual(set(column(ranges, "algorithm")), {"tree"})


class Files(TopoTest):
    def saved(self, content):
        (self.scratch / "my file").write_bytes(content)
        return self.scratch / "my file"

    def test_the_route_of_two_sockets(self):
        topo = self.topo("--input", SAMPLE)
        self.assertEqual(buses(topo["ring"]), "03 0b 07 0f")
        socket = {gpu["pci"]: gpu["socket"] for gpu in topo["gpus"]}
        self.assertEqual(len(topo["links"]), 12)
        for link in topo["links"]:
            self.assertEqual(link["transport"] == "p2p", socket[link["from"]] == socket[link["to"]])
        for tree in topo["trees"]:
            crossings = [
                gpu for gpu, parent in tree.items() if parent and socket[parent] != socket[gpu]
            ]
            self.assertEqual(len(crossings), 1)
        ranges = topo["algorithms"]["allreduce"]
        self.assertEqual((ranges[0]["from_bytes"], ranges[0]["algorithm"]), (0, "oneshot"))
        self.assertEqual(ranges[-1]["algorithm"], "hierarchical")
        self.assertEqual(topo["sum_order"].count("("), 2)
        table = self.riser("topo", "--input", SAMPLE).stdout.split("collective ")[1].splitlines()
        self.assertEqual(table[0].split(), ["from", "below", "algorithm", "protocol", "channels"])
        self.assertRegex(table[1], r"^  allreduce +0 B +[\d.]+ K?i?B +oneshot +LL +-$")
        self.assertRegex(table[len(ranges)], r"^ +[\d.]+ [KM]iB +- +hierarchical +Simple +-$")
        wide = self.topo("--input", SAMPLE, NCCL_P2P_LEVEL="SYS")
        self.assertEqual(set(column(wide["links"], "transport")), {"p2p"})

    def test_a_forced_network_transport_puts_each_card_in_a_node_of_its_own(self):
        for transport in ("tcp", "verbs"):
            topo = self.topo("--input", SAMPLE, RISER_TRANSPORT=transport)
            self.assertEqual(set(column(topo["links"], "transport")), {transport})
            self.assertEqual(buses(topo["ring"]), "03 07 0b 0f")
        live = self.riser("topo", RISER_TRANSPORT="tcp", RISER_PROFILE="absent", **virtual("p2p:2"))
        self.assertEqual(live.stderr, "")

    def test_graphviz_draws_the_picture(self):
        odd = SAMPLE.read_bytes().replace(
            b'c8"/>', b'c8"><info name="PCIDevice" value="a &quot;b\\"/></object>'
        )
        picture = self.riser("topo", "--dot", "--input", self.saved(odd)).stdout
        if not shutil.which("dot"):
            self.skipTest("Graphviz is not installed")
        drawn = json.loads(subprocess.check_output(["dot", "-Tjson0"], input=picture, text=True))
        self.assertEqual(len(drawn["objects"]), 1 + 2 + 4 + 4)
        labels = Counter(column(drawn["edges"], "label"))
        self.assertEqual((labels["ring: p2p"], labels["ring: host"]), (2, 2))

    @unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")
    def test_names_stay_text_in_the_picture(self):
        name = r'a&amp;b &#65; &lt;i&gt; <b> \N \E \n "q" ]; x -> y'
        report = json.loads(REPORT_V1.read_text())
        for part in report["machine"]["parts"]:
            if part["kind"] == "host_bridge":
                part["name"] = name
            part["model"] = name
        file = self.saved(json.dumps(report).encode())
        picture = self.riser("topo", "--dot", "--input", file).stdout
        drawn = subprocess.check_output(["dot", "-Tplain"], input=picture, text=True)
        self.assertEqual(drawn.count("\nnode "), picture.count("[label="))
        drawn = subprocess.check_output(["dot", "-Tjson"], input=picture, text=True)
        texts = [
            step["text"]
            for node in json.loads(drawn)["objects"]
            for step in node["_ldraw_"]
            if step["op"] == "T"
        ]
        self.assertIn(f"host bridge {name}, NUMA 0", texts)
        self.assertIn(f"GPU 0 0000:03:00.0 [1002:744c] virtual {name}", texts)

    def test_a_report_of_version_1_still_opens(self):
        topo = self.topo("--input", REPORT_V1)
        self.assertEqual(buses(topo["ring"]), "03 0b")
        self.assertEqual(topo["gpus"][1]["link"]["width"], 4)
        self.assertEqual(column(topo["unused"], "id"), ["1002:164e"])
        self.assertEqual(column(topo["links"], "transport"), ["p2p"] * 2)

    def test_windows_text_reads_like_the_clean_file(self):
        for sample in (SAMPLE, REPORT_V1):
            clean = sample.read_bytes()
            crlf = clean.replace(b"\n", b"\r\n")
            expected = self.topo("--input", sample)
            for content in (b"\xef\xbb\xbf" + clean, crlf, b"\xef\xbb\xbf\r\n" + crlf):
                self.assertEqual(self.topo("--input", self.saved(content)), expected)

    def test_comments_are_skipped(self):
        content = SAMPLE.read_bytes().replace(b">\n", b">\n<!-- <topology> -->\n")
        self.assertEqual(self.topo("--input", self.saved(content)), self.topo("--input", SAMPLE))

    def test_bad_files_are_named_with_the_cause(self):
        xml, report = SAMPLE.read_bytes(), REPORT_V1.read_bytes()
        for content, cause in (
            (b"", "is empty"),
            (b"\xef\xbb\xbf \r\n", "is empty"),
            (xml[: len(xml) // 2], "is truncated"),
            (xml[:20], "is truncated"),
            (report[: len(report) // 2], "is truncated"),
            (xml + b" " * (17 << 20), "larger than the limit"),
            (xml.decode().encode("utf-16"), "UTF-16"),
            (xml.decode().encode("utf-16-be"), "UTF-16"),
            (b"\x1f\x8b\x08\x00", "compressed"),
            (b"\x7fELF\x00\x00", "not a text file"),
            (b"Machine (64GB total)", "neither an export"),
            (b'<system version="2"><cpu/></system>', "RCCL's own XML"),
            (xml.replace(b'type="PU"', b'type="Teapot"'), "is damaged"),
            (xml.replace(b' complete_cpuset="0x00000001"', b""), "is damaged"),
            (
                xml.replace(b'version="2.0"', b'version="3.9"').replace(b"PU", b"Teapot"),
                "--export-xml-flags v2",
            ),
            (xml.replace(b"<info", b"<object/>" * 32768 + b"<info"), "above the limit of 32768"),
            (b'{"gpus": []}', "format is not riser-report"),
            (report.replace(b'"version": 1', b'"version": 99'), "use a newer Riser"),
            (report.replace(b'"parent": 0', b'"parent": 50'), "wrong parent"),
            (report.replace(b'"parts"', b'"pieces"'), "'parts' not found"),
            (b'{"a":' + b"[" * 100000, "too deep"),
        ):
            with self.subTest(cause):
                result = self.riser("topo", "--input", self.saved(content), status=1)
                self.assertIn("my file", result.stderr)
                self.assertIn(cause, result.stderr)
                self.assertEqual(result.stdout, "")
        for path, cause in (
            ("absent", "No such file"),
            ("/dev/zero", "larger"),
            (".", "is a folder"),
        ):
            self.assertIn(cause, self.riser("topo", "--input", path, status=1).stderr)

    def test_the_librarys_dump_replays_with_its_failed_paths(self):
        def run(file):
            arguments = ("allreduce", "--ranks", 3, "-e", 8, "--virtual", "dead-p2p")
            variables = {"HWLOC_XMLFILE": SAMPLE, "NCCL_TOPO_DUMP_FILE": file}
            return self.riser(*arguments, program=PREFIX / "bin/riser-perf", **variables)

        run("dump")
        topo = self.topo("--input", "dump")
        self.assertEqual((buses(topo["gpus"]), buses(topo["unused"])), ("03 07 0b", "0f"))
        self.assertIn("different sockets", topo["links"][0]["reason"])
        self.assertIn("the path test failed", topo["links"][1]["reason"])
        self.assertIn("NCCL_TOPO_DUMP_FILE: cannot write", run("absent/dump").stderr)

    def test_a_copy_of_the_drivers_folder(self):
        machine = machines.epyc_server(self.scratch / "server")
        topo = self.topo("--input", (machine.root / machines.KFD).parent)
        self.assertEqual(buses(topo["ring"]), "13 17 0b 0f 03 07")

    def test_a_bad_command_line(self):
        for arguments in ((), ("topology",), ("topo", "--json", "--dot"), ("topo", "--input")):
            self.assertTrue(self.riser(*arguments, status=2).stderr)


@unittest.skipUnless(EXPORTS.exists(), f"the public exports are not in {EXPORTS}")
class RealMachines(TopoTest):
    def load(self, name, sockets, numa_nodes, gpus, unused=(), nics=()):
        """`gpus` is their count, id and class."""
        topo = self.topo("--input", EXPORTS / f"{name}.xml")
        self.assertEqual((topo["sockets"], len(topo["numa_nodes"])), (sockets, numa_nodes))
        self.assertEqual([f"{gpu['id']} {gpu['class']}" for gpu in topo["gpus"]], gpus)
        self.assertEqual(column(topo["unused"], "id"), list(unused))
        self.assertEqual(Counter(column(topo["nics"], "id")), Counter(dict(nics)))
        self.assertEqual(sorted(topo["ring"]), column(topo["gpus"], "pci"))
        self.riser("topo", "--input", EXPORTS / f"{name}.xml")
        self.gpus, self.nics = topo["gpus"], {nic["pci"]: nic for nic in topo["nics"]}
        return topo

    def speeds(self):
        """What each GPU says of itself, and what its slot gave."""
        pairs = ((gpu["link"]["function_gbs"], gpu["link"]["seen_gbs"]) for gpu in self.gpus)
        return {tuple(speed and round(speed, 2) for speed in pair) for pair in pairs}

    def nic_of(self, gpu):
        return self.nics[gpu["nic"]]

    def test_naples_in_both_formats(self):
        places = []
        for name, speeds in (("", (31.51, 1.0)), (".v1", (None, None))):
            gpus = ["1002:66a1 0300"] * 4
            self.load(f"epyc-naples-4x-vega20{name}", 2, 8, gpus, ["1a03:2000"], NAPLES_NICS)
            self.assertEqual(self.speeds(), {speeds})
            self.assertEqual([len(gpu["under"]) for gpu in self.gpus], [1] * 4)
            places.append([(gpu["pci"], gpu["socket"], gpu["numa"]) for gpu in self.gpus])
        self.assertEqual(places[0], places[1])

    def test_rome(self):
        nics = {"15b3:101b": 1, "8086:1521": 2}
        topo = self.load("epyc-rome-8x-vega20", 2, 2, ["1002:66a1 0380"] * 8, ["1a03:2000"], nics)
        self.assertEqual(sharing(self.gpus, -1), ["03", "27", "43", "63", "83", "a3", "c3", "e3"])
        self.assertEqual(column(self.gpus, "numa"), [0] * 4 + [1] * 4)
        self.assertEqual(self.speeds(), {(31.0, 31.51)})
        self.assertEqual(self.nic_of(self.gpus[6])["under"], self.gpus[6]["under"])
        self.assertEqual(Counter(column(topo["links"], "transport")), {"p2p": 24, "host": 32})

    def test_p47(self):
        nics = {"15b3:1013": 1, "8086:10d3": 1}
        self.load("epyc-p47-1x-vega20", 1, 4, ["1002:66a1 0380"], ["1a03:2000"], nics)
        self.assertEqual((buses(self.gpus), self.gpus[0]["numa"]), ("63", 3))
        self.assertEqual(self.speeds(), {(15.0, 15.75)})
        self.assertEqual(self.nic_of(self.gpus[0])["under"], self.gpus[0]["under"])

    def test_cray(self):
        nics = {"17db:0501": 4, "8086:1537": 1}
        self.load("cray-8x-mi250x", 1, 4, ["1002:7408 0380"] * 8, nics=nics)
        self.assertEqual(Counter(column(self.gpus, "numa")), dict.fromkeys(range(4), 2))
        self.assertEqual(set(column(self.gpus, "hive")), {1})
        self.assertEqual(self.speeds(), {(31.51, 31.51)})
        for gpu in self.gpus:
            self.assertEqual(
                (self.nic_of(gpu)["id"], self.nic_of(gpu)["numa"]), ("17db:0501", gpu["numa"])
            )
            self.assertEqual(gpu["numa"] == 3, bool({"rsmi0", "rsmi1"} & set(gpu["devices"])))

    def test_p100(self):
        nics = {"15b3:1017": 1, "8086:1521": 2}
        topo = self.load("xeon-2x-p100", 2, 2, ["10de:15f8 0302"] * 2, ["1a03:2000"], nics)
        self.assertEqual((sharing(self.gpus, -1), column(self.gpus, "numa")), (["04 07"], [0, 0]))
        self.assertEqual(self.nic_of(self.gpus[0])["under"], self.gpus[0]["under"])
        switches = {switch["pci"]: switch["id"] for switch in topo["switches"]}
        self.assertEqual(switches[self.gpus[0]["under"][-1]], "10b5:8796")
        self.assertEqual(self.speeds(), {(15.75, 15.75)})

    def test_t4(self):
        self.load("xeon-8x-t4", 2, 2, ["10de:1eb8 0302"] * 8, nics={"1d0f:efa0": 1, "1d0f:ec20": 1})
        self.assertEqual(sharing(self.gpus, -1), ["18 19", "35 36", "e7 e8", "f4 f5"])
        self.assertEqual(column(self.gpus, "socket"), [0] * 4 + [1] * 4)
        self.assertEqual(column(self.nics.values(), "numa"), [1, 1])
        self.assertEqual(self.speeds(), {(15.75, 2.0)})

    def test_power9(self):
        nics = {"15b3:1019": 4, "14e4:1657": 2}
        topo = self.load("power9-4x-v100", 2, 2, ["10de:1db1 0302"] * 4, ["1a03:2000"], nics)
        self.assertEqual([gpu["pci"][:4] for gpu in self.gpus], ["0004"] * 2 + ["0035"] * 2)
        self.assertEqual(column(self.gpus, "numa"), [0, 0, 8, 8])
        self.assertEqual(self.speeds(), {(15.75, 1.97)})
        switches = {switch["pci"]: switch for switch in topo["switches"]}
        for gpu in self.gpus:
            switch = switches[gpu["under"][-1]]
            self.assertEqual((switch["id"], round(switch["link"]["gbs"], 1)), ("10b5:8725", 3.9))
            self.assertEqual(self.nic_of(gpu)["numa"], gpu["numa"])

    def test_dgx2_in_both_formats(self):
        topo = self.load("dgx2-16x-v100", 2, 2, ["10de:1db8 0302"] * 16)
        self.assertEqual(sharing(self.gpus, -1)[:2], ["34 36", "39 3b"])
        fours = ["34 36 39 3b", "57 59 5c 5e", "b7 b9 bc be", "e0 e2 e5 e7"]
        self.assertEqual(sharing(self.gpus, -2), fours)
        self.assertEqual(buses(topo["ring"]), " ".join(fours))
        self.assertEqual(column(self.gpus, "socket"), [0] * 8 + [1] * 8)
        self.assertEqual(self.speeds(), {(15.75, 15.75)})
        newer = self.riser(
            "topo", "--json", "--input", EXPORTS / "dgx2-16x-v100.v3.xml", status=None
        )
        if newer.returncode == 0:
            self.assertEqual(json.loads(newer.stdout)["ring"], topo["ring"])
        else:
            self.assertRegex(newer.stderr, "v3 format.*lstopo -i .* --export-xml-flags v2")

    def test_flat_vm(self):
        nics = {"1d0f:efa0": 1, "1d0f:ec20": 1}
        self.load("vm-8x-a10g-flat", 2, 2, ["10de:2237 0302"] * 8, ["1d0f:1111"], nics)
        self.assertEqual(
            column(self.gpus, "pci"), [f"0000:00:{slot:x}.0" for slot in range(0x16, 0x1E)]
        )
        self.assertEqual(set(column(self.gpus, "numa")), {None})
        self.assertEqual(self.speeds(), {(2.0, 2.0)})

    def test_ati_management_chips(self):
        nics = {"15b3:6746": 1, "8086:10c9": 2}
        self.load("xeon-ati-bmc-3x-tesla", 2, 2, ["10de:06d2 0302"] * 3, ["1002:515e"], nics)
        self.assertEqual(
            (sharing(self.gpus, -1), column(self.gpus, "numa")), (["06", "11 14"], [0, 1, 1])
        )
        self.assertEqual(self.nic_of(self.gpus[0])["class"], "0c06")
        self.assertEqual(self.speeds(), {(4.0, 4.0)})
        self.load("xeon-4node-ati-bmc-no-gpu", 16, 4, [], ["1002:515e"], {"14e4:1639": 8})


if __name__ == "__main__":
    unittest.main()
