// Timeouts in Gloo's words, which programs and PyTorch's tests look for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace riser::pytorch {

/// `kind` is such as "recv".
std::string describe_timeout(double seconds, std::string_view kind);

/// Says how a monitored barrier failed on this rank. `arrived` is as the Composer
/// has it. Rank 0 names the first rank that did not report, or all of them.
std::string describe_barrier_failure(int rank, std::span<const std::byte> arrived,
                                     std::int64_t timeout_ms, bool names_all);

}  // namespace riser::pytorch
