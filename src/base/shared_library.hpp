#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace riser {

/// A library bound at run time. It stays loaded, since runtimes leave threads behind.
class SharedLibrary {
 public:
  /// Nothing if there is no such file. One that does not load is an error, in the loader's words.
  static std::optional<SharedLibrary> open(const std::string& name);
  /// A library that the process has already loaded, whose file name starts with `stem`.
  static std::optional<SharedLibrary> find_loaded(std::string_view stem);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has(const char* symbol) const;

  /// Points `function` at a symbol, or fails naming it.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_;
  std::string name_;
};

}  // namespace riser
