#include "status/status_table.hpp"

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
constexpr std::uint64_t kMagic = 0x3564'7262'7273'6972;  // "risrbrd5"

struct alignas(alignof(RankStatus)) Header {
  std::uint64_t magic;
  std::uint64_t ranks;
  SharedError refusal;
};

static_assert(std::atomic<RankState>::is_always_lock_free);

std::size_t whole_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return round_up(bytes, page);
}

std::size_t journal_offset(int ranks, int rank) {
  return whole_pages(sizeof(Header) + ranks * sizeof(RankStatus)) +
         rank * whole_pages(Journal::bytes(ranks));
}

int ranks_on(std::span<const std::byte> memory) {
  const auto* header = reinterpret_cast<const Header*>(memory.data());
  const std::uint64_t ranks =
      memory.size() >= sizeof(Header) && header->magic == kMagic ? header->ranks : 0;
  if (ranks < 1 || ranks > kMaxRanks ||
      memory.size() < StatusTable::bytes(static_cast<int>(ranks))) {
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

std::uint64_t node_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double seconds_since(std::uint64_t time) {
  const std::uint64_t now = node_time();
  return now > time ? static_cast<double>(now - time) * 1e-9 : 0;
}

std::string printable(std::span<const char> characters) {
  std::string text;
  for (const char character : characters) {
    if (character == '\0') break;
    text += character >= ' ' && character <= '~' ? character : '?';
  }
  return text;
}

ErrorCode error_code_of(std::uint64_t number) {
  return number >= 1 && number <= static_cast<std::uint64_t>(ErrorCode::remote)
             ? static_cast<ErrorCode>(number)
             : ErrorCode::remote;
}

void SharedError::post(const Error& error) {
  text_.set(error.what());
  time_ = node_time();
  code_ = static_cast<std::uint64_t>(error.code());
}

void SharedError::post_first(const Error& error) {
  if (std::uint64_t unclaimed = 0; time_.compare_exchange_strong(unclaimed, node_time()))
    post(error);
}

std::optional<Error> SharedError::read() const {
  const std::uint64_t code = code_;
  if (code == 0) return std::nullopt;
  return Error(error_code_of(code), text_.get());
}

void SharedWaitDistance::store(const WaitDistance& wait_distance) {
  std::ranges::copy(std::bit_cast<Words>(wait_distance), words_.begin());
}

WaitDistance SharedWaitDistance::load() const {
  Words words{};
  std::ranges::copy(words_, words.begin());
  return std::bit_cast<WaitDistance>(words);
}

void add_remote_rank(RankStatus& status, std::uint32_t process, std::string_view address) {
  RankState vacant = status.state;
  if (vacant.presence != Presence::vacant) return;
  status.process.pid = process;
  status.address.set(address);
  status.remote = 1;
  status.heartbeat = node_time();
  raise_count(status.barriers_started, 1);
  status.state.compare_exchange_strong(vacant, {Presence::joining, 0});
}

std::size_t StatusTable::bytes(int ranks) { return journal_offset(ranks, ranks); }

void StatusTable::format(std::span<std::byte> memory, int ranks) {
  auto& header = *reinterpret_cast<Header*>(memory.data());
  header.magic = kMagic;
  header.ranks = ranks;
}

StatusTable::StatusTable(std::span<std::byte> memory)
    : memory_(memory.data()), ranks_(ranks_on(memory)) {}

SharedError& StatusTable::refusal() const { return reinterpret_cast<Header*>(memory_)->refusal; }

RankStatus& StatusTable::status(int rank) const {
  return reinterpret_cast<RankStatus*>(memory_ + sizeof(Header))[rank];
}

Journal& StatusTable::journal(int rank) const {
  return *reinterpret_cast<Journal*>(memory_ + journal_offset(ranks_, rank));
}

SequenceLog* StatusTable::find_log(int rank, OpSequence sequence) const {
  const RankStatus& owner = status(rank);
  if (owner.state.load().presence == Presence::vacant) return nullptr;
  const bool unused =
      owner.remote != 0 && (owner.sequences[sequence.index / 64] >> sequence.index % 64) % 2 == 0;
  return unused ? nullptr : journal(rank).log(sequence);
}

SequenceLog& StatusTable::use_log(int rank, OpSequence sequence) const {
  status(rank).sequences[sequence.index / 64] |= std::uint64_t{1} << sequence.index % 64;
  return *journal(rank).log(sequence);
}

SharedStatusTable SharedStatusTable::create(int ranks) {
  Descriptor file(memfd_create(std::string(StatusTable::kFileName).c_str(), MFD_CLOEXEC),
                  "create shared memory");
  if (ftruncate(file.get(), static_cast<off_t>(StatusTable::bytes(ranks))) != 0)
    fail_with_errno("size shared memory");
  allocate(file, 0, journal_offset(ranks, 0));
  const Mapping mapping = map_whole(file);
  StatusTable::format({mapping.data(), mapping.size()}, ranks);
  return SharedStatusTable(std::move(file));
}

void SharedStatusTable::allocate_journal(int rank) const {
  allocate(*file_, journal_offset(table_.size(), rank), Journal::bytes(table_.size()));
}

SharedStatusTable::SharedStatusTable(Descriptor file)
    : file_(std::move(file)),
      mapping_(map_whole(*file_)),
      table_({mapping_.data(), mapping_.size()}) {}

}  // namespace riser
