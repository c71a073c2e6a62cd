#include "cli/status.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/vocabulary.hpp"
#include "topology/system_files.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> process_folders(const std::vector<int>& processes) {
  std::vector<fs::path> folders;
  for (const int process : processes) {
    const fs::path& folder = folders.emplace_back(formatted("/proc/{}", process));
    if (access((folder / "fd").c_str(), R_OK) != 0)
      fail_with_errno(formatted("look into process {}", process));
  }
  if (!processes.empty()) return folders;
  for (const fs::path& entry : entries_of("/proc")) {
    if (entry.filename().string().find_first_not_of("0123456789") == std::string::npos)
      folders.push_back(entry);
  }
  return folders;
}

/// From a copy, which the job can neither change nor cut short meanwhile.
JobReport read_table(const Descriptor& file, std::size_t bytes, std::uint32_t calls) {
  const Mapping copy =
      Mapping::anonymous(std::clamp<std::size_t>(bytes, 1, StatusTable::bytes(kMaxRanks)));
  const ssize_t got = pread(file.get(), copy.data(), copy.size(), 0);
  if (got < 0) fail_with_errno("read its records");
  return report_on(StatusTable({copy.data(), static_cast<std::size_t>(got)}), calls);
}

std::string describe_rank(const RankReport& rank) {
  if (rank.state == "absent") return formatted("  rank {}: has not joined\n", rank.rank);
  std::string text = formatted("  rank {}: {} (process {}{}{})\n", rank.rank, rank.state, rank.pid,
                               rank.node ? " on " + *rank.node : "",
                               rank.device.empty() ? "" : ", " + rank.device);
  for (const RankReport::Recent& call : rank.calls)
    text += formatted("    {:<9} {}\n", call.finished ? "finished" : "started", call.call);
  for (const RankReport::Wait& wait : rank.waits) {
    std::vector<std::string> names;
    names.reserve(wait.ranks.size());
    for (const int peer : wait.ranks) names.push_back(formatted("rank {}", peer));
    text += formatted("    waits     for {} in {}\n    because   {}\n", join(names, ", "), wait.in,
                      wait.cause);
  }
  if (rank.problem) text += formatted("    problem   {}\n", *rank.problem);
  return text;
}

using Json = nlohmann::ordered_json;

Json or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

Json rank_as_json(const RankReport& rank) {
  Json calls = Json::array();
  for (const RankReport::Recent& call : rank.calls)
    calls.push_back({{"call", call.call}, {"finished", call.finished}});
  Json waits = Json::array();
  for (const RankReport::Wait& wait : rank.waits)
    waits.push_back({{"in", wait.in}, {"ranks", wait.ranks}, {"cause", wait.cause}});
  return {{"rank", rank.rank},
          {"state", rank.state},
          {"pid", rank.pid},
          {"device", rank.device},
          {"machine", or_null(rank.node)},
          {"problem", or_null(rank.problem)},
          {"calls", calls},
          {"waits", waits}};
}

}  // namespace

std::vector<JobReport> find_jobs(const std::vector<int>& processes, std::uint32_t calls) {
  const std::string wanted = formatted("/memfd:{} (deleted)", StatusTable::kFileName);
  std::set<ino_t> seen;
  std::vector<JobReport> jobs;
  for (const fs::path& process : process_folders(processes)) {
    for (const fs::path& link : entries_of(process / "fd")) {
      if (std::error_code error; fs::read_symlink(link, error) != wanted) continue;
      const int result = open(link.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
      if (result < 0) continue;
      const Descriptor file(result, "open a job's records");
      struct stat status{};
      if (fstat(result, &status) != 0 || !S_ISREG(status.st_mode) ||
          !seen.insert(status.st_ino).second)
        continue;
      try {
        jobs.push_back(read_table(file, status.st_size, calls));
      } catch (const Error& error) {
        log(LogLevel::warn, "process {} is left out: {}", process.filename().string(),
            error.what());
      }
    }
  }
  return jobs;
}

std::string status_as_text(const std::vector<JobReport>& jobs) {
  std::vector<std::string> blocks;
  for (const JobReport& job : jobs) {
    std::string text = formatted("Communicator{} of {} rank{}\n",
                                 job.name.empty() ? "" : formatted(" \"{}\"", job.name),
                                 job.ranks.size(), job.ranks.size() == 1 ? "" : "s");
    if (job.problem) text += formatted("  cannot start: {}\n", *job.problem);
    for (const RankReport& rank : job.ranks) text += describe_rank(rank);
    blocks.push_back(std::move(text));
  }
  return jobs.empty() ? "No communicator of Riser's was found.\n" : join(blocks, "\n");
}

std::string status_as_json(const std::vector<JobReport>& jobs) {
  Json communicators = Json::array();
  for (const JobReport& job : jobs) {
    Json ranks = Json::array();
    for (const RankReport& rank : job.ranks) ranks.push_back(rank_as_json(rank));
    communicators.push_back(
        {{"name", job.name}, {"problem", or_null(job.problem)}, {"ranks", ranks}});
  }
  return Json{{"communicators", communicators}}.dump(2) + "\n";
}

}  // namespace riser::cli
