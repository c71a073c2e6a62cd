#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/posix.hpp"
#include "transports/net/verbs/binding.hpp"
#include "transports/net/verbs/options.hpp"
#include "transports/net/verbs/ports.hpp"

namespace riser::verbs {

/// It never changes, so threads may share it.
class Adapter {
 public:
  Adapter(Context context, Port port, Options options);

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] const Port& port() const { return port_; }
  [[nodiscard]] const Options& options() const { return options_; }
  /// As large as the largest packet. Peers aim writes here whose bytes mean nothing.
  [[nodiscard]] const ibv_mr& scratch() const { return *scratch_; }

  [[nodiscard]] Registration lock(std::span<std::byte> memory, bool peers_write) const;
  /// Reports errno for an action that locks memory, with the remedy if the limit may be the cause.
  [[noreturn]] void fail_to_lock(std::string_view action) const;

 private:
  Context context_;
  Port port_;
  Options options_;
  Domain domain_;
  Mapping scratch_page_;
  Registration scratch_;
};

}  // namespace riser::verbs
