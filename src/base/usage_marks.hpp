// How the processes under `riser run` tell it that they have used Riser.
#pragma once

#include <cstdint>
#include <filesystem>

namespace riser {

/// Names the folder for the marks. Without it, none is left.
inline constexpr const char* kMarksVariable = "RISER_RUN_FOLDER";

enum class UsageMark : std::uint8_t { loaded, called };

void leave_mark(UsageMark mark);
bool has_mark(const std::filesystem::path& folder, UsageMark mark);

}  // namespace riser
