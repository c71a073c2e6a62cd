#include "base/settings.hpp"

#include <algorithm>
#include <charconv>
#include <span>
#include <vector>

#include "base/conf_files.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"

namespace riser {
namespace {

constexpr auto kLevelNames = std::to_array<std::string_view>(
    {"LOC", "PIX", "PXB", "PHB", "SYS", "0", "1", "2", "3", "4", "5", "NVL", "XGMI"});

template <class Enum>
std::optional<Enum> read_enum(const char* name) {
  const auto index = read_choice(name, Names<Enum>::all);
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
}

bool read_switch(const char* name, bool otherwise) {
  const auto index = read_choice(name, std::to_array<std::string_view>({"0", "1"}));
  return index ? *index == 1 : otherwise;
}

/// Reads NCCL's lists, as in "Ring,Tree", "^LL" and "Ring;allreduce:Tree".
template <class Enum>
class SelectionReader {
 public:
  /// `foreign` names are accepted, and select nothing.
  SelectionReader(const char* variable, std::initializer_list<std::string_view> foreign)
      : variable_(variable), choices_(Names<Enum>::all.begin(), Names<Enum>::all.end()) {
    choices_.insert(choices_.end(), foreign);
  }

  [[nodiscard]] SelectionByCollective<Enum> read() const {
    SelectionByCollective<Enum> selections{};
    for (const std::string& clause : split_list(text_, ';')) {
      const std::vector<std::string> halves = split_list(clause, ':');
      if (halves.size() != 1 + std::size_t{clause.find(':') != std::string::npos}) refuse();
      if (halves.size() == 1) {
        selections.fill(parse(halves[0]));
      } else if (const auto collective = find_choice(halves[0], Names<Collective>::all)) {
        selections[*collective] = parse(halves[1]);
      } else {
        refuse();
      }
    }
    // The two ends of a message must agree.
    selections[static_cast<std::size_t>(Collective::recv)] =
        selections[static_cast<std::size_t>(Collective::send)];
    return selections;
  }

 private:
  [[nodiscard]] Selection<Enum> parse(std::string_view list) const {
    const bool excludes = list.starts_with('^');
    const std::vector<std::string> names = split_list(list.substr(excludes ? 1 : 0), ',');
    if (names.empty()) refuse();
    std::uint32_t named = 0;
    for (const std::string& name : names) {
      const auto index = find_choice(name, choices_);
      if (!index) refuse();
      named |= 1U << *index;
    }
    return {Selection<Enum>{}.bits & (excludes ? ~named : named)};
  }

  [[noreturn]] void refuse() const {
    fail(ErrorCode::invalid_usage,
         "{} is \"{}\"{}, but it must be a list of: {}. A leading ^ excludes them, and a prefix "
         "such "
         "as allreduce: limits a list to one collective",
         variable_, text_, origin_of(variable_), join(choices_, ", "));
  }

  const char* variable_;
  std::string text_ = read_variable(variable_).value_or("");
  std::vector<std::string_view> choices_;
};

std::optional<P2pLevel> read_p2p_level() {
  using enum P2pLevel;
  constexpr std::array<P2pLevel, kLevelNames.size()> kLevels{
      never,    one_switch, switches, socket,  machine, never, one_switch,
      switches, socket,     machine,  machine, never,   never};
  const bool avoids_host = read_switch("NCCL_SHM_DISABLE", false);
  if (const auto index = read_choice("NCCL_P2P_LEVEL", kLevelNames)) return kLevels.at(*index);
  return avoids_host ? std::optional(machine) : std::nullopt;
}

/// All channels always exist, so a minimum matters only against a maximum.
std::optional<int> read_max_channels() {
  const int least = std::max(
      {1, read_count("NCCL_MIN_NCHANNELS").value_or(0), read_count("NCCL_MIN_CTAS").value_or(0)});
  std::optional<int> most;
  for (const char* name : {"NCCL_MAX_NCHANNELS", "NCCL_MAX_CTAS"}) {
    if (const auto count = read_count(name))
      most = std::max(least, std::min(*count, most.value_or(*count)));
  }
  return most;
}

std::optional<std::uint64_t> read_threshold(const char* name) {
  const auto text = read_variable(name);
  if (!text) return std::nullopt;
  if (find_choice(*text, std::to_array<std::string_view>({"never"}))) return Settings::kNever;
  std::uint64_t number = 0;
  const char* end = text->data() + text->size();
  const auto [suffix, status] = std::from_chars(text->data(), end, number);
  const auto unit =
      find_choice({suffix, end}, std::to_array<std::string_view>({"", "K", "M", "G"}));
  if (status != std::errc{} || !unit || number > Settings::kNever >> 10 * *unit) {
    fail(ErrorCode::invalid_usage,
         "{} is \"{}\"{}, but it must be a size in bytes, as in 65536, 512K or 8M, or never", name,
         *text, origin_of(name));
  }
  return number << 10 * *unit;
}

std::string spell_threshold(std::uint64_t bytes) {
  return bytes == Settings::kNever ? "never" : std::to_string(bytes);
}

template <class Enum>
std::string spell(Selection<Enum> selection) {
  std::vector<std::string_view> names;
  for (const Enum value : all_values<Enum>()) {
    if (selection.has(value)) names.push_back(name_of(value));
  }
  return names.empty() ? "none" : join(names, ",");
}

template <class Enum>
std::string spell(const SelectionByCollective<Enum>& selections) {
  const Selection<Enum> usual = selections.back();
  std::string text = spell(usual);
  for (const Collective collective : all_values<Collective>()) {
    const Selection<Enum> own = selections[static_cast<std::size_t>(collective)];
    if (own.bits != usual.bits) text += formatted(";{}:{}", name_of(collective), spell(own));
  }
  return text;
}

}  // namespace

Settings Settings::from_environment() {
  ConfFiles::get().require_valid();
  Settings settings;
  settings.algorithm = read_enum<Algorithm>("RISER_ALGO");
  settings.algorithms =
      SelectionReader<Algorithm>(
          "NCCL_ALGO", {"CollNet", "CollNetChain", "CollNetDirect", "NVLS", "NVLSTree", "PAT"})
          .read();
  settings.protocols = SelectionReader<Protocol>("NCCL_PROTO", {"LL128"}).read();
  settings.transport = read_enum<TransportKind>("RISER_TRANSPORT");
  settings.p2p_level = read_p2p_level();
  settings.p2p_disabled =
      read_switch("NCCL_P2P_DISABLE", false) || settings.p2p_level == P2pLevel::never;
  settings.max_channels = read_max_channels();
  settings.copy_engine_from = read_threshold("RISER_COPY_ENGINE_FROM");
  settings.graph_mixing = read_switch("NCCL_GRAPH_MIXING_SUPPORT", false);
  settings.host_forced =
      read_choice("RISER_DEVICE", std::to_array<std::string_view>({"auto", "host"})) == 1;
  settings.timeout_seconds = read_amount("RISER_TIMEOUT", "a number of seconds, or 0 for no limit")
                                 .value_or(settings.timeout_seconds);
  settings.topology_dump_file = read_variable("NCCL_TOPO_DUMP_FILE");
  return settings;
}

std::map<std::string, std::string> Settings::agreed() const {
  const std::string unset = "unset";
  return {
      {"RISER_ALGO", algorithm ? std::string(name_of(*algorithm)) : unset},
      {"RISER_TRANSPORT", transport ? std::string(name_of(*transport)) : unset},
      {"RISER_COPY_ENGINE_FROM", copy_engine_from ? spell_threshold(*copy_engine_from) : unset},
      {"NCCL_ALGO", spell(algorithms)},
      {"NCCL_PROTO", spell(protocols)},
      {"NCCL_P2P_LEVEL",
       p2p_level ? std::string(kLevelNames.at(static_cast<std::size_t>(*p2p_level))) : unset},
      {"NCCL_MAX_NCHANNELS", max_channels ? std::to_string(*max_channels) : unset},
  };
}

}  // namespace riser
