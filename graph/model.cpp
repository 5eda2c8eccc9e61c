#include "graph/model.h"

#include <algorithm>

namespace shardwright {

std::vector<StateTensor> state_tensors(const Parameter& parameter) {
  std::vector<StateTensor> tensors = {{parameter.name, parameter.shape, parameter.initializer}};
  for (const Slot& slot : slots_of(parameter.optimizer)) {
    tensors.push_back({parameter.name + "/" + slot.letter, slot.per_row ? Sizes{parameter.rows()} : parameter.shape,
                       Initializer::constant(slot.initial)});
  }
  return tensors;
}

const Choices<Mode>& modes() {
  static const Choices<Mode> kModes = {{"train", Mode::Train}, {"predict", Mode::Predict}};
  return kModes;
}

size_t Model::rate_number(const Rate& rate) const { return std::ranges::find(rates, rate.input) - rates.begin(); }

std::vector<NodeId> Model::output_nodes() const {
  std::vector<NodeId> nodes;
  nodes.reserve(outputs.size());
  for (const Output& output : outputs) nodes.push_back(output.node);
  return nodes;
}

std::vector<const Parameter*> Model::parameters() const {
  std::vector<const Parameter*> all;
  all.reserve(tables.size() + dense.size());
  for (const Table& table : tables) all.push_back(&table);
  for (const Parameter& parameter : dense) all.push_back(&parameter);
  return all;
}

}  // namespace shardwright
