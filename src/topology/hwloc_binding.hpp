// hwloc, bound at run time, since an inference container may lack it.
#pragma once

#include <hwloc.h>

#include <memory>
#include <string>
#include <vector>

namespace riser {

using HwlocTopology = std::shared_ptr<hwloc_topology>;

void load_hwloc();
HwlocTopology load_this_machine();
/// `name` is for messages.
HwlocTopology load_xml(const std::string& xml, const std::string& name);

const hwloc_obj& root_of(const HwlocTopology& topology);
/// The members of a set of processors or NUMA nodes, in order.
std::vector<int> members_of(hwloc_const_bitmap_t set);

}  // namespace riser
