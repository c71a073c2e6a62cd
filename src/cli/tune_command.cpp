#include <unistd.h>

#include <iostream>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/command.hpp"
#include "cli/survey.hpp"
#include "cli/text.hpp"
#include "cli/topo/view.hpp"
#include "cli/tune/tuner.hpp"
#include "comm/routing.hpp"

namespace riser::cli {
namespace {

struct TuneOptions {
  std::optional<int> ranks;
  std::uint64_t max_bytes = 0;
  bool json = false;
};

/// One line of a terminal, which is cleared at the end. Elsewhere it prints nothing.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (visible_) std::cerr << "\r\033[K";
  }

  void show(double share, const std::string& next) const {
    constexpr int kWidth = 30;
    const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
    if (visible_)
      std::cerr << formatted("\r[{:.<{}}] {:3.0f}% {}\033[K", bar, kWidth, 100 * share, next);
  }

 private:
  bool visible_ = isatty(STDERR_FILENO) != 0;
};

LocalGroup::Cards cards_for(const TuneOptions& options, const Settings& settings) {
  LocalGroup::Cards cards = LocalGroup::default_cards(settings, options.ranks.value_or(2));
  if (std::ssize(cards) < options.ranks.value_or(2)) {
    fail(ErrorCode::invalid_usage,
         "tuning needs {} cards, but the runtime shows {}; RISER_DEVICE=host tunes host ranks",
         options.ranks.value_or(2), cards.size());
  }
  if (options.ranks) cards.resize(*options.ranks);
  return cards;
}

void store(const Profile& profile, const Settings& settings) {
  if (forces_network(settings)) {
    std::cerr << formatted("Nothing is stored: no profile is read where ranks use {}.\n",
                           name_of(*settings.transport));
    return;
  }
  const auto file = profile_file(profile.hardware);
  if (!file) {
    std::cerr << "Nothing is stored: RISER_PROFILE is none, or there is no HOME.\n";
    return;
  }
  std::error_code left_to_the_write;
  std::filesystem::create_directories(file->parent_path(), left_to_the_write);
  // Through a link too, the file is replaced in one step.
  const auto target = std::filesystem::canonical(*file, left_to_the_write);
  write_output(target.empty() ? *file : target, profile_text(profile));
  std::cerr << formatted("Stored in {}\n", file->string());
}

int run_tune(const TuneOptions& options) {
  const Settings settings = Settings::from_environment();
  const LocalGroup::Cards cards = cards_for(options, settings);
  const bool emulated = cards.front() && cards_are_virtual();
  const std::uint64_t max_bytes = options.max_bytes != 0 ? options.max_bytes
                                  : emulated             ? 16 << 10
                                                         : 16 << 20;
  const Profile profile = [&] {
    const ProgressBar bar;
    return measure_profile(cards, settings, max_bytes,
                           [&](double share, const std::string& next) { bar.show(share, next); });
  }();
  if (options.json) {
    std::cout << profile_text(profile);
  } else {
    std::cout << formatted(
        "Measured on {}{}\n\nGB/s at {}, from the row to the column\n{}{}\nAlgorithms by the size "
        "of one rank's block\n{}",
        counted(cards.size(), emulated        ? "virtual card"
                              : cards.front() ? "card"
                                              : "host rank"),
        emulated ? ", whose times say nothing about real ones" : "", size_text(max_bytes),
        paths_text(profile, cards.size()),
        profile.prefers_host ? "\nWhen all cards send at once, host memory is faster than p2p.\n"
                             : "",
        preferences_text(profile.preferences, profile.copy_engine_from_bytes));
  }
  std::cout.flush();
  store(profile, settings);
  return EXIT_SUCCESS;
}

}  // namespace

Command add_tune(CLI::App& app) {
  const auto options = std::make_shared<TuneOptions>();
  CLI::App* command =
      app.add_subcommand("tune", "Measure paths and algorithms, and store a profile");
  command
      ->add_option("--ranks", options->ranks,
                   "Only the first cards, or so many host ranks (default: all cards, or 2)")
      ->check(CLI::Range(2, kMaxRanks));
  command
      ->add_option("-e,--maxbytes", options->max_bytes,
                   "The largest buffer (default 16M, or 16K on virtual cards)")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::uint64_t{1} << 10, std::uint64_t{1} << 30).description(""))
      ->type_name("SIZE");
  command->add_flag("--json", options->json, "Print the profile in place of the tables");
  return {command, [options] { return run_tune(*options); }};
}

}  // namespace riser::cli
