// The variables that Riser shares with RCCL. RCCL starts a job with nearly any value of them, so a
// value without a meaning gets one warning here, where one of Riser's own variables gets an error.
#pragma once

#include <climits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace riser {

/// As read_variable, and without the quotes that Docker's --env-file leaves on.
std::optional<std::string> read_nccl_text(const char* name);

/// The number that the value starts with, in C's notation. A negative one asks for the default.
std::optional<int> read_nccl_number(const char* name, int most = INT_MAX);

/// Any number but 0 is on. So are true, yes and on.
std::optional<bool> read_nccl_switch(const char* name);

std::optional<std::size_t> read_nccl_choice(const char* name,
                                            std::span<const std::string_view> choices);

/// Warns that `NAME is "VALUE"`, followed by `rest`.
void warn_of_variable(const char* name, std::string_view rest);

/// Warns of those that would change RCCL's routes or results, and do not change Riser's.
void warn_of_unsupported_variables();

}  // namespace riser
