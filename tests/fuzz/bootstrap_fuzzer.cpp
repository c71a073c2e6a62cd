// Fuzzes: src/bootstrap/root_state.cpp src/bootstrap/hello.cpp src/bootstrap/job_id.cpp
// Fuzzes: src/bootstrap/rank_directory.cpp src/socket/message_socket.cpp src/socket/multiplexer.cpp
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>

#include <cstdlib>
#include <cstring>

#include "bootstrap/peer_table.hpp"
#include "bootstrap/root_state.hpp"
#include "socket/service.hpp"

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

/// Either end of a socket, after a valid opening or without one.
void read_frames(FuzzedDataProvider& input) {
  const bool accepts = input.ConsumeBool();
  auto [socket, other_end] = arrived("", 0);
  MessageSocket peer{PrivateDescriptor(std::move(other_end))};
  const Multiplexer::Admit admit = [](const Multiplexer::Shared&) { return kId.secret; };
  Multiplexer multiplexer(std::move(socket), true, accepts ? admit : nullptr);
  const auto client = std::make_shared<ConnectionState>();
  client->target = root_of(kId, true);
  if (!accepts) multiplexer.open(client);
  if (input.ConsumeBool()) peer.post(Multiplexer::opening({}, ""));
  while (input.ConsumeBool()) peer.post(input.ConsumeRandomLengthString());
  peer.send();
  const std::string rest = input.ConsumeRemainingBytesAsString();
  send(peer.socket().get(), rest.data(), rest.size(), 0);
  static_cast<void>(multiplexer.receive());
  if (client->stage == ConnectionState::Stage::open) std::abort();  // Nobody has answered it.
}

/// Clients of this node or of another, which say hello properly or nearly so, and then anything.
void read_hellos(FuzzedDataProvider& input) {
  static auto& service = *new Service(service_of(kId, ServiceKind::root), kId.secret);
  static const auto& targets = *new std::array<Target, 2>([] {
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);  // NOLINT(concurrency-mt-unsafe): nothing reads it now.
    service.open_at(Listening::at_own_port());
    Target local = root_of(kId, true);
    local.listener = service.listener();
    Target remote = local;
    remote.addresses = tcp::resolve(formatted("127.0.0.1:{}", service.port()), "the fuzzer");
    return std::array{local, remote};
  }());
  RootState root_state(kId);
  std::vector<Connection> clients;
  for (int turn = 0; turn < 6 && input.remaining_bytes() > 0; ++turn) {
    std::string sent = Hello{.rank = input.ConsumeIntegralInRange(-1, 4),
                             .size = input.ConsumeIntegralInRange(-1, 4)}
                           .write(kId, true);
    const auto start = input.ConsumeIntegralInRange<std::size_t>(0, sent.size());
    const std::string patch = input.ConsumeRandomLengthString();
    sent.replace(start, input.ConsumeBool() ? patch.size() : sent.size(), patch);
    std::optional<Hello> hello = Hello::read(sent);
    if (!hello) continue;
    if (hello->size > 8 && hello->size <= 256) return;  // Valid, but its table is slow to make.
    hello->node = input.ConsumeIntegralInRange(0, 2);

    // The first message is there by the time that the connection is.
    Connection client(targets.at(input.ConsumeBool()), input.ConsumeRandomLengthString());
    Connection accepted;
    while (!(accepted = service.accept())) service.wait();
    root_state.handle_hello(std::move(accepted), *hello);
    if (input.ConsumeBool()) clients.push_back(std::move(client));
    if (root_state.review()) return;
  }
}

void read_peer_info(FuzzedDataProvider& input) {
  const std::string again = encode(decode<PeerInfo>(input.ConsumeRemainingBytesAsString()));
  if (encode(decode<PeerInfo>(again)) != again) std::abort();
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
  input.PickValueInArray({riser::read_id, riser::read_frames, riser::read_hellos,
                          riser::read_peer_info, riser::read_directory})(input);
  return 0;
} catch (const riser::Error&) {
  return 0;
}
