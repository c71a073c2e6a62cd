#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "base/deadline.hpp"
#include "base/event_loop.hpp"
#include "base/shutdown.hpp"
#include "transports/ccnuma/doorbell.hpp"
#include "transports/ccnuma/progress_hook.hpp"
#include "transports/net/connector.hpp"
#include "transports/net/peer_link.hpp"

namespace riser::net {

/// Carries one rank's queues to the ranks of other nodes. It knows no collective. The proxies of a
/// process's ranks on one card, or on the host, share a thread, which makes no HIP call. Any thread
/// may call it.
class Proxy final : public ccnuma::ProgressHook {
 public:
  struct Options {
    Connector::Identity identity;
    ccnuma::Geometry geometry;
    /// Credits are held back until a channel owes so many, or until they can ride with a message.
    std::uint32_t least_credits;
    Rdma rdma;
    bool needs_verbs;
    /// A host rank's. Without one the rank is on a card, which cannot say when it has written.
    std::optional<ccnuma::Doorbell> doorbell;
    std::vector<int> cpus;  ///< For the thread, or empty for any.
    bool crowded;
    /// For a card, it is called only by the constructor and open().
    std::function<Block(std::size_t bytes)> allocate;
    std::size_t first_net_buffers;
    /// Is called for each link that fails after start(). It must not block.
    std::function<void(int peer, const Error&)> on_failure;
    std::function<bool()> is_stopped;
    std::optional<int> card = {};
  };

  explicit Proxy(Options options);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  [[nodiscard]] std::uint16_t port() const { return connector_.port(); }

  /// Where the executor sees the queue's network buffer, which is usable at once and connects
  /// later.
  std::byte* open(int peer, Direction direction, std::size_t queue);
  /// Returns when the queues opened so far are connected. `abort_check` ends the wait by throwing.
  void start(std::vector<std::vector<tcp::Address>> addresses,
             const std::function<void()>& abort_check);

  /// What a pair has agreed on, or else is likely to.
  [[nodiscard]] TransportKind transport_to(int peer);

  bool pump() override;
  void send() override;
  bool has_flushed(int peer) override;
  void hand_over() override;
  void expect_work() override;
  /// The destructor does this too, and so does the exit of the process.
  std::optional<int> drain(Timeout& timeout) override;

 private:
  using Clock = std::chrono::steady_clock;

  PeerLink& link_to(int peer) { return links_.try_emplace(peer, peer, context_).first->second; }
  std::optional<Memory> spare_net_buffer();
  /// Returns what `step` does, unless that fails the link.
  template <class Step>
  bool guarded(int peer, PeerLink& link, Step step);
  void fail_link(int peer, const Error& error);

  bool send_all(std::uint32_t least_credits);
  bool receive_all(bool on_every_socket);
  bool serve_everything();

  /// The task's step.
  Clock::time_point serve(std::vector<pollfd>& watched);
  Clock::duration serve_host_rank(std::vector<pollfd>& watched);
  Clock::duration serve_card(std::vector<pollfd>& watched);
  void watch_links(std::vector<pollfd>& watched);

  Options options_;
  PeerLink::Context context_;
  std::shared_ptr<EventLoop> loop_;
  std::atomic<bool> is_serving_{false};
  std::optional<EventLoop::Task> task_;
  std::atomic<bool> expects_work_{false};
  std::atomic<bool> sleeping_{false};

  std::mutex mutex_;  ///< Guards what follows.
  Pool pool_;
  Connector connector_;
  std::map<int, PeerLink> links_;
  std::optional<Error> failure_at_start_;
  bool started_ = false;
  bool rank_pumped_ = false;  ///< The rank has pumped since the thread last looked.
  std::set<int> awaited_flushes_;
  std::uint32_t pumps_ = 0;
  Clock::time_point last_traffic_ = Clock::now();
  Clock::time_point last_service_{};
  std::vector<std::pair<int, PeerLink*>> polled_links_;
  std::vector<pollfd> polled_sockets_;

  std::optional<AtExit> at_exit_;
};

}  // namespace riser::net
