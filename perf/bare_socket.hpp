// What two ranks of one node can do at best over TCP: a sum in lockstep over a loopback socket.
#pragma once

#include <mpi.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "perf/mpi_comparison.hpp"

namespace riser::perf {

class BareSocket {
 public:
  explicit BareSocket(int rank) : socket_(checked(socket(AF_INET, SOCK_STREAM, 0))) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    if (rank == 0) {
      checked(bind(socket_, name, length));
      checked(listen(socket_, 1));
      checked(getsockname(socket_, name, &length));
    }
    PMPI_Bcast(&address, sizeof address, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (rank == 0) {
      const int listener = socket_;
      socket_ = checked(accept(listener, nullptr, nullptr));
      close(listener);
    } else {
      checked(connect(socket_, name, length));
    }
    const int yes = 1;
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes));
  }
  BareSocket(const BareSocket&) = delete;
  BareSocket& operator=(const BareSocket&) = delete;
  ~BareSocket() { close(socket_); }

  void all_reduce(const float* input, float* output, std::size_t count) {
    for (std::size_t at = 0; at < count; at += kChunk) {
      const std::size_t length = std::min(kChunk, count - at);
      // The kernel copies faster from memory that is in the cache.
      std::copy_n(input + at, length, sent_.begin());
      exchange(length * sizeof(float));
      add(input + at, received_.data(), output + at, length);
    }
  }

 private:
  /// In floats. It fits four of TCP's largest packets.
  static constexpr std::size_t kChunk = 62 << 10;

  template <class Result>
  static Result checked(Result result) {
    if (result < 0 && errno != EAGAIN)
      give_up("a loopback socket failed: " + std::generic_category().message(errno));
    return std::max<Result>(result, 0);
  }

  void exchange(std::size_t bytes) {
    for (std::size_t sent = 0, received = 0; sent < bytes || received < bytes;) {
      if (sent < bytes)
        sent += checked(send(socket_, reinterpret_cast<char*>(sent_.data()) + sent, bytes - sent,
                             MSG_DONTWAIT));
      if (received < bytes)
        received += checked(recv(socket_, reinterpret_cast<char*>(received_.data()) + received,
                                 bytes - received, MSG_DONTWAIT));
    }
  }

  /// In blocks of a fixed length, which the compiler makes vectors of.
  static void add(const float* __restrict one, const float* __restrict other, float* __restrict sum,
                  std::size_t length) {
    constexpr std::size_t kBlock = 16;
    std::size_t at = 0;
    for (; at + kBlock <= length; at += kBlock) {
      for (std::size_t i = 0; i < kBlock; ++i) sum[at + i] = one[at + i] + other[at + i];
    }
    for (; at < length; ++at) sum[at] = one[at] + other[at];
  }

  int socket_;
  std::vector<float> sent_ = std::vector<float>(kChunk);
  std::vector<float> received_ = std::vector<float>(kChunk);
};

}  // namespace riser::perf
