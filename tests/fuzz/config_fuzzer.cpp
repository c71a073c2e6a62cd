// Fuzzes: src/api/nccl/config.cpp
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <cstring>

#include "api/nccl/config.hpp"
#include "riser/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.size = input.ConsumeIntegralInRange<std::size_t>(0, 200);
  config.version = input.ConsumeIntegralInRange<unsigned>(20'000, 24'000);
  const std::string name = input.ConsumeRandomLengthString();
  auto* fields = reinterpret_cast<char*>(&config);
  while (input.remaining_bytes() > 0) {
    const auto word = input.ConsumeIntegralInRange<std::size_t>(2, sizeof config / sizeof(int) - 1);
    const int value = input.ConsumeIntegral<int>();
    std::memcpy(fields + word * sizeof value, &value, sizeof value);
  }
  // A caller answers for the size, and for the pointer if its version has that field.
  config.commName = config.version >= NCCL_VERSION(2, 27, 0) ? name.c_str() : config.commName;
  std::vector<char> given(std::max(config.size, sizeof config.size));
  std::memcpy(given.data(), &config, std::min(given.size(), sizeof config));
  try {
    const auto read = riser::nccl::Config::read(reinterpret_cast<ncclConfig_t*>(given.data()));
    if (read.max_channels.value_or(1) < 1 || !name.starts_with(read.name)) std::abort();
  } catch (const riser::Error& error) {
    if (!std::string_view(error.what()).starts_with("config")) std::abort();
  }
  return 0;
}
