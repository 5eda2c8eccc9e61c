// The responses of the Open Inference Protocol: a model's outputs, and its metadata.
#pragma once

#include "data/formats/writer.h"
#include "serving/protocol/columns.h"

namespace shardwright::serving {

/// The bytes of each of a model's outputs.
using OutputBytes = std::vector<std::vector<char>>;

struct ChosenOutput {
  size_t number;
  bool is_binary;
};

/// What one version of a model says. The model and what was learned must outlive it.
class Responses {
 public:
  Responses(const Model& model, const Learned& learned, int64_t version);

  HttpResponse metadata(const std::vector<ServedColumn>& columns) const;
  /// One that the model lacks, or that repeats, is a `Refusal`.
  std::vector<ChosenOutput> choose(const InferRequest& request) const;
  HttpResponse scores(const std::optional<std::string>& id, const std::vector<ChosenOutput>& chosen, int64_t rows,
                      const OutputBytes& bytes) const;

 private:
  std::string name_;
  std::string version_;
  std::vector<OutputColumn> outputs_;
};

}  // namespace shardwright::serving
