// Writing predictions as they come: CSV or TSV, plain or compressed, Parquet, or safetensors.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

struct OutputColumn {
  std::string name;
  DType dtype;
  Sizes shape;              ///< Of one row.
  int64_t rows_per_sample;  ///< In safetensors. The other formats put them side by side.
  /// If its numbers are ids, those formats write these in their place: the first for `first_id`, and nothing for -1.
  const Names* values = nullptr;
  int64_t first_id = 0;
};

/// The file appears under its name only at `commit`.
class PredictionWriter {
 public:
  virtual ~PredictionWriter() = default;

  /// `outputs` have at least that many samples, and so has `kept`, together with what is left of earlier calls.
  virtual void write(int64_t samples, const std::vector<std::vector<char>>& outputs, const std::vector<Kept>& kept) = 0;
  virtual void commit(Tally& tally) = 0;
};

/// The name's ending chooses the format.
std::unique_ptr<PredictionWriter> open_writer(const Path& path, const std::vector<OutputColumn>& outputs,
                                              const Names& kept);

}  // namespace shardwright
