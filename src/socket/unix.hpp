// Abstract Unix sockets, which need no address and leave no file. Each is named by a number.
#pragma once

#include <cstdint>
#include <optional>

#include "base/fork.hpp"

namespace riser {

/// Empty if the name is taken.
PrivateDescriptor listen_unix(std::uint64_t name);
/// Nothing if no client waits, and empty for one that is dropped, such as another user's.
std::optional<PrivateDescriptor> accept_unix(const PrivateDescriptor& listener);

/// Empty if nobody listens there, and nothing while the listener is too busy.
std::optional<PrivateDescriptor> connect_unix(std::uint64_t name);
bool is_listening(std::uint64_t name);

}  // namespace riser
