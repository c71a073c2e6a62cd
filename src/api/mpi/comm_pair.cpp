#include "api/mpi/comm_pair.hpp"

#include <atomic>
#include <cstring>
#include <future>
#include <limits>
#include <mutex>
#include <tuple>
#include <utility>

#include "api/mpi/cards.hpp"
#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/log.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"
#include "collectives/shape.hpp"
#include "comm/group.hpp"

namespace riser::mpi {
namespace {

/// Each takes a thread, descriptors and shared memory, and MPI programs may keep thousands of
/// communicators.
constexpr int kMaxCommPairs = 64;
constexpr std::chrono::microseconds kStartPoll(200);
/// A loop of calls that never have to wait must not starve the program's messages either.
constexpr std::uint32_t kCallsBetweenProgress = 256;

using EncodedId = std::array<std::byte, JobId::kEncodedBytes>;

std::atomic<int> comm_pair_count{0};

/// Two threads' kernels may share a hardware queue, and be in another order on each rank. So a
/// process runs one at a time.
std::mutex kernel_mutex;

/// Collective. Says whether `step` succeeded on all ranks. If not, one of them logs the cause.
bool all_succeed(Peers& peers, std::string_view consequence, const std::function<void()>& step) {
  constexpr int kSuccess = std::numeric_limits<int>::max();
  int vote = kSuccess;
  std::string cause;
  try {
    step();
  } catch (const std::exception&) {
    const Error error = current_error();
    // A remote error is the result of another.
    vote = peers.rank() + (error.code() == ErrorCode::remote ? peers.size() : 0);
    cause = error.what();
  }
  const int first = peers.least(vote);
  if (first != kSuccess && first == vote) log(LogLevel::warn, "{}: {}", consequence, cause);
  return first == kSuccess;
}

/// Joins on a thread, while this one keeps asking how the others fare. So MPI makes progress, and
/// a rank that cannot reach the rest does not leave them waiting.
class PendingInit {
 public:
  PendingInit(const EncodedId& id, std::optional<int> card, const Settings& settings,
              Peers& peers) {
    const Origin origin{.name = peers.name(), .aborted = cancellation_.get_token()};
    const auto join = [=, this, rank = peers.rank(), size = peers.size()] {
      try {
        outcome_.set_value(
            std::make_shared<Comm>(JobId::decode(id), rank, size, card, settings, origin));
        state_ = kJoined;
      } catch (const std::exception&) {
        give_up();
      }
    };
    try {
      thread_ = start_thread("riser-start", join);
    } catch (const std::exception&) {
      give_up();
    }
  }
  PendingInit(const PendingInit&) = delete;
  PendingInit& operator=(const PendingInit&) = delete;
  ~PendingInit() {
    if (!all_joined_) cancellation_.request_stop();
    if (thread_.joinable()) thread_.join();
  }

  /// Collective. If any rank fails, it throws its error, and the others get null.
  std::shared_ptr<Comm> finish(Peers& peers) {
    const Deadline deadline(timeouts::kMpiStart);
    int own = kPending;
    int least = kPending;
    while (least == kPending) {
      joined_.wait_for(kStartPoll);
      own = state_;
      least = peers.least(own == kPending && deadline.passed() ? kFailed : own);
    }
    all_joined_ = least == kJoined;
    if (all_joined_ || own == kFailed) return joined_.get();
    if (deadline.passed())
      fail(ErrorCode::system, "the ranks did not meet within {} s", timeouts::kMpiStart);
    return nullptr;
  }

 private:
  /// In the order in which they outvote each other.
  static constexpr int kFailed = 0;
  static constexpr int kPending = 1;
  static constexpr int kJoined = 2;

  void give_up() {
    outcome_.set_exception(std::current_exception());
    state_ = kFailed;
  }

  std::stop_source cancellation_;
  std::promise<std::shared_ptr<Comm>> outcome_;
  std::future<std::shared_ptr<Comm>> joined_ = outcome_.get_future();
  std::atomic<int> state_{kPending};
  bool all_joined_ = false;
  std::thread thread_;
};

/// Collective.
bool share_one_node(Peers& peers) {
  std::uint64_t first = this_node();
  peers.broadcast(std::as_writable_bytes(std::span(&first, 1)));
  return peers.least(first == this_node() ? 1 : 0) == 1;
}

/// Collective. Null on all ranks if any cannot start.
std::shared_ptr<Comm> start_comm(std::optional<int> card, Peers& peers) {
  const std::string consequence =
      formatted("an MPI communicator of {} ranks {}", peers.size(),
                card ? "stages its card buffers through host memory" : "is left to MPI");
  // Then no port needs to be opened.
  const bool is_local = share_one_node(peers);
  Settings settings;
  EncodedId id{};
  const auto prepare = [&] {
    settings = Settings::from_environment();
    require_known_buffers();
    if (peers.rank() == 0) (is_local ? JobId::create() : JobId::create_open()).encode(id);
  };
  if (!all_succeed(peers, consequence, prepare)) return nullptr;
  peers.broadcast(id);

  std::shared_ptr<Comm> comm;
  all_succeed(peers, consequence,
              [&] { comm = PendingInit(id, card, settings, peers).finish(peers); });
  return comm;
}

/// The output's size if it overlaps the input otherwise than Riser's in-place calls do, as MPI's
/// in-place reduce-scatter does, and else 0. The output then goes by way of scratch memory.
std::size_t scratch_bytes_for(const Call& call, const Comm& comm) {
  const Shape shape = shape_of(call.collective);
  const bool is_root = comm.rank() == call.root;
  const auto block = static_cast<std::intptr_t>(call.block_bytes());
  const std::intptr_t input = block * shape.input_blocks(comm.size(), is_root);
  const std::intptr_t output = block * shape.output_blocks(comm.size(), is_root);
  const std::intptr_t shift =
      reinterpret_cast<std::intptr_t>(call.input) - reinterpret_cast<std::intptr_t>(call.output);
  const bool overlaps = input != 0 && shift < output && -shift < input;
  return overlaps && shift != block * shape.in_place_shift(comm.rank()) ? output : 0;
}

}  // namespace

std::unique_ptr<CommPair> CommPair::start(Peers& peers) {
  const DefaultFloatMode mode;
  if (peers.least(comm_pair_count < kMaxCommPairs ? 1 : 0) == 0) {
    log(LogLevel::info, "an MPI communicator is left to MPI: a rank already has {} on Riser",
        kMaxCommPairs);
    return nullptr;
  }
  const bool all_have_cards = peers.least(has_cards() ? 1 : 0) == 1;
  std::shared_ptr<Comm> host = start_comm(std::nullopt, peers);
  return host ? std::make_unique<CommPair>(std::move(host), all_have_cards) : nullptr;
}

CommPair::CommPair(std::shared_ptr<Comm> host, bool tries_cards)
    : host_(std::move(host)), tries_cards_(tries_cards) {
  ++comm_pair_count;
}

CommPair::~CommPair() { --comm_pair_count; }

void CommPair::run_on_host(const Call& call, Peers& peers) {
  DefaultFloatMode mode;
  // MPI may meanwhile compute the program's nonblocking reductions.
  const WaitHook progress = [&] {
    mode.run_in_callers_mode([&] { peers.progress(); });
    return true;
  };
  if (++calls_ % kCallsBetweenProgress == 0) progress();
  const std::size_t bytes = scratch_bytes_for(call, *host_);
  if (bytes == 0) return submit(host_, call, nullptr, progress);

  const auto scratch = std::make_unique_for_overwrite<std::byte[]>(bytes);
  Call redirected = call;
  redirected.output = scratch.get();
  submit(host_, redirected, nullptr, progress);
  std::memcpy(call.output, scratch.get(), bytes);
}

void CommPair::skip(Collective collective) {
  const DefaultFloatMode mode;
  Call marker{collective, nullptr, nullptr, 0, DataType::uint8};
  marker.intent.purpose = Purpose::left_to_mpi;
  try {
    submit(host_, marker, nullptr);
  } catch (const Error&) {
    return;  // The next call that is served reports it.
  }
}

bool CommPair::run_on_cards(Call call, std::optional<int> card, Peers& peers) {
  std::unique_lock kernel_lock(kernel_mutex, std::defer_lock);
  std::uint8_t all_can =
      card && (!card_ || card_->card() == card) && kernel_lock.try_lock() ? 1 : 0;
  Call vote{Collective::all_reduce, &all_can, &all_can, 1, DataType::uint8, ReduceOp::min};
  // A kernel cannot compare contents, so the vote does.
  vote.intent = {std::exchange(call.intent, {}).content, Purpose::card_vote};
  run_on_host(vote, peers);
  if (all_can == 0) return false;

  const DefaultFloatMode mode;
  if (!card_) {
    card_ = start_comm(card, peers);
    // A peer may need this rank's progress to leave the start's last call of MPI.
    run_on_host(vote, peers);
  }
  tries_cards_ = card_ != nullptr;
  if (tries_cards_) launch(call, *card);
  return tries_cards_;
}

/// Every rank has voted, and so none needs MPI's progress to get here.
void CommPair::launch(Call call, int card) {
  const CardWork work(card);
  void* const output = call.output;
  const std::size_t bytes = scratch_bytes_for(call, *card_);
  if (bytes > card_scratch_bytes_) {
    card_scratch_ = hip::allocate(bytes);
    card_scratch_bytes_ = bytes;
  }
  if (bytes != 0) call.output = card_scratch_.get();
  submit(card_, call, work.stream());
  if (bytes != 0) work.start_copy(output, call.output, bytes);
  work.finish();
  if (const auto error = card_->failure()) throw Error(*error);
}

void CommPair::leak_card_resources() {
  if (card_) std::ignore = new std::shared_ptr(std::move(card_));
  std::ignore = card_scratch_.release();
}

void CommPair::abort() {
  const DefaultFloatMode mode;
  host_->abort();
  if (card_) card_->abort();
}

}  // namespace riser::mpi
