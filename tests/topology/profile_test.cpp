#include "topology/profile.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"

namespace riser {
namespace {

using nlohmann::json;

std::string sample(const char* name) {
  return read_file(RISER_SOURCE_DIR "/tests/topology/fixtures/" + std::string(name), 1 << 20);
}

/// The second was stored by `riser tune` before it knew of copy engines.
TEST(Profile, OfVersion1OpensWholeWithTheCopyEnginesOff) {
  for (const char* name : {"synthetic-profile-v1.json", "virtual-cards-profile-v1.json"}) {
    const Profile profile = parse_profile(sample(name), name);
    EXPECT_EQ(profile.copy_engine_from_bytes, std::nullopt);
    EXPECT_EQ(json::parse(profile_text(profile)), json::parse(sample(name)));
  }
}

TEST(Profile, KeepsTheCopyEnginesThreshold) {
  Profile profile = parse_profile(sample("synthetic-profile-v1.json"), "the sample");
  profile.copy_engine_from_bytes = std::uint64_t{5} << 30;
  profile.lossless_from_bytes = 4096;
  EXPECT_EQ(parse_profile(profile_text(profile), "it").lossless_from_bytes, 4096);
  EXPECT_EQ(parse_profile(profile_text(profile), "it").copy_engine_from_bytes,
            profile.copy_engine_from_bytes);
}

}  // namespace
}  // namespace riser
