#include "transports/net/verbs/binding.hpp"

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace riser::verbs {

const Functions& ibv() {
  static const Functions bound = [] {
    const auto library = SharedLibrary::open("libibverbs.so.1");
    if (!library) fail(ErrorCode::invalid_usage, "libibverbs (libibverbs.so.1) is not installed");
    Functions functions;
#define RISER_VERBS_BIND(name) library->bind(functions.name, "ibv_" #name);
    RISER_VERBS_FUNCTIONS(RISER_VERBS_BIND)
    // Before Linux 5.12, a fork could part a process from its registered private pages. This fails
    // only if another library has registered memory already, and has so decided for the process.
    functions.fork_init();
    return functions;
  }();
  return bound;
}

ibv_port_attr attributes_of(ibv_context* context, int port) {
  ibv_port_attr attributes{};
  // The exported function fills the older, shorter form of the structure.
  if (ibv().query_port(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes)) != 0)
    return {};
  return attributes;
}

}  // namespace riser::verbs
