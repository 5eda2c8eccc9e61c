// What transforms learn from the training files. It is saved with the weights.
#pragma once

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

  /// Whether the input's source needs something that is not here.
  bool lacks(const Model& model, int64_t input) const;
  /// Refuses inputs for which something is.
  void require(const Model& model, const Sizes& needed) const;
  /// If nothing was learned it is empty, unless `always`.
  std::string json(bool always = false) const;
};

/// From `json`, which may be empty. What it has must suit the model.
Learned read_learned(std::string_view json, const std::string& place, const Model& model);

/// Learns what is lacking, in one pass over the files, or in two for a vocabulary with very many candidates.
void learn(const Model& model, const std::vector<Path>& paths, const TextOptions& text, const MessageHandler& tell,
           Learned& learned);

}  // namespace shardwright
