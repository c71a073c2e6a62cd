// Runs calls, at once or at the end of the calling thread's group.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "comm/comm.hpp"

namespace riser {

struct OneSidedRequest;

void begin_group();
bool group_is_open();

/// The outermost end runs everything: first initialisations, then one-sided calls, one kernel for
/// each card and stage, then host calls side by side. If anything in the group was refused, nothing
/// runs and it throws that. Says whether an initialisation goes on in the background.
bool end_group();

/// Ends a group as end_group() does, but runs nothing, and returns the modelled time in seconds.
double simulate_group();

/// Makes a group of `calls`. If that throws, neither this group nor any around it runs.
void in_group(const std::function<void()>& calls);

/// Makes the open group, if there is one, fail with this error.
void set_group_error(const Error& error);

void submit(const std::shared_ptr<Comm>& comm, const Call& call, hip::Stream stream);

/// All are checked before any runs.
void submit(const std::shared_ptr<Comm>& comm, std::vector<OneSidedRequest> requests);

/// For work that waits for other ranks, which this same thread may be about to start.
/// `in_background` says that it only starts such work.
void submit_initialisation(std::function<void()> initialise, bool in_background);

/// A whole communicator in this process, one rank for each entry.
std::vector<std::shared_ptr<Comm>> create_all_comms(std::span<const std::optional<int>> cards,
                                                    const Settings& settings);

}  // namespace riser
