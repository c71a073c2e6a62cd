#include "bootstrap/job_id.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>

#include "base/error.hpp"
#include "base/posix.hpp"
#include "bootstrap/registrar.hpp"

namespace riser {
namespace {

constexpr std::uint64_t kMagic = 0x3264'6972'6573'6972;  // "riserid2"
constexpr std::uint64_t kUnknownMachine = 0;

struct Encoded {
  JobId id;
  std::uint64_t checksum;
};

static_assert(sizeof(Encoded) <= JobId::kEncodedBytes);

std::uint64_t this_machine() {
  std::string boot;
  struct stat network{};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return kUnknownMachine;
  }
  return std::hash<std::string>{}(formatted("{} {}", boot, network.st_ino));
}

std::uint64_t checksum_of(const JobId& id) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&id), sizeof id});
}

}  // namespace

JobId::Token random_token() {
  JobId::Token token{};
  fill_random(std::as_writable_bytes(std::span(token)));
  return token;
}

std::string spell(const JobId::Token& token) {
  return formatted("{:016x}{:016x}", token[0], token[1]);
}

JobId JobId::create() { return Registrar::adopt(without_creator()); }

JobId JobId::without_creator() {
  const Token name = random_token();
  return {kMagic, this_machine(), name, name, random_token(), random_token()};
}

JobId JobId::derive(std::string_view key) {
  const Token token{std::hash<std::string_view>{}(key), geteuid()};
  return {kMagic, this_machine(), token, token, token, token};
}

JobId JobId::child(std::string_view key) const {
  const Token token{std::hash<std::string>{}(formatted("{} {}", spell(name), key)), name[1]};
  return {kMagic, machine, token, token, join_secret, root_secret};
}

JobId JobId::decode(std::span<const std::byte, kEncodedBytes> bytes) {
  Encoded encoded{};
  std::memcpy(static_cast<void*>(&encoded), bytes.data(), sizeof encoded);
  const JobId& id = encoded.id;
  if (id.magic != kMagic || encoded.checksum != checksum_of(id)) {
    fail(ErrorCode::invalid_argument,
         "the unique id (commId) is damaged, or was not made by this version of Riser");
  }
  const std::uint64_t machine = this_machine();
  if (id.machine != machine && id.machine != kUnknownMachine && machine != kUnknownMachine) {
    fail(ErrorCode::invalid_usage,
         "the unique id was made on another machine or in another network namespace, but all "
         "ranks must share one");
  }
  return id;
}

void JobId::encode(std::span<std::byte, kEncodedBytes> bytes) const {
  std::ranges::fill(bytes, std::byte{0});
  const Encoded encoded{*this, checksum_of(*this)};
  std::memcpy(bytes.data(), &encoded, sizeof encoded);
}

}  // namespace riser
