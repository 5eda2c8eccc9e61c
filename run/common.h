// What the runs in this folder share.
#pragma once

#include <chrono>

#include "data/feed.h"
#include "data/formats/writer.h"
#include "runtime/session.h"
#include "shardwright/run.h"

namespace shardwright {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline void tell(const MessageHandler& handler, const Remark& message) {
  if (handler) handler(message);
}

/// 0 of none.
double median(std::vector<double> values);

void check_trains(const Model& model);

/// Fails before any work is done if `path` cannot be written, or is one of `inputs`.
void check_output_file(const Path& path, const std::vector<Path>& inputs);

/// That of a compiled folder, or else the path itself.
Path model_file(const Path& source);

/// Refuses outputs that are not a row for each sample.
std::vector<OutputColumn> output_columns(const Model& model);

/// The model's inputs that these nodes need, by number.
Sizes inputs_behind(const Model& model, const std::vector<NodeId>& nodes);

/// Every file that the data is read from.
std::vector<Path> paths_of(const Dataset& data);

/// The rows of a batch that are on this process's devices.
Range own_rows(const DeviceSession& session);

/// The way out of a command that has that flag.
inline constexpr const char* kCorrectOrAllow =
    "correct the data, or pass --allow-out-of-range to treat such entries as padding";

/// Refuses the first entry that is out of range, among the inputs that `nodes` look up as they are. `way_out` ends the
/// message. It returns the names of the lookups that it cannot judge.
Names check_in_range(const std::vector<NodeId>& nodes, const Dataset& data, const Samples& samples,
                     const std::string& way_out);

/// Reads the first rows of every file, or at most `rows`, and makes that check unless `allow_out_of_range`.
void check_first_rows(const Encoder& encoder, const std::vector<NodeId>& nodes, bool allow_out_of_range,
                      const std::string& way_out, int64_t rows = kInt64Max);

/// The devices counted `count` entries out of range in these samples. This names the first.
[[noreturn]] void refuse_out_of_range(const std::vector<NodeId>& nodes, const Dataset& data, const Samples& samples,
                                      int64_t count, const std::string& advice = kCorrectOrAllow);

/// Gives each process the rows of all. They are zero where they are another's, so any that is not zero is right.
void share_outputs(Runtime& runtime, Prediction& prediction);

/// "from a.csv: line 2 to a.csv: line 513"
std::string describe_span(const Dataset& data, const Samples& samples);

/// Adds an output's values for these rows of its batch to `to`.
void append_rows(const Model& model, const Output& output, const std::vector<char>& bytes, Range rows, HostArray& to);

}  // namespace shardwright
