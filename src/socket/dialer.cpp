#include "socket/dialer.hpp"

#include "base/error.hpp"
#include "socket/unix.hpp"

namespace riser {
namespace {

using Stage = ConnectionState::Stage;

bool has_ended(const Multiplexer::Shared& connection) {
  return connection->stage != Stage::connecting;
}

}  // namespace

void Dialer::add(const Multiplexer::Shared& connection) noexcept try {
  connection->nearly_late = Deadline(connection->connect_seconds - timeouts::kReconnectPause);
  dials_[connection->target.key()].waiting.push_back(connection);
} catch (const std::exception&) {
  connection->end(Stage::failed, current_error());
}

PrivateDescriptor Dialer::Dial::try_first() {
  ConnectionState& first = *waiting.front();
  const Target& target = first.target;
  if (target.is_local()) {
    std::optional<PrivateDescriptor> socket = connect_unix(target.listener);
    if (socket && !*socket) first.end(Stage::absent, Error(ErrorCode::remote, "nobody listens"));
    return socket ? std::move(*socket) : PrivateDescriptor();
  }
  if (!connecting) {
    connecting.emplace(target.addresses, target.service, target.secret, target.client,
                       first.connect_seconds);
    connecting->wait_for_unresponsive();
  }
  return connecting->poll();
}

std::unique_ptr<Multiplexer> Dialer::Dial::advance() {
  for (; !waiting.empty(); waiting.pop_front(), connecting.reset()) {
    const Multiplexer::Shared first = waiting.front();
    try {
      if (PrivateDescriptor socket = has_ended(first) ? PrivateDescriptor() : try_first()) {
        auto made = std::make_unique<Multiplexer>(std::move(socket), first->target.is_local());
        for (; !waiting.empty(); waiting.pop_front()) {
          if (!has_ended(waiting.front())) made->open(waiting.front());
        }
        return made;
      }
      if (!has_ended(first)) return nullptr;
    } catch (const tcp::ConnectError& outcome) {
      for (const Multiplexer::Shared& connection : waiting) {
        const bool shares_outcome = !outcome.refused && connection->nearly_late.passed() &&
                                    connection->target.addresses == first->target.addresses;
        if (has_ended(connection) || (connection != first && !shares_outcome)) continue;
        connection->end(outcome.refused ? Stage::refused : Stage::unreachable,
                        Error(outcome.code(), outcome.what()));
      }
    } catch (const std::exception&) {
      first->end(Stage::failed, current_error());
    }
  }
  return nullptr;
}

std::vector<Dialer::Made> Dialer::poll() {
  std::vector<Made> made;
  for (auto& [key, dial] : dials_) {
    if (auto multiplexer = dial.advance()) made.push_back({key, std::move(multiplexer)});
  }
  std::erase_if(dials_, [](const auto& entry) { return entry.second.waiting.empty(); });
  return made;
}

void Dialer::watch(std::vector<pollfd>& watched) const {
  for (const auto& [key, dial] : dials_) {
    if (dial.connecting) dial.connecting->watch(watched);
  }
}

}  // namespace riser
