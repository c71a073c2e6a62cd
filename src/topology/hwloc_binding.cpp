#include "topology/hwloc_binding.hpp"

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {
namespace {

#define RISER_HWLOC_FUNCTIONS(X)    \
  X(hwloc_bitmap_last)              \
  X(hwloc_bitmap_next)              \
  X(hwloc_get_obj_by_depth)         \
  X(hwloc_topology_destroy)         \
  X(hwloc_topology_init)            \
  X(hwloc_topology_load)            \
  X(hwloc_topology_set_components)  \
  X(hwloc_topology_set_flags)       \
  X(hwloc_topology_set_type_filter) \
  X(hwloc_topology_set_xmlbuffer)

struct Hwloc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define RISER_HWLOC_MEMBER(name) decltype(&::name) name = nullptr;
  RISER_HWLOC_FUNCTIONS(RISER_HWLOC_MEMBER)
};

const Hwloc& hwloc() {
  static const Hwloc bound = [] {
    const auto library = SharedLibrary::open("libhwloc.so.15");
    if (!library) fail(ErrorCode::system, "hwloc 2 (libhwloc.so.15) is not installed");
    Hwloc functions;
#define RISER_HWLOC_BIND(name) library->bind(functions.name, #name);
    RISER_HWLOC_FUNCTIONS(RISER_HWLOC_BIND)
    return functions;
  }();
  return bound;
}

HwlocTopology start() {
  const Hwloc& api = hwloc();
  hwloc_topology_t raw = nullptr;
  reserve_standard_descriptors();
  if (api.hwloc_topology_init(&raw) != 0) fail_with_errno("start hwloc");
  // Ranks confined to different cores must still see one and the same machine.
  api.hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  for (const auto type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE})
    api.hwloc_topology_set_type_filter(raw, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  api.hwloc_topology_set_type_filter(raw, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // x86 discovery rebinds the calling thread, and the others start GPU runtimes or talk to X11.
  for (const char* component : {"x86", "cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"}) {
    api.hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  return {raw, api.hwloc_topology_destroy};
}

}  // namespace

void load_hwloc() { hwloc(); }

HwlocTopology load_this_machine() {
  HwlocTopology topology = start();
  if (hwloc().hwloc_topology_load(topology.get()) != 0)
    fail_with_errno("read the topology of this machine");
  return topology;
}

HwlocTopology load_xml(const std::string& xml, const std::string& name) {
  // hwloc's time grows with the square of their number. A machine has a few for each processor.
  constexpr int kMostObjects = 32'768;
  int objects = 0;
  for (std::size_t at = 0; (at = xml.find("<object", at)) != std::string::npos; ++at) ++objects;
  if (objects > kMostObjects) {
    fail(ErrorCode::invalid_argument, "{} has {} objects, above the limit of {}", name, objects,
         kMostObjects);
  }
  HwlocTopology topology = start();
  const int size = static_cast<int>(xml.size() + 1);
  if (hwloc().hwloc_topology_set_xmlbuffer(topology.get(), xml.c_str(), size) == 0 &&
      hwloc().hwloc_topology_load(topology.get()) == 0) {
    return topology;
  }
  if (xml.find("<topology version=\"3.") != std::string::npos) {
    fail(ErrorCode::invalid_argument,
         "{0} is in hwloc's v3 format, which the installed hwloc cannot read. Convert it where it "
         "was made: lstopo -i {0} --export-xml-flags v2 converted.xml",
         name);
  }
  fail(ErrorCode::invalid_argument,
       "{} is damaged: hwloc rejects it (HWLOC_XML_VERBOSE=1 says why)", name);
}

const hwloc_obj& root_of(const HwlocTopology& topology) {
  return *hwloc().hwloc_get_obj_by_depth(topology.get(), 0, 0);
}

std::vector<int> members_of(hwloc_const_bitmap_t set) {
  std::vector<int> members;
  // A set without end has no last member.
  const int last = set != nullptr ? hwloc().hwloc_bitmap_last(set) : -1;
  for (int member = -1; member < last;) {
    member = hwloc().hwloc_bitmap_next(set, member);
    members.push_back(member);
  }
  return members;
}

}  // namespace riser
