#include <fcntl.h>
#include <sys/file.h>

#include <iostream>

#include "base/error.hpp"
#include "base/posix.hpp"
#include "cli/command.hpp"
#include "cli/install/elf.hpp"
#include "cli/install/pytorch.hpp"
#include "cli/install/swap.hpp"
#include "cli/prefix.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

struct InstallOptions {
  std::string where = "python3";
  bool undo = false;
  bool check = false;
};

/// Gives whether there was anything to print.
bool print_line(const std::string& line) {
  if (!line.empty()) std::cout << line << '\n' << std::flush;
  return !line.empty();
}

void require_served(const PyTorch::Imports& imports, std::string_view riser) {
  std::set<std::string> missing = imports.symbols;
  const auto ours = dynamic_symbols(riser, "Riser's librccl.so.1").value_or(DynamicSymbols{});
  for (const std::string_view symbol : ours.exported) missing.erase(std::string(symbol));
  if (!missing.empty()) {
    fail(ErrorCode::invalid_usage,
         "this PyTorch imports {}, which Riser " RISER_VERSION " lacks; nothing was changed",
         join(missing, ", "));
  }
  print_line(
      formatted("Riser serves all {} symbols that it imports from RCCL.", imports.symbols.size()));
}

void require_loaded(const PyTorch& torch, const fs::path& importer) {
  const auto copies = torch.loaded_rccl(importer);
  if (copies.empty()) fail(ErrorCode::invalid_usage, "PyTorch finds no RCCL to load");
  for (const fs::path& copy : copies) {
    if (!is_riser(copy))
      fail(ErrorCode::invalid_usage, "PyTorch loads {}, which is not Riser", copy.string());
    print_line(formatted("PyTorch loads Riser from {}", copy.string()));
  }
}

bool undo(const std::vector<fs::path>& names) {
  bool changed = false;
  for (const fs::path& name : names) changed = print_line(swap_out(name)) || changed;
  return changed;
}

void install(const PyTorch& torch, const PyTorch::Imports& imports, std::string_view riser) {
  std::vector<fs::path> names = torch.rccl_names();
  std::erase_if(names, [](const fs::path& name) { return !fs::exists(fs::symlink_status(name)); });
  // A PyTorch that uses the system's RCCL looks in its own folder first.
  if (names.empty()) names.push_back(torch.folder() / "lib/librccl.so.1");
  std::vector<fs::path> swapped;
  try {
    for (const fs::path& name : names) {
      if (!is_riser(name)) swapped.push_back(name);
      if (!print_line(swap_in(name, riser)))
        print_line(formatted("{} is up to date", name.string()));
    }
    require_loaded(torch, imports.importer);
  } catch (const std::exception&) {
    const Error cause = current_error();
    undo(swapped);
    fail(cause.code(),
         "{}. Riser is not in use. Look at the folder's permissions, LD_PRELOAD and "
         "LD_LIBRARY_PATH, or run with LD_PRELOAD={}",
         cause.what(), installed_file("lib/riser/rccl/librccl.so.1").string());
  }
}

int run_install(const InstallOptions& options) {
  const PyTorch torch(options.where);
  print_line(formatted("PyTorch is in {}", torch.folder().string()));
  const Descriptor lock(open(torch.folder().c_str(), O_RDONLY | O_CLOEXEC), "open that folder");
  flock(lock.get(), LOCK_EX);  // Where a file system has no locks, each step is still atomic.
  if (options.undo) {
    if (!undo(torch.rccl_names())) print_line("Riser is not installed there.");
    return EXIT_SUCCESS;
  }
  const MappedFile riser(installed_file("lib/riser/rccl/librccl.so.1"));
  const PyTorch::Imports imports = torch.rccl_imports();
  require_served(imports, riser.bytes());
  if (options.check) {
    require_loaded(torch, imports.importer);
  } else {
    install(torch, imports, riser.bytes());
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command add_install(CLI::App& app) {
  const auto options = std::make_shared<InstallOptions>();
  CLI::App* command = app.add_subcommand("install", "Put Riser in place of a PyTorch's RCCL");
  command->add_option("where", options->where,
                      "A Python, an environment, site-packages or the torch folder (default: the "
                      "python3 on PATH)");
  CLI::Option* undo = command->add_flag("--undo", options->undo, "Put the original back");
  command->add_flag("--check", options->check, "Change nothing; succeed if PyTorch loads Riser")
      ->excludes(undo);
  return {command, [options] { return run_install(*options); }};
}

}  // namespace riser::cli
