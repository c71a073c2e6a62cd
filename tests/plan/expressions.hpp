// What the verifier holds in place of data: expressions over the ranks' inputs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <limits>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "collectives/plan.hpp"

namespace riser::symbolic {

template <class... Args>
[[noreturn]] void flaw(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail<Args...>(ErrorCode::internal, pattern, arguments...);
}

/// Names an expression over the ranks' inputs.
using Value = std::uint32_t;
constexpr Value kNothing = std::numeric_limits<Value>::max();

/// The first values are the inputs. Each later one is the place of a reduction in a list of words:
/// twice the number of its operands, plus 1 if it finishes, and then the operands.
class Expressions {
 public:
  Expressions(int ranks, int chunks)
      : chunks_(chunks), inputs_(checked(static_cast<std::size_t>(ranks) * chunks)) {}

  [[nodiscard]] Value input(int rank, int chunk) const { return rank * chunks_ + chunk; }
  [[nodiscard]] Value rank_of(Value input) const { return input / chunks_; }

  Value reduce(std::span<const Value> operands, bool finishes) {
    if (operands.size() == 1 && !finishes) return operands[0];
    const Value result = checked(inputs_ + words_.size());
    words_.push_back(2 * operands.size() + (finishes ? 1 : 0));
    for (const Value operand : operands) {
      if (finished(operand)) flaw("a finished result is reduced again");
      words_.push_back(operand);
    }
    return result;
  }

  [[nodiscard]] bool is_input(Value value) const { return value < inputs_; }
  [[nodiscard]] bool finished(Value value) const {
    return !is_input(value) && word(value) % 2 != 0;
  }

  /// Whether they reduce the same inputs in the same order.
  [[nodiscard]] bool equal(Value first, Value second) const {
    if (first == second) return true;
    if (first < inputs_ || second < inputs_ || word(first) != word(second)) return false;
    for (Value operand = 1; operand <= word(first) / 2; ++operand) {
      if (!equal(word(first + operand), word(second + operand))) return false;
    }
    return true;
  }

  /// By ranks. Two values have one sum in either order, so the lower rank is put first.
  [[nodiscard]] std::pair<Value, std::string> order_of(Value value, bool nested = false) const {
    if (is_input(value)) return {rank_of(value), std::to_string(rank_of(value))};
    std::vector<std::pair<Value, std::string>> terms;
    const Value count = word(value) / 2;
    for (Value operand = 1; operand <= count; ++operand)
      terms.push_back(order_of(word(value + operand), true));
    if (count == 2) std::ranges::sort(terms);
    const std::string text = join(std::views::values(terms), " + ");
    return {std::ranges::min(terms).first, nested ? formatted("({})", text) : text};
  }

  /// Every input in the expression, as often as it occurs.
  [[nodiscard]] std::vector<Value> inputs_of(Value value) const {
    std::vector<Value> inputs;
    for (std::vector<Value> open{value}; !open.empty();) {
      const Value next = open.back();
      open.pop_back();
      if (next < inputs_) {
        inputs.push_back(next);
        continue;
      }
      for (Value operand = word(next) / 2; operand > 0; --operand)
        open.push_back(word(next + operand));
    }
    return inputs;
  }

 private:
  static Value checked(std::size_t value) {
    if (value >= kNothing - kMaxDirectRanks) flaw("the message is too long to verify");
    return static_cast<Value>(value);
  }

  [[nodiscard]] Value word(Value place) const { return words_[place - inputs_]; }

  Value chunks_;
  Value inputs_;
  std::deque<Value> words_;
};

}  // namespace riser::symbolic
