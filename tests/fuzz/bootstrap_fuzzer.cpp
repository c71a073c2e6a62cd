// Fuzzes: src/bootstrap/connection.cpp src/bootstrap/enrolment.cpp src/bootstrap/greeting.cpp
// Fuzzes: src/bootstrap/job_id.cpp src/watch/mailbox.cpp src/watch/roster.cpp
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>

#include <cstdlib>
#include <cstring>

#include "bootstrap/enrolment.hpp"

namespace riser {
namespace {

const JobId kId = JobId::without_creator();

/// A socket on which these bytes have arrived, and its other end.
std::pair<PrivateDescriptor, Descriptor> arrived(const void* bytes, std::size_t size) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0) std::abort();
  send(ends[1], bytes, size, 0);
  return {PrivateDescriptor({ends[0], "pair"}), Descriptor(ends[1], "pair")};
}

void read_id(FuzzedDataProvider& input) {
  std::array<std::byte, JobId::kEncodedBytes> bytes{};
  kId.encode(bytes);
  const auto start = input.ConsumeIntegralInRange<std::size_t>(0, bytes.size());
  input.ConsumeData(bytes.data() + start, bytes.size() - start);
  const JobId id = JobId::decode(bytes);
  if (id != kId) std::abort();
}

void read_messages(FuzzedDataProvider& input) {
  std::string bytes = input.ConsumeRandomLengthString();
  if (input.ConsumeBool()) {
    bytes = proof_of(kId) + bytes;
    const std::uint64_t length = bytes.size();
    bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  }
  bytes += input.ConsumeRemainingBytesAsString();
  auto [socket, other_end] = arrived(bytes.data(), bytes.size());
  shutdown(other_end.get(), SHUT_WR);
  const Connection connection(std::move(socket), "the fuzzer", [] { std::abort(); });
  receive_answer(connection, kId);
  static_cast<void>(connection.receive());
  static_cast<void>(connection.receive_descriptor());
  std::abort();
}

/// Each starts as a valid greeting, so that most get past the secret.
void read_greetings(FuzzedDataProvider& input) {
  Enrolment enrolment(kId);
  std::vector<Descriptor> callers;
  for (int turn = 0; turn < 6 && input.remaining_bytes() > 0; ++turn) {
    const int rank = input.ConsumeIntegralInRange(-1, 4);
    Greeting sent = Greeting::to(kId, rank, input.ConsumeIntegralInRange(-1, 4), turn);
    const auto start = input.ConsumeIntegralInRange<std::size_t>(0, sizeof sent);
    const std::string patch = input.ConsumeRandomLengthString(sizeof sent - start);
    patch.copy(reinterpret_cast<char*>(&sent) + start, patch.size());
    if (sent.size > 8 && sent.size <= 256) return;  // Valid, but its board takes long to make.

    auto [socket, caller] = arrived(&sent, input.ConsumeBool() ? start : sizeof sent);
    const std::optional<Greeting> greeting = Greeting::read(*socket);
    if (!greeting) continue;
    enrolment.greet({std::move(socket), *greeting});
    char answer = 0;
    if (!greeting->opens(kId) && recv(caller.get(), &answer, 1, 0) > 0) std::abort();
    if (input.ConsumeBool()) callers.push_back(std::move(caller));
    if (enrolment.review()) std::abort();  // Nobody has taken a seat.
  }
}

/// Two callers on other nodes, which greet properly or nearly so, and then say anything.
void read_remote_callers(FuzzedDataProvider& input) {
  Enrolment enrolment(kId);
  std::vector<Descriptor> callers;
  for (int rank = 0; rank < 2; ++rank) {
    Greeting greeting = Greeting::to(kId, rank, 2, rank);
    greeting.node = input.ConsumeIntegralInRange(0, 2);
    std::string bytes(reinterpret_cast<const char*>(&greeting), sizeof greeting);
    if (input.ConsumeBool())
      bytes.resize(input.ConsumeIntegralInRange<std::size_t>(0, bytes.size()));
    std::string stream;
    append_framed(stream, input.ConsumeRandomLengthString());
    stream += input.ConsumeRandomLengthString();
    auto [socket, caller] = arrived(stream.data(), stream.size());
    callers.push_back(std::move(caller));
    if (const auto parsed = Greeting::parse(bytes))
      enrolment.greet_remote(Mailbox(std::move(socket)), *parsed);
  }
  enrolment.review();
}

void read_roster(FuzzedDataProvider& input) {
  const int size = input.ConsumeIntegralInRange(1, 4);
  const std::string bytes = input.ConsumeRemainingBytesAsString();
  LetterReader reader(bytes);
  const Roster roster = Roster::read(reader, size);
  LetterWriter again;
  roster.write(again);
  if (!bytes.starts_with(again.bytes()) || roster.node_of(0) != 0) std::abort();
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  FuzzedDataProvider input(data, size);
  input.PickValueInArray({riser::read_id, riser::read_messages, riser::read_greetings,
                          riser::read_remote_callers, riser::read_roster})(input);
  return 0;
} catch (const riser::Error&) {
  return 0;
}
