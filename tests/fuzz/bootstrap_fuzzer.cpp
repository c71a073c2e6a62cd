// Fuzzes: src/bootstrap/connection.cpp src/bootstrap/root_state.cpp src/bootstrap/hello.cpp
// Fuzzes: src/bootstrap/job_id.cpp src/socket/message_socket.cpp src/ras/rank_directory.cpp
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>

#include <cstdlib>
#include <cstring>

#include "bootstrap/root_state.hpp"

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

/// Each starts as a valid hello, so that most get past the secret.
void read_hellos(FuzzedDataProvider& input) {
  RootState root_state(kId);
  std::vector<Descriptor> clients;
  for (int turn = 0; turn < 6 && input.remaining_bytes() > 0; ++turn) {
    const int rank = input.ConsumeIntegralInRange(-1, 4);
    Hello sent = Hello::to(kId, rank, input.ConsumeIntegralInRange(-1, 4), turn);
    const auto start = input.ConsumeIntegralInRange<std::size_t>(0, sizeof sent);
    const std::string patch = input.ConsumeRandomLengthString(sizeof sent - start);
    patch.copy(reinterpret_cast<char*>(&sent) + start, patch.size());
    if (sent.size > 8 && sent.size <= 256) return;  // Valid, but its table is slow to make.

    auto [socket, client] = arrived(&sent, input.ConsumeBool() ? start : sizeof sent);
    const std::optional<Hello> hello = Hello::read(*socket);
    if (!hello) continue;
    root_state.handle_hello({std::move(socket), *hello});
    char answer = 0;
    if (!hello->matches(kId) && recv(client.get(), &answer, 1, 0) > 0) std::abort();
    if (input.ConsumeBool()) clients.push_back(std::move(client));
    if (root_state.review()) std::abort();  // No rank has attached.
  }
}

/// Two clients on other nodes, which say hello properly or nearly so, and then say anything.
void read_remote_clients(FuzzedDataProvider& input) {
  RootState root_state(kId);
  std::vector<Descriptor> clients;
  for (int rank = 0; rank < 2; ++rank) {
    Hello hello = Hello::to(kId, rank, 2, rank);
    hello.node = input.ConsumeIntegralInRange(0, 2);
    std::string bytes(reinterpret_cast<const char*>(&hello), sizeof hello);
    if (input.ConsumeBool())
      bytes.resize(input.ConsumeIntegralInRange<std::size_t>(0, bytes.size()));
    std::string stream;
    append_framed(stream, input.ConsumeRandomLengthString());
    stream += input.ConsumeRandomLengthString();
    auto [socket, client] = arrived(stream.data(), stream.size());
    clients.push_back(std::move(client));
    if (const auto parsed = Hello::parse(bytes))
      root_state.handle_remote_hello(MessageSocket(std::move(socket)), *parsed);
  }
  root_state.review();
}

void read_directory(FuzzedDataProvider& input) {
  const int size = input.ConsumeIntegralInRange(1, 4);
  const std::string bytes = input.ConsumeRemainingBytesAsString();
  MessageReader reader(bytes);
  const RankDirectory directory = RankDirectory::read(reader, size);
  MessageWriter again;
  directory.write(again);
  if (!bytes.starts_with(again.bytes()) || directory.node_of(0) != 0) std::abort();
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  FuzzedDataProvider input(data, size);
  input.PickValueInArray({riser::read_id, riser::read_messages, riser::read_hellos,
                          riser::read_remote_clients, riser::read_directory})(input);
  return 0;
} catch (const riser::Error&) {
  return 0;
}
