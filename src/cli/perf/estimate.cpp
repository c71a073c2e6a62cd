#include "cli/perf/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "exec/coded_chunk.hpp"

namespace riser::perf {
namespace {

constexpr std::size_t kStretch = 1024;

std::vector<float> values_of(DataType type, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / element_bytes(type));
  visit_coded_type(type, [&]<class T>(T element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
      values[i] = Element<T>::widen(element);
    }
  });
  return values;
}

}  // namespace

double error_bound(DataType type, Codec codec, int ranks, int nodes) {
  const int digits = type == DataType::bfloat16 || codec == Codec::bf16 ? 8
                     : type == DataType::float16                        ? 11
                                                                        : 24;
  const double rounding = std::ldexp(std::sqrt(ranks), -digits);
  if (codec != Codec::int8 && codec != Codec::int6) return rounding;
  // A sum is coded again each time that it leaves a node.
  return std::max(rounding,
                  (codec == Codec::int8 ? 0.015 : 0.05) * std::sqrt(std::max(1.0, nodes / 4.0)));
}

Estimate::Estimate(DataType type, ReduceOp op, std::span<const Pattern> inputs)
    : type_(type), period_(Pattern::kPeriod) {
  const double divisor = op == ReduceOp::avg ? static_cast<double>(inputs.size()) : 1;
  for (const Pattern& input : inputs) {
    const std::vector<float> values = values_of(type, input.period());
    for (std::size_t i = 0; i < values.size(); ++i) period_[i] += values[i] / divisor;
  }
}

Deviation Estimate::deviation_of(std::span<const std::byte> results, std::uint64_t first_element,
                                 double bound) const {
  // A few sums may happen to be small, and are then held to the usual size.
  const double usual =
      std::inner_product(period_.begin(), period_.end(), period_.begin(), 0.0) / Pattern::kPeriod;
  const std::size_t stretch_bytes = kStretch * element_bytes(type_);
  Deviation deviation;
  double all_errors = 0;
  double all_sums = 0;
  for (std::size_t at = 0; at < results.size(); at += stretch_bytes) {
    const std::vector<float> values =
        values_of(type_, results.subspan(at, std::min(stretch_bytes, results.size() - at)));
    double errors = 0;
    double sums = 0;
    for (const float value : values) {
      const double sum = period_[first_element++ % Pattern::kPeriod];
      errors += (value - sum) * (value - sum);
      sums += sum * sum;
    }
    const bool is_close = errors <= bound * bound * std::max(sums, usual * kStretch);
    if (!is_close) deviation.wrong += values.size();
    all_errors += errors;
    all_sums += sums;
  }
  if (all_sums != 0) deviation.error = std::sqrt(all_errors / all_sums);
  return deviation;
}

}  // namespace riser::perf
