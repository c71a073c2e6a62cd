// A star around rank 0, which takes two descriptors a rank where a mesh would take n.
#include <fcntl.h>

#include <sstream>

#include "base/format.hpp"
#include "bootstrap/bootstrap.hpp"
#include "bootstrap/rendezvous.hpp"

namespace riser {
namespace {

Descriptor duplicate(const Descriptor& descriptor) {
  return {fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"};
}

class Hub final : public Bootstrap {
 public:
  Hub(const JobId& id, int size, double timeout_seconds)
      : Bootstrap(0, size), spokes_(admit_ranks(id, size, timeout_seconds)) {}

  std::vector<std::string> all_gather(const std::string& message) override {
    std::vector<std::string> messages{message};
    for (int peer = 1; peer < size(); ++peer) messages.push_back(spokes_[peer].receive());
    for (int peer = 1; peer < size(); ++peer) {
      for (const std::string& gathered : messages) spokes_[peer].send(gathered);
    }
    return messages;
  }

  std::map<int, Descriptor> exchange(const Descriptor& mine, const std::set<int>& wanted) override {
    std::map<int, Descriptor> offered;
    offered[0] = duplicate(mine);
    for (int peer = 1; peer < size(); ++peer) offered[peer] = spokes_[peer].receive_descriptor();
    for (int peer = 1; peer < size(); ++peer) {
      std::istringstream request(spokes_[peer].receive());
      for (int owner = 0; request >> owner;) spokes_[peer].send_descriptor(offered.at(owner));
    }
    std::erase_if(offered, [&](const auto& entry) { return !wanted.contains(entry.first); });
    return offered;
  }

 private:
  std::vector<Connection> spokes_;
};

class Spoke final : public Bootstrap {
 public:
  Spoke(const JobId& id, int rank, int size, double timeout_seconds)
      : Bootstrap(rank, size), hub_(reach_root(id, rank, size, timeout_seconds)) {}

  std::vector<std::string> all_gather(const std::string& message) override {
    hub_.send(message);
    std::vector<std::string> messages(size());
    for (std::string& gathered : messages) gathered = hub_.receive();
    return messages;
  }

  std::map<int, Descriptor> exchange(const Descriptor& mine, const std::set<int>& wanted) override {
    hub_.send_descriptor(mine);
    std::string request;
    for (const int owner : wanted) request += formatted("{} ", owner);
    hub_.send(request);
    std::map<int, Descriptor> received;
    for (const int owner : wanted) received[owner] = hub_.receive_descriptor();
    return received;
  }

 private:
  Connection hub_;
};

}  // namespace

std::unique_ptr<Bootstrap> join_locally(const JobId& id, int rank, int size,
                                        double timeout_seconds) {
  if (rank == 0) return std::make_unique<Hub>(id, size, timeout_seconds);
  return std::make_unique<Spoke>(id, rank, size, timeout_seconds);
}

}  // namespace riser
