#include "strategies/dense/dense_problem.h"

#include <algorithm>

#include "parallel/dense/choices.h"
#include "strategies/dense/dense_choices.h"

namespace shardwright {
namespace {

constexpr int64_t kMostEntries = 1 << 16;
constexpr int64_t kMostEntriesOfAFlow = 1 << 13;
constexpr int kMostRounds = 8;
constexpr int kMostPolishings = 4;
constexpr double kRounding = 1e-9;
/// Of the temporaries, about this much is alive at once.
constexpr double kAlive = 0.5;

}  // namespace

DenseProblem::DenseProblem(const Model& model, const Step& step, const Mesh& mesh, const Cluster& cluster,
                           const std::vector<TensorHint>& hints, const std::optional<FirstLayer>& at_owners)
    : step_(step), mesh_(mesh), at_owners_(at_owners.has_value()), cost_(model, step, mesh, cluster, at_owners) {
  std::map<TensorType, int64_t> types;
  for (const NodeId id : step.nodes) {
    needed_[id] = true;
    flow_of_[id] = flows_.size();
    for (const Use& use : cost_.uses(id)) reads_[use.user].emplace_back(flows_.size(), use);
    flows_.push_back(
        {id, types.emplace(step.graph[id].type, types.size()).first->second, static_cast<int64_t>(step.tie_of[id])});
  }
  const NodeMap<Strategy> usual = split_batch(step, mesh);
  const std::vector<std::vector<Strategy>> strategies = list_strategies(model, step, mesh, hints, at_owners);
  for (int64_t t = 0; t < std::ssize(step.ties); ++t) add_choices(t, strategies[t], usual[step.ties[t].leader()]);
  for (Flow& flow : flows_) {
    flow.variables = {flow.maker};
    for (const auto& [reader, wanted] : flow.wanted) {
      if (reader != flow.maker && domains_[reader] > 1) flow.variables.push_back(reader);
    }
  }
  std::erase_if(flows_, [](const Flow& flow) { return flow.wanted.empty(); });
}

void DenseProblem::add_choices(int64_t t, const std::vector<Strategy>& strategies, const Strategy& usual) {
  const Graph& graph = step_.graph;
  const Tie& tie = step_.ties[t];
  std::vector<Choice>& choices = choices_.emplace_back();
  domains_.push_back(std::ssize(strategies));
  for (const Strategy& leader : strategies) {
    Price price;
    for (const Tie::Member& member : tie.members) {
      const NodeId id = member.node;
      if (!needed_[id]) continue;
      const Strategy strategy = follow(graph, tie, member, leader);
      const NodeSharding sharding = shard_node(graph, graph[id], strategy, mesh_);
      price.seconds += cost_.prices().seconds(cost_.usage(id, strategy, sharding));
      if (graph[id].op == Op::Argument) price.bytes += cost_.bytes(id, sharding.result);
      if (cost_.is_stored(id) && tie.kind != Tie::Kind::Update) price.bytes += kAlive * cost_.bytes(id, sharding.made);
      flows_[flow_of_[id]].made.push_back(number(sharding.result));
      for (const auto& [flow, use] : reads_[id]) {
        std::vector<Sizes>& wanted = flows_[flow].wanted[t];
        wanted.resize(strategies.size());
        wanted[choices.size()].push_back(number(cost_.wanted(use, sharding)));
      }
    }
    choices.push_back({leader, price, leader != usual});
  }
}

int64_t DenseProblem::number(const Sharding& sharding) {
  const auto [found, is_new] = numbers_.try_emplace(sharding, numbers_.size());
  if (is_new) shardings_.push_back(&found->first);
  return found->second;
}

DenseProblem::Price DenseProblem::move_price(const Flow& flow, int64_t from, int64_t to) {
  const int64_t count = std::ssize(shardings_);
  const auto [found, is_new] = moves_.try_emplace((flow.type * count + from) * count + to);
  if (is_new) {
    const double seconds = cost_.reshard(flow.tensor, *shardings_[from], *shardings_[to]).seconds;
    found->second = {seconds, seconds > 0 ? kAlive * cost_.bytes(flow.tensor, *shardings_[to]) : 0};
  }
  return found->second;
}

DenseProblem::Price DenseProblem::flow_price(const Flow& flow, const Sizes& values, std::optional<int64_t> reader) {
  const int64_t made = flow.made[values[flow.maker]];
  Price total;
  seen_.assign(1, made);
  for (const auto& [tie, wanted] : flow.wanted) {
    if (reader && tie != *reader && tie != flow.maker && domains_[tie] > 1) continue;
    for (const int64_t sharding : wanted[values[tie]]) {
      if (contains(seen_, sharding)) continue;
      const Price price = move_price(flow, made, seen_.emplace_back(sharding));
      total = {total.seconds + price.seconds, total.bytes + price.bytes};
    }
  }
  return total;
}

double DenseProblem::flow_cost(const Flow& flow, const Sizes& values, std::optional<int64_t> reader) {
  const Price price = flow_price(flow, values, reader);
  return price.seconds + objective_.per_byte * price.bytes;
}

double DenseProblem::choice_cost(int64_t tie, int64_t value) const {
  const Choice& choice = choices_[tie][value];
  return choice.price.seconds + objective_.per_byte * choice.price.bytes +
         (choice.departs ? objective_.per_departure : 0);
}

/// Readers share their reshards, which ties them all together. The mean of what each would cost alone is never more,
/// and ties each to the maker only.
double DenseProblem::relaxed_cost(const Flow& flow, const Sizes& values) {
  double sum = 0;
  for (size_t i = 1; i < flow.variables.size(); ++i) sum += flow_cost(flow, values, flow.variables[i]);
  return sum / static_cast<double>(flow.variables.size() - 1);
}

void DenseProblem::add_terms(const Flow& flow, bool exact, std::vector<Term>& terms) {
  Sizes& values = scratch_;
  const auto add = [&](const Sizes& variables, std::optional<int64_t> reader, double weight) {
    Term& term = terms.emplace_back(variables);
    for (bool more = true; more;) {
      term.costs.push_back(weight * flow_cost(flow, values, reader));
      more = false;
      for (size_t i = variables.size(); !more && i-- > 0;) {
        more = ++values[variables[i]] < domains_[variables[i]];
        if (!more) values[variables[i]] = 0;
      }
    }
  };
  if (exact) {
    add(flow.variables, std::nullopt, 1);
    return;
  }
  for (size_t i = 1; i < flow.variables.size(); ++i)
    add({flow.maker, flow.variables[i]}, flow.variables[i], 1 / static_cast<double>(flow.variables.size() - 1));
}

double DenseProblem::total_cost(const Sizes& values) {
  double total = 0;
  for (int64_t t = 0; t < std::ssize(values); ++t) total += choice_cost(t, values[t]);
  for (const Flow& flow : flows_) total += flow_cost(flow, values);
  return total;
}

/// Changes one tie at a time.
void DenseProblem::polish(Sizes& values) {
  std::vector<std::vector<const Flow*>> touching(values.size());
  for (const Flow& flow : flows_) {
    for (const int64_t t : flow.variables) touching[t].push_back(&flow);
  }
  for (int round = 0; round < kMostPolishings; ++round) {
    const Sizes before = values;
    for (int64_t t = 0; t < std::ssize(values); ++t) {
      std::vector<double> costs;
      for (values[t] = 0; values[t] < domains_[t]; ++values[t]) {
        double& cost = costs.emplace_back(choice_cost(t, values[t]));
        for (const Flow* flow : touching[t]) cost += domains_[t] > 1 ? flow_cost(*flow, values) : 0;
      }
      values[t] = std::min_element(costs.begin(), costs.end()) - costs.begin();
    }
    if (values == before) return;
  }
}

DenseSolution DenseProblem::solve(const DenseObjective& objective, double ceiling) {
  objective_ = objective;
  scratch_.assign(domains_.size(), 0);
  Sizes best;
  std::vector<Term> own_terms;
  for (int64_t t = 0; t < std::ssize(choices_); ++t) {
    Term& term = own_terms.emplace_back(Sizes{t});
    for (int64_t value = 0; value < domains_[t]; ++value) term.costs.push_back(choice_cost(t, value));
    const auto usual = std::find_if(choices_[t].begin(), choices_[t].end(), [](const Choice& c) { return !c.departs; });
    best.push_back(usual == choices_[t].end() ? 0 : usual - choices_[t].begin());
  }
  DenseSolution solution{.mesh = mesh_, .at_owners = at_owners_, .cost = total_cost(best)};
  const auto is_open = [&] { return solution.bound < std::min(ceiling, solution.cost * (1 - kRounding)); };

  // Flows become exact only where the answer so far has profited from their being relaxed.
  std::vector<std::vector<Term>> flow_terms(flows_.size());
  std::vector<bool> exact(flows_.size());
  for (size_t f = 0; f < flows_.size(); ++f) {
    exact[f] = flows_[f].variables.size() <= 2;
    add_terms(flows_[f], exact[f], flow_terms[f]);
  }
  bool tightened = true;
  for (int round = 0; round < kMostRounds && tightened && is_open(); ++round) {
    std::vector<Term> terms = own_terms;
    for (const std::vector<Term>& more : flow_terms) terms.insert(terms.end(), more.begin(), more.end());
    Elimination found = eliminate(domains_, std::move(terms), kMostEntries);
    solution.bound = std::max(solution.bound, found.bound);
    tightened = false;
    for (size_t f = 0; f < flows_.size() && is_open(); ++f) {
      const Flow& flow = flows_[f];
      if (exact[f] || flow_cost(flow, found.values) <= relaxed_cost(flow, found.values) * (1 + kRounding)) continue;
      if (product(collect(flow.variables, [&](int64_t t) { return domains_[t]; })) > kMostEntriesOfAFlow) continue;
      exact[f] = tightened = true;
      flow_terms[f].clear();
      add_terms(flow, true, flow_terms[f]);
    }
    if (total_cost(found.values) > found.bound * (1 + kRounding)) polish(found.values);
    if (const double cost = total_cost(found.values); cost < solution.cost) {
      solution.cost = cost;
      best = std::move(found.values);
    }
  }
  solution.bound = std::max(0.0, solution.bound - objective.per_departure * static_cast<double>(best.size()));
  solution.strategies = NodeMap<Strategy>(step_.graph);
  const auto add = [&](const Price& price) {
    solution.seconds += price.seconds;
    solution.bytes += price.bytes;
  };
  for (size_t t = 0; t < best.size(); ++t) {
    decide(step_.graph, step_.ties[t], choices_[t][best[t]].strategy, solution.strategies);
    add(choices_[t][best[t]].price);
  }
  for (const Flow& flow : flows_) add(flow_price(flow, best));
  return solution;
}

}  // namespace shardwright
