#include "graph/layers/layer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/json.h"

namespace shardwright {

Initializer ParameterSpec::initializer_in(const Field& owner) const {
  const bool has_own_key = suffix.ends_with("bias") && owner.optional("bias_initializer");
  const std::optional<Field> own = owner.optional(has_own_key ? "bias_initializer" : "initializer");
  return own && !is_statistic ? read_initializer(*own) : usual;
}

Expr uniform_noise(Expr step, const Dims& dims, std::uint64_t seed, const std::string& name) {
  return make_node(Op::Random, {step},
                   attributes::Random{dims, Initializer::uniform(0, 1), seed, stable_hash(name + "/noise")});
}

int64_t Layer::least_inputs() const {
  return std::ranges::count_if(inputs, [](const std::string& input) { return !input.starts_with('['); });
}

int64_t Layer::most_inputs() const {
  return !inputs.empty() && inputs.back().ends_with("...") ? kInt32Max : std::ssize(inputs);
}

bool Layer::has_attribute(std::string_view key) const {
  return std::ranges::any_of(attributes, [&](const Attribute& attribute) { return attribute.name == key; });
}

Names Layer::keys() const {
  Names all = {"name", "op", "inputs", "count"};
  for (const Attribute& attribute : attributes) all.push_back(attribute.name);
  if (!parameters.empty()) all.insert(all.end(), {"share", "optimizer", "initializer", "frozen", "parameter_names"});
  return all;
}

Results Layer::apply(const LayerContext& context) const {
  const int64_t count = std::ssize(context.inputs);
  if (count < least_inputs() || count > most_inputs()) {
    const int64_t more = most_inputs() - least_inputs();
    const std::string range =
        more == 0
            ? ""
            : (most_inputs() == kInt32Max ? " or more" : fmt::format(" {} {}", more == 1 ? "or" : "to", most_inputs()));
    bad_input("", "it has {}; give {} {}{}{}{}", counted(count, "input"), name, least_inputs(), range,
              inputs.empty() ? "" : ": ", fmt::join(inputs, ", "));
  }
  for (const Attribute& attribute : attributes) {
    if (!attribute.usual.empty() && !context.node.optional(attribute.name))
      context.node.or_default(attribute.name, Json::parse(attribute.usual));
  }
  try {
    return expand(context);
  } catch (const Error& error) {
    if (!error.place().empty() || error.kind() != ErrorKind::BadInput) throw;
    bad_input("", "{}: {}", name, error.message());
  }
}

const std::vector<LayerFamily>& layer_families() {
  static const std::vector<LayerFamily> kFamilies = {
      embedding_layers(),     dense_layers(),     interaction_layers(), attention_layers(), sequence_layers(),
      normalization_layers(), window_layers(),    loss_layers(),        retrieval_layers(), source_layers(),
      math_layers(),          reduction_layers(), ordering_layers(),    shape_layers(),     indexing_layers()};
  return kFamilies;
}

const Layer& find_layer(const Field& op) {
  static const Choices<const Layer*> kLayers = [] {
    Choices<const Layer*> all;
    for (const LayerFamily& family : layer_families()) {
      for (const Layer& layer : family.layers) all.emplace_back(layer.name, &layer);
    }
    return all;
  }();
  static const Names kNames = words_of(kLayers);
  return *kLayers[op.one_of(kNames)].second;
}

}  // namespace shardwright
