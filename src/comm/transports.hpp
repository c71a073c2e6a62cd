#pragma once

#include <memory>
#include <vector>

#include "transports/transport.hpp"

namespace riser {

/// One rank's transports. Everything within its node is connected at once, so that no call has to.
class Transports {
 public:
  Transports();
  Transports(const Transports&) = delete;
  Transports& operator=(const Transports&) = delete;
  ~Transports();

  /// Collective.
  void setup(const Setup& setup);
  /// Collective. `node_queues` names those of `setup`. No queue may be used before the ranks' next
  /// collective step.
  Connections connect(const Setup& setup, std::vector<QueueId> node_queues,
                      std::span<const QueueId> eager);

  /// The one that serves two different ranks.
  [[nodiscard]] Transport& between(int writer, int reader) const;
  /// That of the transport that has one, or null.
  [[nodiscard]] ccnuma::ProgressHook* progress() const;

  /// For what only one kind of transport knows.
  template <class Kind>
  [[nodiscard]] Kind& get() const {
    for (const auto& transport : all_) {
      if (auto* found = dynamic_cast<Kind*>(transport.get())) return *found;
    }
    throw Error(ErrorCode::internal, "a transport is missing from the table");
  }

 private:
  std::vector<std::unique_ptr<Transport>> all_;
};

}  // namespace riser
