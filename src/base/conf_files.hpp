// RCCL's settings files: NCCL_CONF_FILE or else ~/.rccl.conf, and then /etc/rccl.conf.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace riser {

struct ConfFiles {
  struct Entry {
    std::string value;
    std::string file;
  };

  /// Those of this process, which reads them until it has done so without a fault.
  static const ConfFiles& get();

  /// Takes the lines of a file. As in RCCL, the first that gives a variable counts.
  void add(const std::string& bytes, const std::string& file);
  /// Fails if a setting that RCCL would obey may have been lost, and warns of what RCCL skips too.
  void require_valid() const;

  std::map<std::string, Entry, std::less<>> entries;
  /// The first file or line that RCCL could not read either,
  std::optional<std::string> skipped;
  /// and the first that it might.
  std::optional<std::string> fault;
};

/// Whether a file can give this variable. RCCL copies every line into the environment, but that is
/// unsafe in a process that has threads, so other libraries' variables are left alone.
bool is_setting(std::string_view name);

}  // namespace riser
