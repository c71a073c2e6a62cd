#pragma once

#include <atomic>

#include "base/posix.hpp"
#include "one_sided/format.hpp"
#include "status/status_table.hpp"

namespace riser {

/// What a rank tells its node about the buffers that it has registered.
struct TargetDirectory {
  struct Entry {
    std::atomic<std::uint64_t> number;  ///< Zero for none. It is written last.
    std::atomic<std::uint64_t> bytes;
  };

  std::atomic<std::uint64_t> registrations;  ///< So far. They are numbered from 1.
  /// By rank: whether it has a mailbox to this one. These are the only words that others write.
  std::array<std::atomic<bool>, kMaxRanks> senders;
  std::array<Entry, kMostTargets> entries;
};

/// The shared memory of one-sided calls. It follows the status table in its file, which every rank
/// of the node has open, so a rank can take its part without the others.
class Mailboxes {
 public:
  /// The table outlives it.
  explicit Mailboxes(const SharedStatusTable& table);

  /// Gives the directory memory, so that a lack of it is an error and no crash.
  void allocate_directory(int rank) const;
  [[nodiscard]] TargetDirectory& directory(int rank) const;

  /// Its mapping starts with a Mailbox.
  [[nodiscard]] Mapping map_mailbox(int sender, int receiver) const;

 private:
  const SharedStatusTable& table_;
  std::size_t first_directory_;
  Mapping directories_;
};

}  // namespace riser
