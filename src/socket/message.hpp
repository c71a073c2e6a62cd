// Plain values and texts, one after the other, as ranks on different nodes send them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.hpp"
#include "status/status_table.hpp"

namespace riser {

template <class T>
concept WithoutPadding = std::has_unique_object_representations_v<T>;

class MessageWriter {
 public:
  template <WithoutPadding T>
  void put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  /// Only as much as a SharedError holds.
  void put_text(std::string_view text) {
    text = text.substr(0, SharedError::kTextBytes);
    put(static_cast<std::uint16_t>(text.size()));
    bytes_.append(text);
  }

  void put_error(const std::optional<Error>& error) {
    put(static_cast<std::uint8_t>(error ? static_cast<int>(error->code()) : 0));
    if (error) put_text(error->what());
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Throws when the message does not hold what is asked for.
class MessageReader {
 public:
  explicit MessageReader(std::string_view message) : rest_(message) {}

  template <WithoutPadding T>
  T take() {
    T value{};
    take_bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  /// A count or an index, which was put as 16 bits.
  int take_below(std::size_t limit) {
    const auto number = take<std::uint16_t>();
    if (number >= limit) refuse();
    return number;
  }

  std::string take_text() { return printable(take_bytes(take<std::uint16_t>())); }

  std::optional<Error> take_error() {
    const auto code = take<std::uint8_t>();
    if (code == 0) return std::nullopt;
    return Error(error_code_of(code), take_text());
  }

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

  [[noreturn]] static void refuse() {
    fail(ErrorCode::remote, "another rank has sent a message that makes no sense");
  }

 private:
  std::string_view take_bytes(std::size_t count) {
    if (count > rest_.size()) refuse();
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  std::string_view rest_;
};

}  // namespace riser
