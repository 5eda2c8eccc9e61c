#include "graph/loading/declarations.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/depth_first_search.hpp>
#include <charconv>

namespace shardwright {
namespace {

constexpr size_t kLongestName = 256;

using UseGraph = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS>;

class OrderVisitor : public boost::default_dfs_visitor {
 public:
  OrderVisitor(const Namespace& names, std::vector<size_t>& order) : names_(&names), order_(&order) {}

  void discover_vertex(size_t vertex, const UseGraph& /*graph*/) { path_.push_back(vertex); }

  void finish_vertex(size_t vertex, const UseGraph& /*graph*/) {
    path_.pop_back();
    order_->push_back(vertex);
  }

  void back_edge(UseGraph::edge_descriptor edge, const UseGraph& graph) const {
    const Declaration& start = names_->all()[target(edge, graph)];
    Names cycle;
    for (auto step = std::find(path_.begin(), path_.end(), target(edge, graph)); step != path_.end(); ++step) {
      if (cycle.size() <= 8) cycle.push_back(cycle.size() < 8 ? quote(names_->all()[*step].name) : "...");
    }
    bad_input(start.field.place(), "the nodes form a cycle: {} uses {}; change the inputs of one of them",
              fmt::join(cycle, " uses "), quote(start.name));
  }

 private:
  const Namespace* names_;
  std::vector<size_t>* order_;
  std::vector<size_t> path_;
};

}  // namespace

void check_name(const std::string& name, const std::string& place) {
  if (name.empty() || name.size() > kLongestName || name == "__metadata__" || name == "__transforms__") {
    bad_input(place, "a name has from 1 to {} bytes, and is not \"__metadata__\" or \"__transforms__\"; choose another",
              kLongestName);
  }
}

void Namespace::declare(const std::string& pattern, const Field& field, const std::string& place) {
  const Field whole = field.at(fmt::format("{} {}", place, quote(pattern)));
  check_name(pattern, whole.place());
  const std::optional<Field> counted_field = whole.optional("count");
  const int64_t count = counted_field ? counted_field->integer(1, kMostDeclarations) : 1;
  const bool indexed = pattern.find("{i}") != std::string::npos;
  if (indexed && !counted_field) bad_input(whole.place(), "the name holds {{i}}, but there is no \"count\"; add one");
  if (!indexed && count > 1) bad_input(whole.place(), "all {} copies would have one name; put {{i}} in it", count);
  if (std::ssize(declarations_) + count > kMostDeclarations) {
    bad_input(whole.place(), "this passes the limit of {} names; lower the counts", format_count(kMostDeclarations));
  }
  if (indexed) groups_.emplace(pattern, Group{declarations_.size(), count});
  for (int64_t i = 0; i < count; ++i) {
    std::string name = with_index(pattern, i);
    const Field instance = counted_field ? whole.instance(i).at(fmt::format("{} {}", place, quote(name))) : whole;
    const auto [earlier, is_new] = by_name_.emplace(name, declarations_.size());
    if (!is_new) {
      bad_input(instance.place(), "the name {} is already taken by {}; rename one of them", quote(name),
                declarations_[earlier->second].field.place());
    }
    declarations_.push_back({std::move(name), instance});
  }
}

size_t Namespace::find(const std::string& name, const std::string& place) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  Names known;
  for (const Declaration& declaration : declarations_) known.push_back(declaration.name);
  for (const auto& group : groups_) known.push_back(group.first);
  std::sort(known.begin() + std::ssize(declarations_), known.end());
  if (groups_.contains(name))
    bad_input(place, "{} stands for a group, and one name is needed; write a number for {{i}}", quote(name));
  bad_input(place, "unknown {} {}; {}", what_, quote(name), suggest(name, known));
}

Reference Namespace::refer(const std::string& name, const std::string& place) const {
  const size_t colon = name.rfind(':');
  if (!has(name) && colon != std::string::npos && has(name.substr(0, colon))) {
    const std::string tail = name.substr(colon + 1);
    int64_t result = -1;
    std::from_chars(tail.data(), tail.data() + tail.size(), result);
    if (tail == "{i}") return {find(name.substr(0, colon), place), Reference::kEvery};
    if (result >= 0 && std::to_string(result) == tail) return {find(name.substr(0, colon), place), result};
  }
  return {find(name, place)};
}

std::vector<Reference> Namespace::refer_all(const Field& list, bool with_numbers) const {
  std::vector<Reference> found;
  for (const Field& item : list.items()) {
    if (with_numbers && item.is_number()) {
      const double number =
          item.is_integer() ? static_cast<double>(item.integer(-kExactInteger, kExactInteger)) : item.number();
      found.push_back({.number = number, .is_integer = item.is_integer()});
    } else if (const auto group = groups_.find(item.text()); group != groups_.end()) {
      for (int64_t i = 0; i < group->second.count; ++i) found.push_back({group->second.first + i});
    } else {
      found.push_back(refer(item.text(), item.place()));
    }
    if (std::ssize(found) > kMostDeclarations) {
      list.refuse(
          fmt::format("it stands for more than the limit of {} names, so shorten it", format_count(kMostDeclarations)));
    }
  }
  return found;
}

std::vector<size_t> dependency_order(const Namespace& names, const std::vector<std::vector<size_t>>& uses,
                                     const std::vector<size_t>& roots) {
  const size_t start = uses.size();
  UseGraph graph(start + 1);
  for (const size_t root : roots) add_edge(start, root, graph);
  for (size_t user = 0; user < uses.size(); ++user) {
    for (const size_t used : uses[user]) add_edge(user, used, graph);
  }
  std::vector<size_t> order;
  std::vector<boost::default_color_type> colors(start + 1);
  boost::depth_first_search(graph, OrderVisitor(names, order), colors.data(), start);
  std::erase(order, start);
  return order;
}

}  // namespace shardwright
