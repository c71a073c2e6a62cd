// How two ranks that have a TCP connection find out whether verbs work between them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "transports/net/tcp/tcp_wire.hpp"
#include "transports/net/verbs/verbs_wire.hpp"

namespace riser::net {

/// A control message's first byte.
enum class ControlType : char {
  connect_request = 'I',
  ready = 'R',    ///< The connect request is accepted, so the probe may come.
  proved = 'P',   ///< The probes have crossed.
  refusal = 'N',  ///< With the reason. The pair takes TCP.
  want = 'W',     ///< The writer of a queue asks for a network buffer,
  open = 'O',     ///< and its reader says where that is.
};

/// No notice of a queue has this value.
inline constexpr Notice kProbe = 0;

/// A rank's RDMA port, or why it has none.
struct Rdma {
  std::shared_ptr<verbs::Adapter> adapter;
  std::string obstacle;
};

/// Two active ports may be on different fabrics, so a probe has to cross each way.
class Negotiation {
 public:
  Negotiation(int rank, const Rdma& rdma, tcp::TcpWire& control);

  void receive(ControlType type, std::string_view text);
  void progress();
  /// Null while there is nothing to sleep on.
  [[nodiscard]] Wire* wire() const { return accepted_ ? wire_.get() : nullptr; }

  [[nodiscard]] bool is_over() const { return refusal_ || (proved_ && peer_proved_); }
  /// Once it is over, there is either a wire or a refusal.
  [[nodiscard]] std::unique_ptr<verbs::VerbsWire> take_wire() { return std::move(wire_); }
  [[nodiscard]] const std::optional<std::string>& refusal() const { return refusal_; }
  /// Whether both ranks had a port, so that a refusal is a surprise.
  [[nodiscard]] bool both_had_ports() const { return sent_request_ && received_request_; }

 private:
  void post(ControlType type, std::string_view text = {});
  void refuse(std::string_view cause);

  int rank_;
  tcp::TcpWire& control_;
  std::unique_ptr<verbs::VerbsWire> wire_;
  std::optional<std::string> refusal_;
  bool sent_request_ = false;
  bool received_request_ = false;
  bool accepted_ = false;
  bool probed_ = false;
  bool was_probed_ = false;
  bool proved_ = false;
  bool peer_proved_ = false;
};

}  // namespace riser::net
