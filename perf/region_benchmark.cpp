// What a region's calls cost.
//
//   region-benchmark                      measures a host rank's get beside memcpy
//   RISER_VGPU=p2p:4 region-benchmark     counts lookups of Zipf rows beside an all-to-all
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "base/format.hpp"
#include "base/posix.hpp"
#include "hip/card.hpp"
#include "hip/resources.hpp"
#include "riser/region.hpp"
#include "riser/vgpu.hpp"

namespace {

using namespace riser;

void on_all_ranks(const std::vector<Device>& devices,
                  const std::function<void(Communicator&)>& body) {
  std::vector<Communicator> comms = Communicator::create_all(devices);
  std::vector<std::jthread> threads;
  threads.reserve(comms.size());
  for (Communicator& comm : comms) threads.emplace_back(body, std::ref(comm));
}

/// The best of several tries, in GB/s.
double rate_of(std::size_t bytes, const std::function<void()>& copy) {
  const std::size_t repeats = std::max<std::size_t>(1, (64 << 20) / bytes);
  double best = 0;
  for (int attempt = 0; attempt < 15; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < repeats; ++i) copy();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(repeats * bytes) / time.count());
  }
  return best;
}

void measure_gets(Communicator& comm) {
  for (const Homes homes : {Homes::blocked, Homes::interleaved}) {
    for (const std::size_t bytes : {16 << 10, 256 << 10, 4 << 20, 256 << 20}) {
      Region region(comm, {.bytes = bytes, .homes = homes});
      if (comm.rank() != 0) continue;
      // Both buffers start on a page, as the region's data does.
      const Mapping source = Mapping::anonymous(bytes);
      const Mapping target = Mapping::anonymous(bytes);
      std::memset(source.data(), 1, bytes);
      region.put(0, {source.data(), bytes, DataType::uint8});
      const double plain =
          rate_of(bytes, [&] { std::memcpy(target.data(), source.data(), bytes); });
      const double get =
          rate_of(bytes, [&] { region.get(0, {target.data(), bytes, DataType::uint8}); });
      std::puts(formatted("{:11} {:7} KiB: get {:5.1f} GB/s, memcpy {:5.1f} GB/s, ratio {:.2f}",
                          homes == Homes::blocked ? "blocked" : "interleaved", bytes >> 10, get,
                          plain, get / plain)
                    .c_str());
    }
  }
}

constexpr std::size_t kRows = 16'384;
constexpr std::size_t kRowBytes = 512;
constexpr std::size_t kLookups = 2048;
constexpr std::size_t kUpdates = 16;
constexpr int kWarmSteps = 8;
constexpr int kSteps = 4;

struct Counts {
  std::uint64_t bytes = 0;
  std::uint64_t payload_read = 0;
};

Counts across_the_link(const Communicator& comm) {
  Counts counts;
  for (int home = -1; home < comm.size(); ++home) {
    if (home == comm.rank()) continue;
    const RiserVgpuTraffic traffic = riser_vgpu_traffic(comm.rank(), home);
    counts.payload_read += traffic.payload_read;
    counts.bytes +=
        traffic.payload_read + traffic.payload_written + traffic.flags_read + traffic.flags_written;
  }
  return counts;
}

/// The cache has a quarter of the table's size. Between lookups, every rank updates a few rows.
void count_lookups(Communicator& comm, double exponent) {
  std::vector<std::int32_t> by_popularity(kRows);
  std::iota(by_popularity.begin(), by_popularity.end(), 0);
  std::ranges::shuffle(by_popularity, std::mt19937(1));
  std::vector<double> weights;
  for (std::size_t place = 1; place <= kRows; ++place)
    weights.push_back(std::pow(place, -exponent));
  std::discrete_distribution<std::size_t> draw(weights.begin(), weights.end());
  std::mt19937 random(comm.rank() + 2);

  const hip::CardScope scope(comm.rank());
  Region region(comm, {.bytes = kRows * kRowBytes,
                       .page_bytes = kRowBytes,
                       .homes = Homes::interleaved,
                       .cache_bytes = kRows * kRowBytes / 4});
  const hip::DeviceMemory buffer = hip::allocate(kLookups * kRowBytes);
  Counts counts;
  std::size_t remote = 0;
  std::size_t distinct = 0;
  for (int step = -kWarmSteps; step < kSteps; ++step) {
    std::vector<std::int32_t> rows(kLookups);
    for (std::int32_t& row : rows) row = by_popularity[draw(random)];
    const hip::DeviceMemory indices = hip::upload(std::as_bytes(std::span(rows)), nullptr);
    region.scatter({kRowBytes}, {indices.get(), kUpdates, DataType::int32},
                   {buffer.get(), kUpdates * kRowBytes, DataType::uint8});
    region.barrier();
    const Counts before = across_the_link(comm);
    region.gather({kRowBytes}, {indices.get(), kLookups, DataType::int32},
                  {buffer.get(), kLookups * kRowBytes, DataType::uint8});
    hip::check(hip::runtime().hipStreamSynchronize(nullptr), "finish a gather");
    const Counts after = across_the_link(comm);
    region.barrier();
    if (step < 0) continue;
    counts.bytes += after.bytes - before.bytes;
    counts.payload_read += after.payload_read - before.payload_read;
    std::erase_if(rows, [&](int row) { return region.home_of(row * kRowBytes) == comm.rank(); });
    remote += rows.size();
    distinct += std::set(rows.begin(), rows.end()).size();
  }
  if (comm.rank() != 0) return;
  // An all-to-all must at least send each index to its row's home, and bring the row back.
  const auto kib = [](std::size_t bytes) { return bytes / kSteps >> 10; };
  std::puts(
      formatted("exponent {}: a step's gather moves {} KiB and fetches {} rows; an all-to-all "
                "moves {} KiB, or {} KiB without repeats",
                exponent, kib(counts.bytes), counts.payload_read / kRowBytes / kSteps,
                kib(remote * (kRowBytes + 4)), kib(distinct * (kRowBytes + 4)))
          .c_str());
}

}  // namespace

int main() {
  std::vector<Device> cards;
  cards.reserve(hip::card_count());
  for (int card = 0; card < hip::card_count(); ++card) cards.push_back(Device::card(card));
  if (cards.empty()) {
    on_all_ranks({Device::host(), Device::host()}, measure_gets);
    return 0;
  }
  for (const double exponent : {1.0, 1.2, 1.4})
    on_all_ranks(cards, [=](Communicator& comm) { count_lookups(comm, exponent); });
}
