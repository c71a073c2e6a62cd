// Where queues lie. Each rank has up to two windows: one in host memory and one in its card's VRAM.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "base/vocabulary.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser::ccnuma {

/// The start of every host window, which holds its rank's doorbell.
inline constexpr std::size_t kWindowHeaderBytes = 4096;

/// One for `p2p` and one for `host`, the transports that are homes.
template <class T>
struct PerHome {
  std::array<T, 2> values{};

  T& operator[](TransportKind home) { return values[static_cast<std::size_t>(home)]; }
  const T& operator[](TransportKind home) const { return values[static_cast<std::size_t>(home)]; }
};

struct QueueSpec {
  int writer;
  std::vector<int> readers;
  /// By the home of a copy's slots. The copy gets the channels of each in turn.
  PerHome<std::vector<Geometry>> geometries;
};

/// A rank's windows, at the addresses that this rank's executor uses. Null where not mapped.
struct Windows {
  PerHome<std::byte*> base;
  std::uint32_t* hdp_flush = nullptr;
};

/// This rank's end of one copy of a queue.
struct QueueEnd {
  std::size_t queue;  ///< An index into the specs.
  bool writes;
  TransportKind transport;
  std::vector<int> peers;  ///< The readers in the order of their credits, or else the writer.
  std::vector<Endpoint> channels;  ///< Of each geometry in turn.
};

/// A pure function of its arguments, so that ranks agree on it without talking.
///
/// A reader that the writer reaches by p2p gets its own copy of the queue, in its VRAM. All other
/// readers share one copy in host memory, which is written once.
class Placement {
 public:
  using TransportOf = std::function<TransportKind(int writer, int reader)>;

  Placement(std::span<const QueueSpec> queues, int ranks, const TransportOf& transport_of);

  [[nodiscard]] std::size_t window_bytes(int rank, TransportKind home) const {
    return sizes_.at(rank)[home];
  }

  /// What the window's owner writes at its start, before any peer uses it. The rest is zeros.
  [[nodiscard]] std::vector<std::uint64_t> initial_words(int rank, TransportKind home) const;

  /// The ranks whose window at `home` this rank has to map.
  [[nodiscard]] std::set<int> windows_used_by(int rank, TransportKind home) const;

  /// `windows` is by rank.
  [[nodiscard]] std::vector<QueueEnd> ends_of(int rank, std::span<const Windows> windows) const;

 private:
  struct Location {
    int rank;
    TransportKind home;
    std::size_t offset;
  };

  struct Copy {
    std::size_t queue;
    int writer;
    std::vector<int> readers;
    Location slots;
    Location credits;
    std::vector<Geometry> geometries;

    [[nodiscard]] bool involves(int rank) const;
  };

  Location reserve(int rank, TransportKind home, std::size_t bytes);
  void add_copy(std::size_t queue, const QueueSpec& spec, std::vector<int> readers,
                TransportKind slot_home, TransportKind credit_home);

  std::vector<PerHome<std::size_t>> sizes_;
  std::vector<PerHome<std::size_t>> credits_end_;
  std::vector<Copy> copies_;
};

}  // namespace riser::ccnuma
