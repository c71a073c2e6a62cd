// Reads shared libraries without loading them.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace riser::cli {

/// A file's bytes, mapped, since PyTorch's libraries run to gigabytes.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// The names point into the image.
struct DynamicSymbols {
  std::vector<std::string_view> exported;
  std::vector<std::string_view> required;  ///< Weak references are left out.
};

/// Nothing unless `image` is a 64-bit little-endian ELF file. A damaged one is an error.
std::optional<DynamicSymbols> dynamic_symbols(std::string_view image, std::string_view name);

}  // namespace riser::cli
