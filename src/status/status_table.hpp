// The memory in which the ranks of a job tell each other, and `riser status`, how they fare.
#pragma once

#include <linux/futex.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/fork.hpp"
#include "base/vocabulary.hpp"
#include "riser/error.hpp"
#include "status/journal.hpp"

namespace riser {

/// Nanoseconds on a clock that all processes of the node share.
std::uint64_t node_time();
double seconds_since(std::uint64_t time);

/// The characters before the first zero, with any that a terminal would obey replaced.
std::string printable(std::span<const char> characters);

/// A string that another process may have written. A longer one is cut short.
template <std::size_t Bytes>
class Text {
 public:
  void set(std::string_view text) {
    characters_ = {};
    text.copy(characters_.data(), Bytes);
  }
  [[nodiscard]] std::string get() const { return printable(characters_); }

 private:
  std::array<char, Bytes> characters_;
};

/// The code that a number from another process stands for, or `remote` if it is none.
ErrorCode error_code_of(std::uint64_t number);

/// An error for other processes to read. Only one thread at a time may post it.
class SharedError {
 public:
  static constexpr std::size_t kTextBytes = 1024;

  void post(const Error& error);
  /// For a notice that is posted once, by whichever thread comes first.
  void post_first(const Error& error);
  [[nodiscard]] bool is_posted() const { return code_ != 0; }
  [[nodiscard]] std::optional<Error> read() const;
  [[nodiscard]] std::uint64_t time() const { return time_.load(); }

 private:
  std::atomic<std::uint64_t> code_;  ///< Written last.
  std::atomic<std::uint64_t> time_;
  Text<kTextBytes> text_;
};

/// `lost` is a process that is gone, of which nobody can tell whether it exited or was killed. The
/// last two are said of all the ranks of another node that has sent no final status: either it
/// answers that they are gone, or it does not answer.
enum class Presence : std::uint8_t {
  vacant,
  joining,
  running,
  left,
  exited,
  killed,
  lost,
  vanished,
  unreachable
};

struct RankState {
  Presence presence;
  std::uint8_t detail;  ///< The exit status, or the signal.

  [[nodiscard]] bool is_active() const {
    return presence == Presence::joining || presence == Presence::running;
  }
  [[nodiscard]] bool is_presumed() const {
    return presence == Presence::vanished || presence == Presence::unreachable;
  }

  friend bool operator==(const RankState&, const RankState&) = default;
};

/// Tells a process from a later one with its number.
struct ProcessId {
  std::uint64_t pid;
  std::uint64_t pid_namespace;  ///< Zero if unknown,
  std::uint64_t start_time;     ///< and so is this.

  friend auto operator<=>(const ProcessId&, const ProcessId&) = default;
};

/// How far a waiting rank is from any that can go on. deadlock.hpp explains it.
struct WaitDistance {
  static constexpr std::uint32_t kEndless = UINT32_MAX;

  std::uint32_t distance;                 ///< At least so many streams lie on the way.
  std::array<std::uint32_t, 15> streams;  ///< Those within that distance, and then zeros.
};

/// A reader may see parts of two values.
class SharedWaitDistance {
 public:
  void store(const WaitDistance& wait_distance);
  [[nodiscard]] WaitDistance load() const;

 private:
  using Words = std::array<std::uint32_t, sizeof(WaitDistance) / sizeof(std::uint32_t)>;

  std::array<std::atomic<std::uint32_t>, std::tuple_size_v<Words>> words_;
};

/// One rank's entry. Only that rank writes it, except that whoever finds it dead says so. That of a
/// rank on another node is a copy, which the RAS network writes.
struct alignas(64) RankStatus {
  // What an idle watchdog reads of each peer shares a cache line.
  std::atomic<RankState> state;  ///< Leaves `vacant` after the futex, process and names are set.
  std::atomic<std::uint32_t> liveness_futex;
  std::atomic<std::uint64_t> heartbeat;
  std::atomic<std::uint64_t> revision;  ///< Grows when a failure or a remote update is written.
  std::atomic<std::uint32_t> remote;    ///< Whether it is on another node.
  robust_list liveness_entry;           ///< Means something only to the rank's own process.
  ProcessId process;
  Text<64> name;  ///< Of the communicator.
  Text<16> device;
  SharedWaitDistance wait_distance;  ///< As of the heartbeat.

  // Only for a rank on another node.
  Text<48> address;
  std::atomic<std::uint64_t> remote_heartbeat;  ///< Its heartbeat, on that node's clock.
  /// A bit for each op sequence that it has used. Merely reading the others would give them memory.
  std::array<std::atomic<std::uint64_t>, OpSequence::count(kMaxRanks) / 64 + 1> sequences;

  /// Steps that all ranks take together over the bootstrap. Joining is the first.
  std::atomic<std::uint64_t> barriers_started;
  std::atomic<std::uint64_t> barriers_finished;

  /// What broke the rank, as the ranks that need it should report it: the root cause.
  SharedError failure;
  /// If that is a mismatch of collectives, the low 32 bits of their number, below a set bit.
  std::atomic<std::uint64_t> mismatched_call;

  /// Why it last failed to join a communicator made from this one, and which that was.
  SharedError child_failure;
  std::atomic<std::uint64_t> child;  ///< kDeclined if the call was refused before it named one.
  static constexpr std::uint64_t kDeclined = 1;
  /// Where it admits the ranks of one that spans nodes: a port, below bits of the child's name.
  std::atomic<std::uint64_t> child_port;
  std::atomic<std::uint32_t> child_changes;  ///< Grows after a change to any of the three.
};

/// Zero stands for unwritten, since a counter may start anywhere.
template <class Atomic>
void raise_count(Atomic&& counter, std::uint64_t value) {
  for (std::uint64_t seen = counter;
       value != seen && (seen == 0 || ccnuma::reached(value, seen));) {
    if (counter.compare_exchange_weak(seen, value)) return;
  }
}

/// Adds a rank of another node as joining, unless the status table knows of it already.
void add_remote_rank(RankStatus& status, std::uint32_t process, std::string_view address);

/// A view of a status table: a header, a status for each rank, and then each rank's journal on
/// pages of its own. Whatever the bytes hold, reading through it is safe.
class StatusTable {
 public:
  /// The name of every status table's memfd.
  static constexpr std::string_view kFileName = "riser-status";

  static std::size_t bytes(int ranks);
  /// Makes a status table of bytes(ranks) zeros.
  static void format(std::span<std::byte> memory, int ranks);

  /// Fails unless this version of Riser formatted the memory, which starts on a page. One-sided
  /// calls may have made it longer.
  explicit StatusTable(std::span<std::byte> memory);

  [[nodiscard]] int size() const { return ranks_; }
  /// Why the job as a whole cannot start.
  [[nodiscard]] SharedError& refusal() const;
  [[nodiscard]] RankStatus& status(int rank) const;
  [[nodiscard]] Journal& journal(int rank) const;
  /// Null for a vacant status, and for an op sequence that a rank of another node has not used.
  [[nodiscard]] SequenceLog* find_log(int rank, OpSequence sequence) const;
  /// For writing to a rank of another node.
  [[nodiscard]] SequenceLog& use_log(int rank, OpSequence sequence) const;

 private:
  std::byte* memory_;
  int ranks_;
};

/// A status table in a memfd. A forked child inherits none of it.
/// It takes about 6 KiB for each rank of the job, and 2 KiB a peer for each rank of this node.
class SharedStatusTable {
 public:
  /// The journals have no memory yet.
  static SharedStatusTable create(int ranks);
  explicit SharedStatusTable(Descriptor file);

  /// For a rank of this node, so that a lack of memory is an error and no crash.
  void allocate_journal(int rank) const;

  [[nodiscard]] const StatusTable& operator*() const { return table_; }
  [[nodiscard]] const StatusTable* operator->() const { return &table_; }
  [[nodiscard]] const Descriptor& file() const { return *file_; }

 private:
  PrivateDescriptor file_;  ///< Stays open, so that `riser status` can find it.
  Mapping mapping_;
  StatusTable table_;
};

}  // namespace riser
