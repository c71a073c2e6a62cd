#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace riser {

/// The variable without surrounding spaces, or nothing when it is unset or blank. A setting that
/// the environment lacks comes from the settings files.
std::optional<std::string> read_variable(const char* name);

/// For a message: " in FILE" if the variable's value comes from a settings file, and else empty.
std::string origin_of(const char* name);

/// The index of the variable's value among `choices`, in any letter case.
std::optional<std::size_t> read_choice(const char* name, std::span<const std::string_view> choices);

/// The fields of a list, each without surrounding spaces. Blank ones are left out.
std::vector<std::string> split_list(std::string_view text, char separator);

/// The index of `text` among `choices`, in any letter case.
std::optional<std::size_t> find_choice(std::string_view text,
                                       std::span<const std::string_view> choices);

/// The variable as a finite number that is not negative. `meaning` completes "it must be ...".
std::optional<double> read_amount(const char* name, std::string_view meaning);

/// The variable as a whole number that is not negative.
std::optional<int> read_count(const char* name);

}  // namespace riser
