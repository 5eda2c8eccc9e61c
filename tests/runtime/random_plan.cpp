#include "tests/runtime/random_plan.h"

#include <algorithm>
#include <random>

#include "parallel/tables/exchanges/sparsecore/call.h"
#include "strategies/dense/dense_choices.h"
#include "strategies/storage.h"
#include "support/json.h"
#include "tests/compiling.h"

namespace shardwright {
namespace {

class Planner {
 public:
  Planner(const Model& model, const Step& step, const Cluster& cluster, std::uint64_t seed)
      : model_(model), step_(step), plan_{cluster}, devices_(cluster.devices()), random_(~seed) {}

  Plan draw() && {
    std::vector<Candidates> candidates = find_candidates(model_, model_hints(model_), plan_.cluster);
    const bool may_pool = std::ranges::none_of(model_.tables, &Table::is_indexed);
    const std::optional<FirstLayer> layer = one_in(4) && may_pool ? find_first_layer(step_) : std::nullopt;
    const std::vector<Candidates> split = keep_split(unpinned_candidates(model_, plan_.cluster), step_.graph, layer);
    for (size_t t = 0; t < candidates.size(); ++t) {
      const Placement form = split[t].even_forms.empty() ? Placement{} : split[t].even_forms.back();
      if (traits_of(form.exchange).trial != nullptr && !split[t].stays_split && !one_in(6)) {
        plan_.tables.push_back(place_on(form, {pick(first_integers(devices_))}, devices_));
      } else {
        plan_.tables.push_back(place(model_.tables[t], split[t].stays_split ? split[t] : candidates[t]));
      }
    }
    draw_mesh();
    draw_strategies(layer);
    return std::move(plan_);
  }

 private:
  bool one_in(size_t count) { return random_() % count == 0; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices.at(random_() % choices.size());
  }

  Placement place(const Table& table, const Candidates& candidates) {
    Placement form = pick(list_forms(table, candidates, devices_));
    // Tables that are alike should often meet in one group.
    if (last_ && !one_in(3) && allows(table, candidates, *last_, devices_)) form = *last_;
    last_ = form;
    if (form.is_even()) return form;
    if (!candidates.devices.empty()) return place_on(form, candidates.devices, devices_);
    Sizes chosen = first_integers(devices_);
    std::shuffle(chosen.begin(), chosen.end(), random_);
    if (one_in(2)) std::iota(chosen.begin(), chosen.end(), chosen[0]);
    for (int64_t& device : chosen) device %= devices_;
    chosen.resize(form.cells());
    return place_on(form, chosen, devices_);
  }

  void draw_mesh() {
    std::vector<Mesh> meshes = {{{{"data", devices_}}}};
    for (int64_t data = 2; data < devices_; ++data) {
      if (devices_ % data == 0) meshes.insert(meshes.end(), 2, {{{"data", data}, {"model", devices_ / data}}});
    }
    plan_.mesh = one_in(12) ? Mesh{{{"data", 1}, {"model", devices_}}} : pick(meshes);
  }

  void draw_strategies(const std::optional<FirstLayer>& layer) {
    const auto rarity = pick<size_t>({1, 1, 3, 1000});
    const TieStrategies all = list_strategies(model_, step_, plan_.mesh, {}, layer);
    plan_.dense = split_batch(step_, plan_.mesh);
    for (size_t t = 0; t < all.size(); ++t) {
      if (all[t].size() == 1 || one_in(rarity)) decide(step_.graph, step_.ties[t], pick(all[t]), plan_.dense);
    }
    for (const Output& named : layer ? std::vector<Output>{} : model_.named) {
      if (one_in(10 * rarity))
        plan_.dense[named.node].held = pick(list_shardings(step_.graph[named.node].type, plan_.mesh));
    }
  }

  const Model& model_;
  const Step& step_;
  Plan plan_;
  int64_t devices_;
  std::mt19937_64 random_;
  std::optional<Placement> last_;
};

}  // namespace

Plan random_plan(const Model& model, const Step& step, const Cluster& cluster, std::uint64_t seed) {
  return Planner(model, step, cluster, seed).draw();
}

Compilation random_compilation(std::uint64_t seed, const Refusals& refuses, bool sparsecore) {
  const RandomCase drawn = random_case(seed, refuses, sparsecore);
  const Model model = load_model(drawn.model, "m");
  const Step step = make_step(model);
  return compile_planned(model, step, random_plan(model, step, drawn.cluster, seed));
}

Compilation random_gpu_compilation(std::uint64_t seed) {
  RandomCase drawn = random_case(seed);
  Chip chip = built_in_chip("h100", "");
  chip.lanes = drawn.cluster.chip.lanes;
  chip.round_bytes = drawn.cluster.chip.round_bytes;
  chip.launch_seconds = 0;
  const Model model = load_model(drawn.model, "m");
  const Step step = make_step(model);
  return compile_planned(
      model, step, random_plan(model, step, make_cluster(chip, std::to_string(drawn.cluster.devices()), ""), seed));
}

Compilation random_indexed_compilation(std::uint64_t seed) {
  RandomCase drawn = random_case(seed, seed % 7 == 6 ? built_in_chip("trainium2", "").refuses : Refusals{});
  if (seed % 7 == 5) drawn.cluster.chip.backend = "cuda";
  const Model plain = load_model(drawn.model, "m");
  const Names hidden = why_hidden_from_host(plain);
  const Sizes ids = most_ids_of_a_batch(plain);
  std::mt19937_64 random(seed);
  Json file = Json::parse(drawn.model);
  for (size_t t = 0; t < ids.size(); ++t) {
    if (!hidden[t].empty()) continue;
    Json& table = file["tables"][plain.tables[t].name];
    const auto kind = random() % 3;
    const int64_t more = static_cast<int64_t>(random() % 4);
    table["rows"] = std::max<int64_t>(plain.tables[t].rows(), 8) * (1 + 10 * more);
    if (kind > 0) {
      table.erase("rows");
      table["keyed"] = {{"capacity", std::max<int64_t>(ids[t], 8) + more}, {"min_count", 1 + random() % 2}};
      if (random() % 2 == 0) table["keyed"]["expire_after"] = 1 + random() % 3;
    }
    if (kind == 1) continue;
    if (table["sharding"] == "replicated" || table["sharding"] == "auto") table["sharding"] = Json::object();
    if (table["sharding"].is_string())
      table["sharding"] = {{table["sharding"] == "row" ? "column_parts" : "row_parts", 1}};
    table["sharding"]["storage"] = "host";
  }
  Model model = load_model(pretty(file), "m");
  model = with_least_caches(model, drawn.cluster, model_hints(model), false);
  const Step step = make_step(model);
  return compile_planned(model, step, random_plan(model, step, drawn.cluster, seed));
}

Compilation with_random_savings(const Compilation& compilation, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Plan plan = compilation.plan();
  if (seed % 3 != 0) plan.savings.micro_batches = 2 + static_cast<int64_t>(random() % 4);
  for (const Output& node : compilation.model.named) {
    if (seed % 3 != 1 && (seed % 2 == 0 || random() % 4 != 0)) plan.savings.recompute.push_back(node.name);
  }
  sort_distinct(plan.savings.recompute);
  return compile_planned(compilation.model, compilation.step, std::move(plan));
}

Compilation large_random_compilation(std::uint64_t seed, const std::string& chip) {
  const RandomCase drawn = random_case(seed);
  const int64_t devices = drawn.cluster.devices();
  const Cluster cluster = make_cluster(built_in_chip(chip, ""), std::to_string(devices), "");
  // The batch grows until a device has a few hundred megabytes of temporaries.
  for (int64_t batch = 256 * devices;; batch *= 4) {
    const Model model = load_model(drawn.model, "m", {.batch = batch});
    const Step step = make_step(model);
    Partitioned partitioned = partition(model, step, random_plan(model, step, cluster, seed));
    if (partitioned.peak().temporaries > 150 << 20 || batch >= 1 << 20)
      return emit(model, step, std::move(partitioned));
  }
}

Compilation limited_to(Compilation compilation, PartitionLimits limits) {
  for (SizedProgram& sized : compilation.partitioned.programs) {
    std::map<const Staging*, std::shared_ptr<SparseCoreStack>> changed;
    for (Port& port : sized.program.arguments) {
      if (!port.staging) continue;
      std::shared_ptr<SparseCoreStack>& stack = changed[port.staging.get()];
      if (!stack) stack = std::make_shared<SparseCoreStack>(stack_of(port));
      stack->limits = limits;
      port.staging = stack;
    }
    for (Instruction& instruction : sized.program.body.instructions) {
      if (instruction.opcode != Opcode::Composite) continue;
      auto call = std::make_shared<SparseCoreCall>(dynamic_cast<const SparseCoreCall&>(instruction.composite()));
      call->stack.limits = limits;
      instruction.details = call;
    }
  }
  return emit(compilation.model, compilation.step, compilation.partitioned);
}

}  // namespace shardwright
