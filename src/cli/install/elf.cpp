#include "cli/install/elf.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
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

/// A section, and the strings that it refers to.
struct Table {
  Elf64_Ehdr header;
  std::size_t section;
  std::size_t strings_section;
  Image entries;
  Image strings;

  template <class Record>
  [[nodiscard]] std::vector<Record> records() const {
    std::vector<Record> all(entries.bytes.size() / sizeof(Record));
    for (std::size_t index = 0; index < all.size(); ++index)
      all[index] = entries.record<Record>(index);
    return all;
  }
};

std::optional<Table> find_table(std::string_view image, std::string_view name, Elf64_Word type) {
  if (!image.starts_with(ELFMAG)) return std::nullopt;
  const Image file{image, name};
  const auto header = file.record<Elf64_Ehdr>(0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
    return std::nullopt;
  const Image sections = file.part(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const auto section = sections.record<Elf64_Shdr>(index);
    if (section.sh_type != type) continue;
    const auto strings = sections.record<Elf64_Shdr>(section.sh_link);
    return Table{header, index, section.sh_link, file.part(section.sh_offset, section.sh_size),
                 file.part(strings.sh_offset, strings.sh_size)};
  }
  fail(ErrorCode::invalid_argument, "{} has no table of dynamic symbols", name);
}

bool is_search_path(const Elf64_Dyn& entry) {
  return entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH;
}

template <class Record>
std::string_view bytes_of(const std::vector<Record>& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record)};
}

/// Changes one record of an image in place.
template <class Record, class Change>
void edit(std::string& image, std::uint64_t offset, Change change) {
  Record record;
  std::memcpy(&record, &image[offset], sizeof record);
  change(record);
  std::memcpy(&image[offset], &record, sizeof record);
}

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
  const auto table = find_table(image, name, SHT_DYNSYM);
  if (!table) return std::nullopt;
  DynamicSymbols symbols;
  for (const Elf64_Sym& symbol : table->records<Elf64_Sym>()) {
    if (symbol.st_shndx != SHN_UNDEF) {
      symbols.exported.push_back(table->strings.text(symbol.st_name));
    } else if (symbol.st_name != 0 && ELF64_ST_BIND(symbol.st_info) != STB_WEAK) {
      symbols.required.push_back(table->strings.text(symbol.st_name));
    }
  }
  return symbols;
}

Needs needs_of(std::string_view image, std::string_view name) {
  Needs needs;
  const auto table = find_table(image, name, SHT_DYNAMIC);
  if (!table) return needs;
  for (const Elf64_Dyn& entry : table->records<Elf64_Dyn>()) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_NEEDED)
      needs.libraries.emplace_back(table->strings.text(entry.d_un.d_val));
    // The loader ignores an RPATH beside a RUNPATH.
    if (entry.d_tag == DT_RUNPATH || (entry.d_tag == DT_RPATH && needs.search_path.empty())) {
      needs.search_path = table->strings.text(entry.d_un.d_val);
      needs.is_rpath = entry.d_tag == DT_RPATH;
    }
  }
  return needs;
}

/// Nothing in the image moves. One more segment at its end holds longer copies of the program
/// headers, the dynamic section and its strings.
std::string with_needs(std::string_view image, std::string_view name, const Needs& needs) {
  const auto table = find_table(image, name, SHT_DYNAMIC);
  if (!table) fail(ErrorCode::invalid_argument, "{} is no 64-bit shared library", name);
  std::string strings(table->strings.bytes);
  std::vector<Elf64_Dyn> entries;
  const auto add = [&](Elf64_Sxword tag, const std::string& text) {
    entries.push_back({tag, {strings.size()}});
    strings.append(text).push_back('\0');
  };
  for (const std::string& library : needs.libraries) add(DT_NEEDED, library);
  if (!needs.search_path.empty()) add(needs.is_rpath ? DT_RPATH : DT_RUNPATH, needs.search_path);
  strings.append(kEditMark).push_back('\0');
  for (const Elf64_Dyn& entry : table->records<Elf64_Dyn>()) {
    if (needs.search_path.empty() || !is_search_path(entry)) entries.push_back(entry);
  }

  const Elf64_Ehdr& header = table->header;
  const Image headers =
      Image{image, name}.part(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  std::vector<Elf64_Phdr> segments(header.e_phnum + 1);
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    segments[index] = headers.record<Elf64_Phdr>(index);
    end = std::max(end, segments[index].p_vaddr + segments[index].p_memsz);
  }
  constexpr std::uint64_t kLargestPage = 1 << 16;
  const auto next_page = [](std::uint64_t place) {
    return (place / kLargestPage + 1) * kLargestPage;
  };
  const std::uint64_t offset = next_page(image.size());
  const std::uint64_t address = next_page(end);
  const std::uint64_t entries_at = bytes_of(segments).size();
  const std::uint64_t strings_at = entries_at + bytes_of(entries).size();
  const auto segment = [&](Elf64_Word type, std::uint64_t from, std::uint64_t to) {
    return Elf64_Phdr{
        type,           PF_R | PF_W, offset + from, address + from,
        address + from, to - from,   to - from,     type == PT_LOAD ? kLargestPage : 8};
  };
  segments.back() = segment(PT_LOAD, 0, strings_at + strings.size());
  for (Elf64_Phdr& each : segments) {
    if (each.p_type == PT_PHDR) each = segment(PT_PHDR, 0, entries_at);
    if (each.p_type == PT_DYNAMIC) each = segment(PT_DYNAMIC, entries_at, strings_at);
  }
  for (Elf64_Dyn& entry : entries) {
    if (entry.d_tag == DT_STRTAB) entry.d_un.d_ptr = address + strings_at;
    if (entry.d_tag == DT_STRSZ) entry.d_un.d_val = strings.size();
  }

  std::string result(image);
  result.resize(offset);
  result.append(bytes_of(segments)).append(bytes_of(entries)).append(strings);
  edit<Elf64_Ehdr>(result, 0, [&](Elf64_Ehdr& changed) {
    changed.e_phoff = offset;
    ++changed.e_phnum;
  });
  const auto move_section = [&](std::size_t index, std::uint64_t at, std::uint64_t size) {
    edit<Elf64_Shdr>(result, header.e_shoff + index * sizeof(Elf64_Shdr), [&](Elf64_Shdr& section) {
      section.sh_offset = offset + at;
      section.sh_addr = address + at;
      section.sh_size = size;
    });
  };
  move_section(table->section, entries_at, strings_at - entries_at);
  move_section(table->strings_section, strings_at, strings.size());
  return result;
}

}  // namespace riser::cli
