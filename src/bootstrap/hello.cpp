#include "bootstrap/hello.hpp"

#include "base/error.hpp"

namespace riser {
namespace {

/// Grows whenever ranks of two builds could no longer understand each other.
constexpr int kProtocol = 7;

}  // namespace

std::string library_version() { return formatted("{} (protocol {})", RISER_VERSION, kProtocol); }

Error as_seen_by_others(const Error& error) {
  const bool misuse = error.code() == ErrorCode::invalid_argument;
  return {misuse ? ErrorCode::invalid_usage : error.code(), error.what()};
}

Error cannot_join(int rank, const Error& cause) {
  return {cause.code(), formatted("rank {} cannot join: {}", rank, cause.what())};
}

Target root_of(const JobId& id, bool is_local) {
  return {id.root, is_local ? std::vector<tcp::Address>() : with_port(id.addresses, id.port),
          service_of(id, ServiceKind::root), id.secret};
}

std::string failure_message(const Error& error) {
  MessageWriter message;
  message.put(MessageType::failure);
  message.put_error(as_seen_by_others(error));
  return message.bytes();
}

std::string Hello::write(const JobId& id, bool is_local) const {
  Hello sent = *this;
  sent.node = is_local ? 0 : this_node();
  sent.foreign_serial = is_local && id.is_foreign() ? id.serial : 0;
  MessageWriter rest;
  rest.put(sent);
  rest.put_error(join_error ? std::optional(as_seen_by_others(*join_error)) : std::nullopt);
  return encode(version, rank) + rest.bytes();
}

std::optional<Hello> Hello::read(std::string_view bytes) try {
  MessageReader message(bytes);
  const std::string version = message.take_text();
  const auto rank = message.take<std::int32_t>();
  if (version != library_version()) return Hello{version, rank};
  auto hello = message.take<Hello>();
  hello.rank = rank;
  hello.join_error = message.take_error();
  return hello;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace riser
