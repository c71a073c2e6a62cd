// Which buffers each collective has, in blocks of `count` elements.
#pragma once

#include <cstdint>
#include <vector>

#include "base/names.hpp"
#include "base/vocabulary.hpp"

namespace riser {

struct Shape {
  enum class Blocks : std::uint8_t { none, one, one_at_root, one_per_rank, one_per_rank_at_root };

  Blocks input;
  Blocks output;
  bool reduces = false;

  [[nodiscard]] constexpr bool has_root() const { return at_root(input) || at_root(output); }
  /// Whether each rank gets its own block of the input, and has its own block of the output.
  [[nodiscard]] constexpr bool splits_input() const { return input >= Blocks::one_per_rank; }
  [[nodiscard]] constexpr bool splits_output() const { return output >= Blocks::one_per_rank; }

  [[nodiscard]] constexpr int input_blocks(int ranks, bool is_root) const {
    return count(input, ranks, is_root);
  }
  [[nodiscard]] constexpr int output_blocks(int ranks, bool is_root) const {
    return count(output, ranks, is_root);
  }

  /// Of the larger buffer, on any rank.
  [[nodiscard]] constexpr int most_blocks(int ranks) const {
    return splits_input() || splits_output() ? ranks : 1;
  }

  /// In place, the input starts this many blocks after the output: the smaller buffer is the rank's
  /// own block of the larger.
  [[nodiscard]] constexpr int in_place_shift(int rank) const {
    return (splits_output() ? rank : 0) - (splits_input() ? rank : 0);
  }

 private:
  static constexpr bool at_root(Blocks blocks) {
    return blocks == Blocks::one_at_root || blocks == Blocks::one_per_rank_at_root;
  }

  static constexpr int count(Blocks blocks, int ranks, bool is_root) {
    if (blocks == Blocks::none || (at_root(blocks) && !is_root)) return 0;
    return blocks >= Blocks::one_per_rank ? ranks : 1;
  }
};

constexpr Shape shape_of(Collective collective) {
  using enum Shape::Blocks;
  switch (collective) {
    case Collective::all_reduce:
      return {one, one, true};
    case Collective::broadcast:
      return {one_at_root, one};
    case Collective::gather:
      return {one, one_per_rank_at_root};
    case Collective::reduce:
      return {one, one_at_root, true};
    case Collective::all_gather:
      return {one, one_per_rank};
    case Collective::reduce_scatter:
      return {one_per_rank, one, true};
    case Collective::scatter:
      return {one_per_rank_at_root, one};
    case Collective::all_to_all:
      return {one_per_rank, one_per_rank};
    case Collective::send:
      return {one, none};
    case Collective::recv:
      return {none, one};
    case Collective::all_to_all_v:
      break;
  }
  return {none, none};
}

constexpr bool is_message(Collective collective) {
  return collective == Collective::send || collective == Collective::recv;
}

/// Those that every rank calls alike, which leaves out Send, Recv and the uneven all-to-all.
inline std::vector<Collective> plain_collectives() {
  std::vector<Collective> collectives;
  for (const Collective collective : all_values<Collective>()) {
    if (!is_message(collective) && collective != Collective::all_to_all_v)
      collectives.push_back(collective);
  }
  return collectives;
}

}  // namespace riser
