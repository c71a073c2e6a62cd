#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "exec/device/kernel_order.hpp"
#include "hip/card.hpp"
#include "hip/kernel_module.hpp"
#include "one_sided/mailboxes.hpp"

namespace riser {

/// Runs one rank's one-sided calls on its card or on the calling thread, and owns their memory.
class OneSidedLauncher {
 public:
  struct Options {
    int rank;
    int ranks;
    std::optional<int> card;
    const KernelModule* kernels;  ///< For a card. They outlive the launcher.
    bool mixes_graphs;
    std::function<std::shared_ptr<void>()> owner;  ///< Of the launcher, for a graph to hold.
  };

  /// The mailboxes outlive it.
  OneSidedLauncher(Options options, const Mailboxes& mailboxes);
  OneSidedLauncher(const OneSidedLauncher&) = delete;
  OneSidedLauncher& operator=(const OneSidedLauncher&) = delete;
  ~OneSidedLauncher() { scope_.reenter(); }

  [[nodiscard]] OneSidedControl& control() const {
    return *reinterpret_cast<OneSidedControl*>(control_.mapping.data());
  }

  /// Maps the pair's mailboxes the first time. Any thread may call it.
  OneSidedCall::Peer peer(int rank);
  /// Whether that peer's mailbox has something to deliver.
  [[nodiscard]] bool has_mail(int rank);

  /// Puts keep their order on whichever streams, and so do waits. A wait never holds up a put on
  /// another stream, which may be what the peer needs before it signals.
  void run(OneSidedCall call, hip::Stream stream);
  /// For the rank's thread. On a card it is in no order with other kernels.
  void deliver(OneSidedCall call);
  /// Waits for the kernels of run().
  void finish();

 private:
  /// Host memory, and where the rank's kernels see it.
  struct Memory {
    Mapping mapping;
    hip::Registration registration;
    std::byte* address = nullptr;
  };

  struct Pair {
    Memory outgoing;
    Memory incoming;
  };

  struct Card {
    hip::Function function;
    KernelOrder puts;
    KernelOrder waits;
    hip::OwnedStream deliveries = hip::create_urgent_stream();
  };

  [[nodiscard]] Memory pin(Mapping mapping) const;
  Pair& pair_with(int rank);
  void complete(OneSidedCall& call) const;

  Options options_;
  hip::MemberScope scope_;
  const Mailboxes& mailboxes_;
  Memory control_;
  std::mutex pairs_mutex_;
  std::map<int, Pair> pairs_;
  std::optional<Card> card_;
  std::vector<OneSidedPeerState> host_states_;
  /// Last, so that it is freed first, which waits for the kernels that use all of the above.
  hip::DeviceMemory card_states_;
  OneSidedPeerState* states_;
};

}  // namespace riser
