#include "runtime/keyed_reference.h"

#include "kernels/initial_rows.h"

namespace shardwright {
namespace {

int64_t row_of(const Sizes& keys, int64_t key) {
  const auto found = std::ranges::lower_bound(keys, key);
  return found != keys.end() && *found == key ? 1 + (found - keys.begin()) : 0;
}

}  // namespace

KeyedReference::KeyedReference(const Model& model) : model_(&model) {
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    if (const std::optional<Keyed>& keyed = model.tables[t].keyed) dictionaries_.emplace(t, *keyed);
  }
}

Sizes KeyedReference::keys_in(const Batch& batch, const TableIds& ids) {
  Sizes keys;
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    for (int64_t i = 0; i < batch.width(ids.input); ++i)
      keys.push_back(ids.weights && batch.get(*ids.weights, sample, i) == 0 ? -1 : batch.integer(ids.input, sample, i));
  }
  for (auto sequence = keys.begin(); ids.length > 0 && sequence != keys.end(); sequence += ids.length) {
    const auto end = sequence + ids.length;
    auto cut = sequence;
    for (int64_t kept = 0; cut != end && kept < ids.most; ++cut) kept += *cut == -1 ? 0 : 1;
    std::fill(cut, end, -1);
  }
  return keys;
}

void KeyedReference::step(const Batch& batch, int64_t number, ReferenceState& state) {
  for (auto& [t, dictionary] : dictionaries_) {
    const Table& table = model_->tables[t];
    if (!table.learns()) continue;
    Sizes seen;
    for (const TableIds& ids : host_ids(*model_, model_->forward_nodes())) {
      if (ids.table == t) std::ranges::remove_copy(keys_in(batch, ids), std::back_inserter(seen), -1);
    }
    const Sizes before = dictionary.keys(), fresh = dictionary.step(number, seen), after = dictionary.keys();
    const std::vector<InitialRows> initial = initial_rows(*model_, table);
    for (size_t i = 0; const StateTensor& tensor : state_tensors(table)) {
      std::vector<double>& values = state.at(tensor.name);
      const std::vector<double> old = std::exchange(values, std::vector<double>(values.size()));
      std::vector<float> row(values.size() / table.rows());
      std::copy_n(old.begin(), row.size(), values.begin());
      for (size_t rank = 0; rank < after.size(); ++rank) {
        double* to = &values[(rank + 1) * row.size()];
        if (row_of(fresh, after[rank]) > 0) {
          initial[i].fill(after[rank], row);
          std::ranges::copy(row, to);
        } else {
          std::copy_n(&old[row_of(before, after[rank]) * row.size()], row.size(), to);
        }
      }
      ++i;
    }
  }
}

void KeyedReference::find_rows(const Batch& batch, ReferenceBatch& to) const {
  for (size_t i = 0; i < model_->graph.size(); ++i) {
    const Node& node = model_->graph[static_cast<NodeId>(i)];
    const std::optional<TableIds> ids = node.op == Op::Lookup ? host_ids(*model_, node) : std::nullopt;
    if (!ids || !dictionaries_.contains(ids->table) || !batch.has(ids->input) ||
        !batch.has(ids->weights.value_or(ids->input)))
      continue;
    const Sizes keys = dictionaries_.at(ids->table).keys();
    to.rows[static_cast<NodeId>(i)] = collect(
        keys_in(batch, *ids), [&](int64_t key) { return static_cast<double>(key == -1 ? -1 : row_of(keys, key)); });
  }
}

}  // namespace shardwright
