#include "graph/loading/nodes.h"

#include <algorithm>
#include <cmath>

#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostUses = 2'000'000;

const Layer& layer_of(const Field& node) { return find_layer(node.required("op")); }

}  // namespace

void NodeBuilder::build(const std::vector<size_t>& roots) {
  for (const Input& input : model_.inputs) built_.emplace_back(Expr{&model_.graph, input.node});
  built_.resize(values_.all().size());
  for (const size_t i : dependency_order(values_, find_uses(), roots)) {
    if (i < model_.inputs.size()) continue;
    const std::string place = values_.all()[i].field.place();
    model_.graph.doubts.emplace();
    at_place(place, [&] { add_node(i); });
    if (!model_.graph.doubts->empty()) model_.doubts.push_back({place, model_.graph.doubts->front()});
    model_.graph.doubts.reset();
  }

  for (size_t i = model_.inputs.size(); i < built_.size(); ++i) resolve({i, Reference::kEvery}, model_.named);
}

std::vector<std::vector<size_t>> NodeBuilder::find_uses() {
  std::vector<std::vector<size_t>> uses(values_.all().size());
  operands_.resize(uses.size());
  for (size_t i = model_.inputs.size(); i < uses.size(); ++i) {
    const Field& node = values_.all()[i].field;
    const Layer& layer = layer_of(node);
    node.allow_keys(layer.keys());
    if (layer.inputs.empty() && !node.optional("inputs")) continue;
    operands_[i] = values_.refer_all(node.required("inputs"), true);
    for (const Reference& operand : operands_[i]) {
      if (operand.declaration) uses[i].push_back(*operand.declaration);
    }
    count_uses(node, std::ssize(operands_[i]));
  }
  return uses;
}

void NodeBuilder::count_uses(const Field& node, int64_t more) {
  uses_ += more;
  if (uses_ > kMostUses) {
    bad_input(node.place(), "the nodes have more than the limit of {} inputs in all; use fewer",
              format_count(kMostUses));
  }
}

void NodeBuilder::resolve(const Reference& reference, std::vector<Output>& found) const {
  const std::string& name = values_.all()[*reference.declaration].name;
  const Results& results = built_[*reference.declaration];
  const int64_t count = std::ssize(results.all);
  if (reference.result == Reference::kEvery) {
    for (int64_t r = 0; r < count; ++r)
      resolve({reference.declaration, results.numbered ? r : Reference::kOnly}, found);
  } else if (reference.result == Reference::kOnly ? count == 1 : reference.result < count) {
    const bool plain = reference.result == Reference::kOnly;
    found.push_back(
        {plain ? name : fmt::format("{}:{}", name, reference.result), results.all[plain ? 0 : reference.result].id});
  } else {
    bad_input("", "{} has {}; name one from {} to {}, or all of them as {}", quote(name), counted(count, "result"),
              quote(name + ":0"), quote(fmt::format("{}:{}", name, count - 1)), quote(name + ":{i}"));
  }
}

size_t NodeBuilder::find_owner(size_t index, const Layer& layer) const {
  const Field& node = values_.all()[index].field;
  const std::optional<Field> share = node.optional("share");
  if (!share) return index;
  const size_t owner = values_.find(*share);
  const Field& other = values_.all()[owner].field;
  if (owner < model_.inputs.size() || &layer_of(other) != &layer)
    share->refuse(fmt::format("name another {} node", layer.name));
  if (other.optional("share")) share->refuse("that node has no parameters of its own, so name the one that has them");
  if (node.optional("optimizer") || node.optional("initializer") || node.optional("bias_initializer") ||
      node.optional("frozen")) {
    share->refuse(
        "shared parameters have that node's optimizer and initializer, and are frozen with it, so set them there");
  }
  if (node.optional("parameter_names"))
    share->refuse(R"(shared parameters have the names that that node gives them, so set "parameter_names" there)");
  return owner;
}

std::vector<Expr> NodeBuilder::operands_of(size_t index) {
  std::vector<Expr> operands;
  for (const Reference& operand : operands_[index]) {
    std::vector<Output> found;
    if (operand.declaration) {
      resolve(operand, found);
      count_uses(values_.all()[index].field, std::ssize(found) - 1);
    } else {
      const DType whole = std::abs(operand.number) > kInt32Max ? DType::Int64 : DType::Int32;
      operands.push_back(scalar(model_.graph, operand.number, operand.is_integer ? whole : DType::Float32));
    }
    for (const Output& tensor : found) operands.push_back({&model_.graph, tensor.node});
  }
  return operands;
}

LayerContext NodeBuilder::context_for(size_t index, size_t owner, const Field& node) {
  Graph& graph = model_.graph;
  const std::string& name = values_.all()[index].name;
  return {
      .graph = graph,
      .node = node,
      .inputs = operands_of(index),
      .batch = Dim{model_.batch, 1},
      .frozen = is_frozen(values_.all()[owner].field),
      .parameter = [=, this](const ParameterSpec& spec) { return parameter(index, owner, spec); },
      .table =
          [&, node](attributes::Lookup& lookup) {
            lookup.table = static_cast<int64_t>(tables_.find(node.required("table")));
            if (const auto padding = node.optional("padding_idx"); padding && model_.tables[lookup.table].keyed)
              padding->refuse("the rows of a keyed table have no numbers, so leave it out, and pad with -1");
            lookup.quantization = model_.tables[lookup.table].quantization;
            return Expr{&graph, model_.tables[lookup.table].node};
          },
      .by_mode = [this](Expr training,
                        Expr other) { return trains_ ? make_node(Op::ByMode, {training, other}) : other; },
      .observe =
          [this](Expr statistic, Expr value, Expr user, double momentum) {
            Parameter& observed = *std::ranges::lower_bound(model_.dense, statistic.id, {}, &Parameter::node);
            observed.observations.push_back({value.id, momentum, user.id});
          },
      .noise =
          [&](const Dims& dims) {
            return uniform_noise({&graph, graph.add(Op::StepCount, {})}, dims, model_.seed, name);
          },
      .input =
          [this](const Field& own) {
            const size_t number = values_.find(own);
            if (number >= model_.inputs.size()) own.refuse("that is a node; name an input");
            return built_[number].all[0];
          },
  };
}

void NodeBuilder::add_node(size_t index) {
  const auto& [name, field] = values_.all()[index];
  const Layer& layer = layer_of(field);
  const size_t owner = find_owner(index, layer);

  // The copies of a counted node may share with different owners, so each inherits into an object of its own.
  Json own = owner != index && field.optional("count") ? field.json() : Json();
  const Field node = own.is_null() ? field : field.standing_for(own);
  for (const Attribute& attribute : layer.attributes) {
    const std::optional<Field> value = values_.all()[owner].field.optional(attribute.name);
    if (value && attribute.shapes_parameters) node.or_default(attribute.name, Json(value->json()));
  }

  model_.graph.set_scope(name);
  model_.ops[name] = layer.name;
  LayerContext context = context_for(index, owner, node);
  std::optional<NodeId> rank;
  context.rank_by = [&](Expr own) { rank = own.id; };
  built_[index] = layer.apply(context);
  check_renamed(index);
  const Results& results = built_[index];
  for (size_t r = 0; results.numbered && r < results.all.size(); ++r) {
    if (const std::string own_name = fmt::format("{}:{}", name, r); values_.has(own_name))
      bad_input("", "one of its results is named {}, and so is an input or a node; rename one of them",
                quote(own_name));
  }
  const std::optional<size_t> labels =
      layer.takes_labels && operands_[index].size() > 1 ? operands_[index][1].declaration : std::nullopt;
  if (labels && *labels < model_.inputs.size()) model_.inputs[*labels].is_label = true;
  if (!layer.is_loss) return;
  LossNode& loss = model_.loss_nodes.emplace_back(LossNode{{name, results.all[0].id}, layer.name, {}, rank});
  for (size_t k = 0; k < operands_[index].size() && operands_[index][k].declaration; ++k)
    resolve(operands_[index][k], loss.operands);
}

std::string NodeBuilder::parameter_name(size_t owner, const ParameterSpec& spec) const {
  const auto& [owner_name, field] = values_.all()[owner];
  const std::optional<Field> names = field.optional("parameter_names");
  const std::optional<Field> given = names ? names->optional(spec.suffix) : std::nullopt;
  if (!given) return spec.name_in(owner_name);
  std::string name = given->text();
  check_name(name, given->place() + ": parameter_names");
  // Hints and `explain` take the names of tensors and of parameters alike.
  if (values_.has(name) && name != spec.name_in(owner_name))
    given->refuse("an input or a node has that name, so rename one of them");
  return name;
}

void NodeBuilder::check_renamed(size_t owner) const {
  const std::optional<Field> names = values_.all()[owner].field.optional("parameter_names");
  if (!names) return;
  Names suffixes;
  for (auto own = numbers_.lower_bound({owner, ""}); own != numbers_.end() && own->first.first == owner; ++own)
    suffixes.push_back(own->first.second);
  for (const auto& [suffix, name] : names->members()) {
    if (contains(suffixes, suffix)) continue;
    bad_input("", R"("parameter_names" has the key {}, and the node has no such parameter; {})", quote(suffix),
              suffixes == Names{""} ? R"(the key of its only one is "")" : suggest(suffix, suffixes));
  }
}

Expr NodeBuilder::parameter(size_t user, size_t owner, const ParameterSpec& spec) {
  const Field& field = values_.all()[owner].field;
  const std::string name = parameter_name(owner, spec);
  const auto [found, is_new] = numbers_.emplace(std::pair(owner, spec.suffix), model_.dense.size());
  if (is_new) {
    const Optimizer of_statistic{is_frozen(field) ? OptimizerKind::Frozen : OptimizerKind::Sgd, {.constant = 1}};
    const Optimizer optimizer = spec.is_statistic ? of_statistic : for_dense(optimizers_.choose(name, field));
    model_.graph.set_scope(name);
    const Expr leaf = argument(model_.graph, {DType::Float32, fixed_dims(spec.shape)});
    model_.graph.set_scope(values_.all()[user].name);
    model_.dense.push_back(
        {name, field.place(), leaf.id, spec.shape, spec.initializer_in(field), optimizer, spec.torch_axes});
    origins_.push_back({owner, user});
  }
  const Parameter& parameter = model_.dense[found->second];
  Origin& origin = origins_[found->second];
  if (parameter.shape != spec.shape) {
    bad_input("",
              "it needs {} to have the shape {}, but {} needs {}; nodes that share parameters must have the same sizes",
              quote(name), format_shape(spec.shape), quote(values_.all()[origin.first_user].name),
              format_shape(parameter.shape));
  }
  origin.used_by_owner = origin.used_by_owner || user == owner;
  return {&model_.graph, parameter.node};
}

void NodeBuilder::check_shared() const {
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (origins_[i].used_by_owner) continue;
    bad_input(values_.all()[origins_[i].first_user].field.place(),
              "it needs {}, which the node that it shares does not have; give both the same attributes",
              quote(model_.dense[i].name));
  }
}

Sizes NodeBuilder::parameters_in_file_order() const {
  Sizes order = first_integers(std::ssize(origins_));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return origins_[i].owner; });
  return order;
}

}  // namespace shardwright
