#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/deadline.hpp"
#include "base/vocabulary.hpp"
#include "transports/net/negotiation.hpp"
#include "transports/net/net_buffers.hpp"
#include "transports/net/pool.hpp"

namespace riser::net {

/// A pair of ranks has this many queues each way.
inline constexpr std::size_t kQueuesEachWay = 2;

enum class Direction : std::uint8_t { out, in };

/// Everything between this rank and one peer: the wires, and the network buffers that they copy.
/// The members that move anything throw if the link fails, which a peer's closing it does not do.
class PeerLink {
 public:
  /// What all of a rank's links share.
  struct Context {
    int rank;
    ccnuma::Geometry geometry;
    Rdma rdma;
    bool needs_verbs;
    /// A network buffer for a queue that the peer is the first to use, or nothing for now.
    std::function<std::optional<Memory>()> spare_net_buffer;
  };

  PeerLink(int peer, const Context& context) : peer_(peer), context_(context) {}
  PeerLink(const PeerLink&) = delete;
  PeerLink& operator=(const PeerLink&) = delete;
  ~PeerLink();

  void connect(std::unique_ptr<tcp::TcpWire> wire);
  /// Gives the wires up for good.
  void abandon();

  [[nodiscard]] const std::optional<Memory>& net_buffer(Direction direction,
                                                        std::size_t queue) const;
  void set_net_buffer(Direction direction, std::size_t queue, const Memory& memory);

  // These say whether a network buffer has changed.

  /// Sends messages, and credits where a channel owes `least_credits` or they can ride along.
  bool send(std::uint32_t least_credits);
  bool receive_by_verbs();
  bool receive_by_tcp();
  /// For a card, which cannot ask: notes in the network buffers which messages have left the
  /// process.
  bool mark_flushed();

  /// Whether what a call waits for may come by TCP.
  [[nodiscard]] bool depends_on_tcp() const;
  /// Nothing without a connection.
  [[nodiscard]] std::optional<pollfd> socket() const;
  void watch(std::vector<pollfd>& watched) const;

  /// Whether every network buffer is connected to the peer's.
  [[nodiscard]] bool is_open() const;
  [[nodiscard]] bool is_closed() const { return state_ >= State::closing; }
  /// Whether it needs pumping soon even if no socket is ready.
  [[nodiscard]] bool is_changing() const {
    return state_ == State::negotiating || state_ == State::closing;
  }
  /// Whether every message written so far would outlive this process. None can on a failed link.
  [[nodiscard]] bool flushed() const;
  /// Whether closing the link now would lose nothing that can still arrive.
  [[nodiscard]] bool drained() const;
  /// Nothing until the two ranks have agreed.
  [[nodiscard]] std::optional<TransportKind> transport() const { return transport_; }

 private:
  enum class State : std::uint8_t { connecting, negotiating, agreed, closing, closed, failed };

  template <class Buffer>
  struct Side {
    std::optional<Memory> memory;
    std::optional<Buffer> buffer;
    Wire* wire = nullptr;  ///< Once the queue is open.
  };
  struct Outgoing : Side<SendBuffer> {
    bool asked = false;
    std::optional<Area> registered;
    Area from{};
    Area to{};
  };
  struct Incoming : Side<ReceiveBuffer> {
    std::optional<TransportKind> asked_for;
  };

  void read_control_messages();
  void finish_negotiation();
  void open_queues();
  void ask_for_net_buffer(std::size_t queue);
  void offer_net_buffer(std::size_t queue);
  void receive_offer(std::size_t queue, TransportKind transport, const Area& area);
  std::optional<Area> try_to_register(const std::function<Area()>& attempt) const;

  bool send_messages();
  void send_credits(std::uint32_t least);
  bool receive(Wire& wire);
  bool take_notices();
  bool wind_down();
  [[nodiscard]] bool has_unsent() const;
  [[nodiscard]] bool wires_are_flushed() const;

  int peer_;
  const Context& context_;
  State state_ = State::connecting;
  std::unique_ptr<tcp::TcpWire> tcp_;
  std::unique_ptr<verbs::VerbsWire> verbs_;
  std::optional<Negotiation> negotiation_;
  std::optional<TransportKind> transport_;
  std::array<Outgoing, kQueuesEachWay> outgoing_;
  std::array<Incoming, kQueuesEachWay> incoming_;
  std::vector<Notice> arrived_;
  bool has_unopened_ = false;
  Deadline last_arrivals_{0};
  std::uint64_t sent_bytes_ = 0;
  std::uint64_t marked_bytes_ = 0;  ///< Of those, as flushed.
};

}  // namespace riser::net
