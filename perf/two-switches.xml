<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_cpuset="0x1" allowed_nodeset="0x1">
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" local_memory="1000000000"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-7f]">
      <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[01-07]" pci_busid="0000:00:01.0" pci_type="0604 [1022:1483] [0000:0000] 00" pci_link_speed="8">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[02-07]" pci_busid="0000:01:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="8">
          <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[03-03]" pci_busid="0000:02:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="16">
            <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0300 [1002:744c] [0000:0000] c8" pci_link_speed="16"/>
          </object>
          <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[07-07]" pci_busid="0000:02:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="16">
            <object type="PCIDev" pci_busid="0000:07:00.0" pci_type="0300 [1002:744c] [0000:0000] c8" pci_link_speed="16"/>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[09-0f]" pci_busid="0000:00:03.0" pci_type="0604 [1022:1483] [0000:0000] 00" pci_link_speed="8">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[0a-0f]" pci_busid="0000:09:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="8">
          <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[0b-0b]" pci_busid="0000:0a:02.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="16">
            <object type="PCIDev" pci_busid="0000:0b:00.0" pci_type="0300 [1002:744c] [0000:0000] c8" pci_link_speed="16"/>
          </object>
          <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[0f-0f]" pci_busid="0000:0a:03.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="16">
            <object type="PCIDev" pci_busid="0000:0f:00.0" pci_type="0300 [1002:744c] [0000:0000] c8" pci_link_speed="16"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
