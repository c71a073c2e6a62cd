#include <algorithm>
#include <functional>
#include <map>

#include "base/format.hpp"
#include "cli/text.hpp"
#include "cli/topo/view.hpp"

namespace riser::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

struct Drawing {
  std::function<std::vector<int>(int)> children;
  std::function<std::string(int)> label;

  [[nodiscard]] std::string below(int node, const std::string& margin) const {
    std::string text;
    const std::vector<int> nodes = children(node);
    for (const int child : nodes) {
      const bool last = child == nodes.back();
      text += formatted("{}{}{}\n", margin, last ? "└─ " : "├─ ", label(child));
      text += below(child, margin + (last ? "   " : "│  "));
    }
    return text;
  }
};

std::string machine_text(const TopoView& view) {
  const Machine& machine = view.machine;
  std::vector<std::string> facts;
  if (!machine.cpu_model.empty()) facts.push_back(machine.cpu_model);
  if (machine.sockets() > 0) facts.push_back(counted(machine.sockets(), "socket"));
  facts.push_back(counted(machine.numa_nodes.size(), "NUMA node"));
  facts.push_back(counted(view.ranks(), "GPU"));
  const Drawing drawing{[&](int part) { return view.children[part]; },
                        [&](int part) {
                          const std::string link = describe(machine.parts[part].link);
                          return (link.empty() ? "" : "(" + link + ") ") + title_of(view, part);
                        }};
  std::string text = join(facts, ", ") + '\n' + drawing.below(0, "");
  if (text.find("(~") != std::string::npos || text.find("; now ") != std::string::npos)
    text += "A speed after ~ or \"now\" is a hint: an idle link slows down.\n";
  return text;
}

std::string cards_text(const TopoView& view) {
  const auto number = [](int value) { return value == kUnknown ? "?" : std::to_string(value); };
  Rows rows{{"GPU", "PCI address", "socket", "NUMA", "nearest NIC"}};
  for (int rank = 0; rank < view.ranks(); ++rank) {
    const Part& card = view.card(rank);
    const Place& place = view.places[rank];
    auto& row =
        rows.emplace_back(std::vector{std::to_string(rank), card.name, number(place.socket),
                                      number(place.numa), place.nic.empty() ? "none" : place.nic});
    if (card.hive != 0) row.push_back(formatted("XGMI hive {}", card.hive));
    if (view.partitions(card) > 1) row.push_back(formatted("{} KFD nodes", view.partitions(card)));
  }
  return "\nCards\n" + table_text(rows);
}

std::string ring_and_trees_text(const TopoView& view) {
  std::vector<std::string> ring(view.ring.size());
  std::ranges::transform(view.ring, ring.begin(), [](int rank) { return std::to_string(rank); });
  std::string text = "\nRing\n" + wrapped("  ", join(ring, " -> ") + " -> " + ring.front());
  int number = 0;
  for (const std::vector<int>& parents : view.trees) {
    const Drawing drawing{[&](int parent) {
                            std::vector<int> children = view.ring;
                            std::erase_if(children,
                                          [&](int rank) { return parents[rank] != parent; });
                            return children;
                          },
                          [](int rank) { return std::to_string(rank); }};
    const int root = drawing.children(kUnknown).front();
    text += formatted("\nTree {}\n  {}\n{}", ++number, root, drawing.below(root, "  "));
  }
  return text;
}

std::string links_text(const TopoView& view) {
  std::vector<std::string> reasons;
  std::map<std::string_view, std::size_t> numbers;
  Rows rows{{""}};
  for (int writer = 0; writer < view.ranks(); ++writer) {
    rows.front().push_back(std::to_string(writer));
    rows.push_back({std::to_string(writer)});
    for (int reader = 0; reader < view.ranks(); ++reader) {
      const Link& link = view.links[writer][reader];
      if (writer == reader) {
        rows.back().emplace_back("-");
        continue;
      }
      const auto [entry, is_new] = numbers.try_emplace(link.reason, reasons.size() + 1);
      if (is_new) reasons.push_back(link.reason);
      rows.back().push_back(formatted("{}:{}", name_of(link.transport), entry->second));
    }
  }
  std::string text = "\nTransports, from the row's GPU to the column's\n" + table_text(rows);
  for (std::size_t i = 0; i < reasons.size(); ++i)
    text += wrapped(formatted("  {}: ", i + 1), reasons[i]);
  return text;
}

}  // namespace

std::string preferences_text(const Preferences& preferences,
                             std::optional<std::uint64_t> copy_engine_from_bytes) {
  Rows rows{{"collective", "from", "below", "algorithm", "protocol", "channels"}};
  for (const auto& [collective, ranges] : preferences) {
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      rows.push_back(
          {std::string(i == 0 ? name_of(collective) : ""), size_text(ranges[i].from_bytes),
           i + 1 < ranges.size() ? size_text(ranges[i + 1].from_bytes) : "-",
           std::string(name_of(ranges[i].algorithm)), std::string(name_of(ranges[i].protocol)),
           ranges[i].channels == 0 ? "-" : std::to_string(ranges[i].channels)});
    }
  }
  if (!copy_engine_from_bytes) return table_text(rows);
  return formatted("{}\nCopy engines take eager allreduces from {}.\n", table_text(rows),
                   size_text(*copy_engine_from_bytes));
}

std::string as_text(const TopoView& view) {
  std::string text = machine_text(view);
  if (view.ranks() == 0)
    return printable(text + "\nThere is no compute GPU. Host ranks need none.\n");
  text += cards_text(view);
  if (view.ranks() > 1) {
    text += ring_and_trees_text(view) + links_text(view);
    if (view.sum_order) text += formatted("\nSum order: {}\n", describe(*view.sum_order));
    if (!view.timings.empty()) text += "\nMeasured\n";
    for (const std::string& line : view.timings) text += wrapped("  ", line);
    text += formatted("\nAlgorithms by the size of one rank's block ({})\n{}",
                      view.tuned ? "measured" : "modelled",
                      preferences_text(view.algorithms, view.copy_engine_from_bytes));
  }
  return printable(text);
}

}  // namespace riser::cli
