// What a build without the headers of libibverbs has in place of the transport.
#include "base/error.hpp"
#include "transports/net/verbs/verbs_wire.hpp"

#ifdef RISER_WITHOUT_VERBS

namespace riser::verbs {

std::shared_ptr<Adapter> open_adapter(std::string_view, std::size_t) {
  fail(ErrorCode::invalid_usage,
       "Riser was built without the headers of libibverbs (libibverbs-dev)");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps it.
std::unique_ptr<VerbsWire> VerbsWire::create(std::shared_ptr<Adapter>) {
  fail(ErrorCode::internal, "a verbs wire needs an open adapter");
}

}  // namespace riser::verbs

#endif
