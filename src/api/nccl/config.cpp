#include "api/nccl/config.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "base/error.hpp"
#include "base/nccl_variables.hpp"

namespace riser::nccl {
namespace {

constexpr std::size_t kMaxNameLength = 63;

struct Field {
  const char* name;
  int ncclConfig_t::* member;
  unsigned since;
  int least;
  int most;
};

#define RISER_FIELD(name) #name, &ncclConfig_t::name
constexpr std::array kFields{
    Field{RISER_FIELD(blocking), NCCL_VERSION(2, 14, 0), 0, 1},
    Field{RISER_FIELD(cgaClusterSize), NCCL_VERSION(2, 17, 0), 0, INT_MAX},
    Field{RISER_FIELD(minCTAs), NCCL_VERSION(2, 17, 0), 1, INT_MAX},
    Field{RISER_FIELD(maxCTAs), NCCL_VERSION(2, 17, 0), 1, INT_MAX},
    Field{RISER_FIELD(splitShare), NCCL_VERSION(2, 18, 0), 0, 1},
    Field{RISER_FIELD(collnetEnable), NCCL_VERSION(2, 27, 0), 0, 1},
    Field{RISER_FIELD(CTAPolicy), NCCL_VERSION(2, 27, 0), 0,
          NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO},
    Field{RISER_FIELD(shrinkShare), NCCL_VERSION(2, 27, 0), 0, 1},
    Field{RISER_FIELD(nvlsCTAs), NCCL_VERSION(2, 27, 0), 1, INT_MAX},
    Field{RISER_FIELD(nChannelsPerNetPeer), NCCL_VERSION(2, 28, 0), 1, INT_MAX},
    Field{RISER_FIELD(nvlinkCentricSched), NCCL_VERSION(2, 28, 0), 0, 1},
    Field{RISER_FIELD(graphUsageMode), NCCL_VERSION(2, 29, 0), 0, 2},
    Field{RISER_FIELD(numRmaCtx), NCCL_VERSION(2, 29, 0), 1, INT_MAX},
    Field{RISER_FIELD(maxP2pPeers), NCCL_VERSION(2, 30, 0), 1, INT_MAX},
    Field{RISER_FIELD(graphStreamOrdering), NCCL_VERSION(2, 30, 7), 0, 1},
};
#undef RISER_FIELD

/// The caller's structure in today's layout. Its size alone does not say which fields it has, since
/// some were added in what had been padding.
ncclConfig_t widen(const ncclConfig_t* given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (given == nullptr) return config;
  std::size_t bytes = 0;
  std::memcpy(&bytes, given, sizeof bytes);
  const bool plausible =
      bytes >= offsetof(ncclConfig_t, blocking) && bytes % alignof(ncclConfig_t) == 0;
  if (plausible) std::memcpy(&config, given, std::min(bytes, sizeof config));
  if (!plausible || config.magic != NCCL_API_MAGIC)
    fail(ErrorCode::invalid_argument, "config was not initialised with NCCL_CONFIG_INITIALIZER");
  for (const Field& field : kFields) {
    if (config.version < field.since) config.*field.member = NCCL_CONFIG_UNDEF_INT;
  }
  if (config.version < NCCL_VERSION(2, 27, 0)) config.commName = nullptr;
  return config;
}

std::optional<int> if_set(int value) {
  return value != NCCL_CONFIG_UNDEF_INT ? std::optional(value) : std::nullopt;
}

void validate(const ncclConfig_t& config) {
  for (const Field& field : kFields) {
    const int value = if_set(config.*field.member).value_or(field.least);
    if (value >= field.least && value <= field.most) continue;
    fail(ErrorCode::invalid_argument, "config.{} is {}, but it must be {}", field.name, value,
         field.most == INT_MAX ? formatted("{} or more", field.least)
                               : formatted("from {} to {}", field.least, field.most));
  }
  if (config.minCTAs > if_set(config.maxCTAs).value_or(INT_MAX)) {
    fail(ErrorCode::invalid_argument, "config.minCTAs is {}, which is above config.maxCTAs, {}",
         config.minCTAs, config.maxCTAs);
  }
}

}  // namespace

Config Config::read(const ncclConfig_t* config) {
  const ncclConfig_t fields = widen(config);
  validate(fields);
  const auto forced = read_nccl_switch("NCCL_COMM_BLOCKING");
  const char* name = fields.commName != nullptr ? fields.commName : "";
  return {.blocking = forced.value_or(fields.blocking != 0),
          .max_channels = if_set(fields.maxCTAs),
          .graph_mixing = fields.graphUsageMode == 2,
          .name = std::string(name, strnlen(name, kMaxNameLength))};
}

Settings Config::settings() const {
  Settings settings = Settings::from_environment();
  if (max_channels)
    settings.max_channels = std::min(*max_channels, settings.max_channels.value_or(INT_MAX));
  if (!read_nccl_switch("NCCL_GRAPH_MIXING_SUPPORT")) settings.graph_mixing = graph_mixing;
  return settings;
}

}  // namespace riser::nccl
