#pragma once

#include "comm/spans.hpp"

namespace riser::mpi {

/// A quick test for where most small buffers lie: the main stack, the C heap, or the program's own
/// variables. Other memory may be the host's too.
bool is_surely_on_host(Span span);

}  // namespace riser::mpi
