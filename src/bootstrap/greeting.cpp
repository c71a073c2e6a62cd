#include "bootstrap/greeting.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cstddef>

#include "base/error.hpp"

namespace riser {
namespace {

/// Grows whenever ranks of two builds could no longer understand each other.
constexpr int kProtocol = 4;

}  // namespace

std::string library_version() { return formatted("{} (protocol {})", RISER_VERSION, kProtocol); }

Error as_seen_by_others(const Error& error) {
  const bool misuse = error.code() == ErrorCode::invalid_argument;
  return {misuse ? ErrorCode::invalid_usage : error.code(), error.what()};
}

Greeting Greeting::to(const JobId& id, int rank, int size, std::uint64_t caller) {
  Greeting greeting{id.name,
                    id.join_secret,
                    {},
                    rank,
                    size,
                    caller,
                    0,
                    static_cast<std::uint64_t>(getpid()),
                    id.is_borrowed() ? id.edition : 0,
                    0,
                    {}};
  greeting.version.set(library_version());
  return greeting;
}

std::optional<Greeting> Greeting::read(const Descriptor& socket) {
  std::array<char, sizeof(Greeting)> bytes{};
  const ssize_t count = recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  return count > 0 ? parse({bytes.data(), static_cast<std::size_t>(count)}) : std::nullopt;
}

std::optional<Greeting> Greeting::parse(std::string_view bytes) {
  Greeting greeting{};
  bytes.copy(reinterpret_cast<char*>(&greeting), sizeof greeting);
  const bool is_ours = greeting.version.get() == library_version();
  if (bytes.size() < (is_ours ? sizeof greeting : offsetof(Greeting, size))) return std::nullopt;
  return greeting;
}

Greeting Greeting::with_complaint(const Error& error) const {
  Greeting greeting = *this;
  greeting.complaint_code = static_cast<std::uint64_t>(as_seen_by_others(error).code());
  greeting.complaint.set(error.what());
  return greeting;
}

void Greeting::send(const Connection& connection) const {
  connection.send_raw(std::as_bytes(std::span(this, 1)));
}

std::string Greeting::for_network() const {
  Greeting greeting = *this;
  greeting.secret = {};
  greeting.node = this_node();
  greeting.borrowed_edition = 0;  // Each node may have had an id made for it.
  return {reinterpret_cast<const char*>(&greeting), sizeof greeting};
}

std::string proof_of(const JobId& id) { return formatted("{:016x}", id.root_secret); }

void send_answer(const Connection& connection, const JobId& id,
                 const std::optional<Error>& refusal) {
  std::string answer = proof_of(id);
  if (refusal) answer.append(1, static_cast<char>(refusal->code())).append(refusal->what());
  connection.send(answer);
}

void receive_answer(const Connection& connection, const JobId& id) {
  const std::string answer = connection.receive();
  const std::string proof = proof_of(id);
  if (!answer.starts_with(proof)) {
    fail(ErrorCode::remote, "whoever answered as {} does not hold the unique id",
         connection.peer());
  }
  if (answer.size() == proof.size()) return;
  throw Error(error_code_of(static_cast<unsigned char>(answer[proof.size()])),
              printable(std::span(answer).subspan(proof.size() + 1)));
}

}  // namespace riser
