// The renderings for other programs. docs/tools.md#riser-topo lists the JSON's names, which last.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "cli/survey.hpp"
#include "cli/text.hpp"
#include "cli/topo/view.hpp"
#include "topology/stored.hpp"

namespace riser::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class Value>
Json or_null(const Value& value, const std::type_identity_t<Value>& unknown = {}) {
  return value == unknown ? Json() : Json(value);
}

Json json_of(const PcieLink& link) {
  return {{"gbs", or_null(link.gbs())},
          {"width", or_null(link.best.width)},
          {"gts", or_null(link.best.gts)},
          {"seen_gbs", or_null(link.seen_gbs)},
          {"function_gbs", or_null(link.function_gbs)}};
}

Json json_of(const Machine& machine, const Part& part) {
  Json above = Json::array();
  for (const Part* level : machine.path_to(part)) {
    if (is_pcie(level->kind) && level != &part) above.push_back(level->name);
  }
  return {{"pci", part.name},
          {"id", pci_id(part)},
          {"class", formatted("{:04x}", part.pci_class)},
          {"model", or_null(part.model)},
          {"devices", part.devices},
          {"socket", or_null(part.socket, kUnknown)},
          {"numa", or_null(part.numa, kUnknown)},
          {"under", above},
          {"link", json_of(part.link)}};
}

void add_parts(Json& json, const TopoView& view) {
  const Machine& machine = view.machine;
  for (int rank = 0; rank < view.ranks(); ++rank) {
    const Part& card = view.card(rank);
    Json gpu = json_of(machine, card);
    gpu["architecture"] = or_null(card.architecture);
    gpu["nic"] = or_null(view.places[rank].nic);
    gpu["hive"] = or_null(card.hive);
    gpu["kfd_nodes"] = std::ranges::count(machine.kfd, card.name, &KfdNode::pci);
    json["gpus"].push_back(gpu);
  }
  for (const Part& part : machine.parts) {
    if (part.kind == PartKind::nic) json["nics"].push_back(json_of(machine, part));
    if (is_switch(part.kind)) {
      json["switches"].emplace_back(json_of(machine, part))["chipset"] =
          part.kind == PartKind::chipset;
    }
    if (!part.ignored.empty())
      json["unused"].emplace_back(json_of(machine, part))["reason"] = part.ignored;
  }
  for (const NumaNode& node : machine.numa_nodes) {
    json["numa_nodes"].push_back({{"index", node.index},
                                  {"socket", or_null(node.socket, kUnknown)},
                                  {"has_memory", node.has_memory}});
  }
}

void add_route(Json& json, const TopoView& view) {
  for (const int rank : view.ring) json["ring"].push_back(view.card(rank).name);
  for (const std::vector<int>& parents : view.trees) {
    Json tree = Json::object();
    for (int rank = 0; rank < view.ranks(); ++rank)
      tree[view.card(rank).name] =
          parents[rank] == kUnknown ? Json() : Json(view.card(parents[rank]).name);
    json["trees"].push_back(tree);
  }
  for (int writer = 0; writer < view.ranks(); ++writer) {
    for (int reader = 0; reader < view.ranks(); ++reader) {
      if (writer == reader) continue;
      const Link& link = view.links[writer][reader];
      json["links"].push_back({{"from", view.card(writer).name},
                               {"to", view.card(reader).name},
                               {"transport", name_of(link.transport)},
                               {"reason", link.reason}});
    }
  }
}

std::string quoted_for_dot(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
    // Graphviz reads HTML's entities even in quoted text.
    if (letter == '&') quoted += "amp;";
  }
  return quoted + '"';
}

std::string dot_below(const TopoView& view, int parent) {
  std::string text;
  for (const int index : view.children[parent]) {
    const Part& part = view.machine.parts[index];
    const char* style = part.is_card()          ? ", style=filled, fillcolor=lightblue"
                        : !part.ignored.empty() ? ", style=dotted"
                                                : "";
    text += formatted("  p{} [label={}{}];\n  p{} -> p{} [dir=none, label={}];\n", index,
                      quoted_for_dot(title_of(view, index)), style, parent, index,
                      quoted_for_dot(describe(part.link)));
    text += dot_below(view, index);
  }
  return text;
}

}  // namespace

std::string as_json(const TopoView& view) {
  Json json{{"cpu", or_null(view.machine.cpu_model)}, {"sockets", or_null(view.machine.sockets())}};
  for (const char* list :
       {"numa_nodes", "gpus", "unused", "switches", "nics", "ring", "trees", "links"})
    json[list] = Json::array();
  add_parts(json, view);
  add_route(json, view);
  json["sum_order"] = view.sum_order ? Json(describe(*view.sum_order)) : Json();
  json["tuned"] = view.tuned;
  json["timings"] = view.timings;
  json["algorithms"] = preferences_json(view.algorithms);
  return json_text(json);
}

std::string as_dot(const TopoView& view) {
  std::string text =
      "digraph riser {\n  rankdir=LR;\n  node [shape=box];\n  p0 [label=\"machine\"];\n";
  text += dot_below(view, 0);
  for (int position = 0; view.ranks() > 1 && position < view.ranks(); ++position) {
    const int writer = view.ring[position];
    const int reader = view.ring[(position + 1) % view.ranks()];
    const Link& link = view.links[writer][reader];
    const char* colour = link.transport == TransportKind::p2p ? "darkgreen" : "darkorange";
    text += formatted(
        "  p{0} -> p{1} [constraint=false, color={2}, fontcolor={2}, label=\"ring: {3}\", "
        "tooltip={4}];\n",
        view.cards[writer], view.cards[reader], colour, name_of(link.transport),
        quoted_for_dot(link.reason));
  }
  return text + "}\n";
}

}  // namespace riser::cli
