#include "strategies/search.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <exception>
#include <tuple>

#include "strategies/dense.h"
#include "strategies/greedy.h"

namespace shardwright {
namespace {

std::vector<std::vector<Placement>> distinct_placements(const Model& model, const Cluster& cluster) {
  std::vector<Candidates> candidates;
  candidates.reserve(model.tables.size());
  for (const Table& table : model.tables) candidates.push_back(find_candidates(table, table.pin, cluster, table.place));
  std::vector<std::vector<Placement>> found;
  for (const Recipe recipe : {Recipe{0}, {1.0 / 16}, {1.0 / 4}, {1}, {0, true}, {1.0 / 16, true}}) {
    std::vector<Placement> placements = place_tables(model, candidates, cluster, recipe);
    if (std::find(found.begin(), found.end(), placements) == found.end()) found.push_back(std::move(placements));
  }
  return found;
}

/// Lower is better.
std::tuple<bool, double> score(const Partitioned& plan) {
  return {!plan.fits(), plan.fits() ? plan.step().seconds : static_cast<double>(plan.peak().total())};
}

}  // namespace

Partitioned search(const Model& model, const Step& step, const Cluster& cluster) {
  const Plan dense = data_parallel_plan(step.graph, cluster);
  const std::vector<std::vector<Placement>> placements = distinct_placements(model, cluster);
  std::vector<std::optional<Partitioned>> plans(placements.size());
  std::vector<std::exception_ptr> refusals(placements.size());
  tbb::parallel_for(size_t{0}, placements.size(), [&](size_t i) {
    Plan plan = dense;
    plan.tables = placements[i];
    try {
      plans[i] = partition(model, step, std::move(plan));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NoFit) throw;
      refusals[i] = std::current_exception();
    }
  });
  std::erase(plans, std::nullopt);
  if (plans.empty()) std::rethrow_exception(refusals[0]);
  return std::move(**std::min_element(plans.begin(), plans.end(),
                                      [](const auto& a, const auto& b) { return score(*a) < score(*b); }));
}

}  // namespace shardwright
