// Runs the scenarios that its arguments name, in order. A failed check ends the process.
#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <climits>
#include <cstdint>
#include <cstring>
#include <map>
#include <thread>

#include "harness.hpp"
#include "riser/mpi.hpp"

namespace riser::test {
namespace {

int entries_in(const char* folder) {
  DIR* listing = opendir(folder);
  int count = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this listing.
  while (listing != nullptr && readdir(listing) != nullptr) ++count;
  if (listing != nullptr) closedir(listing);
  return count;
}

template <class T>
void extremes(MPI_Datatype type) {
  const T mine = rank_in() == 0 ? static_cast<T>(-1) : 1;
  T greatest = 0;
  MPI_Allreduce(&mine, &greatest, 1, type, MPI_MAX, MPI_COMM_WORLD);
  REQUIRE(greatest == std::max<T>(static_cast<T>(-1), 1));
}

void signs() {
  extremes<signed char>(MPI_SIGNED_CHAR);
  extremes<unsigned char>(MPI_UNSIGNED_CHAR);
  extremes<int>(MPI_INTEGER);
  extremes<unsigned>(MPI_UNSIGNED);
  extremes<long long>(MPI_LONG_LONG);
  extremes<unsigned long>(MPI_UNSIGNED_LONG);
  extremes<std::uint32_t>(MPI_UINT32_T);
  extremes<std::int64_t>(MPI_INT64_T);
  extremes<MPI_Aint>(MPI_AINT);
  extremes<double>(MPI_DOUBLE_PRECISION);
}

/// A root's data may be in read-only memory, and large enough for streaming stores.
void read_only_roots() {
  constexpr int kBytes = 8 << 20;
  const std::size_t bytes = std::size_t{kBytes} * size_of();
  void* zeros = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const bool is_root = rank_in() == 1;
  Bytes block(kBytes, is_root ? 0 : 1);
  MPI_Bcast(is_root ? zeros : block.data(), kBytes, MPI_BYTE, 1, MPI_COMM_WORLD);
  REQUIRE(block == Bytes(kBytes));
  block.assign(kBytes, is_root ? 0 : 1);
  MPI_Scatter(zeros, kBytes, MPI_BYTE, is_root ? MPI_IN_PLACE : block.data(), kBytes, MPI_BYTE, 1,
              MPI_COMM_WORLD);
  REQUIRE(block == Bytes(kBytes));
  munmap(zeros, bytes);
}

/// Rank 0 sends plain bytes. The others name theirs by absolute address, and then backwards.
void odd_types() {
  const Bytes sent{1, 2, 3, 4, 0, 0, 0, 0};
  const bool is_root = rank_in() == 0;
  const auto check = [&](const auto& make_type, const Bytes& expected) {
    Memory memory(is_root ? sent : Bytes(8, 9), Cards::in_use);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const auto [address, count] = make_type(memory.data(), type);
    MPI_Type_commit(&type);
    MPI_Bcast(is_root ? memory.data() : address, is_root ? 4 : count, is_root ? MPI_BYTE : type, 0,
              MPI_COMM_WORLD);
    REQUIRE(memory.read() == (is_root ? sent : expected));
    MPI_Type_free(&type);
  };
  check(
      [](unsigned char* data, MPI_Datatype& type) {
        std::array<MPI_Aint, 2> places{};
        MPI_Get_address(data + 5, places.data());
        MPI_Get_address(data + 1, &places[1]);
        MPI_Type_create_hindexed_block(2, 2, places.data(), MPI_BYTE, &type);
        return std::pair<void*, int>(MPI_BOTTOM, 1);
      },
      {9, 3, 4, 9, 9, 1, 2, 9});
  check(
      [](unsigned char* data, MPI_Datatype& type) {
        MPI_Type_create_resized(MPI_BYTE, 0, -2, &type);
        return std::pair<void*, int>(data + 6, 4);
      },
      {4, 9, 3, 9, 2, 9, 1, 9});
}

/// The first derived type comes while rank 0 alone is making a communicator.
void amid_a_duplication() {
  MPI_Comm comm = duplicate();
  add_up(comm);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  MPI_Comm later = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  std::array values{rank_in() + 1, 0, rank_in() + 2};
  if (rank_in() == 0) MPI_Comm_idup(MPI_COMM_WORLD, &later, &request);
  MPI_Bcast(values.data(), 1, type, 0, comm);
  if (rank_in() != 0) MPI_Comm_idup(MPI_COMM_WORLD, &later, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE((values == std::array{1, 0, 2}));
  MPI_Type_free(&type);
  for (MPI_Comm* each : {&comm, &later}) MPI_Comm_free(each);
}

void mixed_count_widths() {
  int value = rank_in() + 7;
#if MPI_VERSION >= 4
  if (rank_in() == 1) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_contiguous_c(1, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Bcast_c(&value, 1, type, 0, MPI_COMM_WORLD);
    MPI_Type_free(&type);
  } else
#endif
    MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
  REQUIRE(value == 7);
}

/// More bytes than an int counts.
void huge() {
  std::vector<double> values(INT_MAX / sizeof(double) + 1);
  values.back() = rank_in() + 1;
  const auto count = static_cast<int>(values.size());
  MPI_Bcast(values.data(), count, MPI_DOUBLE, 1, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  REQUIRE(values.back() == 2 * size_of());
}

/// One element of a type with a gap has more bytes than MPI_Pack counts.
void huge_element() {
  constexpr int kHalf = (1 << 30) + 8;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, kHalf, kHalf + 1, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  Bytes bytes(2 * std::size_t{kHalf} + 1, rank_in());
  MPI_Bcast(bytes.data(), 1, type, 1, MPI_COMM_WORLD);
  REQUIRE(bytes.front() == 1 && bytes[kHalf] == rank_in() && bytes.back() == 1);
  MPI_Type_free(&type);
}

/// Its type describes one field, and its operation assigns the whole.
void padded_elements() {
  struct Padded {
    std::array<char, 200> before;
    double value;
    std::array<char, 200> after;
  };
  const auto keep_greater = [](void* input, void* inout, int* count, MPI_Datatype*) {
    auto* results = static_cast<Padded*>(inout);
    for (int i = 0; i < *count; ++i) {
      const Padded& other = static_cast<Padded*>(input)[i];
      results[i] = Padded{{}, std::max(other.value, results[i].value), {}};
    }
  };
  const MPI_Aint offset = offsetof(Padded, value);
  std::array<MPI_Datatype, 2> types{};
  MPI_Op op = MPI_OP_NULL;
  MPI_Type_create_hindexed_block(1, 1, &offset, MPI_DOUBLE, types.data());
  MPI_Type_create_resized(types[0], 0, sizeof(Padded), &types[1]);
  MPI_Type_commit(&types[1]);
  MPI_Op_create(keep_greater, 1, &op);
  Padded element{{}, 1.0 + rank_in(), {}};

  Bytes expected(sizeof(Padded), 7);
  Memory result(expected, Cards::in_use);
  MPI_Allreduce(&element, result.data(), 1, types[1], op, MPI_COMM_WORLD);
  const double greatest = size_of();
  // On the host, the operation itself may write the gaps.
  if (!Cards::in_use) std::ranges::copy(result.read(), expected.begin());
  std::memcpy(&expected[offset], &greatest, sizeof greatest);
  REQUIRE(result.read() == expected);

  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &element, 1, types[1], op, MPI_COMM_WORLD, &request);
  for (MPI_Datatype& type : types) MPI_Type_free(&type);
  MPI_Op_free(&op);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(element.value == size_of());
}

/// The same arguments mean something else once their lists have changed.
void changing_lists() {
  std::array<int, 2> counts{1, 1};
  std::array<int, 2> offsets{};
  std::array<int, 4> all{};
  for (const int second : {1, 1, 3, 1}) {
    const int own = 5 + rank_in();
    offsets[1] = second;
    all = {};
    MPI_Allgatherv(&own, 1, MPI_INT, all.data(), counts.data(), offsets.data(), MPI_INT,
                   MPI_COMM_WORLD);
    REQUIRE(all[0] == 5 && all[second] == 6 && all[4 - second] == 0);
  }
}

/// Large enough that the ranks may wait for each other, as a kernel needs.
void large_rooted_calls() {
  constexpr int kBytes = (64 << 10) + 4;
  const int ranks = size_of();
  const auto times = static_cast<unsigned char>(ranks);
  Memory block(Bytes(kBytes, rank_in() == 1 ? 1 : 0), Cards::in_use);
  Memory all(Bytes(std::size_t{kBytes} * ranks), Cards::in_use);
  MPI_Datatype type = MPI_UINT8_T;
  MPI_Bcast(block.data(), kBytes, type, 1, MPI_COMM_WORLD);
  MPI_Gather(block.data(), kBytes, type, all.data(), kBytes, type, 0, MPI_COMM_WORLD);
  MPI_Reduce(block.data(), all.data(), kBytes, type, MPI_SUM, 0, MPI_COMM_WORLD);
  MPI_Scatter(all.data(), kBytes, type, block.data(), kBytes, type, 0, MPI_COMM_WORLD);
  REQUIRE(block.read() == Bytes(kBytes, rank_in() == 0 ? times : 1));
}

void helper() {
  MPI_Comm backwards = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(), &backwards);
  Communicator communicator = communicator_from(backwards);
  MPI_Comm_free(&backwards);
  const std::array mine{rank_in()};
  std::vector<int> all(size_of());
  communicator.all_gather(mine, all);
  for (int rank = 0; rank < size_of(); ++rank) REQUIRE(all[rank] == size_of() - 1 - rank);
  try {
    communicator_from(MPI_COMM_NULL);
    REQUIRE(false);
  } catch (const Error& error) {
    REQUIRE(error.code() == ErrorCode::invalid_argument);
  }
}

void rounding_modes() {
  const int mode = rank_in() == 0 ? FE_UPWARD : FE_DOWNWARD;
  std::array<double, 2> values{1, 1};
  if (rank_in() == 1) values = {0x1p-60, -0x1p-60};
  std::fesetround(mode);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  REQUIRE((values == std::array<double, 2>{1, 1}));
  const volatile double tiny = rank_in() == 0 ? 0x1p-60 : -0x1p-60;
  REQUIRE(1 + tiny != 1);
  std::fesetround(FE_TONEAREST);
}

/// Threads make calls at once, in another order on each rank, and make and free communicators.
void threads() {
  std::vector<MPI_Comm> comms{duplicate(), duplicate(), duplicate()};
  std::vector<std::thread> running;
  running.reserve(comms.size());
  for (int index = 0; index < 3; ++index) {
    running.emplace_back([&comms, own = (index + rank_in()) % 3] {
      if (Cards::in_use) Cards::select(rank_in());
      for (int round = 0; round < 2; ++round) {
        for (int call = 0; call < 10; ++call)
          add_up(comms[own], own + call, 1 + 50 * call, Cards::in_use);
        MPI_Comm next = MPI_COMM_NULL;
        MPI_Comm_dup(comms[own], &next);
        MPI_Comm_free(&comms[own]);
        comms[own] = next;
      }
      MPI_Comm_free(&comms[own]);
    });
  }
  for (std::thread& thread : running) thread.join();
}

/// MPI gives the same handle to communicators of different ranks, one after another.
void freed() {
  add_up(MPI_COMM_WORLD);
  int descriptors = 0;
  // In the first lap, ranks start what they keep for good.
  for (int lap = 0; lap < 2; ++lap) {
    int round = 0;
    descriptors = entries_in("/proc/self/fd");
    for (const auto release : {MPI_Comm_free, PMPI_Comm_free, MPI_Comm_disconnect}) {
      MPI_Comm comm = MPI_COMM_NULL;
      ++round;
      MPI_Comm_split(MPI_COMM_WORLD, rank_in() == round % 3 ? 1 : 0, round % 2 * -rank_in(), &comm);
      add_up(comm, round);
      int root = rank_in(comm);
      MPI_Bcast(&root, 1, MPI_INT, 0, comm);
      REQUIRE(root == 0);
      release(&comm);
    }
  }
  // The bootstrap root closes its sockets from a thread of its own.
  for (int tries = 0; tries < 3000 && entries_in("/proc/self/fd") > descriptors; ++tries)
    usleep(10'000);
  REQUIRE(entries_in("/proc/self/fd") <= descriptors);
}

/// Libraries tidy up from attributes' callbacks, in MPI_Comm_free and in MPI_Finalize.
void callbacks() {
  int key = MPI_KEYVAL_INVALID;
  const auto on_delete = [](MPI_Comm comm, int, void*, void*) -> int {
    add_up(comm == MPI_COMM_SELF ? MPI_COMM_WORLD : comm);
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  for (const bool used : {true, false, true}) {
    MPI_Comm comm = duplicate();
    MPI_Comm_set_attr(comm, key, nullptr);
    if (used) add_up(comm);
    MPI_Comm_free(&comm);
  }
  MPI_Comm_free_keyval(&key);
}

void many() {
  std::vector<MPI_Comm> comms(66);
  for (MPI_Comm& comm : comms) add_up(comm = duplicate());
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
  add_up(duplicate());
}

/// With a low limit, the program can open as many files as before its communicators started.
void descriptors() {
  const auto count_free = [] {
    std::vector<int> files;
    for (int file = 0; (file = dup(STDERR_FILENO)) >= 0;) files.push_back(file);
    for (const int file : files) close(file);
    return files.size();
  };
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = entries_in("/proc/self/fd") + 40;
  REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  const std::size_t before = count_free();
  for (int count = 0; count < 60; ++count) add_up(duplicate());
  REQUIRE(count_free() >= before);
}

void short_lived() {
  const int threads_before = entries_in("/proc/self/task");
  for (int round = 0; round < 20; ++round) {
    MPI_Comm comm = duplicate();
    for (int call = 0; call < 3; ++call) add_up(comm, call);
    REQUIRE(entries_in("/proc/self/task") == threads_before);
    MPI_Comm_free(&comm);
  }
}

void long_lived() {
  MPI_Comm comm = duplicate();
  for (int call = 0; call < 1000; ++call) add_up(comm, call);
  // A start would keep the root waiting here.
  int value = 0;
  MPI_Bcast(&value, 1, MPI_INT, 0, comm);
  for (int call = 0; call < 5; ++call) add_up(comm, call);
  add_up(duplicate(), 0, 1 << 20);
}

void shell(const std::string& command) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
  require(std::system(command.c_str()) == 0, command, __FILE__, __LINE__);
}

/// To Riser, a network namespace is a machine. MPI goes on over its shared memory.
void part_ways() {
  PMPI_Barrier(MPI_COMM_WORLD);
  REQUIRE(unshare(CLONE_NEWNET) == 0);
  shell("ip link set lo up");
}

/// Between two ranks that have parted ways.
void lay_cable() {
  int process = getpid();
  PMPI_Bcast(&process, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank_in() == 0)
    shell("ip link add eth0 type veth peer name eth0 netns " + std::to_string(process));
  PMPI_Barrier(MPI_COMM_WORLD);
  shell("ip address add 10.77.0." + std::to_string(rank_in() + 1) +
        "/24 dev eth0 && ip link set eth0 up");
  PMPI_Barrier(MPI_COMM_WORLD);
  // The carrier comes a moment after both ends are up.
  shell("until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done");
  PMPI_Barrier(MPI_COMM_WORLD);
}

void use_card(int card) {
  Cards::in_use = true;
  Cards::select(card);
}

void add_up_thrice() {
  for (int call = 0; call < 3; ++call) add_up(MPI_COMM_WORLD, call, 100, Cards::in_use);
}

/// A rank's buffers move to another card, and back.
void change_of_card() {
  for (const int card : {rank_in(), size_of(), rank_in()}) {
    use_card(rank_in() == 0 ? card : rank_in());
    add_up(MPI_COMM_WORLD, card == size_of() ? 1 : 2, 100, true);
  }
}

Scenarios own_scenarios() {
  return {{"add_up", add_up_thrice},
          {"amid_a_duplication", amid_a_duplication},
          {"add_up_anew", [] { add_up(duplicate()); }},
          {"callbacks", callbacks},
          {"change_of_card", change_of_card},
          {"freed", freed},
          {"helper", helper},
          {"huge", huge},
          {"lay_cable", lay_cable},
          {"long_lived", long_lived},
          {"many", many},
          {"mixed_count_widths", mixed_count_widths},
          {"odd_types", odd_types},
          {"own_cards", [] { use_card(rank_in()); }},
          {"one_card", [] { use_card(0); }},
          {"card_on_rank_1", [] { rank_in() == 1 ? use_card(0) : void(); }},
          {"part_ways", part_ways},
          {"read_only_roots", read_only_roots},
          {"rounding_modes", rounding_modes},
          {"short_lived", short_lived},
          {"signs", signs},
          {"large_rooted_calls", large_rooted_calls},
          {"descriptors", descriptors},
          {"changing_lists", changing_lists},
          {"padded_elements", padded_elements},
          {"huge_element", huge_element},
          {"threads", threads},
          {"threads_allowed", [] {}}};
}

/// random:SEED:CALLS makes random calls.
void run_scenario(const std::string& name) {
  Scenarios scenarios = own_scenarios();
  for (const auto more : {agreement_scenarios, error_scenarios, progress_scenarios,
                          repetition_scenarios, type_lifetime_scenarios, uneven_scenarios})
    scenarios.merge(more());
  if (name.starts_with("random:")) {
    run_random_calls(std::stoul(name.substr(7)), std::stoi(name.substr(name.rfind(':') + 1)));
  } else {
    scenarios.at(name)();
  }
}

}  // namespace
}  // namespace riser::test

int main(int argc, char** argv) try {
  const std::vector<std::string> names(argv + 1, argv + argc);
  const auto has_threads = [](const std::string& name) { return name.starts_with("threads"); };
  const int wanted =
      std::ranges::any_of(names, has_threads) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  REQUIRE(provided >= wanted);
  for (const std::string& name : names) riser::test::run_scenario(name);
  return MPI_Finalize();
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "FAILED: %s\n", error.what()));
  return EXIT_FAILURE;
}
