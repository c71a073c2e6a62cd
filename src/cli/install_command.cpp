#include <fcntl.h>
#include <sys/file.h>

#include <iostream>
#include <sstream>

#include "base/error.hpp"
#include "base/posix.hpp"
#include "base/text.hpp"
#include "cli/child.hpp"
#include "cli/command.hpp"
#include "cli/install/elf.hpp"
#include "cli/install/pytorch.hpp"
#include "cli/install/stand_in.hpp"
#include "cli/install/swap.hpp"
#include "cli/prefix.hpp"
#include "comm/comm.hpp"
#include "hip/card.hpp"
#include "hip/kernel_module.hpp"
#include "topology/discovery.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

struct InstallOptions {
  std::string where;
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

/// By PyTorch's runtime, which honours HIP_VISIBLE_DEVICES and HSA_OVERRIDE_GFX_VERSION. It runs in
/// a child, since it may crash.
void require_kernels(const PyTorch& torch) {
  constexpr double kTimeoutSeconds = 120;
  torch.environment().use_runtime();
  const auto list_cards = [] {
    std::string cards;
    for (const int card : usable_cards())
      cards += formatted("{} {} {}\n", hip::pci_address(card), hip::architecture(card),
                         hip::runtime().version);
    return cards;
  };
  std::string cards;
  try {
    cards = result_of_forked("the HIP runtime", kTimeoutSeconds, list_cards);
  } catch (const Error& failure) {
    print_line(formatted("The runtime does not list the cards: {}", failure.what()));
  }
  if (cards.empty()) {
    for (const Part* card : Discovery::here().cards()) {
      if (card->architecture.starts_with("gfx"))
        cards += formatted("{} {}\n", card->name, card->architecture);
    }
  }
  try {
    for (const std::string& line : lines_of(cards)) {
      std::string card;
      std::string architecture;
      int version = 0;
      std::istringstream(line) >> card >> architecture >> version;
      // A runtime that cannot be asked here may be new enough.
      require_kernels_for(card, architecture,
                          version != 0 ? version : hip::kFirstToLoadGenericTargets);
    }
  } catch (const Error& failure) {
    fail(failure.code(), "{}; nothing was changed", failure.what());
  }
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

/// For a PyTorch that has no RCCL of its own. Empty if it does not load as it is.
fs::path system_rccl(const PyTorch& torch, const fs::path& importer) try {
  const auto copies = torch.loaded_rccl(importer);
  return copies.empty() ? fs::path() : *copies.begin();
} catch (const Error&) {
  return {};
}

fs::path added_name(const PyTorch& torch) { return torch.folder() / "lib/librccl.so.1"; }

/// An added Riser hides the system's RCCL, whose needs may have changed since. Gives its bytes.
std::string withdraw_added(const PyTorch& torch) {
  const fs::path added = added_name(torch);
  std::string bytes(was_added(added) ? MappedFile(added).bytes() : "");
  for (const fs::path& name : torch.edited_names()) swap_out(name);
  if (!bytes.empty()) swap_out(added);
  return bytes;
}

struct Replacement {
  fs::path name;
  std::string bytes;
  std::optional<fs::path> twin = {};
};

std::vector<Replacement> plan_install(const PyTorch& torch, const fs::path& importer,
                                      std::string_view riser) {
  std::vector<Replacement> plan;
  for (const fs::path& name : torch.rccl_names()) {
    if (!fs::exists(fs::symlink_status(name))) continue;
    // Hard links stay so, or a process that opens two of the names would get two libraries.
    const auto twin = std::ranges::find_if(plan, [&](const Replacement& other) {
      std::error_code dangling;
      return fs::equivalent(original_of(name), original_of(other.name), dangling);
    });
    plan.push_back(twin != plan.end()
                       ? Replacement{name, twin->bytes, twin->name}
                       : Replacement{name, stand_in_for(original_of(name), riser, false)});
  }
  if (!plan.empty()) return plan;
  const fs::path added = added_name(torch);
  plan.push_back({added, stand_in_for(system_rccl(torch, importer), riser, true)});
  // LD_LIBRARY_PATH would lead to the system's RCCL, unless a path has loaded Riser first.
  const fs::path first = torch.first_library(importer);
  const Needs needs{{"$ORIGIN" / added.lexically_relative(first.parent_path())}};
  plan.push_back(
      {first, with_needs(MappedFile(original_of(first)).bytes(), first.string(), needs)});
  return plan;
}

void install(const PyTorch& torch, const fs::path& importer, std::string_view riser) {
  std::vector<fs::path> swapped;  // The last comes first, since it may need the others.
  try {
    const std::string earlier = withdraw_added(torch);
    for (const auto& [name, bytes, twin] : plan_install(torch, importer, riser)) {
      if (!is_swapped(name) || original_of(name) != name) swapped.insert(swapped.begin(), name);
      const std::string done = swap_in(name, bytes, twin);
      print_line(done.empty() || bytes == earlier ? name.string() + " is up to date" : done);
    }
    require_loaded(torch, importer);
  } catch (const std::exception&) {
    const Error cause = current_error();
    undo(swapped);
    fail(
        cause.code(),
        "{}. Riser is not in use. Look at the folder's permissions and at LD_PRELOAD, or start the "
        "program with `riser run --`",
        cause.what());
  }
}

int run_install(const InstallOptions& options) {
  const PyTorch torch(options.where);
  print_line(formatted("PyTorch is in {}", torch.folder().string()));
  const Descriptor lock(open(torch.folder().c_str(), O_RDONLY | O_CLOEXEC), "open that folder");
  flock(lock.get(), LOCK_EX);  // Where a file system has no locks, each step is still atomic.
  if (!options.check) share_originals(torch.rccl_names());
  if (options.undo) {
    const bool was_edited = undo(torch.edited_names());
    if (!undo(torch.rccl_names()) && !was_edited) print_line("Riser is not installed there.");
    return EXIT_SUCCESS;
  }
  const MappedFile riser(installed_file("lib/riser/rccl/librccl.so.1"));
  const PyTorch::Imports imports = torch.rccl_imports();
  require_served(imports, riser.bytes());
  if (options.check) {
    require_loaded(torch, imports.importer);
  } else {
    require_kernels(torch);
    install(torch, imports.importer, riser.bytes());
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command add_install(CLI::App& app) {
  const auto options = std::make_shared<InstallOptions>();
  CLI::App* command = app.add_subcommand("install", "Put Riser in place of a PyTorch's RCCL");
  command->add_option("where", options->where,
                      "A Python, an environment, site-packages or the torch folder (default: the "
                      "active environment)");
  CLI::Option* undo = command->add_flag("--undo", options->undo, "Put the original back");
  command->add_flag("--check", options->check, "Change nothing; succeed if PyTorch loads Riser")
      ->excludes(undo);
  return {command, [options] { return run_install(*options); }};
}

}  // namespace riser::cli
