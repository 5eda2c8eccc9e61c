#include "strategies/stored_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "parallel/dense/choices.h"
#include "strategies/pins.h"
#include "strategies/storage.h"
#include "support/json.h"

namespace shardwright {
namespace {

using Members = std::map<std::string, Field>;

Members members_of(const Field& file, const std::string& section) {
  Members members;
  const std::optional<Field> all = file.optional(section);
  if (!all) return members;
  for (const auto& [name, field] : all->members())
    members.emplace(name, field.at(fmt::format("{}: {} {}", file.place(), section, quote(name))));
  return members;
}

/// Collects all that a plan and its model do not have in common.
class Differences {
 public:
  /// The plan must have the first `required` of `known`, and nothing else than those.
  void compare(const Members& members, const Names& known, size_t required, const std::string& noun) {
    Names missing, unknown;
    std::copy_if(known.begin(), known.begin() + static_cast<int64_t>(required), std::back_inserter(missing),
                 [&](const std::string& name) { return !members.contains(name); });
    const std::set<std::string> all(known.begin(), known.end());
    for (const auto& [name, field] : members) {
      if (!all.contains(name)) unknown.push_back(name);
    }
    if (!unknown.empty())
      found_.push_back(fmt::format("it has {}, which the model lacks", some_of(noun, noun + "s", unknown)));
    if (!missing.empty()) found_.push_back(fmt::format("it lacks {}", some_of(noun, noun + "s", missing)));
  }

  void refuse_any(const Field& file) const {
    if (found_.empty()) return;
    bad_input(file.place(), "it no longer matches the model: {}; mend those, or compile the model again without it",
              fmt::join(found_, "; "));
  }

 private:
  Names found_;
};

Placement read_placement(const Field& entry, const Table& table, const TableLimits& limits, const Cluster& cluster) {
  entry.allow_keys({"sharding"});
  const Field sharding = entry.required("sharding");
  Pin pin = read_pin(sharding);
  if (pin.kind == PinKind::Replicated) return find_candidates(table, limits, pin, cluster, entry.place()).even_forms[0];
  if (!pin.row_parts || !pin.column_parts || pin.devices.empty()) {
    sharding.refuse(
        "a plan says \"replicated\", or gives row_parts, column_parts and devices; to leave some open, use --hints");
  }
  pin.exchange = pin.exchange.value_or(Placement().exchange);
  const Candidates candidates = find_candidates(table, limits, pin, cluster, entry.place());
  return place_on(list_forms(table, candidates, cluster.devices())[0], pin.devices, cluster.devices());
}

class DenseReader {
 public:
  DenseReader(const Model& model, const Step& step, Plan& plan)
      : model_(model), step_(step), plan_(plan), fixed_(fixed_ties(model, step)) {
    plan.dense = split_batch(step, plan.mesh);
  }

  /// Its update is split in the same way, unless `ops` says otherwise.
  void read_parameter(const Field& field, const DenseUpdate& update) {
    const Sharding sharding = read_sharding(field, update.before[0]);
    for (const NodeId id : {update.before[0], update.after[0]})
      decide(step_.graph, step_.ties[step_.tie_of[id]], splitting(sharding, plan_.mesh), plan_.dense);
  }

  void read_held(const Field& field, NodeId id) { plan_.dense[id].held = read_sharding(field, id); }

  void read_op(const Field& field, size_t t) {
    const Tie& tie = step_.ties[t];
    const bool is_leaf = tie.kind == Tie::Kind::Forward && step_.graph[tie.leader()].op == Op::Argument;
    if (fixed_[t] || is_leaf) bad_input(field.place(), "this op has no choice of its own; leave it out");
    decide(step_.graph, tie, field.is_text() ? read_owners(field, tie) : read_roles(field, tie), plan_.dense);
  }

 private:
  Sharding read_sharding(const Field& field, NodeId id) const {
    const TensorType& type = step_.graph[id].type;
    const Names axes = collect(plan_.mesh.axes, &MeshAxis::name);
    Sharding sharding;
    for (const std::optional<Names>& names : read_dims(field, axes)) {
      if (!names) field.refuse("a plan leaves nothing open; to have that searched, use --hints");
      sharding.dims.push_back(collect(*names, [&](const std::string& name) { return position_in(axes, name); }));
    }
    if (std::ssize(sharding.dims) != type.rank() || !divides(type, sharding, plan_.mesh)) {
      field.refuse(
          fmt::format("the tensor has the shape {}, and the mesh is {}; give one entry for each dimension, "
                      "and split only where the axes divide",
                      to_string(type.dims), describe(plan_.mesh)));
    }
    return sharding;
  }

  Strategy read_roles(const Field& field, const Tie& tie) const {
    Strategy strategy;
    for (const Field& word : field.items()) strategy.axes.push_back(word.choice(axis_roles(step_.graph, tie)));
    if (strategy.axes.size() != plan_.mesh.axes.size())
      field.refuse(fmt::format("give one entry for each axis of the mesh {}", describe(plan_.mesh)));
    if (!divides(step_.graph, tie, strategy, plan_.mesh)) {
      field.refuse(
          fmt::format("the mesh {} does not divide this op's tensors in that way; leave it out, or compile "
                      "the model again without the plan",
                      describe(plan_.mesh)));
    }
    return strategy;
  }

  Strategy read_owners(const Field& field, const Tie& tie) const {
    field.one_of({"owners"});
    const std::optional<FirstLayer> layer = find_first_layer(step_);
    if (!layer || layer->product != tie.leader())
      field.refuse("only the one matmul that takes most pooled results can run at their owners; leave it out");
    if (const auto t = table_against_owners(model_, *layer, plan_.tables)) {
      field.refuse(
          fmt::format("the table {} would need \"pool\" with one row part, and under rowwise_adagrad one "
                      "column part; place it so, or leave this op out",
                      quote(model_.tables[*t].name)));
    }
    return strategy_at_owners(step_.graph, *layer, plan_.mesh);
  }

  const Model& model_;
  const Step& step_;
  Plan& plan_;
  std::vector<bool> fixed_;
};

}  // namespace

Mode read_plan_mode(const Field& file) {
  file.check_format(kPlanFormat);
  Names keys = {"format", "cluster", "chip", "memory_bytes", "host_memory_bytes"};
  for (const Trial* trial : all_trials()) keys.push_back(trial->word());
  keys.insert(keys.end(), {"mode", "mesh", "micro_batches", "recompute", "tensors", "ops", "tables", "report"});
  file.allow_keys(keys);
  return file.required("mode").choice(modes());
}

Cluster read_plan_cluster(const Field& file) {
  const Field name = file.required("cluster");
  const std::string text = name.text();
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) name.refuse("it must be CHIP:SHAPE, such as v5e:2x4");
  const std::optional<Field> own = file.optional("chip");
  Cluster cluster = make_cluster(own ? read_own_chip(*own) : built_in_chip(text.substr(0, colon), file.place()),
                                 text.substr(colon + 1), file.place());
  // A Trainium's profile once described a whole chip. Such a plan keeps its number of devices, which are now cores.
  if (const std::optional<Field> mesh = file.optional("mesh"); mesh && !own && cluster.chip.name == "trainium2") {
    const int64_t chips = product(cluster.shape);
    const auto size_of = [](const Field& axis) {
      return axis.items().size() == 2 ? axis.items()[1].integer(1, kMostDevices) : 0;
    };
    if (product(collect(mesh->items(), size_of)) == chips)
      cluster = make_cluster(cluster.chip, std::to_string(chips), file.place());
  }
  if (const auto memory = file.optional("memory_bytes")) cluster.memory_override = memory->integer(1, kInt64Max);
  if (const auto memory = file.optional("host_memory_bytes"))
    cluster.host_memory_override = memory->integer(0, kInt64Max);
  for (const Trial* trial : all_trials()) {
    if (file.or_default(trial->word(), false).boolean()) cluster.requested.insert(trial->exchange);
  }
  return cluster;
}

void read_caches(const Field& file, Model& model) {
  const Members tables = members_of(file, "tables");
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const auto entry = tables.find(model.tables[t].name);
    if (entry == tables.end()) continue;
    const Field sharding = entry->second.required("sharding");
    if (const Pin pin = read_pin(sharding); pin.storage == StorageKind::Host) {
      if (!pin.cache_rows)
        sharding.refuse("a plan gives a table on the host its cache_rows; to leave that open, use --hints");
      set_cache(model, t, *pin.cache_rows, entry->second.place());
    }
  }
}

Plan read_plan(const Field& file, const Model& model, const Step& step, const Cluster& cluster) {
  const Members tables = members_of(file, "tables");
  const Members tensors = members_of(file, "tensors");
  const Members ops = members_of(file, "ops");
  std::vector<NamedTensor> named = named_tensors(model, step);
  std::erase_if(named, [](const NamedTensor& tensor) { return tensor.kind == TensorKind::Slot; });
  const Names table_names = collect(model.tables, &Table::name);
  const Names tensor_names = collect(named, &NamedTensor::name);
  const Names op_names = tie_names(step);
  Differences differences;
  differences.compare(tables, table_names, table_names.size(), "table");
  differences.compare(tensors, tensor_names, model.dense.size(), "tensor");
  differences.compare(ops, op_names, 0, "op");
  differences.refuse_any(file);

  Plan plan{cluster, read_mesh(file.required("mesh"), cluster)};
  if (const auto count = file.optional("micro_batches"))
    plan.savings.micro_batches = count->integer(1, kMostMicroBatches);
  if (const auto list = file.optional("recompute")) plan.savings.recompute = read_recompute(*list, model);
  const std::vector<TableLimits> limits = find_table_limits(model);
  for (size_t t = 0; t < model.tables.size(); ++t)
    plan.tables.push_back(read_placement(tables.at(table_names[t]), model.tables[t], limits[t], cluster));
  DenseReader reader(model, step, plan);
  for (size_t p = 0; p < model.dense.size(); ++p) reader.read_parameter(tensors.at(tensor_names[p]), step.dense[p]);
  for (size_t t = 0; t < op_names.size(); ++t) {
    if (const auto op = ops.find(op_names[t]); op != ops.end()) reader.read_op(op->second, t);
  }
  std::set<std::string> taken;
  for (const NamedTensor& tensor : named) {
    const bool is_first = taken.insert(tensor.name).second;
    if (is_first && tensor.kind == TensorKind::Node && tensors.contains(tensor.name))
      reader.read_held(tensors.at(tensor.name), tensor.node);
  }
  return plan;
}

void read_compiled_memory(const Field& file, Partitioned& partitioned) {
  try {
    const Field report = file.required("report");
    const std::string compiler = report.required("compiler").text();
    std::vector<std::optional<int64_t>> found;
    for (const SizedProgram& sized : partitioned.programs) {
      const Field entry = report.required("programs").required(sized.program.name);
      if (entry.required("memory_bytes").integer(0, kInt64Max) != sized.memory.total()) return;
      const std::optional<Field> bytes = entry.optional("compiler_bytes");
      found.push_back(bytes ? std::optional(bytes->integer(0, kInt64Max)) : std::nullopt);
    }
    for (size_t i = 0; i < found.size(); ++i) partitioned.programs[i].compiled_bytes = found[i];
    partitioned.compiler = compiler;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
  }
}

Provenance read_provenance(const Field& file, double seconds) {
  Provenance provenance;
  try {
    const Field report = file.required("report");
    if (const auto hints = report.optional("hints")) provenance.hints = one_line(hints->json());
    const Field predicted = report.required("predicted");
    if (std::abs(predicted.required("step_seconds").number() - seconds) > 1e-5 * seconds) return provenance;
    provenance.origin = report.required("origin").text();
    if (const auto measured = report.optional("measured")) {
      Measurement found{measured->required("ran_on").text(), measured->required("step_seconds").number(0)};
      for (const Field& part : measured->required("parts").items())
        found.parts[part.required("name").text()] = part.required("seconds").number(0);
      provenance.measured = std::move(found);
    }
    if (const auto bound = predicted.optional("lower_bound_seconds"))
      provenance.bound = {bound->number(), predicted.required("table_lower_bound_seconds").number()};
    // What fitted then may not fit now.
    if (predicted.required("capacity_bytes").integer(0, kInt64Max) != read_plan_cluster(file).memory_bytes())
      return {.hints = provenance.hints};
    for (const auto& [name, entry] : report.required("baselines").members()) {
      const std::optional<Field> step = entry.optional("step_seconds");
      provenance.baselines.emplace_back(name, step ? std::optional(step->number()) : std::nullopt);
    }
  } catch (const Error& error) {
    // No program depends on the report, so a plan may have lost it.
    if (error.kind() != ErrorKind::BadInput) throw;
  }
  return provenance;
}

}  // namespace shardwright
