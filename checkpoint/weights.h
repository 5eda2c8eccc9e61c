// Stored tensors as the weights of a model.
#pragma once

#include <set>
#include <span>

#include "checkpoint/store.h"
#include "graph/model.h"
#include "shardwright/run.h"

namespace shardwright {

bool all_finite(std::span<const float> values);

/// Weights that have been checked against a model. That needs no device, so faults show early.
class WeightFile {
 public:
  /// With `Mode::Predict`, slots and the step are skipped, and every parameter that the outputs need must be present.
  /// Only then can the tables be rounded.
  WeightFile(const WeightOptions& options, const Model& model, Mode mode);

  /// Refuses weights that lack a parameter or a slot.
  void require_all() const;

  /// Takes the parameters that an export of these weights has from there. No session may be reading them.
  void read_back(const Path& exported) { store_->add_all(std::make_shared<const Store>(exported)); }

  const Store& store() const { return *store_; }
  /// For reading on after this object is gone.
  std::shared_ptr<const Store> shared_store() const { return store_; }
  const std::string& place() const { return store_->place; }
  Mode mode() const { return mode_; }
  int64_t steps_done() const { return steps_done_; }
  const LoadReport& report() const { return report_; }
  /// Whether that parameter or slot is loaded; and whether it is, and comes from no .npy file.
  bool has(const std::string& tensor) const { return used_.contains(tensor); }
  bool has_from_file(const std::string& tensor) const { return has(tensor) && !arrays_.contains(tensor); }
  bool allows_other_ids() const { return allows_other_ids_; }
  /// All of a tensor that it `has`.
  std::vector<float> values(const std::string& tensor) const;
  /// "Loaded 3 parameters and 6 slots from ... Left as initialised: ..."
  std::string describe() const;
  /// What was learned from the training data, as JSON. Empty if nothing was.
  std::string transforms() const;
  void check_finite() const;

 private:
  /// `tensors` are its values, and then their slots.
  void match(const Parameter& parameter, const std::vector<StateTensor>& tensors, bool may_grow, bool torch_layout,
             bool with_slots, std::set<std::string>& unknown);
  /// It also puts the rows in the order of their keys.
  void match_keyed(const Table& table, bool with_slots, std::set<std::string>& unknown);
  /// It also turns a tensor in PyTorch's layout into ours.
  static void check_shape(StoredTensor& stored, const Sizes& shape, const Sizes& torch_axes, bool torch_layout);
  void round_tables(const Model& model);

  std::optional<TablePrecision> precision_;
  std::shared_ptr<Store> store_;
  Mode mode_;
  bool allows_other_ids_;
  std::set<std::string> arrays_;
  std::set<std::string> used_;
  int64_t steps_done_ = 0;
  int64_t parameters_ = 0;
  LoadReport report_;
};

}  // namespace shardwright
