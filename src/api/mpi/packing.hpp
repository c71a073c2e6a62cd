// Elements of any datatype as the plain bytes that Riser moves.
#pragma once

#include <memory>
#include <vector>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

void pack(const Elements& elements, std::byte* bytes);
void unpack(const std::byte* bytes, const Elements& elements);
/// Both have one size in bytes. It writes no gap.
void copy(const Elements& source, const Elements& target);

/// The bytes for one stage. Dense elements are used where they lie, unless `apart` is set.
class Packer {
 public:
  const std::byte* bytes_of(const Elements& elements, bool apart = false);
  /// What is written there reaches the elements in finish().
  std::byte* room_for(const Elements& elements, bool apart = false);
  void finish();

 private:
  std::byte* allocate(const Elements& elements);

  std::vector<std::unique_ptr<std::byte[]>> memory_;
  std::vector<std::pair<const std::byte*, Elements>> to_unpack_;
};

}  // namespace riser::mpi
