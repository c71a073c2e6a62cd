#include "base/settings.hpp"

#include <algorithm>
#include <charconv>
#include <span>
#include <vector>

#include "base/conf_files.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/nccl_variables.hpp"

namespace riser {
namespace {

template <class Enum>
std::optional<Enum> read_enum(const char* name) {
  const auto index = read_choice(name, Names<Enum>::all);
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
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
      const bool has_prefix = clause.find(':') != std::string::npos;
      const auto collective =
          halves.size() == 2 ? find_choice(halves[0], Names<Collective>::all) : std::nullopt;
      if (!has_prefix) {
        selections.fill(parse(clause));
      } else if (collective) {
        selections[*collective] = parse(halves[1]);
      } else {
        warn();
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
    std::uint32_t named = 0;
    for (const std::string& name : names) {
      const auto index = find_choice(name, choices_);
      if (!index) warn();
      named |= index ? 1U << *index : 0;
    }
    if (named == 0) warn();
    return {Selection<Enum>{}.bits & (excludes || named == 0 ? ~named : named)};
  }

  void warn() const {
    warn_of_variable(
        variable_,
        formatted("but it must be a list of: {}. A leading ^ excludes them, and a prefix such as "
                  "allreduce: limits a list to one collective. The rest is ignored",
                  join(choices_, ", ")));
  }

  const char* variable_;
  std::string text_ = read_nccl_text(variable_).value_or("");
  std::vector<std::string_view> choices_;
};

std::optional<P2pLevel> read_p2p_level() {
  using enum P2pLevel;
  // The first five are also the numbers 0 to 4.
  constexpr auto kNames = std::to_array<std::string_view>(
      {"LOC", "PIX", "PXB", "PHB", "SYS", "PXN", "P2C", "NVL", "NVB", "XGMI", "C2C"});
  constexpr std::array<P2pLevel, kNames.size()> kLevels{never,   one_switch, switches, socket,
                                                        machine, switches,   switches, bridge,
                                                        bridge,  bridge,     bridge};
  constexpr const char* kName = "NCCL_P2P_LEVEL";
  const bool avoids_host = read_nccl_switch("NCCL_SHM_DISABLE").value_or(false);
  if (read_nccl_text(kName).value_or("").find_first_of("-0123456789") == 0) {
    if (const auto number = read_nccl_number(kName)) return kLevels.at(std::min(*number, 4));
  } else if (const auto index = read_nccl_choice(kName, kNames)) {
    return kLevels.at(*index);
  }
  return avoids_host ? std::optional(machine) : std::nullopt;
}

/// All channels always exist, so a minimum matters only against a maximum.
std::optional<int> read_max_channels() {
  const int least = std::max({1, read_nccl_number("NCCL_MIN_NCHANNELS").value_or(0),
                              read_nccl_number("NCCL_MIN_CTAS").value_or(0)});
  std::optional<int> most;
  for (const char* name : {"NCCL_MAX_NCHANNELS", "NCCL_MAX_CTAS"}) {
    if (const auto count = read_nccl_number(name))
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

constexpr auto kLinkChoices = std::to_array<std::string_view>({"all", "network"});

std::optional<Codec> read_codec() {
  std::vector<std::string_view> choices{"auto"};
  choices.insert(choices.end(), Names<Codec>::all.begin(), Names<Codec>::all.end());
  const std::size_t index = read_choice("RISER_COMPRESS", choices).value_or(0);
  return index == 0 ? std::nullopt : std::optional(static_cast<Codec>(index - 1));
}

std::string spell_threshold(std::uint64_t bytes) {
  return bytes == Settings::kNever ? "never" : std::to_string(bytes);
}

/// What both allow. If that is nothing, the first value that either does, which is the plainest.
template <class Enum>
void narrow(SelectionByCollective<Enum>& selections, const SelectionByCollective<Enum>& others) {
  for (std::size_t i = 0; i < selections.size(); ++i) {
    const std::uint32_t both = selections[i].bits & others[i].bits;
    const std::uint32_t either = selections[i].bits | others[i].bits;
    // One that selects nothing leaves the choice open.
    const bool is_open = selections[i].bits == 0 || others[i].bits == 0;
    selections[i].bits = is_open ? either : both != 0 ? both : either & -either;
  }
}

}  // namespace

Settings Settings::from_environment() {
  ConfFiles::get().require_valid();
  warn_of_unsupported_variables();
  Settings settings;
  settings.algorithm = read_enum<Algorithm>("RISER_ALGO");
  settings.algorithms =
      SelectionReader<Algorithm>(
          "NCCL_ALGO", {"CollNet", "CollNetChain", "CollNetDirect", "NVLS", "NVLSTree", "PAT"})
          .read();
  settings.protocols = SelectionReader<Protocol>("NCCL_PROTO", {"LL128"}).read();
  for (Selection<Protocol>& selection : settings.protocols) {
    if (selection.bits == 0) selection = Selection<Protocol>::only(Protocol::simple);
  }
  settings.transport = read_enum<TransportKind>("RISER_TRANSPORT");
  settings.p2p_level = read_p2p_level();
  settings.p2p_disabled =
      read_nccl_switch("NCCL_P2P_DISABLE").value_or(false) || settings.p2p_level == P2pLevel::never;
  settings.max_channels = read_max_channels();
  settings.copy_engine_from = read_threshold("RISER_COPY_ENGINE_FROM");
  settings.codec = read_codec();
  settings.codes_only_network = read_choice("RISER_COMPRESS_LINKS", kLinkChoices) == 1;
  settings.graph_mixing = read_nccl_switch("NCCL_GRAPH_MIXING_SUPPORT").value_or(false);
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
      {"RISER_COMPRESS", std::string(codec ? name_of(*codec) : "auto")},
      {"RISER_COMPRESS_LINKS", std::string(kLinkChoices.at(codes_only_network ? 1 : 0))},
  };
}

void Settings::narrow_to(const Settings& other) {
  narrow(algorithms, other.algorithms);
  narrow(protocols, other.protocols);
  if (p2p_level != other.p2p_level) {
    p2p_level =
        std::min(p2p_level.value_or(P2pLevel::socket), other.p2p_level.value_or(P2pLevel::socket));
  }
  if (other.max_channels)
    max_channels = std::min(*other.max_channels, max_channels.value_or(*other.max_channels));
}

}  // namespace riser
