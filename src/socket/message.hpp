// The codec of all that ranks tell each other outside their queues: values, one after the other.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "base/error.hpp"
#include "status/status_table.hpp"

namespace riser {

template <class T>
concept WithoutPadding = std::has_unique_object_representations_v<T>;

/// A structure that lists its members as `static auto fields(auto& self) { return std::tie(...);
/// }`.
template <class T>
concept WithFields = requires(T& value) { T::fields(value); };

/// It takes numbers, values without padding, strings, optionals, vectors, maps, and structures
/// WithFields.
class MessageWriter {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (WithFields<T>) {
      std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(value));
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      put(static_cast<std::uint32_t>(std::string_view(value).size()));
      bytes_.append(value);
    } else if constexpr (WithoutPadding<T> || std::is_floating_point_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.second; }) {
      put(value.first);
      put(value.second);
    } else {
      put(static_cast<std::uint32_t>(value.size()));
      for (const auto& element : value) put(element);
    }
  }

  /// Only as much as a SharedError holds.
  void put_text(std::string_view text) { put(text.substr(0, SharedError::kTextBytes)); }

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

  template <class T>
  T take() {
    T value{};
    if constexpr (WithFields<T>) {
      std::apply([this]<class... Field>(Field&... field) { ((field = this->take<Field>()), ...); },
                 T::fields(value));
    } else if constexpr (requires { value.has_value(); }) {
      if (take<bool>()) value = take<typename T::value_type>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = take_bytes(take<std::uint32_t>());
    } else if constexpr (std::is_same_v<T, bool>) {
      value = take<std::uint8_t>() != 0;
    } else if constexpr (WithoutPadding<T> || std::is_floating_point_v<T>) {
      take_bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto count = take<std::uint32_t>(); count > 0; --count) {
        auto& mapped = value[take<typename T::key_type>()];
        mapped = take<typename T::mapped_type>();
      }
    } else {
      for (auto count = take<std::uint32_t>(); count > 0; --count)
        value.push_back(take<typename T::value_type>());
    }
    return value;
  }

  /// A count or an index, which was put as 16 bits.
  int take_below(std::size_t limit) {
    const auto number = take<std::uint16_t>();
    if (number >= limit) refuse();
    return number;
  }

  std::string take_text() { return printable(take<std::string>()); }

  std::optional<Error> take_error() {
    const auto code = take<std::uint8_t>();
    if (code == 0) return std::nullopt;
    return Error(error_code_of(code), take_text());
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }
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

template <class... Values>
std::string encode(const Values&... values) {
  MessageWriter message;
  (message.put(values), ...);
  return message.bytes();
}

/// Throws unless the bytes are one T, and no more.
template <class T>
T decode(std::string_view bytes) {
  MessageReader message(bytes);
  T value = message.take<T>();
  if (!message.at_end()) MessageReader::refuse();
  return value;
}

}  // namespace riser
