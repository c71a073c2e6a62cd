#include "bootstrap/job_id.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>

#include "base/error.hpp"
#include "base/posix.hpp"

namespace riser {
namespace {

constexpr std::uint64_t kMagic = 0x3164'6972'6573'6972;  // "riserid1"
constexpr std::uint64_t kUnknownMachine = 0;

static_assert(sizeof(JobId) <= JobId::kEncodedBytes);

std::uint64_t this_machine() {
  std::string boot;
  struct stat network{};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return kUnknownMachine;
  }
  return std::hash<std::string>{}(formatted("{} {}", boot, network.st_ino));
}

}  // namespace

JobId JobId::create() {
  JobId id{};
  fill_random(std::as_writable_bytes(std::span(&id, 1)));
  id.magic = kMagic;
  id.machine = this_machine();
  return id;
}

JobId JobId::derive(std::string_view key) {
  const Token token{std::hash<std::string_view>{}(key), geteuid()};
  return {kMagic, this_machine(), token, token, token};
}

JobId JobId::decode(std::span<const std::byte, kEncodedBytes> bytes) {
  JobId id{};
  std::memcpy(&id, bytes.data(), sizeof id);
  if (id.magic != kMagic) {
    fail(ErrorCode::invalid_argument,
         "the unique id (commId) was not made by Riser, or is damaged");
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
  std::memcpy(bytes.data(), this, sizeof *this);
}

}  // namespace riser
