// Communicators made from another. One thread at a time makes them from a rank.
#pragma once

#include <memory>
#include <optional>
#include <set>

#include "comm/comm.hpp"

namespace riser {

/// Collective. The ranks of one colour form a communicator, in the order of their keys and then of
/// their old ranks. A rank without a colour gets null.
std::shared_ptr<Comm> split(Comm& parent, std::optional<int> color, int key,
                            const Settings& settings, Origin origin);

/// Collective among the ranks that stay, which keep their order. It needs nothing of the excluded
/// ones, and the parent may be broken.
std::shared_ptr<Comm> shrink(Comm& parent, const std::set<int>& excluded, const Settings& settings,
                             Origin origin);

/// Collective. The ranks keep their numbers, and new ones join by an id. That is the one which any
/// rank has `given`, or else the one which any has `made`.
std::shared_ptr<Comm> grow(Comm& parent, int size, const std::optional<JobId>& given,
                           const std::optional<JobId>& made, const Settings& settings,
                           Origin origin);

/// Says why this rank's split, shrink or grow was refused. Unless it makes another within two
/// seconds, the ranks that wait for it fail with that cause.
void decline_child(const Comm& parent, const Error& error);

}  // namespace riser
