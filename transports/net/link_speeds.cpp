#include "transports/net/link_speeds.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <ranges>

#include "base/log.hpp"
#include "base/threads.hpp"
#include "socket/connect.hpp"
#include "socket/service.hpp"

namespace riser::net {
namespace {

using tcp::RatedAddress;
using Ip = decltype(tcp::Address::ip);
using Speeds = std::map<Ip, std::int64_t>;

constexpr std::size_t kBurstBytes = 256 << 10;
constexpr int kPollMilliseconds = 2;

/// Of this node's own addresses.
struct MeasuredSpeeds {
  std::mutex mutex;
  Speeds speeds;
};

void fill_in(Offer& offer, const Speeds& speeds) {
  for (RatedAddress& rated : offer) {
    const auto found = speeds.find(rated.address.ip);
    if (rated.megabits == RatedAddress::kUnknown && found != speeds.end())
      rated.megabits = found->second;
  }
}

/// While it lives, it takes whatever peers send, and drops it.
class Sink {
 public:
  Sink(const JobId& job, int rank)
      : service_(service_of(job, ServiceKind::speed_test, rank), job.secret, {},
                 Service::Takes::sockets) {
    service_.open_at(Listening::at_own_port());
    thread_ = start_thread("riser-speed", [this] { run(); });
  }
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink() {
    is_ending_ = true;
    thread_.join();
  }

 private:
  void run() noexcept try {
    std::vector<tcp::Socket> sockets;
    std::vector<std::byte> dropped(kBurstBytes);
    while (!is_ending_) {
      for (auto& accepted : service_.accept_sockets())
        sockets.push_back(std::move(accepted.socket));
      std::vector<pollfd> watched;
      for (const tcp::Socket& socket : sockets) {
        const ssize_t count = recv(socket.get(), dropped.data(), dropped.size(), MSG_TRUNC);
        if (count > 0 || (count < 0 && errno == EAGAIN))
          watched.push_back({socket.get(), POLLIN, 0});
      }
      poll(watched.data(), watched.size(), kPollMilliseconds);
    }
  } catch (const std::exception&) {
    return;  // Peers then find a slow link.
  }

  Service service_;
  std::atomic<bool> is_ending_ = false;
  std::thread thread_;
};

/// By the bytes that the peer acknowledges in a moment. Zero if the link does not work.
std::int64_t measure_megabits(const Bootstrap& bootstrap, int peer,
                              const tcp::Address& address) try {
  const JobId& job = bootstrap.id();
  tcp::AsyncConnect connecting({&address, 1}, service_of(job, ServiceKind::speed_test, peer),
                               job.secret, bootstrap.rank(), timeouts::kSpeedTestConnect);
  tcp::Socket socket;
  poll_until(0, [&] { return static_cast<bool>(socket = connecting.poll()); });

  const std::vector<std::byte> burst(kBurstBytes);
  std::int64_t sent = 0;
  const auto start = std::chrono::steady_clock::now();
  for (const Deadline end(timeouts::kSpeedTest); !end.passed();) {
    pollfd room{socket.get(), POLLOUT, 0};
    poll(&room, 1, kPollMilliseconds);
    const ssize_t count = send(socket.get(), burst.data(), burst.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return 0;
    sent += std::max<ssize_t>(count, 0);
  }
  int waiting = 0;
  if (ioctl(socket.get(), SIOCOUTQ, &waiting) != 0) return 0;
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  // What is still waiting must not go on loading the link.
  const linger at_once{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return static_cast<std::int64_t>(8 * static_cast<double>(sent - waiting) / time.count());
} catch (const tcp::ConnectError&) {
  return 0;
}

/// As it can be if RISER_TRANSPORT puts all ranks on the network.
bool is_one_node(const Bootstrap& bootstrap) {
  return std::ranges::all_of(std::views::iota(0, bootstrap.size()),
                             [&](int rank) { return bootstrap.node_of(rank) == 0; });
}

/// Each own address of unknown speed is measured against the next node on its subnet.
Speeds measure_unknown(const Bootstrap& bootstrap, const std::vector<int>& first_ranks,
                       const std::vector<Offer>& offers) {
  const auto self = std::ranges::find(first_ranks, bootstrap.rank());
  Speeds speeds;
  const Offer& own = offers[bootstrap.rank()];
  const auto is_open = [&](const RatedAddress& rated) {
    return rated.megabits == RatedAddress::kUnknown && !speeds.contains(rated.address.ip);
  };
  for (std::size_t step = 1; step < first_ranks.size() && std::ranges::any_of(own, is_open);
       ++step) {
    const int peer = first_ranks[(self - first_ranks.begin() + step) % first_ranks.size()];
    for (const RatedAddress& theirs : offers[peer]) {
      const auto near = tcp::neighbour_of(theirs.address);
      const auto is_its_end = [&](const RatedAddress& rated) {
        return near && rated.address.ip == near->ip && is_open(rated);
      };
      const auto end = std::ranges::find_if(own, is_its_end);
      // An address of this very node is reached by loopback, which tells nothing of its adapter.
      if (end == own.end() || (end->address.ip == theirs.address.ip && !is_one_node(bootstrap)))
        continue;
      const std::int64_t megabits = measure_megabits(bootstrap, peer, theirs.address);
      speeds[end->address.ip] = megabits;
      log(LogLevel::info, "the driver of {} tells no speed; rank {} measures {} Mb/s to rank {}",
          end->address.host(), bootstrap.rank(), megabits, peer);
    }
  }
  return speeds;
}

void measure_all(Bootstrap& bootstrap, const std::vector<std::vector<int>>& nodes,
                 std::vector<Offer>& offers) {
  std::vector<int> first_ranks;
  bool lacks_speeds = false;
  for (const std::vector<int>& node : nodes) {
    first_ranks.push_back(node.front());
    lacks_speeds |= std::ranges::count(offers[node.front()], RatedAddress::kUnknown,
                                       &RatedAddress::megabits) != 0;
  }
  const int rank = bootstrap.rank();
  const bool is_first = std::ranges::count(first_ranks, rank) != 0;
  std::vector<Speeds> measured(offers.size());
  if (lacks_speeds) {
    std::optional<Sink> sink;
    bootstrap.all_succeed([&] {
      if (is_first) sink.emplace(bootstrap.id(), rank);
    });
    measured = bootstrap.gather(
        [&] { return is_first ? measure_unknown(bootstrap, first_ranks, offers) : Speeds(); });
  }
  for (const std::vector<int>& node : nodes) {
    // The first rank may also know a speed from an earlier communicator.
    Speeds speeds = measured[node.front()];
    for (const RatedAddress& rated : offers[node.front()]) {
      if (rated.megabits > 0) speeds.emplace(rated.address.ip, rated.megabits);
    }
    for (const int member : node) fill_in(offers[member], speeds);
    if (std::ranges::count(node, rank) == 0 || is_one_node(bootstrap)) continue;
    auto& known = process_wide<MeasuredSpeeds>();
    const std::scoped_lock lock(known.mutex);
    known.speeds.merge(speeds);
  }
}

}  // namespace

Offer offer_addresses(std::string_view nearest_adapter, std::uint16_t port) {
  Offer offer = tcp::rated_addresses(nearest_adapter);
  for (RatedAddress& rated : offer) rated.address.port = port;
  auto& known = process_wide<MeasuredSpeeds>();
  const std::scoped_lock lock(known.mutex);
  fill_in(offer, known.speeds);
  return offer;
}

std::vector<std::vector<tcp::Address>> fastest_first(Bootstrap& bootstrap,
                                                     const std::vector<std::vector<int>>& nodes,
                                                     std::vector<Offer> offers) {
  measure_all(bootstrap, nodes, offers);
  const Offer own = offers[bootstrap.rank()];
  Speeds own_ends;  // By the peer's address.
  const auto own_end_of = [&](const tcp::Address& theirs) {
    const auto [entry, is_new] = own_ends.try_emplace(theirs.ip, INT64_MAX);
    const auto near = is_new ? tcp::neighbour_of(theirs) : std::nullopt;
    for (const RatedAddress& rated : own) {
      if (near && rated.address.ip == near->ip && rated.megabits > 0)
        entry->second = rated.megabits;
    }
    return entry->second;
  };
  std::vector<std::vector<tcp::Address>> addresses;
  for (const Offer& offer : offers) {
    std::multimap<std::int64_t, tcp::Address, std::greater<>> by_speed;
    for (const auto& [address, megabits] : offer)
      by_speed.emplace(megabits > 0 ? std::min(megabits, own_end_of(address)) : 0, address);
    std::vector<tcp::Address>& order = addresses.emplace_back(offer.size());
    std::ranges::copy(std::views::values(by_speed), order.begin());
  }
  return addresses;
}

}  // namespace riser::net
