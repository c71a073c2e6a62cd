#include "base/nccl_variables.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/environment.hpp"
#include "base/log.hpp"

namespace riser {
namespace {

struct UnsupportedVariable {
  const char* name;
  const char* harmless;  ///< Values that ask for what Riser does anyway.
  const char* instead;
};

constexpr const char* kOwnTopology = "Riser reads the topology from hwloc, or from HWLOC_XMLFILE";
constexpr const char* kOwnRoutes = "Riser makes its own rings and trees, which `riser topo` shows";
constexpr const char* kOwnAlgorithms = "Riser runs only its own algorithms";
constexpr const char* kOwnNetworks = "Riser crosses nodes by verbs or TCP, and loads no plugin";
constexpr const char* kNoGpuDirect = "card data crosses nodes through host memory";
constexpr const char* kOwnGid = "Riser picks a GID by itself, unless NCCL_IB_GID_INDEX names one";

constexpr std::array kUnsupported{
    UnsupportedVariable{"NCCL_TOPO_FILE", "", kOwnTopology},
    UnsupportedVariable{"NCCL_HOSTID", "", "a node is one kernel and one network namespace"},
    UnsupportedVariable{"NCCL_GRAPH_FILE", "", kOwnRoutes},
    UnsupportedVariable{"NCCL_RINGS", "", kOwnRoutes},
    UnsupportedVariable{"RCCL_TREES", "", kOwnRoutes},
    UnsupportedVariable{"NCCL_TUNER_PLUGIN", "none", "use `riser tune`"},
    UnsupportedVariable{"NCCL_COLLNET_ENABLE", "0", kOwnAlgorithms},
    UnsupportedVariable{"RCCL_MSCCL_ENABLE", "0", kOwnAlgorithms},
    UnsupportedVariable{"RCCL_MSCCL_FORCE_ENABLE", "0", kOwnAlgorithms},
    UnsupportedVariable{"RCCL_MSCCLPP_ENABLE", "0", kOwnAlgorithms},
    UnsupportedVariable{"NCCL_P2P_USE_CUDA_MEMCPY", "0", "use RISER_COPY_ENGINE_FROM"},
    UnsupportedVariable{"NCCL_SHM_USE_CUDA_MEMCPY", "0", "use RISER_COPY_ENGINE_FROM"},
    UnsupportedVariable{"NCCL_NET", "Socket,IB", kOwnNetworks},
    UnsupportedVariable{"NCCL_NET_PLUGIN", "none", kOwnNetworks},
    UnsupportedVariable{"NCCL_NET_GDR_LEVEL", "0,LOC", kNoGpuDirect},
    UnsupportedVariable{"NCCL_NET_GDR_READ", "0", kNoGpuDirect},
    UnsupportedVariable{"NCCL_IB_PKEY", "0", "Riser uses a port's first partition key"},
    UnsupportedVariable{"NCCL_IB_ADDR_FAMILY", "AF_INET", kOwnGid},
    UnsupportedVariable{"NCCL_IB_ADDR_RANGE", "", kOwnGid},
    UnsupportedVariable{"NCCL_IB_ROCE_VERSION_NUM", "2", kOwnGid},
};

std::optional<long long> read_leading_number(const char* name, std::string_view meaning) {
  const auto text = read_nccl_text(name);
  if (!text) return std::nullopt;
  char* end = nullptr;
  const long long value = std::strtoll(text->c_str(), &end, 0);
  if (end == text->c_str()) {
    warn_of_variable(name, formatted("but it must be {}; so it is ignored", meaning));
    return std::nullopt;
  }
  if (*end != 0) warn_of_variable(name, formatted("which is taken for {}", value));
  return value;
}

}  // namespace

std::optional<std::string> read_nccl_text(const char* name) {
  auto text = read_variable(name);
  if (!text || text->size() < 2 || text->front() != text->back() ||
      (text->front() != '"' && text->front() != '\'')) {
    return text;
  }
  return text->size() > 2 ? std::optional(text->substr(1, text->size() - 2)) : std::nullopt;
}

std::optional<int> read_nccl_number(const char* name, int most) {
  const long long value = read_leading_number(name, "a whole number").value_or(-1);
  if (value > most)
    warn_of_variable(name, formatted("but it must be at most {}; so it is ignored", most));
  return value >= 0 && value <= most ? std::optional(static_cast<int>(value)) : std::nullopt;
}

std::optional<bool> read_nccl_switch(const char* name) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"false", "true", "no", "yes", "off", "on"});
  if (const auto word = find_choice(read_nccl_text(name).value_or(""), kWords))
    return *word % 2 == 1;
  const auto value = read_leading_number(name, "0 or 1");
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::size_t> read_nccl_choice(const char* name,
                                            std::span<const std::string_view> choices) {
  const auto text = read_nccl_text(name);
  const auto index = text ? find_choice(*text, choices) : std::nullopt;
  if (text && !index) {
    warn_of_variable(name,
                     formatted("but it must be one of: {}; so it is ignored", join(choices, ", ")));
  }
  return index;
}

void warn_of_variable(const char* name, std::string_view rest) {
  warn_once(name, formatted("{} is \"{:.200}\"{}, {}", name, read_variable(name).value_or(""),
                            origin_of(name), rest));
}

void warn_of_unsupported_variables() {
  for (const UnsupportedVariable& variable : kUnsupported) {
    const auto value = read_nccl_text(variable.name);
    if (!value) continue;
    const std::vector<std::string> harmless = split_list(variable.harmless, ',');
    if (!find_choice(*value, std::vector<std::string_view>(harmless.begin(), harmless.end())))
      warn_of_variable(variable.name, formatted("which has no effect: {}", variable.instead));
  }
}

}  // namespace riser
