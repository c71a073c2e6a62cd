#include "transports/p2p/path_prover.hpp"

#include <algorithm>
#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "base/threads.hpp"
#include "hip/card.hpp"
#include "ras/watchdog.hpp"
#include "transports/host/sharing.hpp"
#include "transports/p2p/read_test.hpp"

namespace riser {
namespace {

using ccnuma::PathArea;
using ccnuma::PathControl;
using ccnuma::PathEnd;
using ccnuma::PathFinding;

/// Kernels start together, so this is only reached when host memory itself fails, or when a process
/// is frozen just then. For the sake of that one, a test without an answer is run again.
constexpr double kTimeoutSeconds = 20;
constexpr double kWaitSeconds = 0.002;

/// What a card's VRAM receives from all its writers together, at least. A reordering is a trait of
/// the receiver, and may be rare.
constexpr std::uint64_t kVramMessages = 512;
constexpr double kVramSeconds = 0.02;
/// Host memory has no buffer that could reorder.
constexpr std::uint64_t kHostMessages = 16;

std::string explain(PathFinding finding) {
  switch (finding) {
    case PathFinding::ok:
      return {};
    case PathFinding::no_answer:
      return "the path test failed: the kernels never saw each other's signals";
    case PathFinding::bad_read:
      return "the path test failed: remote reads gave stale or wrong data";
    case PathFinding::bad_write:
      return "the path test failed: written data arrived stale or corrupt";
    default:
      return "the path test failed: writes never became visible (lost, or the memory is cached)";
  }
}

/// A card that is alone in its node is tested against the CPU, as its proxy will use that memory.
std::size_t paths_in(const std::vector<int>& node) {
  return std::max<std::size_t>(1, node.size() - 1);
}

/// The CPU's part, opposite ReadTester::read().
PathFinding write_from_cpu(PathArea& area, PathControl& control, std::uint64_t first_round,
                           const std::function<bool()>& gives_up) {
  const std::uint64_t last = first_round + ccnuma::path_test::ReadTester::kRounds;
  bool misread = false;
  for (std::uint64_t round = first_round; round < last; ++round) {
    for (; observe(control.ready) < round;
         std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      if (gives_up()) return PathFinding::no_answer;
    }
    if (observe(control.ready) == last) break;
    for (std::uint32_t i = 0; i < PathArea::kPacks; ++i) {
      const device::Pack errors = area.read[i] ^ ccnuma::path_pattern(~round, i);
      misread = misread || (errors[0] | errors[1] | errors[2] | errors[3]) != 0;
      area.written[i] = ccnuma::path_pattern(round, i);
    }
    publish(area.flag, round);
    publish(control.sent, round);
  }
  return misread ? PathFinding::bad_write : PathFinding::ok;
}

}  // namespace

std::size_t PathProver::area_bytes(int ranks) { return ranks * sizeof(PathArea); }

double PathProver::limit_seconds(double timeout_seconds) {
  return timeout_seconds > 0 ? std::min(timeout_seconds / 2, kTimeoutSeconds) : kTimeoutSeconds;
}

PathProver::PathProver(const Setup& setup)
    : bootstrap_(setup.bootstrap),
      watchdog_(*setup.watchdog),
      peers_(setup.peers),
      topology_(setup.topology),
      nodes_(setup.peers.nodes()),
      node_(setup.peers.node_of(bootstrap_.rank())),
      kernels_(*setup.kernels),
      stream_(setup.stream),
      timeout_seconds_(limit_seconds(setup.settings.timeout_seconds)),
      journal_(setup.card_journal) {
  const std::size_t bytes =
      area_bytes(static_cast<int>(node_.size())) + node_.size() * sizeof(PathControl);
  host_windows_ = share_host_windows(
      bootstrap_, {node_.begin(), node_.end()}, [&](int) { return bytes; }, true);

  const auto memory_of = [&](int reader) {
    return Memory{host_windows_.at(reader).address(), nullptr};
  };
  for (const Test which : {Test::reads, Test::queues}) {
    const auto wanted = [&](int writer, int reader) {
      return which == Test::reads || writer != reader;
    };
    for (const auto& [pair, findings] : test(which, TransportKind::host, memory_of, wanted)) {
      if (findings.worst() == PathFinding::ok) continue;
      fail(ErrorCode::system, "even host memory is not coherent from rank {} to {}; {}", pair.first,
           pair.second == pair.first ? "its CPU" : formatted("rank {}", pair.second),
           explain(findings.worst()));
    }
  }
}

PathProver::Verdict PathProver::test_p2p(const std::map<int, PeerWindow>& windows,
                                         const PairFilter& wanted) {
  const int ranks = bootstrap_.size();
  Verdict verdict{Flaws(ranks, std::vector<std::string>(ranks)), {}, {}};
  const auto registers = bootstrap_.gather_results([&] {
    std::string has_register(ranks, 0);
    for (const auto& [owner, window] : windows)
      has_register[owner] = static_cast<char>(window.hdp_flush() != nullptr);
    return has_register;
  });
  const auto can_flush = [&](int writer, int reader) {
    return wanted(writer, reader) && registers[writer].at(reader) != 0;
  };
  const auto is_bridged = [&](const Pair& pair) { return topology_.bridges.contains(pair); };
  const auto flushed = [&](int reader) {
    return Memory{windows.at(reader).address(), windows.at(reader).hdp_flush()};
  };
  const auto unflushed = [&](int reader) { return Memory{windows.at(reader).address(), nullptr}; };

  // This also tells of cached memory, which queues might limp through. Wrong data counts only if it
  // was flushed and read back.
  for (const auto& [pair, findings] : test(Test::reads, TransportKind::p2p, flushed, wanted)) {
    const bool is_strict = (is_bridged(pair) || can_flush(pair.first, pair.second)) &&
                           findings.by_writer == PathFinding::ok;
    if (!is_strict || findings.by_reader != PathFinding::ok)
      verdict.unfit_for_regions.insert(pair.second);
    if (is_strict || findings.by_reader == PathFinding::no_flag)
      verdict.flaws[pair.first][pair.second] = explain(findings.by_reader);
  }

  const auto is_left = [&](int writer, int reader) {
    return wanted(writer, reader) && verdict.flaws[writer][reader].empty();
  };
  std::map<Pair, Findings> outcomes = test(Test::queues, TransportKind::p2p, unflushed, is_left);
  for (const auto& [pair, findings] : outcomes) {
    // A test that passes is no proof against a known fault.
    const bool reorders =
        findings.by_reader == PathFinding::bad_write || peers_[pair.second].reorders_in_hdp;
    if (reorders && !is_bridged(pair)) verdict.need_flush.insert(pair.second);
  }
  // One writer's wrong data shows that the receiver may reorder any writer's.
  for (auto& [pair, findings] : outcomes) {
    if (verdict.need_flush.contains(pair.second) && !is_bridged(pair))
      findings.by_reader = std::max(findings.by_reader, PathFinding::bad_write);
  }
  // No flush would save a lost LL word or credit.
  const auto again = [&](int writer, int reader) {
    return is_left(writer, reader) && can_flush(writer, reader) &&
           outcomes.at({writer, reader}).by_reader == PathFinding::bad_write &&
           !is_bridged({writer, reader});
  };
  for (const auto& [pair, findings] : test(Test::queues, TransportKind::p2p, flushed, again))
    outcomes[pair] = findings;

  for (const auto& [pair, findings] : outcomes) {
    const auto [writer, reader] = pair;
    const bool lacks_flush =
        verdict.need_flush.contains(reader) && !is_bridged(pair) && !can_flush(writer, reader);
    verdict.flaws[writer][reader] =
        (lacks_flush && peers_[reader].reorders_in_hdp ? "the receiving card may reorder writes"
                                                       : explain(findings.worst())) +
        (lacks_flush ? ", and the sender has no HDP flush register to prevent that" : "");
  }
  return verdict;
}

std::map<PathProver::Pair, PathProver::Findings> PathProver::test(Test which, TransportKind home,
                                                                  const MemoryOf& memory_of,
                                                                  const PairFilter& wanted) {
  std::map<Pair, Findings> paths;
  const auto for_each_path = [&](auto visit) {
    for (const std::vector<int>& node : nodes_) {
      for (std::size_t index = 0; index < node.size(); ++index) {
        for (std::size_t turn = 0; turn < paths_in(node); ++turn) {
          const Pair pair{node[index], node[(index + turn + 1) % node.size()]};
          if (wanted(pair.first, pair.second)) visit(pair, turn, paths_in(node) + turn);
        }
      }
    }
  };
  for_each_path([&](const Pair& pair, std::size_t, std::size_t) { paths[pair] = {}; });
  if (paths.empty()) return paths;

  std::vector<std::string> findings = attempt(which, home, memory_of, wanted);
  if (join(findings, "").find(static_cast<char>(PathFinding::no_answer)) != std::string::npos)
    findings = attempt(which, home, memory_of, wanted);
  for_each_path([&](const Pair& pair, std::size_t writing_end, std::size_t reading_end) {
    paths[pair] = {static_cast<PathFinding>(findings[pair.first].at(writing_end)),
                   static_cast<PathFinding>(findings[pair.second].at(reading_end))};
  });
  return paths;
}

/// Every rank writes to r + 1 first, while that rank reads from r, and so on.
std::vector<PathEnd> PathProver::own_ends(const MemoryOf& memory_of,
                                          const PairFilter& wanted) const {
  // Here ranks are numbered within the node.
  const auto rank = static_cast<int>(std::ranges::find(node_, bootstrap_.rank()) - node_.begin());
  const auto ranks = static_cast<int>(node_.size());
  const auto end_of = [&](int writer, int reader) -> PathEnd {
    if (!wanted(node_[writer], node_[reader])) return {};
    const Memory memory = memory_of(node_[reader]);
    PathArea* area = reinterpret_cast<PathArea*>(memory.areas) + writer;
    PathControl* control = reinterpret_cast<PathControl*>(
                               host_windows_.at(node_[reader]).address() + area_bytes(ranks)) +
                           writer;
    return {area,
            control,
            memory.hdp_flush,
            topology_.bridges.count({node_[writer], node_[reader]}),
            static_cast<std::uint64_t>(PathFinding::no_answer),
            {.slots = reinterpret_cast<std::byte*>(area) + offsetof(PathArea, slots),
             .credits = &control->credit,
             .hdp_flush = memory.hdp_flush,
             .readers = 1,
             .slot_bytes = PathArea::kSlotBytes,
             .position = first_number_,
             .credit = first_number_}};
  };
  std::vector<PathEnd> ends;
  const auto paths = static_cast<int>(paths_in(node_));
  for (int shift = 1; shift <= paths; ++shift)
    ends.push_back(ranks == 1 ? PathEnd{} : end_of(rank, (rank + shift) % ranks));
  for (int shift = 1; shift <= paths; ++shift)
    ends.push_back(end_of((rank + ranks - shift) % ranks, rank));
  return ends;
}

/// By rank, a finding for each of its ends.
std::vector<std::string> PathProver::attempt(Test which, TransportKind home,
                                             const MemoryOf& memory_of, const PairFilter& wanted) {
  first_number_ += ccnuma::PathTests::kRunLength;
  std::vector<PathEnd> ends = own_ends(memory_of, wanted);
  const std::size_t paths = paths_in(node_);
  const auto ticks = [](double seconds) { return hip::to_ticks(seconds, hip::current_card()); };
  const bool in_vram = home == TransportKind::p2p;
  ccnuma::PathTests tests{
      .ends = nullptr,
      .count = 0,
      // By the card's own clock: the rank's lies in host memory, which may be what is broken.
      .limits = {&journal_->stop, nullptr, ticks(timeout_seconds_)},
      .first_number = first_number_,
      .in_vram = in_vram ? 1U : 0U,
      .fewest_messages = divide_up(in_vram ? kVramMessages : kHostMessages, paths),
      .fewest_ticks = in_vram ? ticks(kVramSeconds) / paths : 0,
      .wait_ticks = ticks(kWaitSeconds)};
  hip::Function kernel =
      kernels_.function(which == Test::reads ? "riser_test_reads" : "riser_test_queues");

  const auto run = [&] {
    PathFinding on_cpu = PathFinding::ok;
    {
      // Started first, since with HIP_LAUNCH_BLOCKING a launch returns only when its kernel has.
      std::thread cpu;
      if (node_.size() == 1 && tests.count != 0 && ends.back().area != nullptr)
        cpu = start_thread("riser-path", [&] { on_cpu = answer_from_cpu(); });
      const auto join = [](std::thread* thread) {
        if (thread->joinable()) thread->join();
      };
      const std::unique_ptr<std::thread, decltype(join)> joining(&cpu, join);
      launch_kernel(kernel, 2, ccnuma::kPathTestThreads, &tests, stream_);
    }
    hip::copy_now(ends.data(), tests.ends, ends.size() * sizeof(PathEnd), stream_);
    ends.back().finding = std::max(ends.back().finding, static_cast<std::uint64_t>(on_cpu));
  };
  // An empty run takes the first launch's delay, and any earlier work on the card, off the clock.
  bootstrap_.all_succeed([&] {
    tests.ends = reinterpret_cast<PathEnd*>(
        tables_.emplace_back(hip::upload(std::as_bytes(std::span(ends)), stream_)).get());
    run();
  });
  tests.count = paths;
  return bootstrap_.gather_results([&] {
    run();
    std::string bytes;
    for (const PathEnd& end : ends)
      bytes += static_cast<char>(end.area != nullptr ? end.finding : 0);
    return bytes;
  });
}

PathFinding PathProver::answer_from_cpu() const {
  std::byte* window = host_windows_.at(bootstrap_.rank()).host_address();
  Timeout timeout(timeout_seconds_);
  return write_from_cpu(*reinterpret_cast<PathArea*>(window),
                        *reinterpret_cast<PathControl*>(window + area_bytes(1)), first_number_,
                        [&] { return timeout.passed() || watchdog_.failure(); });
}

}  // namespace riser
