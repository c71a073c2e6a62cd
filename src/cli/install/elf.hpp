// Reads and extends shared libraries without loading them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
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

/// What the loader loads with a library.
struct Needs {
  std::vector<std::string> libraries;
  std::string search_path = {};
  bool is_rpath = false;  ///< Unlike a RUNPATH, it comes before LD_LIBRARY_PATH.
};

/// None for what is no such file.
Needs needs_of(std::string_view image, std::string_view name);

/// Every image from with_needs holds this text.
inline constexpr std::string_view kEditMark = "The needs of this library were extended by Riser.";

/// A library that needs these before its own. A search path takes the place of its own.
std::string with_needs(std::string_view image, std::string_view name, const Needs& needs);

}  // namespace riser::cli
