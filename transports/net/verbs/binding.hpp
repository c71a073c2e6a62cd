// libibverbs, bound at run time. Posting, polling and arming are inline in its header, and reach
// the driver through the context, so they need no symbols.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "base/fork.hpp"

namespace riser::verbs {

// All have been there since version 1.1 of the interface, which is the one that dlsym picks.
#define RISER_VERBS_FUNCTIONS(X) \
  X(ack_cq_events)               \
  X(alloc_pd)                    \
  X(close_device)                \
  X(create_comp_channel)         \
  X(create_cq)                   \
  X(create_qp)                   \
  X(dealloc_pd)                  \
  X(dereg_mr)                    \
  X(destroy_comp_channel)        \
  X(destroy_cq)                  \
  X(destroy_qp)                  \
  X(fork_init)                   \
  X(free_device_list)            \
  X(get_cq_event)                \
  X(get_device_list)             \
  X(modify_qp)                   \
  X(open_device)                 \
  X(query_device)                \
  X(query_gid)                   \
  X(query_port)                  \
  X(reg_mr)                      \
  X(wc_status_str)

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define RISER_VERBS_MEMBER(name) decltype(&::ibv_##name) name = nullptr;
  RISER_VERBS_FUNCTIONS(RISER_VERBS_MEMBER)
#undef RISER_VERBS_MEMBER
};

/// Throws if the library is not installed.
const Functions& ibv();

/// A forked child shares its parent's objects in the kernel, and so must release none of them.
template <auto Function>
struct Release {
  std::uint32_t generation = fork_generation();

  void operator()(auto* object) const {
    if (generation == fork_generation()) (ibv().*Function)(object);
  }
};

using Context = std::unique_ptr<ibv_context, Release<&Functions::close_device>>;
using Domain = std::unique_ptr<ibv_pd, Release<&Functions::dealloc_pd>>;
using Registration = std::unique_ptr<ibv_mr, Release<&Functions::dereg_mr>>;
using Channel = std::unique_ptr<ibv_comp_channel, Release<&Functions::destroy_comp_channel>>;
using CompletionQueue = std::unique_ptr<ibv_cq, Release<&Functions::destroy_cq>>;
using QueuePair = std::unique_ptr<ibv_qp, Release<&Functions::destroy_qp>>;

/// All zeros if the port cannot be asked.
ibv_port_attr attributes_of(ibv_context* context, int port);

}  // namespace riser::verbs
