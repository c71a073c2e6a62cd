#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "cli/child.hpp"
#include "cli/crew.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/text.hpp"
#include "comm/routing.hpp"
#include "plan/shape.hpp"
#include "topology/stored.hpp"

namespace riser::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, verdict, subject, summary, cost, remedy)

namespace {

using enum Verdict;
using Obstacles = decltype(Machine::seen_obstacles);

constexpr const char* kTryWithoutP2p =
    "Run this again with NCCL_P2P_DISABLE=1, and keep that if it helps. Send a --report with your "
    "bug report.";

Obstacles check_paths(Findings& findings, const Crew& crew) {
  const Fabric& fabric = crew.first().dispatcher().fabric();
  Obstacles seen;
  int by_p2p = 0;
  for (int writer = 0; writer < crew.size(); ++writer) {
    for (int reader = 0; reader < crew.size(); ++reader) {
      if (writer == reader) continue;
      seen[crew.name_of(writer)][crew.name_of(reader)] =
          fabric.topology().p2p_obstacles[writer][reader];
      const Link link = fabric.link(writer, reader);
      by_p2p += link.transport == Transport::p2p ? 1 : 0;
      if (link.transport == Transport::p2p) continue;
      const bool failed = fabric.fell_back(writer, reader);
      findings.push_back({"paths", failed ? warning : note,
                          formatted("{} to {}", crew.name_of(writer), crew.name_of(reader)),
                          formatted("No p2p: {}.", link.reason),
                          failed ? "Riser goes through host memory, but programs that trust the "
                                   "driver may hang or corrupt data."
                                 : "Traffic goes through host memory, which adds latency.",
                          "See the findings on BARs, the kernel, ACS and the IOMMU."});
    }
  }
  findings.push_back(
      {"paths", ok, "",
       formatted("Host memory is coherent between all cards, and {} of {} paths use p2p.", by_p2p,
                 crew.size() * (crew.size() - 1))});
  return seen;
}

Finding profile_finding(const Crew& crew) try {
  if (read_profile(crew.first().dispatcher().hardware()))
    return {"profile", ok, "", "Algorithms are chosen by a tuning profile."};
  return {"profile", ok, "", "Algorithms are chosen by a model; `riser tune` would measure them."};
} catch (const Error& failure) {
  return {"profile",
          warning,
          "",
          formatted("The tuning profile is ignored: {}.", failure.what()),
          "Algorithms are chosen by a model.",
          "Run `riser tune`, or delete the file."};
}

void check_collectives(Findings& findings, const Crew& crew) {
  // Odd counts, which reach the algorithms for the smallest, middling and large messages.
  std::vector<std::uint64_t> counts{3, 30'011};
  if (!crew.on_cards() || !cards_are_virtual()) counts.push_back(2'000'003);
  const perf::Effort effort{.iterations = 1, .warmup_iterations = 0, .check = true};
  const std::string where = counted(crew.size(), crew.on_cards() ? "card" : "host rank");
  const auto judge = [&](std::string_view name, std::uint64_t wrong) {
    findings.push_back(
        wrong == 0 ? Finding{"self-test", ok, std::string(name), formatted("Right on {}.", where)}
                   : Finding{"self-test", error, std::string(name),
                             formatted("{} wrong elements on {}.", wrong, where),
                             "Programs get wrong results without an error.", kTryWithoutP2p});
  };
  for (const Collective collective : plain_collectives()) {
    std::uint64_t wrong = 0;
    for (const std::uint64_t count : counts) {
      const bool small = count == counts.front();
      const Call call{collective,
                      nullptr,
                      nullptr,
                      count,
                      small ? DataType::bfloat16 : DataType::float32,
                      ReduceOp::sum,
                      shape_of(collective).has_root() ? crew.size() - 1 : 0};
      wrong +=
          crew.run(effort, [&](const perf::Trial& trial) { return trial.measure(call, small); })
              .wrong;
    }
    judge(name_of(collective), wrong);
  }
  if (crew.size() == 1) return;
  std::uint64_t wrong = 0;
  for (int writer = 0; writer < crew.size(); ++writer) {
    for (int reader = 0; reader < crew.size(); ++reader) {
      if (writer == reader) continue;
      wrong += crew.run(effort,
                        [&](const perf::Trial& trial) {
                          return trial.measure_path(writer, reader, counts.back());
                        })
                   .wrong;
    }
  }
  judge("sendrecv", wrong);
}

Finding failure_finding(std::string_view cause) {
  return {"self-test",
          error,
          "",
          formatted("It failed: {}.", cause),
          "Programs will fail in the same way.",
          formatted("Mend the other errors first. {}", kTryWithoutP2p)};
}

std::string run_tests() {
  Findings findings;
  Obstacles seen;
  try {
    const Settings settings = Settings::from_environment();
    const Crew crew(Crew::default_seats(settings, 2), settings);
    if (crew.on_cards() && crew.size() > 1) seen = check_paths(findings, crew);
    if (crew.size() > 1) findings.push_back(profile_finding(crew));
    check_collectives(findings, crew);
  } catch (const std::exception&) {
    findings.push_back(failure_finding(current_error().what()));
  }
  return json_text(nlohmann::json{{"findings", findings}, {"obstacles", seen}});
}

}  // namespace

SelfTest run_self_test() try {
  constexpr unsigned kPatienceSeconds = 600;
  const auto results = nlohmann::json::parse(run_aside("its process", kPatienceSeconds, run_tests));
  return {results.at("findings"), results.at("obstacles")};
} catch (const Error& failure) {
  return {{failure_finding(failure.what())}, {}};
}

}  // namespace riser::cli
