#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "cli/child.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/local_group.hpp"
#include "cli/survey.hpp"
#include "cli/text.hpp"
#include "collectives/shape.hpp"
#include "comm/calibration/profiles.hpp"
#include "comm/routing.hpp"
#include "topology/stored.hpp"

namespace riser::cli {
namespace {

using enum Verdict;
using Obstacles = decltype(Machine::seen_obstacles);

constexpr const char* kTryWithoutP2p =
    "Run this again with NCCL_P2P_DISABLE=1, and keep that if it helps. Send a --report with your "
    "bug report.";

/// Passes each result to the parent at once, so that a later crash loses none.
struct Reporter {
  const MessageSink& emit;

  void report(const char* kind, const nlohmann::json& value) const {
    emit(json_text(nlohmann::json{{kind, value}}));
  }
  void begin_stage(std::string_view stage) const { report("stage", stage); }
  void add_finding(const Finding& finding) const { report("finding", finding); }
};

Finding fallback_finding(const LocalGroup& group, int writer, int reader) {
  const Link link = group.link(writer, reader);
  const std::string pair = formatted("{} to {}", group.name_of(writer), group.name_of(reader));
  if (link.transport != TransportKind::host) {
    return {"paths",
            note,
            pair,
            formatted("It takes {}: {}.", name_of(link.transport), link.reason),
            "Neither p2p nor shared memory is tested.",
            "Unset RISER_TRANSPORT."};
  }
  const bool failed = group.p2p().fell_back(writer, reader);
  return {"paths",
          failed ? warning : note,
          pair,
          formatted("No p2p: {}.", link.reason),
          failed ? "Riser goes through host memory, but programs that trust the driver may hang or "
                   "corrupt data."
                 : "Traffic goes through host memory, which adds latency.",
          "See the findings on the runtime, BARs, the kernel, ACS, the IOMMU and variables."};
}

void check_paths(const Reporter& reporter, const LocalGroup& group) {
  Obstacles seen;
  int by_p2p = 0;
  bool within_the_machine = true;
  for (int writer = 0; writer < group.size(); ++writer) {
    for (int reader = 0; reader < group.size(); ++reader) {
      if (writer == reader) continue;
      const TransportKind transport = group.link(writer, reader).transport;
      if (transport == TransportKind::p2p) {
        ++by_p2p;
      } else {
        reporter.add_finding(fallback_finding(group, writer, reader));
        within_the_machine = within_the_machine && transport == TransportKind::host;
      }
      seen[group.name_of(writer)][group.name_of(reader)] =
          group.first().topology().p2p_obstacles[writer][reader];
    }
  }
  if (!within_the_machine) return;
  reporter.report("obstacles", seen);
  reporter.add_finding(
      {"paths", ok, "",
       formatted("Host memory is coherent between all cards, and {} of {} paths use p2p.", by_p2p,
                 group.size() * (group.size() - 1))});
}

Finding profile_finding(const LocalGroup& group, const Settings& settings) try {
  if (settings.algorithm || forces_network(settings)) {
    return {"profile", ok, "",
            formatted("No tuning profile is read under this {}.",
                      settings.algorithm ? "RISER_ALGO" : "RISER_TRANSPORT")};
  }
  const auto profile = read_profile(group.first().hardware());
  if (!profile) {
    const bool calibrates = group.on_cards() && cards_keep_time() && !profiles_are_off();
    return {"profile", ok, "",
            calibrates ? "Algorithms are chosen by a calibration, which the first job makes."
                       : "Algorithms are chosen by a model; `riser tune` would measure them."};
  }
  if (!fits_paths(*profile, group.p2p().pairs()))
    throw Error(ErrorCode::invalid_usage, kPathsHaveFailed);
  return {"profile", ok, "", "Algorithms are chosen by a tuning profile."};
} catch (const Error& failure) {
  return {"profile",
          warning,
          "",
          formatted("The tuning profile is ignored: {}.", failure.what()),
          "Algorithms are chosen by a model, or a quick calibration.",
          "Run `riser tune`, or delete the file."};
}

constexpr perf::TrialOptions kOnce{.iterations = 1, .warmup_iterations = 0, .check = true};
constexpr std::uint64_t kMiddlingCount = 30'011;

/// Odd counts, which reach the algorithms for the smallest, middling and large messages.
std::vector<std::uint64_t> counts_for(const LocalGroup& group) {
  std::vector<std::uint64_t> counts{3, kMiddlingCount};
  if (!group.on_cards() || !cards_are_virtual()) counts.push_back(2'000'003);
  return counts;
}

std::uint64_t wrong_in(const LocalGroup& group, Collective collective) {
  std::uint64_t wrong = 0;
  for (const std::uint64_t count : counts_for(group)) {
    const bool small = count < kMiddlingCount;
    const Call call{collective,
                    nullptr,
                    nullptr,
                    count,
                    small ? DataType::bfloat16 : DataType::float32,
                    ReduceOp::sum,
                    shape_of(collective).has_root() ? group.size() - 1 : 0};
    wrong += group.run(kOnce, [&](const perf::Trial& trial) { return trial.measure(call, small); })
                 .wrong;
  }
  return wrong;
}

std::uint64_t wrong_on_paths(const Reporter& reporter, const LocalGroup& group) {
  const std::uint64_t count = counts_for(group).back();
  std::uint64_t wrong = 0;
  for (int writer = 0; writer < group.size(); ++writer) {
    for (int reader = 0; reader < group.size(); ++reader) {
      if (writer == reader) continue;
      reporter.begin_stage(
          formatted("sendrecv from {} to {}", group.name_of(writer), group.name_of(reader)));
      const auto send = [&](const perf::Trial& trial) {
        return trial.measure_path(writer, reader, count);
      };
      wrong += group.run(kOnce, send).wrong;
    }
  }
  return wrong;
}

void check_collectives(const Reporter& reporter, const LocalGroup& group) {
  const std::string where = counted(group.size(), group.on_cards() ? "card" : "host rank");
  const auto judge = [&](std::string_view name, std::uint64_t wrong) {
    reporter.add_finding(
        wrong == 0 ? Finding{"self-test", ok, std::string(name), formatted("Right on {}.", where)}
                   : Finding{"self-test", error, std::string(name),
                             formatted("{} wrong elements on {}.", wrong, where),
                             "Programs get wrong results without an error.", kTryWithoutP2p});
  };
  for (const Collective collective : plain_collectives()) {
    reporter.begin_stage(name_of(collective));
    judge(name_of(collective), wrong_in(group, collective));
  }
  if (group.size() > 1) judge("sendrecv", wrong_on_paths(reporter, group));
  reporter.begin_stage(name_of(Collective::all_to_all_v));
  const Call uneven{Collective::all_to_all_v, nullptr, nullptr, kMiddlingCount, DataType::float32};
  const auto exchange = [&](const perf::Trial& trial) { return trial.measure_exchange(uneven); };
  judge(name_of(Collective::all_to_all_v), group.run(kOnce, exchange).wrong);
}

void run_tests(const MessageSink& emit) {
  const Reporter reporter{emit};
  // It outlives the handler, since releasing a card that has failed may hang in turn.
  std::optional<LocalGroup> group;
  try {
    const Settings settings = Settings::from_environment();
    group.emplace(LocalGroup::default_cards(settings, 2), settings);
    if (group->on_cards() && group->size() > 1) check_paths(reporter, *group);
    if (group->size() > 1) reporter.add_finding(profile_finding(*group, settings));
    check_collectives(reporter, *group);
  } catch (const std::exception&) {
    reporter.report("failure", current_error().what());
  }
  reporter.begin_stage("the release of the communicator");
}

}  // namespace

void run_self_test(Findings& findings, Machine& machine) {
  // Well beyond the group's own timeout, whose errors say more.
  constexpr double kTimeoutSeconds = 200;
  std::string stage = "start-up";
  const auto add_failure = [&](const std::string& cause) {
    findings.push_back({"self-test", error, "", formatted("It failed in {}: {}.", stage, cause),
                        "Programs will fail in the same way.",
                        formatted("Mend the other errors first. {}", kTryWithoutP2p)});
  };
  try {
    run_forked("its process", kTimeoutSeconds, run_tests, [&](const std::string& text) {
      const auto message = nlohmann::json::parse(text);
      stage = message.value("stage", stage);
      if (message.contains("finding")) findings.push_back(message.at("finding"));
      if (message.contains("obstacles")) message.at("obstacles").get_to(machine.seen_obstacles);
      if (message.contains("failure")) add_failure(message.at("failure"));
    });
  } catch (const Error& failure) {
    add_failure(failure.what());
  }
}

}  // namespace riser::cli
