#include "run/retrieval/towers.h"

#include <bit>

#include "graph/analysis/input_uses.h"
#include "run/common.h"

namespace shardwright {

std::optional<Towers> find_towers(const Model& model, const LossNode& loss) {
  if (loss.op != "in_batch_softmax" || loss.operands.size() < 2) return std::nullopt;
  Towers towers{loss.operands[0], loss.operands[1], inputs_behind(model, {loss.operands[0].node}),
                inputs_behind(model, {loss.operands[1].node})};
  const auto is_shared = [&](int64_t input) { return contains(towers.query_inputs, input); };
  if (model.graph[towers.items.node].type.dims[0].per_sample != 1 || towers.item_inputs.empty() ||
      towers.query_inputs.empty() || std::ranges::any_of(towers.item_inputs, is_shared))
    return std::nullopt;
  for (size_t i = 2; i < loss.operands.size(); ++i) {
    if (is_integer(model.graph[loss.operands[i].node].type.dtype))
      towers.ids = plain_input(model, loss.operands[i].node);
  }
  if (towers.ids) towers.item_inputs.push_back(*towers.ids);
  for (const int64_t input : Sizes(towers.item_inputs)) {
    const Source& source = model.sources->inputs[input];
    if (source.follows()) towers.item_inputs.push_back(static_cast<int64_t>(source.other));
  }
  sort_distinct(towers.item_inputs);
  const int64_t first = towers.ids.value_or(towers.item_inputs[0]);
  const Source& source = model.sources->inputs[first];
  if ((towers.ids || towers.item_inputs.size() == 1) && source.columns.size() == 1 && model.input_width(first) == 1 &&
      source.split.empty())
    towers.name_column = source.columns;
  return towers;
}

std::uint64_t mark_of(const Model& model, const Batch& batch, const Sizes& inputs, int64_t sample, int64_t part,
                      int64_t parts) {
  Sizes values;
  for (const int64_t input : inputs) {
    const Dims& dims = model.input_type(input).dims;
    if (!batch.has(input) || (parts > 1 && (dims.size() < 2 || dims[1].size != parts))) continue;
    const int64_t width = batch.width(input) / parts;
    for (int64_t i = part * width; i < (part + 1) * width; ++i) {
      values.push_back(batch.dtype(input) == DType::Float32 ? std::bit_cast<int64_t>(batch.get(input, sample, i))
                                                            : batch.integer(input, sample, i));
    }
  }
  return stable_hash({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t)});
}

}  // namespace shardwright
