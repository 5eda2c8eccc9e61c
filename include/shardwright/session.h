// Training and predicting on the caller's own batches. Failures are `shardwright::Error`s.
#pragma once

#include <functional>

#include "shardwright/array.h"
#include "shardwright/run.h"

/// Of Arrow's C stream interface.
struct ArrowArrayStream;

namespace shardwright {

struct SessionOptions {
  std::string backend;
  std::optional<WeightOptions> init;
  /// Files from which to learn the vocabularies, buckets and moments that `init` does not bring.
  std::vector<std::filesystem::path> learn_from;
  /// Count ids that are out of range as padding, instead of refusing the batch.
  bool allow_out_of_range = false;
  /// Instead of `backend`. With several processes, each gives and gets its own run of a batch's samples.
  std::shared_ptr<Runtime> runtime;
  MessageHandler on_message;
};

/// Columns by name, which the model reads as it would a data file's, through its inputs' sources.
struct BatchColumns {
  /// Samples go along the first axis. A bag is padded with -1, or is given as `NAME.values` and `NAME.lengths`.
  BatchColumns(ArrayViews arrays) : arrays(std::move(arrays)) {}
  BatchColumns(std::initializer_list<ArrayViews::value_type> arrays) : arrays(arrays) {}
  /// The call that takes these columns releases the stream.
  BatchColumns(ArrowArrayStream* table) : table(table) {}

  ArrayViews arrays;
  ArrowArrayStream* table = nullptr;
};

/// The loss of a step that `Session::submit` has queued. It may outlive its session.
class PendingLoss {
 public:
  /// Waits for the step. If that was refused, this throws what `train` would have.
  double result() const { return wait_(); }

 private:
  friend class Session;
  explicit PendingLoss(std::function<double()> wait) : wait_(std::move(wait)) {}

  std::function<double()> wait_;
};

/// A model's weights on their devices. Calls from several threads are served in turn.
class Session {
 public:
  explicit Session(const Compiled& compiled, const SessionOptions& options = {});
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// One update, from at most a batch of samples. Returns the loss before it. `rates` are those that the model names as
  /// inputs. A call that is refused changes nothing, also where the loss or a gradient is not finite.
  double train(const BatchColumns& batch, const std::map<std::string, double>& rates = {});
  /// The same without waiting, so that the caller can prepare the next batch meanwhile. The batch has been copied when
  /// it returns. Every other call first waits for the queued steps. If a step is refused, any that is queued behind it
  /// changes nothing either, and if nobody has read its loss, the next call that waits for it throws its error.
  PendingLoss submit(const BatchColumns& batch, const std::map<std::string, double>& rates = {});
  /// The model's outputs, for any number of samples. A NaN among them is an error.
  HostArrays predict(const BatchColumns& samples);

  /// A whole parameter, a slot such as "items/a", or a keyed table's "items/keys", in whose order it has its rows.
  HostArray weights(const std::string& name);
  void set_weights(const std::string& name, const ArrayView& values);
  /// To a .safetensors file, or to a new checkpoint in a folder, of which it keeps the last few. Returns its path.
  std::filesystem::path save(const std::filesystem::path& path, std::optional<std::int64_t> keep = {});

  std::int64_t steps_done() const;
  /// The ids that have been counted as padding.
  std::int64_t out_of_range() const;
  /// Of keyed tables, and of those in host memory.
  TableCounts table_counts() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace shardwright
