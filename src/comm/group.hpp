// Runs calls, at once or at the end of the calling thread's group.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "comm/rank.hpp"

namespace riser {

void begin_group();

/// The outermost end runs everything: first initialisations, then one kernel for each card, then
/// host calls side by side. If anything in the group was refused, nothing runs and it throws that.
void end_group();

/// Ends a group so that neither it nor any group around it runs.
void abandon_group();

/// Makes the open group, if there is one, fail with this error.
void spoil_group(const Error& error);

void submit(const std::shared_ptr<Rank>& rank, const Call& call, hip::Stream stream);

/// For work that waits for other ranks, which this same thread may be about to start.
void submit_initialisation(std::function<void()> initialise);

/// A whole communicator in this process, one rank for each entry.
std::vector<std::shared_ptr<Rank>> create_all_ranks(std::span<const std::optional<int>> cards,
                                                    const Settings& settings);

}  // namespace riser
