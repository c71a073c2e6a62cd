#include "cli/install/elf.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>

#include "base/error.hpp"
#include "base/posix.hpp"

namespace riser::cli {
namespace {

/// An image in which every offset is checked.
struct Image {
  std::string_view bytes;
  std::string_view name;

  [[nodiscard]] Image part(std::uint64_t offset, std::uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset) damaged();
    return {bytes.substr(offset, size), name};
  }

  template <class Record>
  [[nodiscard]] Record record(std::uint64_t index) const {
    Record value;
    part(index * sizeof value, sizeof value)
        .bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  [[nodiscard]] std::string_view text(std::uint64_t offset) const {
    const std::size_t end = bytes.find('\0', offset);
    if (end == std::string_view::npos) damaged();
    return bytes.substr(offset, end - offset);
  }

  [[noreturn]] void damaged() const {
    fail(ErrorCode::invalid_argument, "{} is truncated or damaged", name);
  }
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& file) {
  const std::string action = formatted("read {}", file.string());
  const Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC), action);
  const std::size_t size = std::filesystem::file_size(file);
  if (size == 0) return;
  const void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.get(), 0);
  if (address == MAP_FAILED) fail_with_errno(action);
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::optional<DynamicSymbols> dynamic_symbols(std::string_view image, std::string_view name) {
  if (!image.starts_with(ELFMAG)) return std::nullopt;
  const Image file{image, name};
  const auto header = file.record<Elf64_Ehdr>(0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
    return std::nullopt;
  const Image sections = file.part(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const auto section = sections.record<Elf64_Shdr>(index);
    if (section.sh_type != SHT_DYNSYM) continue;
    const auto strings = sections.record<Elf64_Shdr>(section.sh_link);
    const Image names = file.part(strings.sh_offset, strings.sh_size);
    const Image table = file.part(section.sh_offset, section.sh_size);
    DynamicSymbols symbols;
    for (std::size_t entry = 1; entry < section.sh_size / sizeof(Elf64_Sym); ++entry) {
      const auto symbol = table.record<Elf64_Sym>(entry);
      if (symbol.st_shndx != SHN_UNDEF) {
        symbols.exported.push_back(names.text(symbol.st_name));
      } else if (ELF64_ST_BIND(symbol.st_info) != STB_WEAK) {
        symbols.required.push_back(names.text(symbol.st_name));
      }
    }
    return symbols;
  }
  fail(ErrorCode::invalid_argument, "{} has no table of dynamic symbols", name);
}

}  // namespace riser::cli
