#include "run/state/mapped_tables.h"

namespace shardwright {
namespace {

class RowsOfTensor final : public MappedRows {
 public:
  RowsOfTensor(std::shared_ptr<const Store> store, const std::string& name)
      : store_(std::move(store)), tensor_(store_->tensors.at(name)) {
    tensor_.prepare_for_lookups();
  }

  void read(int64_t row, std::span<float> to) const override { tensor_.read_row(row, to); }
  int64_t count() const override {
    return tensor_.has_initial_rows() ? std::ssize(tensor_.places->order()) : tensor_.shape[0];
  }
  int64_t row_at(int64_t position) const override {
    return tensor_.has_initial_rows() ? tensor_.places->targets[tensor_.places->order()[position]] : position;
  }

 private:
  std::shared_ptr<const Store> store_;
  const StoredTensor& tensor_;
};

}  // namespace

std::set<std::string> map_host_tables(DeviceSession& session, const WeightFile& weights) {
  std::set<std::string> mapped;
  const std::vector<Table>& tables = session.compilation().model.tables;
  for (int64_t t = 0; t < std::ssize(tables); ++t) {
    if (!tables[t].is_on_host() || !weights.has(tables[t].name)) continue;
    session.indexed()->find(t)->map_rows(std::make_shared<RowsOfTensor>(weights.shared_store(), tables[t].name));
    mapped.insert(tables[t].name);
  }
  if (!mapped.empty()) session.indexed()->check_mapped = [store = weights.shared_store()] { store->check_unchanged(); };
  return mapped;
}

}  // namespace shardwright
