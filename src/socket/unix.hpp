// Abstract Unix sockets, which need no address and leave no file. Each is named by a number.
#pragma once

#include <cstdint>
#include <optional>

#include "base/fork.hpp"

namespace riser {

/// Empty if the name is taken.
PrivateDescriptor listen_unix(std::uint64_t name);
/// Nothing if no client waits.
std::optional<PrivateDescriptor> accept_unix(const PrivateDescriptor& listener);

/// Empty if nobody listens there, and nothing while the listener is too busy.
std::optional<PrivateDescriptor> connect_unix(std::uint64_t name);
bool is_listening(std::uint64_t name);

/// Whether the other end of a Unix socket belongs to this process's user.
bool is_own_user(const PrivateDescriptor& socket);

}  // namespace riser
