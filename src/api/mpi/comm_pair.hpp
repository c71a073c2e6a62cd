#pragma once

#include <memory>
#include <optional>

#include "api/mpi/peers.hpp"
#include "collectives/call.hpp"
#include "hip/resources.hpp"

namespace riser {
class Comm;
}

namespace riser::mpi {

/// The two Comms behind one rank of an MPI communicator: one on the host, and one on a card from
/// the first call whose buffers are all on cards. A call's buffers may overlap in any way.
class CommPair {
 public:
  /// Collective. Null on all ranks if any cannot start.
  static std::unique_ptr<CommPair> start(Peers& peers);

  CommPair(std::shared_ptr<Comm> host, bool tries_cards);
  CommPair(const CommPair&) = delete;
  CommPair& operator=(const CommPair&) = delete;
  ~CommPair();

  /// Collective. `card` holds all of this rank's buffers, if one does. Unless that is so on every
  /// rank, all return false and have done nothing.
  bool run_on_cards(Call call, std::optional<int> card, Peers& peers);
  void run_on_host(const Call& call, Peers& peers);
  /// Takes the number of a call that is passed on, so that a rank that serves it finds the
  /// mismatch. It waits for nobody, and never fails.
  void skip(Collective collective);

  /// Equal on all ranks. Without it, run_on_cards() need not be called.
  [[nodiscard]] bool tries_cards() const { return tries_cards_; }

  /// Leaves what is on the card to the process's end. Many programs reset their card before
  /// MPI_Finalize, and its handles then mean nothing.
  void leak_card_resources();

  /// After a call that failed on this rank alone, so that the others do not wait for it.
  void abort();

 private:
  void launch(Call call, int card);

  std::shared_ptr<Comm> host_;
  std::shared_ptr<Comm> card_;
  bool tries_cards_;
  hip::DeviceMemory card_scratch_;
  std::size_t card_scratch_bytes_ = 0;
  std::uint32_t calls_ = 0;
};

}  // namespace riser::mpi
