#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "socket/connect.hpp"
#include "transports/net/tcp/send_queue.hpp"
#include "transports/net/wire.hpp"

namespace riser::tcp {

/// A wire over one socket, which also carries short control messages. A write outside the areas
/// that this end receives into is an error.
class TcpWire final : public net::Wire {
 public:
  explicit TcpWire(Socket socket);

  net::Area send_from(std::span<std::byte> memory) override;
  net::Area receive_into(std::span<std::byte> memory) override;
  void write(const net::Area& from, const net::Area& to, std::size_t offset, std::size_t bytes,
             net::Notice notice) override;
  void notify(net::Notice notice) override;
  void send() override;
  void progress(std::vector<net::Notice>& arrived) override;
  /// Whether the kernel has every byte. It sends them after a close, unless input is left unread.
  [[nodiscard]] bool flushed() const override;
  [[nodiscard]] pollfd prepare_sleep() override;

  /// Queues up to 64 KiB behind what is queued already.
  void post(std::string_view control_message);
  /// The next control message that progress() has brought.
  [[nodiscard]] std::optional<std::string> take_control_message();

  /// Whether the kernel has put every byte on the network. It drops the rest of a closed socket's
  /// as soon as anything more arrives.
  [[nodiscard]] bool transmitted() const;
  /// Whether the other node has acknowledged every byte, so that closing can lose none.
  [[nodiscard]] bool delivered() const;
  /// As in "192.0.2.1 to 192.0.2.2".
  [[nodiscard]] std::string path() const;

 private:
  /// What precedes each payload in the stream.
  struct Header {
    std::uint64_t address;
    std::uint64_t bytes;
    net::Notice notice;
    std::uint32_t key;  ///< An area's, or one of the two below.
  };
  static constexpr std::uint32_t kNoticeAlone = 0;
  static constexpr std::uint32_t kControlMessage = 1;
  static constexpr std::uint32_t kFirstArea = 2;

  /// Says whether it got all that it asked for, so that more may be waiting.
  bool read_once(std::vector<net::Notice>& arrived);
  void unpack(std::vector<net::Notice>& arrived);
  /// Where the payload belongs.
  std::span<std::byte> open_frame(const Header& header);
  void close_frame(std::vector<net::Notice>& arrived);

  Socket socket_;
  std::string path_;
  KeepAlive keep_alive_;

  SendQueue send_queue_;
  int send_error_ = 0;

  std::vector<std::span<std::byte>> areas_;
  Header frame_{};                ///< The one that is arriving.
  std::span<std::byte> awaited_;  ///< The rest of its payload.
  std::string control_message_;
  std::deque<std::string> control_messages_;
  /// Holds headers and small payloads. Between reads, only part of a header can be left in it.
  std::array<std::byte, 8192> staging_{};
  std::size_t staged_ = 0;
};

}  // namespace riser::tcp
