#include "transports/net/verbs/options.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/nccl_variables.hpp"

namespace riser::verbs {
namespace {

bool take_prefix(std::string_view& text, char sign) {
  if (!text.starts_with(sign)) return false;
  text.remove_prefix(1);
  return true;
}

}  // namespace

PortFilter::PortFilter(std::string_view text) : text_(text) {
  inverted_ = take_prefix(text, '^');
  exact_ = take_prefix(text, '=');
  for (const std::string& field : split_list(text, ',')) {
    // NCCL allows further fields after the port, which name a rail and a plane.
    const std::string_view rest =
        std::string_view(field).substr(std::min(field.find(':'), field.size()));
    Entry entry{field.substr(0, field.size() - rest.size()), std::nullopt};
    const std::string_view digits = rest.empty() ? rest : rest.substr(1, rest.find(':', 1) - 1);
    int port = 0;
    const char* end = digits.data() + digits.size();
    if (entry.name.empty() ||
        (!digits.empty() &&
         std::from_chars(std::to_address(digits.begin()), end, port).ptr != end)) {
      warn_once("NCCL_IB_HCA",
                formatted("NCCL_IB_HCA has the entry \"{}\", but each must be a name "
                          "or name:port; so it is ignored",
                          field));
      continue;
    }
    if (!digits.empty() && port != -1) entry.port = port;
    entries_.push_back(std::move(entry));
  }
}

bool PortFilter::names(const Entry& entry, std::string_view device) const {
  return exact_ ? device == entry.name : device.starts_with(entry.name);
}

bool PortFilter::allows(std::string_view device, int port) const {
  if (entries_.empty()) return true;
  return inverted_ != std::ranges::any_of(entries_, [&](const Entry& entry) {
           return names(entry, device) && entry.port.value_or(port) == port;
         });
}

bool PortFilter::excludes(std::string_view device) const {
  if (entries_.empty()) return false;
  return inverted_ == std::ranges::any_of(entries_, [&](const Entry& entry) {
           return names(entry, device) && !(inverted_ && entry.port);
         });
}

Options Options::from_environment() {
  Options options;
  options.disabled =
      read_nccl_switch("NCCL_IB_DISABLE").value_or(false) ||
      find_choice(read_nccl_text("NCCL_NET").value_or(""), std::array{std::string_view("Socket")});
  if (options.disabled) return options;
  options.filter = PortFilter(read_nccl_text("NCCL_IB_HCA").value_or(""));
  options.gid_index = read_nccl_number("NCCL_IB_GID_INDEX", 255);
  options.traffic_class = read_nccl_number("NCCL_IB_TC", 255).value_or(options.traffic_class);
  options.service_level = read_nccl_number("NCCL_IB_SL", 15).value_or(options.service_level);
  // The fields have 3 and 5 bits. Job scripts often ask for more, and a timeout of 0 means no end.
  options.retries = std::min(read_nccl_number("NCCL_IB_RETRY_CNT").value_or(options.retries), 7);
  const int timeout = read_nccl_number("NCCL_IB_TIMEOUT").value_or(options.timeout);
  options.timeout = timeout == 0 ? 31 : std::min(timeout, 31);
  return options;
}

double Options::timeout_seconds() const {
  return std::max(5.0, std::ldexp(4.096e-6, timeout) * (retries + 1));
}

}  // namespace riser::verbs
