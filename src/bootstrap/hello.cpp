#include "bootstrap/hello.hpp"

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

Hello Hello::to(const JobId& id, int rank, int size, std::uint64_t caller) {
  Hello hello{id.name,
              id.join_secret,
              {},
              rank,
              size,
              caller,
              0,
              static_cast<std::uint64_t>(getpid()),
              id.is_foreign() ? id.serial : 0,
              0,
              {}};
  hello.version.set(library_version());
  return hello;
}

std::optional<Hello> Hello::read(const Descriptor& socket) {
  std::array<char, sizeof(Hello)> bytes{};
  const ssize_t count = recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  return count > 0 ? parse({bytes.data(), static_cast<std::size_t>(count)}) : std::nullopt;
}

std::optional<Hello> Hello::parse(std::string_view bytes) {
  Hello hello{};
  bytes.copy(reinterpret_cast<char*>(&hello), sizeof hello);
  const bool is_ours = hello.version.get() == library_version();
  if (bytes.size() < (is_ours ? sizeof hello : offsetof(Hello, size))) return std::nullopt;
  return hello;
}

Hello Hello::with_join_error(const Error& error) const {
  Hello hello = *this;
  hello.join_error_code = static_cast<std::uint64_t>(as_seen_by_others(error).code());
  hello.join_error.set(error.what());
  return hello;
}

void Hello::send(const Connection& connection) const {
  connection.send_raw(std::as_bytes(std::span(this, 1)));
}

std::string Hello::for_network() const {
  Hello hello = *this;
  hello.secret = {};
  hello.node = this_node();
  hello.foreign_serial = 0;  // Each node may have had an id made for it.
  return {reinterpret_cast<const char*>(&hello), sizeof hello};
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
