#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace riser::mpi {

/// A loop of calls that never have to wait must not starve the program's messages.
inline constexpr std::uint32_t kCallsBetweenProgress = 256;

/// A communicator's ranks, as the MPI library reaches them. What sees only this is free of any
/// MPI's ABI.
class Peers {
 public:
  Peers() = default;
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;

  /// Collective. The least of all ranks' values.
  virtual int least(int value) = 0;
  /// Collective, from rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Lets the program's pending messages move.
  virtual void progress() noexcept = 0;

 protected:
  ~Peers() = default;
};

}  // namespace riser::mpi
