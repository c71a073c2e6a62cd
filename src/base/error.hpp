#pragma once

#include <string_view>

#include "base/format.hpp"
#include "riser/error.hpp"

namespace riser {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code,
                                                 fmt::format_string<const Args&...> pattern,
                                                 const Args&... arguments) {
  throw Error(code, formatted<Args...>(pattern, arguments...));
}

/// The text for an errno.
std::string cause_of(int error);

/// Reports errno as "cannot <action>: <cause>".
[[noreturn]] void fail_with_errno(std::string_view action);

/// The exception in flight, whatever its type, as an Error.
Error current_error();

}  // namespace riser
