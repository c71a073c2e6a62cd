// Where the ranks of a job are.
#pragma once

#include <cstdint>
#include <vector>

#include "transports/tcp/address.hpp"
#include "watch/letter.hpp"

namespace riser {

/// How to call a rank from another machine. Only a machine's first rank gives the last two, but
/// any rank that listens on only some interfaces gives its addresses.
struct Contact {
  static constexpr std::size_t kMaxAddresses = 12;

  std::uint16_t envoy_port = 0;
  std::uint16_t meeting_port = 0;
  std::vector<tcp::Address> addresses = {};

  void write(LetterWriter& letter) const;
  static Contact read(LetterReader& letter);
};

/// This machine's addresses that another could use. Fails, with the cause, if there is none.
std::vector<tcp::Address> addresses_to_offer();

std::vector<tcp::Address> with_port(std::vector<tcp::Address> addresses, std::uint16_t port);

class Roster {
 public:
  /// Adds the next rank. Machines are numbered 0, 1, ... in order of their lowest ranks.
  void add(int machine, std::uint32_t process);
  void set_contact(int rank, Contact contact) { members_.at(rank).contact = std::move(contact); }

  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int machine_count() const { return static_cast<int>(machines_.size()); }
  [[nodiscard]] int machine_of(int rank) const { return members_.at(rank).machine; }
  [[nodiscard]] const std::vector<int>& ranks_on(int machine) const {
    return machines_.at(machine);
  }
  [[nodiscard]] std::uint32_t process_of(int rank) const { return members_.at(rank).process; }
  [[nodiscard]] const Contact& contact_of(int rank) const { return members_.at(rank).contact; }
  [[nodiscard]] const std::vector<tcp::Address>& addresses_of(int machine) const {
    return contact_of(ranks_on(machine).front()).addresses;
  }
  [[nodiscard]] const std::vector<tcp::Address>& addresses_of_rank(int rank) const {
    const auto& own = contact_of(rank).addresses;
    return own.empty() ? addresses_of(machine_of(rank)) : own;
  }

  void write(LetterWriter& letter) const;
  static Roster read(LetterReader& letter, int size);

 private:
  struct Member {
    int machine;
    std::uint32_t process;
    Contact contact;
  };

  std::vector<Member> members_;
  std::vector<std::vector<int>> machines_;
};

}  // namespace riser
