#include "bootstrap/blocking_connection.hpp"

#include "base/error.hpp"

namespace riser {

Error explained(const AbortCheck& abort_check) try {
  try {
    throw;
  } catch (const HungUp&) {
    poll_until(timeouts::kHangUpExplanation, [&] {
      abort_check();
      return false;
    });
    throw;
  }
} catch (const std::exception&) {
  return current_error();
}

void BlockingConnection::await(Connection::Event event) const {
  while (!connection_.wait(event)) abort_check_();
}

void BlockingConnection::fail_as_ended() const {
  connection_.require_sound();
  throw HungUp(ErrorCode::remote, formatted("{} closed its connection", peer_));
}

void BlockingConnection::await_opening() const {
  while (!connection_.has_opened()) await(Connection::Event::opened);
}

void BlockingConnection::send_all(std::span<const std::string> messages,
                                  Descriptor descriptor) const {
  connection_.send(messages, std::move(descriptor));
  await(Connection::Event::sent);
  if (!connection_.has_sent()) fail_as_ended();
}

Message BlockingConnection::receive() const {
  await(Connection::Event::received);
  std::optional<Message> message = connection_.take();
  if (!message) fail_as_ended();
  return std::move(*message);
}

Descriptor BlockingConnection::descriptor_of(Message message) const {
  if (message.descriptor) return std::move(message.descriptor);
  if (message.attachment == Message::Attachment::none)
    fail(ErrorCode::invalid_usage, "{} is out of step", peer_);
  fail(ErrorCode::system, "cannot receive shared memory from {}: {}", peer_,
       message.attachment == Message::Attachment::not_sent
           ? "this user has more descriptors waiting in sockets than `ulimit -n` allows"
           : "too many open files");
}

}  // namespace riser
