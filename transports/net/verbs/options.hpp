// The NCCL_IB_* variables.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace riser::verbs {

/// NCCL_IB_HCA: prefixes of names, each perhaps with ":port". A leading ^ excludes them, and a
/// leading = (after any ^) makes them whole names.
class PortFilter {
 public:
  /// Allows every port.
  PortFilter() = default;
  explicit PortFilter(std::string_view text);

  [[nodiscard]] bool allows(std::string_view device, int port) const;
  /// Whether it allows none of the device's ports, however many it has.
  [[nodiscard]] bool excludes(std::string_view device) const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Entry {
    std::string name;
    std::optional<int> port;
  };
  [[nodiscard]] bool names(const Entry& entry, std::string_view device) const;

  std::string text_;
  bool inverted_ = false;
  bool exact_ = false;
  std::vector<Entry> entries_;
};

struct Options {
  bool disabled = false;              ///< NCCL_IB_DISABLE
  PortFilter filter = {};             ///< NCCL_IB_HCA
  std::optional<int> gid_index = {};  ///< NCCL_IB_GID_INDEX
  std::uint8_t traffic_class = 0;     ///< NCCL_IB_TC
  std::uint8_t service_level = 0;     ///< NCCL_IB_SL
  std::uint8_t timeout = 16;  ///< NCCL_IB_TIMEOUT: a try takes 4.096 µs times 2 to this power.
  std::uint8_t retries = 7;   ///< NCCL_IB_RETRY_CNT

  static Options from_environment();

  /// How long a peer may owe an acknowledgement. Adapters stretch the timeout up to fourfold, and
  /// Soft-RoCE takes 7 retries to mean no end, so the wire keeps the time itself.
  [[nodiscard]] double timeout_seconds() const;
};

}  // namespace riser::verbs
