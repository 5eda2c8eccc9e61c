// The solvers and the bound against every plan there is, on cases small enough to list them.

#include <algorithm>
#include <random>
#include <set>

#include "strategies/dense/dense_choices.h"
#include "strategies/dense/dense_search.h"
#include "strategies/dense/elimination.h"
#include "support/json.h"
#include "tests/compiling.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

class BruteForce : public testing::TestWithParam<int> {
 protected:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
};

template <typename Lists>
std::vector<Sizes> all_picks(const Lists& lists) {
  std::vector<Sizes> indices;
  for (const auto& list : lists) indices.push_back(first_integers(std::ssize(list)));
  return all_tuples(indices);
}

double cost_of(const std::vector<Term>& terms, const Sizes& domains, const Sizes& values) {
  double total = 0;
  for (const Term& term : terms) {
    int64_t index = 0;
    for (const int64_t variable : term.variables) index = index * domains[variable] + values[variable];
    total += (*term.costs)[index];
  }
  return total;
}

TEST_P(BruteForce, EliminationIsExactAndItsFallbackIsABound) {
  Sizes domains(7);
  std::vector<Sizes> values;
  for (int64_t& domain : domains) values.push_back(first_integers(domain = pick({1, 2, 3, 4})));
  std::vector<Term> terms(12);
  for (Term& term : terms) {
    term.variables = first_integers(std::ssize(domains));
    std::shuffle(term.variables.begin(), term.variables.end(), random_);
    term.variables.resize(pick({1, 2, 3}));
    Sizes sizes;
    for (const int64_t variable : term.variables) sizes.push_back(domains[variable]);
    term.costs = std::make_shared<const std::vector<double>>(
        collect(first_integers(product(sizes)), [&](int64_t) { return static_cast<double>(random_() % 100); }));
  }
  double least = INFINITY;
  for (const Sizes& some : all_tuples(values)) least = std::min(least, cost_of(terms, domains, some));
  const Elimination exact = eliminate(domains, terms, 1 << 16);
  EXPECT_EQ(cost_of(terms, domains, exact.values), least);
  EXPECT_EQ(exact.bound, least);
  EXPECT_LE(eliminate(domains, terms, 8).bound, least);
}

TEST_P(BruteForce, TheDenseSolverFindsTheBest) {
  // In turn: training on one axis, prediction with a tensor that has several readers, and prediction on two axes.
  const int kind = GetParam() % 3;
  Json file = Json::parse(R"({"format": 1, "inputs": {"x": {"dtype": "float32"}}, "outputs": ["y"],
                              "nodes": [{"name": "h", "op": "linear", "inputs": ["x"], "bias": false}]})");
  file["batch"] = pick({8, 256, 8192});
  file["inputs"]["x"]["shape"] = {"batch", pick({64, 4096})};
  file["nodes"][0]["units"] = pick({6, 512, 8192});
  const auto add = [&](const char* node) { return &file["nodes"].emplace_back(Json::parse(node)); };
  if (kind == 0) {
    add(R"({"name": "z", "op": "mul", "inputs": ["h", "h"]})");
    add(R"({"name": "y", "op": "reduce_sum", "inputs": ["z"]})");
    file.update({{"loss", "y"}, {"optimizer", {{"type", pick({"sgd", "adam"})}, {"learning_rate", 0.1}}}});
  } else if (kind == 1) {
    (*add(R"({"name": "g", "op": "linear", "inputs": ["h"], "bias": false})"))["units"] = file["nodes"][0]["units"];
    add(R"({"name": "z", "op": "mul", "inputs": ["g", "h"]})");
    add(R"({"name": "y", "op": "add", "inputs": ["z", "h"]})");
  } else {
    add(R"({"name": "y", "op": "reduce_max", "inputs": ["h"], "axes": [1]})");
  }
  const Model model = load_model(pretty(file), "m");
  const Step step = make_step(model);
  const Cluster cluster = parse_cluster(pick({"v5e:2x4", "h100:8", "v5p:2x2x2"}), "");
  Plan plan{
      cluster, kind == 2 ? Mesh{{{"data", 2}, {"model", 4}}} : Mesh{{{"data", 8}}}, {}, NodeMap<Strategy>(step.graph)};
  const auto seconds = [&] { return price_step(model, step, plan, {}).seconds(); };

  const TieStrategies shared = list_strategies(model, step, plan.mesh, {}, std::nullopt);
  const auto strategies = collect(shared.list_of, [&](size_t list) { return shared.lists[list]; });
  double least = INFINITY;
  for (const Sizes& picks : all_picks(strategies)) {
    for (size_t t = 0; t < picks.size(); ++t) decide(step.graph, step.ties[t], strategies[t][picks[t]], plan.dense);
    least = std::min(least, seconds());
  }
  const DenseSolution solution = DenseProblem(model, step, plan.mesh, cluster, {}, std::nullopt).solve({});
  plan.dense = solution.strategies;
  EXPECT_NEAR(seconds() / least, 1, 1e-6);
  EXPECT_NEAR(solution.seconds / least, 1, 1e-6);
  EXPECT_LE(solution.bound, least * (1 + 1e-9));
}

/// Every grid with at most one cell a device, on any devices in any order, under either exchange.
std::vector<Placement> all_placements(const Table& table, const Candidates& candidates, int64_t devices) {
  std::vector<Placement> all;
  if (allows(table, candidates, {.exchange = Exchange::Replicated}, devices))
    all.push_back({.exchange = Exchange::Replicated});
  const Sizes counts = first_integers(devices);
  for (const Sizes& grid : all_tuples({counts, counts, {0, 1}})) {
    const Placement form{.row_parts = grid[0] + 1,
                         .column_parts = grid[1] + 1,
                         .exchange = grid[2] == 1 ? Exchange::Pool : Exchange::Fetch};
    if (!allows(table, candidates, form, devices)) continue;
    for (const Sizes& chosen : all_tuples(std::vector(form.cells(), counts))) {
      if (std::set(chosen.begin(), chosen.end()).size() == chosen.size())
        all.push_back(place_on(form, chosen, devices));
    }
  }
  return all;
}

/// By their predicted step. The dense part is the best one, which the test above vouches for.
std::multimap<double, Plan> all_plans(const Model& model, const Step& step, const Cluster& cluster) {
  std::multimap<double, Plan> plans;
  for (const std::optional<FirstLayer>& layer : {std::optional<FirstLayer>(), find_first_layer(step)}) {
    const DenseSolution dense = DenseSearch(model, step, cluster, {}, layer).solve();
    const std::vector<Candidates> candidates = keep_split(unpinned_candidates(model, cluster), step.graph, layer);
    std::vector<std::vector<Placement>> placements;
    for (size_t t = 0; t < candidates.size(); ++t)
      placements.push_back(all_placements(model.tables[t], candidates[t], cluster.devices()));
    for (const Sizes& picks : all_picks(placements)) {
      Plan plan{cluster, dense.mesh, {}, dense.strategies};
      for (size_t t = 0; t < picks.size(); ++t) plan.tables.push_back(placements[t][picks[t]]);
      plans.emplace(price_step(model, step, plan, make_layout(model, step, plan)).seconds(), plan);
    }
  }
  return plans;
}

std::string in_words(const Plan& plan) {
  std::string words;
  for (const Placement& placement : plan.tables) words += describe(placement, plan.mesh.devices()) + "; ";
  return words;
}

TEST_P(BruteForce, TheSearchIsWithinOnePercentAndTheBoundBelow) {
  const int devices = pick({2, 3});
  Json file = Json::parse(R"({"format": 1, "inputs": {"label": {"dtype": "float32", "shape": ["batch", 1]}}, "nodes": [
      {"name": "all", "op": "concat", "inputs": [], "axis": 1},
      {"name": "logit", "op": "mlp", "inputs": ["all"]},
      {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]}], "outputs": ["logit"], "loss": "loss"})");
  file["batch"] = pick({48, 1536, 24576});
  file["optimizer"] = {{"type", pick({"sgd", "adagrad", "rowwise_adagrad"})}, {"learning_rate", 0.1}};
  file["nodes"][1]["widths"] = {pick({6, 96}), 1};
  for (int t = 0; t < 5 - devices; ++t) {
    const std::string name = fmt::format("t{}", t);
    file["inputs"][name] = {
        {"dtype", "int32"}, {"shape", {"batch", pick({1, 4, 30})}}, {"stats", {{"zipf", pick({0.0, 1.1})}}}};
    file["tables"][name] = {{"rows", pick({20, 5000, 3'000'000, 9'000'000})}, {"dim", pick({16, 16, 48, 256})}};
    file["nodes"].push_back({{"name", name + "_bag"},
                             {"op", "embedding_bag"},
                             {"table", name},
                             {"inputs", {name}},
                             {"combiner", pick({"sum", "sum", "mean", "max"})}});
    file["nodes"][0]["inputs"].push_back(name + "_bag");
  }
  const Model model = load_model(pretty(file), "m");
  const Step step = make_step(model);
  Cluster cluster = parse_cluster(fmt::format("{}:{}", pick({"v5e", "v5p", "h100"}), devices), "");
  const std::multimap<double, Plan> plans = all_plans(model, step, cluster);
  const auto peak = [&](const Plan& plan) { return partition(model, step, plan).peak().total(); };
  // In half of the cases there is no room for the fastest plan, if a plan by rows needs less.
  Plan by_rows = plans.begin()->second;
  by_rows.tables.assign(model.tables.size(), {.row_parts = devices});
  by_rows.dense = DenseSearch(model, step, cluster, {}, std::nullopt).solve().strategies;
  const int64_t fastest = peak(plans.begin()->second);
  cluster.memory_override = pick({2 * fastest, std::max((fastest + peak(by_rows)) / 2, peak(by_rows))});
  const auto& [least, best] =
      *std::ranges::find_if(plans, [&](const auto& entry) { return peak(entry.second) <= cluster.memory_bytes(); });

  const Found found = search(model, step, cluster, model_hints(model));
  SCOPED_TRACE(fmt::format("{} with {} bytes:\n{}", cluster.name(), cluster.memory_bytes(), one_line(file)));
  ASSERT_TRUE(found.best.fits());
  EXPECT_LE(found.best.cost.seconds() / least, 1.01) << in_words(found.best.plan) << "\nis slower than\n"
                                                     << in_words(best);
  EXPECT_LE(found.provenance.bound.value_or(LowerBound{INFINITY}).seconds, least * (1 + 1e-9));
}

INSTANTIATE_TEST_SUITE_P(Seeds, BruteForce, testing::Range(0, case_count(12)));

}  // namespace
}  // namespace shardwright
