#include "engine/serving.h"

#include "kernels/lookup_rules.h"

namespace shardwright::embedding {
namespace {

void read_row(const StoredTensor& stored, const Table& table, int64_t id, std::span<float> row) {
  for (const StoredSlice& slice : stored.slices) {
    const auto [rows, columns] = std::pair(slice.box[0], slice.box[1]);
    if (id < rows.start || id >= rows.stop || (id - rows.start) % rows.step != 0) continue;
    const int64_t first = (id - rows.start) / rows.step * columns.size();
    const int64_t run = columns.step == 1 ? columns.size() : 1;
    for (int64_t i = 0; i < columns.size(); i += run)
      slice.read_floats(first + i, run, &row[columns.start + i * columns.step]);
  }
  if (table.quantization) quantize(*table.quantization, row);
}

}  // namespace

HostArrays look_up_stored(const Spec& spec, const Model& model, const Store& store, const FeatureBags& bags) {
  HostArrays activations;
  for (size_t f = 0; f < spec.features.size(); ++f) {
    const FeatureSpec& feature = spec.features[f];
    const Table& table = model.tables[feature.table];
    const StoredTensor& stored = store.tensors.at(table.name);
    const Node& node = model.graph[model.outputs[f].node];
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
        read_row(stored, table, own.ids[own.starts[bag] + i], row);
        const int64_t place = feature.sequence > 0 ? bag * feature.sequence + i : bag;
        float* out = reinterpret_cast<float*>(result.bytes.data()) + place * table.width();
        pool_row(combiner, weights[i] / total, row, i == 0, out);
      }
    }
  }
  return activations;
}

}  // namespace shardwright::embedding
