// Samples from safetensors files, read in place.
#pragma once

#include <string>
#include <vector>

#include "runtime/batch.h"
#include "runtime/input_uses.h"
#include "runtime/safetensors.h"

namespace shardwright {

/// The files' samples, one file after another. A file has an array for each input, with the samples along its first
/// axis, or for a bag `NAME.values` and `NAME.lengths`.
class Dataset {
 public:
  /// Checks names, types, shapes and bag lengths for `inputs`. An id too large for its input's type is an error when it
  /// is read, or with `allow_out_of_range` is passed on as out of range.
  Dataset(const Model& model, const Sizes& inputs, const std::vector<Path>& files, bool allow_out_of_range);

  int64_t size() const { return size_; }
  /// Fills the batch from sample `first` on, as far as the model's batch and the data go.
  void read(int64_t first, Batch& batch) const;
  /// `data.safetensors: "ids": sample 17`, where the sample is counted within its file.
  std::string place(int64_t input, int64_t sample) const;

 private:
  struct Source {
    StoredArray values;
    Sizes bag_starts;  ///< For bags of varying length: where each starts among the values, and then their end.
  };
  struct File {
    SafetensorsFile file;
    int64_t first_sample;
    int64_t samples;
    std::vector<Source> sources;  ///< By the model's input.
  };

  const File& file_of(int64_t sample) const;
  Source open_source(File& file, int64_t input) const;
  void check_bags_agree(const File& file) const;
  void copy(const File& file, int64_t input, int64_t sample, int64_t row, Batch& batch) const;

  const Model& model_;
  std::vector<InputUse> uses_;
  bool allow_out_of_range_;
  std::vector<File> files_;
  int64_t size_ = 0;
};

}  // namespace shardwright
