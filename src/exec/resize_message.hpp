#pragma once

#include "collectives/call.hpp"
#include "exec/job.hpp"

namespace riser {

/// Makes a host rank's job for one Send or Recv of bytes that of another with the same peer, at a
/// tenth of the planner's cost. Either both are empty, or each is one chunk.
inline void resize_message(Job& job, const Call& call) {
  Signature signature = Signature::unpack(job.signature);
  signature.count = call.count;
  signature.intent = call.intent;
  job.signature = signature.pack();
  const auto bytes = static_cast<std::uint32_t>(call.count);
  if (bytes != 0) job.schedule = make_schedule(bytes, 1, {1, bytes, bytes});
}

}  // namespace riser
