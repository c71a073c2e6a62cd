// Some boards freeze when one card writes to another. A file that is on the disk while that is
// tried, and that names an earlier boot, shows that the machine went down meanwhile.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace riser {

/// Holds that file, of which each set of cards has one. It does nothing where the cache cannot be
/// written. Virtual cards have files of their own.
class FreezeMark {
 public:
  /// Writing it waits for the disk, which a test that has passed since the boot can spare.
  enum class When : std::uint8_t { always, once_in_a_boot };

  FreezeMark(std::string_view cards, bool are_virtual, When when);
  FreezeMark(const FreezeMark&) = delete;
  FreezeMark& operator=(const FreezeMark&) = delete;
  ~FreezeMark();

 private:
  std::optional<std::filesystem::path> file_;
};

/// What happened and how to try again, if this machine has such a file from an earlier boot.
std::optional<std::string> remembered_freeze(bool are_virtual);

}  // namespace riser
