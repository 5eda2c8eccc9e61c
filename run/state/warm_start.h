// Going on from stored weights, so that they mean what they meant and the optimizer takes its usual first steps.
#pragma once

#include "checkpoint/weights.h"
#include "data/transforms/learned.h"
#include "runtime/session.h"

namespace shardwright {

/// What came with the weights. It refuses a model that makes its ids otherwise, unless the options allow that.
Learned learned_of(const WeightFile& weights, const Model& model, const MessageHandler& on_message = {});

/// Before data teaches what did not come with the weights. Rows that another program has trained follow its order of
/// values and not ours, so those are refused, unless the options allow other ids.
void check_may_learn(const WeightFile& weights, const Model& model, const Learned& learned,
                     const MessageHandler& on_message);

/// What is saved with a model's weights.
Attachments attachments_of(const Model& model, const Learned& learned);
/// The same for an engine, whose caller makes the ids.
Attachments attachments_of_tables(const Model& model);

/// Adam corrects for the steps that its slots have seen, which are fewer than the run's where they were left as
/// initialised. For such parameters, these are the updates that were finished before.
using AdamStarts = std::map<std::string, int64_t>;

AdamStarts adam_starts_for(const Model& model, const WeightFile& weights);
Model with_adam_starts(Model model, const AdamStarts& starts);
/// If the weights call for any, this is the same plan with programs that know them.
std::optional<Compilation> with_adam_starts(const Compilation& compilation, const WeightFile& weights);

/// The values that integers stand for would be rounded once more in a table of bfloat16. This keeps such tables in
/// float32, and tells whether there were any. It is for a model that is to predict with these weights.
bool widen_coded_tables(Model& model, const WeightFile& weights);

/// If the weights call for it, this is the same plan with their Adam's starts, or for predicting with wider tables.
std::optional<Compilation> suited_to_weights(const Compilation& compilation, const WeightFile& weights);

/// FTRL computes each weight from its slots, so values that come without them would be lost in their first update.
/// This gives them the slot z from which they follow.
class FtrlStart {
 public:
  /// For the parameters that are loaded without a z.
  void add(const Model& model, const WeightFile& weights);
  /// For a tensor that a caller has set. A z that the caller gives stands.
  void add(const Model& model, const std::string& tensor, const ArrayView& values);

  /// Call it after each `add`, and before each step: z depends on the learning rate, and one that is given at run time
  /// must be in `session.rates()`.
  void apply(DeviceSession& session);
  bool is_waiting() const { return !waiting_.empty(); }
  /// From here on, a z that was given is the optimizer's own.
  void note_step() { given_.clear(); }

 private:
  /// With its values if it is dense, since its slots may be split otherwise than it is.
  std::map<const Parameter*, std::vector<float>> waiting_;
  std::set<std::string> given_;
};

}  // namespace shardwright
