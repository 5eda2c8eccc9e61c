// What a caller does to state that it keeps on the devices from call to call.
#pragma once

#include <functional>
#include <map>

#include "checkpoint/shard_file.h"
#include "runtime/session.h"
#include "shardwright/run.h"

namespace shardwright {

/// Saves as `train` does. A folder gets a new run unless this goes on from its last, so a save is always the newest.
class Saver {
 public:
  Path save(DeviceSession& session, const Path& path, const Attachments& attachments, std::optional<int64_t> keep);

 private:
  std::map<Path, int64_t> runs_;
};

/// A whole parameter or slot, by its name in weight files.
HostArray read_tensor(DeviceSession& session, const std::string& name);
/// Refuses values that are not finite, or that an optimizer cannot go on from, before it changes any.
void write_tensor(DeviceSession& session, const std::string& name, const ArrayView& values);

/// Each process has `own` samples for its share of a batch. Returns how many all have, and refuses gaps between them.
int64_t count_samples(DeviceSession& session, int64_t own);
/// An update needs some.
void check_has_samples(int64_t samples);

/// Names a sample for a message, from its number among those that are checked.
using SamplePlace = std::function<std::string(int64_t)>;

/// A `Diverged` error with the output's name, if one has a NaN for any of the first `samples` of the batch.
void check_scores(const Model& model, const Prediction& prediction, int64_t samples, const SamplePlace& place);
/// The same for whole outputs, of that many samples.
void check_scores(const HostArrays& outputs, int64_t samples);

/// Adds an output's values for these rows of its batch to `to`.
void append_rows(const Model& model, const Output& output, const std::vector<char>& bytes, Range rows, HostArray& to);

}  // namespace shardwright
