#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace riser::cli {

/// In rising order of concern. A note needs no mending for Riser's sake.
enum class Verdict : std::uint8_t { ok, note, unknown, warning, error };

struct Finding {
  std::string check;  ///< A lasting name, as docs/tools.md#riser-doctor lists them.
  Verdict verdict;
  std::string subject;  ///< A card's address or a variable, or empty for the whole machine.
  std::string summary;
  std::string cost{};
  std::string remedy{};
};

void to_json(nlohmann::json& json, const Finding& finding);
void from_json(const nlohmann::json& json, Finding& finding);

using Findings = std::vector<Finding>;

Verdict worst_of(const Findings& findings);
std::string findings_text(const Findings& findings);
/// The members `status` and `findings`.
nlohmann::json findings_json(const Findings& findings);

}  // namespace riser::cli
