#include "watch/board.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>

#include "base/error.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

/// Changes with the layout, the journal's included.
constexpr std::uint64_t kMagic = 0x3464'7262'7273'6972;  // "risrbrd4"

struct alignas(alignof(Seat)) Header {
  std::uint64_t magic;
  std::uint64_t ranks;
  Notice refusal;
};

static_assert(std::atomic<Standing>::is_always_lock_free);

std::size_t whole_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return round_up(bytes, page);
}

std::size_t journal_offset(int ranks, int rank) {
  return whole_pages(sizeof(Header) + ranks * sizeof(Seat)) +
         rank * whole_pages(Journal::bytes(ranks));
}

int ranks_on(std::span<const std::byte> memory) {
  const auto* header = reinterpret_cast<const Header*>(memory.data());
  const std::uint64_t ranks =
      memory.size() >= sizeof(Header) && header->magic == kMagic ? header->ranks : 0;
  if (ranks < 1 || ranks > kMaxRanks || memory.size() != Board::bytes(static_cast<int>(ranks))) {
    fail(ErrorCode::invalid_usage, "the job's records are damaged, or of another version of Riser");
  }
  return static_cast<int>(ranks);
}

void allocate(const Descriptor& file, std::size_t offset, std::size_t bytes) {
  while (fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail_with_errno(formatted("allocate {} bytes of shared memory", bytes));
  }
}

Mapping map_whole(const Descriptor& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_with_errno("measure shared memory");
  Mapping mapping = Mapping::shared(file, status.st_size);
  madvise(mapping.data(), mapping.size(), MADV_DONTFORK);
  return mapping;
}

}  // namespace

std::uint64_t board_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double seconds_since(std::uint64_t time) {
  const std::uint64_t now = board_time();
  return now > time ? static_cast<double>(now - time) * 1e-9 : 0;
}

std::string printable(std::span<const char> characters) {
  std::string text;
  for (const char letter : characters) {
    if (letter == '\0') break;
    text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text;
}

ErrorCode error_code_of(std::uint64_t number) {
  return number >= 1 && number <= static_cast<std::uint64_t>(ErrorCode::remote)
             ? static_cast<ErrorCode>(number)
             : ErrorCode::remote;
}

void Notice::post(const Error& error) {
  text_.set(error.what());
  time_ = board_time();
  code_ = static_cast<std::uint64_t>(error.code());
}

void Notice::post_first(const Error& error) {
  if (std::uint64_t unclaimed = 0; time_.compare_exchange_strong(unclaimed, board_time()))
    post(error);
}

std::optional<Error> Notice::read() const {
  const std::uint64_t code = code_;
  if (code == 0) return std::nullopt;
  return Error(error_code_of(code), text_.get());
}

void SharedBlockage::store(const Blockage& blockage) {
  std::ranges::copy(std::bit_cast<Words>(blockage), words_.begin());
}

Blockage SharedBlockage::load() const {
  Words words{};
  std::ranges::copy(words_, words.begin());
  return std::bit_cast<Blockage>(words);
}

std::size_t Board::bytes(int ranks) { return journal_offset(ranks, ranks); }

void Board::format(std::span<std::byte> memory, int ranks) {
  auto& header = *reinterpret_cast<Header*>(memory.data());
  header.magic = kMagic;
  header.ranks = ranks;
}

Board::Board(std::span<std::byte> memory) : memory_(memory.data()), ranks_(ranks_on(memory)) {}

Notice& Board::refusal() const { return reinterpret_cast<Header*>(memory_)->refusal; }

Seat& Board::seat(int rank) const {
  return reinterpret_cast<Seat*>(memory_ + sizeof(Header))[rank];
}

Journal& Board::journal(int rank) const {
  return *reinterpret_cast<Journal*>(memory_ + journal_offset(ranks_, rank));
}

SequenceLog* Board::find_log(int rank, OpSequence sequence) const {
  const Seat& owner = seat(rank);
  if (owner.standing.load().presence == Presence::vacant) return nullptr;
  const bool unused =
      owner.remote != 0 && (owner.sequences[sequence.index / 64] >> sequence.index % 64) % 2 == 0;
  return unused ? nullptr : journal(rank).log(sequence);
}

SequenceLog& Board::use_log(int rank, OpSequence sequence) const {
  seat(rank).sequences[sequence.index / 64] |= std::uint64_t{1} << sequence.index % 64;
  return *journal(rank).log(sequence);
}

SharedBoard SharedBoard::create(int ranks) {
  Descriptor file(memfd_create(std::string(Board::kFileName).c_str(), MFD_CLOEXEC),
                  "create shared memory");
  if (ftruncate(file.get(), static_cast<off_t>(Board::bytes(ranks))) != 0)
    fail_with_errno("size shared memory");
  allocate(file, 0, journal_offset(ranks, 0));
  const Mapping mapping = map_whole(file);
  Board::format({mapping.data(), mapping.size()}, ranks);
  return SharedBoard(std::move(file));
}

void SharedBoard::allocate_journal(int rank) const {
  allocate(*file_, journal_offset(board_.size(), rank), Journal::bytes(board_.size()));
}

SharedBoard::SharedBoard(Descriptor file)
    : file_(std::move(file)),
      mapping_(map_whole(*file_)),
      board_({mapping_.data(), mapping_.size()}) {}

}  // namespace riser
