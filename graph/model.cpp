#include "graph/model.h"

namespace shardwright {

std::string_view Table::why_whole_rows() const {
  if (is_scanned) return "top_k and catalog_softmax need a whole row on one device, so columns cannot be split";
  if (!has_row_state(optimizer) || optimizer.weight_decay == 0) return "";
  return "rowwise_adagrad with weight_decay needs a whole row on one device, so columns cannot be split";
}

std::vector<StateTensor> state_tensors(const Parameter& parameter) {
  std::vector<StateTensor> tensors = {{parameter.name, parameter.shape, parameter.initializer}};
  for (const Slot& slot : slots_of(parameter.optimizer)) {
    tensors.push_back({parameter.name + "/" + slot.letter, slot.per_row ? Sizes{parameter.rows()} : parameter.shape,
                       Initializer::constant(slot.initial)});
  }
  return tensors;
}

std::vector<StateTensor> unknown_tensors(const Table& table) {
  std::vector<StateTensor> tensors = state_tensors(table);
  tensors[0].initializer = Initializer::constant(0);
  for (StateTensor& tensor : tensors) {
    tensor.name.insert(table.name.size(), "/unknown");
    tensor.shape = {product(tensor.shape) / table.rows()};
  }
  return tensors;
}

const Choices<Mode>& modes() {
  static const Choices<Mode> kModes = {{"train", Mode::Train}, {"predict", Mode::Predict}};
  return kModes;
}

std::vector<const Parameter*> Model::parameters() const {
  std::vector<const Parameter*> all;
  all.reserve(tables.size() + dense.size());
  for (const Table& table : tables) all.push_back(&table);
  for (const Parameter& parameter : dense) all.push_back(&parameter);
  return all;
}

}  // namespace shardwright
