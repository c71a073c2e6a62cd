#pragma once

#include <array>
#include <list>

#include "api/torch/open_calls.hpp"
#include "api/torch/operation.hpp"

namespace riser::pytorch {

/// Matches messages by tag, over Send and Recv, which match only in order. Each message follows a
/// header. An unexpected one that comes before a wanted one is buffered until it is asked for.
///
/// It listens to a peer only while something must come from there, since the watchdog takes an
/// open Recv for a wait.
class TagMatcher {
 public:
  using Then = std::function<void(const Outcome&)>;

  explicit TagMatcher(OpenCalls& open_calls)
      : open_calls_(open_calls), peers_(open_calls.comm().size()) {}

  /// It may call `then` at once.
  void start(const Message& message, Then then);
  /// Listens where it has to.
  void poll();
  /// For a rank that has failed.
  void forget();

 private:
  struct Header {
    std::int64_t tag;
    std::uint64_t bytes;
    std::array<char, 16> type;  ///< As much of its name as fits.

    static Header of(const Message& message);
    /// Why this receive cannot take the message, if it cannot.
    [[nodiscard]] std::optional<Error> mismatch(int sender, const Message& receive) const;
  };

  struct PeerState {
    bool busy = false;
    Header header{};
  };

  struct Receive {
    Message message;
    Then then;

    [[nodiscard]] bool wants(int peer, std::int64_t tag) const {
      return message.tag == tag && (message.peer == peer || message.peer == kAnyRank);
    }
  };

  struct UnexpectedMessage {
    int peer;
    Header header;
    std::shared_ptr<std::byte[]> data;
  };

  void send(const Message& message, Then then);
  void listen(int peer);
  void listen_to_senders();
  void on_header(int peer);
  void arrive(UnexpectedMessage unexpected);
  static UnexpectedMessage make_unexpected(int peer, Header header);
  /// Ends the receive either way, and says whether the unexpected message was used.
  static bool deliver(const UnexpectedMessage& unexpected, const Receive& receive);

  OpenCalls& open_calls_;
  std::vector<PeerState> peers_;  ///< By peer.
  std::list<Receive> posted_;
  std::list<UnexpectedMessage> unexpected_;
};

}  // namespace riser::pytorch
