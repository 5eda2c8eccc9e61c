// What transforms learn from the training files. It is saved with the weights.
#pragma once

#include "data/holdout.h"
#include "data/spelling.h"
#include "graph/analysis/live_rows.h"
#include "graph/source.h"
#include "shardwright/run.h"
#include "support/files.h"

namespace shardwright {

/// For each place of a dense input, or for each column of a bag.
struct LearnedNumbers {
  std::vector<Moments> moments;
  std::vector<std::vector<double>> boundaries;
};

struct Learned {
  std::map<std::string, Names> vocabularies;
  std::map<std::string, LearnedNumbers> inputs;
  std::map<std::string, int64_t> sizes;  ///< Of the vocabularies, when each last took values.
  Spelling spelling = Spelling::ByValue;

  /// Whether the input's source needs something that is not here.
  bool lacks(const Model& model, int64_t input) const;
  /// Whether the input's vocabulary is here, and the model has since made it larger.
  bool has_grown(const Model& model, int64_t input) const;
  /// Refuses inputs for which something is lacking.
  void require(const Model& model, const Sizes& needed) const;
  /// Refuses what does not suit the model. `place` names the weights.
  void check_against(const Model& model, const std::string& place) const;
  /// Of the rows 1, 2, ... of a table, or null if they have none.
  const Names* values_of(const Model& model, int64_t table) const;
  FilledRows filled_rows(const Model& model) const;
  /// Moves to today's spelling. Values that become one get the row of the more common.
  void spell_by_value(const Model& model);
  /// If nothing was learned it is empty, unless `always`.
  std::string json(bool always = false) const;
};

/// From `json`, which may be empty.
Learned read_learned(std::string_view json, const std::string& place);

/// Learns what is lacking, and new values for a vocabulary that has grown: in one pass over the files, or in two for a
/// vocabulary with very many candidates. The rows of a `holdout` teach nothing.
void learn(const Model& model, const std::vector<Path>& paths, const TextOptions& text, const MessageHandler& tell,
           Learned& learned, const std::optional<Holdout>& holdout = {});

}  // namespace shardwright
