// The MPI library under the shim.
#pragma once

#include <mpi.h>

#include <exception>

#include "api/mpi/interposition.hpp"
#include "api/mpi/peers.hpp"
#include "base/vocabulary.hpp"

namespace riser::mpi {

/// A factor that spreads the bits of a handle, whose own hash is itself.
inline constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;

/// An error that the MPI library has already given to an error handler.
struct LibraryError : std::exception {
  explicit LibraryError(int result) : code(result) {}
  [[nodiscard]] const char* what() const noexcept override { return "a call of MPI's failed"; }

  int code;
};

inline void check(int code) {
  if (code != MPI_SUCCESS) throw LibraryError(code);
}

/// Ends the process, with the cause, if the program runs on an MPI whose handles mean nothing to
/// this build. There is then no way to pass a call on, or to raise an error.
void require_own_mpi();

/// From MPI_Init until MPI_Finalize has run the program's callbacks.
bool is_running();

/// Of this process alone, for calls whose errors are none of the program's business. The first call
/// makes it, which in Open MPI waits for any other communicator that is being made.
MPI_Comm quiet_communicator();

/// A tag on that communicator which nothing else has meanwhile.
class PrivateTag {
 public:
  PrivateTag();
  PrivateTag(const PrivateTag&) = delete;
  PrivateTag& operator=(const PrivateTag&) = delete;
  ~PrivateTag();

  [[nodiscard]] int get() const { return tag_; }

 private:
  int tag_;
};

/// This process's place in a communicator.
struct Membership {
  MPI_Comm comm;
  int rank = 0;
  int size = 0;
  int remote_size = 0;  ///< Of an intercommunicator.

  static Membership of(MPI_Comm comm);
  [[nodiscard]] bool is_inter() const { return remote_size != 0; }
  [[nodiscard]] bool can_be_served() const { return !is_inter() && size > 1 && size <= kMaxRanks; }
};

/// Its own collectives take the place of the program's current call in the communicator's order, so
/// they need no communicator of their own.
class LibraryPeers final : public Peers {
 public:
  explicit LibraryPeers(const Membership& membership) : membership_(membership) {}
  ~LibraryPeers() { release_request(); }

  /// Before MPI ends.
  void release_request();

  [[nodiscard]] int rank() const override { return membership_.rank; }
  [[nodiscard]] int size() const override { return membership_.size; }
  [[nodiscard]] std::string name() const override;
  int least(int value) override;
  void broadcast(std::span<std::byte> bytes) override;
  void progress() noexcept override;

 private:
  const Membership& membership_;
  MPI_Request pending_ = MPI_REQUEST_NULL;
};

}  // namespace riser::mpi
