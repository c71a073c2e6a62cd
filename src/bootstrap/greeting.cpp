#include "bootstrap/greeting.hpp"

#include <sys/socket.h>

#include <cstddef>

#include "base/error.hpp"

namespace riser {
namespace {

/// Grows whenever ranks of two builds could no longer understand each other.
constexpr int kProtocol = 2;

}  // namespace

std::string library_version() { return formatted("{} (protocol {})", RISER_VERSION, kProtocol); }

Greeting Greeting::to(const JobId& id, int rank, int size, std::uint64_t caller) {
  Greeting greeting{id.name, id.join_secret, {}, rank, size, caller, 0, {}};
  greeting.version.set(library_version());
  return greeting;
}

std::optional<Greeting> Greeting::read(const Descriptor& socket) {
  Greeting greeting{};
  const ssize_t bytes = recv(socket.get(), &greeting, sizeof greeting, MSG_DONTWAIT);
  const bool is_ours = greeting.version.get() == library_version();
  if (std::cmp_less(bytes, is_ours ? sizeof greeting : offsetof(Greeting, size)))
    return std::nullopt;
  return greeting;
}

Greeting Greeting::with_complaint(const Error& error) const {
  Greeting greeting = *this;
  // The other ranks' arguments were right.
  const bool misuse = error.code() == ErrorCode::invalid_argument;
  greeting.complaint_code =
      static_cast<std::uint64_t>(misuse ? ErrorCode::invalid_usage : error.code());
  greeting.complaint.set(error.what());
  return greeting;
}

void Greeting::send(const Connection& connection) const {
  connection.send_raw(std::as_bytes(std::span(this, 1)));
}

void send_answer(const Connection& connection, const JobId& id,
                 const std::optional<Error>& refusal) {
  std::string answer = spell(id.root_secret);
  if (refusal) answer.append(1, static_cast<char>(refusal->code())).append(refusal->what());
  connection.send(answer);
}

void receive_answer(const Connection& connection, const JobId& id) {
  const std::string answer = connection.receive();
  const std::string proof = spell(id.root_secret);
  if (!answer.starts_with(proof)) {
    fail(ErrorCode::remote, "whoever answered as {} does not hold the unique id",
         connection.peer());
  }
  if (answer.size() == proof.size()) return;
  throw Error(error_code_of(static_cast<unsigned char>(answer[proof.size()])),
              printable(std::span(answer).subspan(proof.size() + 1)));
}

}  // namespace riser
