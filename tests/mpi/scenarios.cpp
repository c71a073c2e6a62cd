// Runs the scenarios that its arguments name, in order. A failed check ends the process.
#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <climits>
#include <cstdint>
#include <map>
#include <thread>

#include "harness.hpp"
#include "riser/mpi.hpp"

namespace riser::test {
namespace {

MPI_Comm duplicate() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  return comm;
}

/// One allreduce, whose result depends on the communicator's size and on `salt`.
void add_up(MPI_Comm comm, int salt = 0, int count = 1, bool on_card = false) {
  const auto repeated = [count](int value) {
    const std::vector<int> values(count, value);
    const auto* first = reinterpret_cast<const unsigned char*>(values.data());
    return Bytes(first, first + count * sizeof(int));
  };
  const int ranks = size_of(comm);
  Memory memory(repeated(salt + rank_in(comm)), on_card);
  REQUIRE(MPI_Allreduce(MPI_IN_PLACE, memory.data(), count, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  REQUIRE(memory.read() == repeated(ranks * salt + ranks * (ranks - 1) / 2));
}

int entries_in(const char* folder) {
  DIR* listing = opendir(folder);
  int count = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this listing.
  while (listing != nullptr && readdir(listing) != nullptr) ++count;
  if (listing != nullptr) closedir(listing);
  return count;
}

/// Rank 1 cannot reach the collective until rank 0, which waits in it, has moved a message.
void progress() {
  constexpr int kCount = 1 << 20;
  const int rank = rank_in();
  std::vector<int> message(kCount, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  // An unmatched message, which a probe would find instead of making progress.
  int stray = 0;
  if (rank == 1) MPI_Send(&stray, 1, MPI_INT, 0, 9, MPI_COMM_WORLD);
  for (const int sender : {1, 0}) {
    add_up(MPI_COMM_WORLD);
    if (rank == 0 && sender == 1)
      MPI_Irecv(message.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 0 && sender == 0)
      MPI_Isend(message.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) {
      usleep(50'000);
      if (sender == 1) {
        MPI_Ssend(message.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD);
      } else {
        message.assign(kCount, -1);
        MPI_Recv(message.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
    add_up(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(rank > 1 || message == std::vector(kCount, 1));
  }

  // Now nobody waits for long, and rank 0 makes no other call until the message is through.
  if (rank == 0) MPI_Irecv(message.data(), 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Issend(message.data(), 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
  for (int sent = 0; sent == 0;) {
    if (rank == 1) MPI_Test(&request, &sent, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Recv(&stray, 1, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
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

std::vector<int> handled;

int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

void note_error(MPI_Comm*, int* code, ...) { handled.push_back(class_of(*code)); }

MPI_Comm with_handler(MPI_Comm comm) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  return comm;
}

/// The class of the one error that a call gave to the handler. MPICH 5.0 returns success after
/// that.
int raised(int result) {
  REQUIRE(handled.size() == 1);
  const int error = handled.back();
  handled.clear();
  REQUIRE(class_of(result) == error || (result == MPI_SUCCESS && error != MPI_ERR_OTHER));
  return error;
}

void bad_arguments() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  std::array<double, 8> data{};
  MPI_Datatype uncommitted = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &uncommitted);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DOUBLE, size_of(), comm)) == MPI_ERR_ROOT);
  REQUIRE(raised(MPI_Bcast(data.data(), -1, MPI_DOUBLE, 0, comm)) == MPI_ERR_COUNT);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, uncommitted, 0, comm)) == MPI_ERR_TYPE);
  for (MPI_Op op : {MPI_OP_NULL, MPI_BAND})
    REQUIRE(raised(MPI_Allreduce(MPI_IN_PLACE, data.data(), 1, MPI_DOUBLE, op, comm)) ==
            MPI_ERR_OP);
  MPI_Type_free(&uncommitted);
  add_up(comm);
  MPI_Comm_free(&comm);

  // Which of the two hears of a null communicator depends on MPI's version.
  for (MPI_Comm predefined : {MPI_COMM_WORLD, MPI_COMM_SELF}) with_handler(predefined);
  REQUIRE(raised(MPI_Bcast(data.data(), 1, MPI_DOUBLE, 0, MPI_COMM_NULL)) == MPI_ERR_COMM);
  MPI_Comm world = MPI_COMM_WORLD;
  if (rank_in() == 0) REQUIRE(raised(MPI_Comm_free(&world)) == MPI_ERR_COMM);
  add_up(MPI_COMM_WORLD);
  for (MPI_Comm predefined : {MPI_COMM_WORLD, MPI_COMM_SELF})
    MPI_Comm_set_errhandler(predefined, MPI_ERRORS_ARE_FATAL);
}

int disagree(MPI_Comm comm) {
  std::array<int, 2> data{};
  return MPI_Allreduce(MPI_IN_PLACE, data.data(), rank_in() == 0 ? 1 : 2, MPI_INT, MPI_SUM, comm);
}

void disagreements() {
  MPI_Comm comm = with_handler(duplicate());
  MPI_Comm_set_name(comm, "quarrel");
  REQUIRE(raised(disagree(comm)) == MPI_ERR_OTHER);
  MPI_Comm_free(&comm);

  // Only the root can see this one, and the others must not wait for it.
  comm = with_handler(duplicate());
  std::array<int, 16> data{};
  REQUIRE(raised(MPI_Scatter(data.data(), 2, MPI_INT, &data[15], 1, MPI_INT, 0, comm)) ==
          MPI_ERR_OTHER);
  MPI_Comm_free(&comm);
  add_up(MPI_COMM_WORLD);
}

/// For RISER_TIMEOUT. Rank 1 does not come until rank 0 has given up.
void absence() {
  MPI_Comm comm = with_handler(duplicate());
  add_up(comm);
  int value = 0;
  if (rank_in() == 0) REQUIRE(raised(MPI_Bcast(&value, 1, MPI_INT, 1, comm)) == MPI_ERR_OTHER);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Comm_free(&comm);
}

/// Rank 1 goes on to MPI_Finalize, which waits for rank 0.
void early_finalize() {
  add_up(with_handler(MPI_COMM_WORLD));
  int value = 0;
  if (rank_in() == 0)
    REQUIRE(raised(MPI_Bcast(&value, 1, MPI_INT, 1, MPI_COMM_WORLD)) == MPI_ERR_OTHER);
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
  for (int call = 0; call < 1005; ++call) add_up(comm, call);
  add_up(duplicate(), 0, 1 << 20);
}

void shell(const std::string& command) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
  require(std::system(command.c_str()) == 0, command, __FILE__, __LINE__);
}

/// To Riser, a network namespace is a machine. MPI goes on over its shared memory.
void part_ways() {
  MPI_Barrier(MPI_COMM_WORLD);
  REQUIRE(unshare(CLONE_NEWNET) == 0);
  shell("ip link set lo up");
}

/// Between two ranks that have parted ways.
void lay_cable() {
  int process = getpid();
  PMPI_Bcast(&process, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank_in() == 0)
    shell("ip link add eth0 type veth peer name eth0 netns " + std::to_string(process));
  MPI_Barrier(MPI_COMM_WORLD);
  shell("ip address add 10.77.0." + std::to_string(rank_in() + 1) +
        "/24 dev eth0 && ip link set eth0 up");
  MPI_Barrier(MPI_COMM_WORLD);
  // The carrier comes a moment after both ends are up.
  shell("until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done");
  MPI_Barrier(MPI_COMM_WORLD);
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

/// NAME=VALUE sets a variable on rank 1 alone, and random:SEED:CALLS makes random calls.
void run_scenario(const std::string& name) {
  static const std::map<std::string, void (*)()> scenarios{
      {"absence", absence},
      {"add_up", add_up_thrice},
      {"amid_a_duplication", amid_a_duplication},
      {"bad_arguments", bad_arguments},
      {"callbacks", callbacks},
      {"change_of_card", change_of_card},
      {"differing_types", differing_types},
      {"disagreements", disagreements},
      {"early_finalize", early_finalize},
      {"fatal", [] { disagree(MPI_COMM_WORLD); }},
      {"freed", freed},
      {"helper", helper},
      {"huge", huge},
      {"lay_cable", lay_cable},
      {"long_lived", long_lived},
      {"many", many},
      {"matching_types", matching_types},
      {"mixed_count_widths", mixed_count_widths},
      {"odd_types", odd_types},
      {"one_call_is_empty", one_call_is_empty},
      {"own_cards", [] { use_card(rank_in()); }},
      {"one_card", [] { use_card(0); }},
      {"card_on_rank_1", [] { rank_in() == 1 ? use_card(0) : void(); }},
      {"part_ways", part_ways},
      {"progress", progress},
      {"read_only_roots", read_only_roots},
      {"rounding_modes", rounding_modes},
      {"short_lived", short_lived},
      {"signs", signs},
      {"threads", threads}};
  if (const auto sign = name.find('='); sign != std::string::npos) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): MPI's threads read no variables by now.
    if (rank_in() == 1) setenv(name.substr(0, sign).c_str(), &name[sign + 1], 1);
  } else if (name.starts_with("random:")) {
    run_random_calls(std::stoul(name.substr(7)), std::stoi(name.substr(name.rfind(':') + 1)));
  } else {
    scenarios.at(name)();
  }
}

}  // namespace
}  // namespace riser::test

int main(int argc, char** argv) try {
  const std::vector<std::string> names(argv + 1, argv + argc);
  const int wanted =
      std::ranges::count(names, "threads") != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  REQUIRE(provided >= wanted);
  for (const std::string& name : names) riser::test::run_scenario(name);
  return MPI_Finalize();
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "FAILED: %s\n", error.what()));
  return EXIT_FAILURE;
}
