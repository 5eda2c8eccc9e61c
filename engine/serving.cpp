#include "engine/serving.h"

#include "kernels/lookup_rules.h"

namespace shardwright::embedding {

StoredTables::StoredTables(const WeightOptions& options, const Model& model)
    : model_(model), weights_(options, model, Mode::Predict) {
  const auto& tensors = weights_.store().tensors;
  for (const Table& table : model.tables) {
    const bool is_there = weights_.has(table.name), has_keys = is_there && table.keyed;
    const std::string unknown = unknown_tensors(table)[0].name;
    rows_.push_back(is_there ? &tensors.at(table.name) : nullptr);
    keys_.push_back(has_keys ? tensors.at(KeyTensors(table.name).keys).integers() : Sizes{});
    unknown_.push_back(has_keys && weights_.has(unknown) ? weights_.values(unknown)
                                                         : std::vector<float>(table.width()));
  }
}

void StoredTables::read_row(size_t t, int64_t id, std::span<float> row) const {
  const Table& table = model_.tables[t];
  const auto key = std::ranges::lower_bound(keys_[t], id);
  if (table.keyed && (key == keys_[t].end() || *key != id)) {
    std::ranges::copy(unknown_[t], row.begin());
  } else {
    rows_[t]->read_row(table.keyed ? key - keys_[t].begin() : id, row);
  }
  if (table.quantization) quantize(*table.quantization, row);
}

HostArrays StoredTables::look_up(const Spec& spec, const FeatureBags& bags) const {
  HostArrays activations;
  for (size_t f = 0; f < spec.features.size(); ++f) {
    const FeatureSpec& feature = spec.features[f];
    const Table& table = model_.tables[feature.table];
    const Node& node = model_.graph[model_.outputs[f].node];
    const Combiner combiner = node.get<attributes::Lookup>().combiner;
    HostArray& result = activations[feature.name] = {"F32", node.type.shape()};
    result.shape[0] = bags.samples;
    result.bytes.resize(product(result.shape) * sizeof(float));

    const Bags& own = bags.all[f];
    std::vector<float> row(table.width());
    for (int64_t bag = 0; bag < own.count(); ++bag) {
      const auto weights = std::span(own.weights).subspan(own.starts[bag], own.starts[bag + 1] - own.starts[bag]);
      const float total = feature.sequence > 0 ? 1 : divisor_of(combiner, weights);
      for (int64_t i = 0; i < std::ssize(weights); ++i) {
        read_row(feature.table, own.ids[own.starts[bag] + i], row);
        const int64_t place = feature.sequence > 0 ? bag * feature.sequence + i : bag;
        float* out = reinterpret_cast<float*>(result.bytes.data()) + place * table.width();
        pool_row(combiner, weights[i] / total, row, i == 0, out);
      }
    }
  }
  return activations;
}

}  // namespace shardwright::embedding
