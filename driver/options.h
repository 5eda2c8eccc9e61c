// From a user's options to what the passes take.
#pragma once

#include <functional>

#include "graph/loading/load.h"
#include "parallel/plan/plan.h"
#include "shardwright/compiler.h"
#include "strategies/baselines.h"
#include "strategies/hints.h"
#include "support/files.h"

namespace shardwright {

/// A plan lists a device for each cell, so it can be far larger than its model.
inline constexpr int64_t kLargestStoredBytes = int64_t{1} << 30;

/// A JSON file, parsed.
struct Document {
  explicit Document(const Path& path, int64_t most_bytes = kLargestJsonBytes)
      : Document(read_text(path, most_bytes), path.string(), most_bytes) {}
  Document(std::string_view text, const std::string& source, int64_t most_bytes = kLargestJsonBytes)
      : json(parse_json(text, source, most_bytes)), root(*json, source) {}

  std::shared_ptr<Json> json;
  Field root;
};

/// The model as the options change it. `mode` replaces theirs.
Model load_with(std::string_view text, const std::string& source, const CompileOptions& options,
                std::optional<Mode> mode = {});

std::optional<Document> hints_document(const CompileOptions& options);

/// Those of the options, or else the model's pins.
Hints hints_with(const CompileOptions& options, const Model& model, const Step& step, const Cluster& cluster);

std::optional<Baseline> baseline_of(const CompileOptions& options);

/// The exchanges on trial that the options ask for.
std::set<Exchange> requested_by(const CompileOptions& options);

/// `usual` is the one that holds unless the options name another.
Cluster choose_cluster(const CompileOptions& options, Cluster usual);
/// An error, unless the cluster has every exchange that the options ask for.
void require_requested(const CompileOptions& options, const Cluster& cluster);

/// Runs `work` with at most that many threads, or 0 for one on each core.
void with_threads(int threads, const std::function<void()>& work);

}  // namespace shardwright
