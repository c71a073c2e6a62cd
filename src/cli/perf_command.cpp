#include <unistd.h>

#include "base/error.hpp"
#include "cli/command.hpp"
#include "cli/prefix.hpp"

namespace riser::cli {

Command add_perf(CLI::App& app, char** arguments) {
  return {app.add_subcommand("perf", "Time a collective; this runs riser-perf"),
          [arguments]() -> int {
            std::string program = installed_file("bin/riser-perf");
            std::vector words{program.data()};
            for (char** word = arguments; words.back() != nullptr; ++word) words.push_back(*word);
            execv(program.c_str(), words.data());
            fail_with_errno("run " + program);
          }};
}

}  // namespace riser::cli
