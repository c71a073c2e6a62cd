// Communicators made from another. One thread at a time makes them from a rank.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "comm/comm.hpp"

namespace riser {

/// Collective. The ranks of one colour form a communicator, in the order of their keys and then of
/// their old ranks. A rank without a colour gets null.
std::shared_ptr<Comm> split(Comm& parent, std::optional<int> color, int key,
                            const Settings& settings, Origin origin);

/// Collective among `members`, which are the parent's ranks in their new order. It needs nothing of
/// the other ranks, and the parent may be broken.
std::shared_ptr<Comm> subset(Comm& parent, const std::vector<int>& members,
                             const Settings& settings, Origin origin);

/// The subset of the ranks that stay, in their order.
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
