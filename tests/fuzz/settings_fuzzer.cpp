// Fuzzes: src/base/settings.cpp src/base/environment.cpp src/base/conf_files.cpp
// Fuzzes: src/base/nccl_variables.cpp
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "base/conf_files.hpp"
#include "base/settings.hpp"
#include "riser/error.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  setenv("NCCL_CONF_FILE", "none", 1);
  setenv("NCCL_DEBUG", "none", 1);
  FuzzedDataProvider input(data, size);
  const char* name = input.PickValueInArray(
      {"RISER_ALGO", "RISER_TRANSPORT", "RISER_DEVICE", "RISER_TIMEOUT", "NCCL_ALGO", "NCCL_PROTO",
       "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_MIN_NCHANNELS",
       "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_GRAPH_MIXING_SUPPORT",
       "RISER_COPY_ENGINE_FROM", "RISER_COMPRESS", "RISER_COMPRESS_LINKS"});
  // Unlike setenv, this keeps no copy of every value.
  std::string entry = name + ("=" + input.ConsumeRemainingBytesAsString());
  putenv(entry.data());
  try {
    const auto settings = riser::Settings::from_environment();
    if (!(settings.timeout_seconds >= 0) || settings.agreed().empty()) std::abort();
  } catch (const riser::Error& error) {
    if (name[0] == 'N' || std::string_view(error.what()).find(name) == std::string_view::npos)
      std::abort();
  }
  unsetenv(name);
  try {
    riser::ConfFiles files;
    files.add(entry, "the file");
    if (files.entries.empty() && !files.skipped) std::abort();
  } catch (const riser::Error& error) {
    if (std::string_view(error.what()).find("the file") == std::string_view::npos) std::abort();
  }
  return 0;
}
// NOLINTEND(concurrency-mt-unsafe)
