// Stored tensors by name, whether whole in one file or in slices over many. They are read in place.
#pragma once

#include <deque>

#include "checkpoint/index.h"

namespace shardwright {

struct StoredSlice {
  StoredArray array;
  Box box;
  Sizes axes = {};  ///< The tensor's axis for each of the array's, or none where they are the same.

  /// Where the slice's element with that row-major index is in the array.
  int64_t stored_at(int64_t element) const;
  /// `count` elements, from that row-major index on.
  void read_floats(int64_t element, int64_t count, float* to) const;
  /// The index of the first element of one of its `windows_of`.
  int64_t start_of(const Box& window) const;
  /// Gives back the memory of a part of it that has been read.
  void release(const Box& part) const;
};

struct StoredTensor {
  std::string place;
  Sizes shape;
  std::vector<StoredSlice> slices;

  const StoredArray& sample() const { return slices[0].array; }
  /// All its bytes in row-major order, a window at a time.
  void read(const Append& append) const;
};

class Store {
 public:
  Store() = default;
  /// A safetensors file, a checkpoint, or the folder of a run, for its newest checkpoint.
  explicit Store(const Path& path);
  /// Parts whose checksums hold.
  Store(const Path& folder, const Index& index) { add_parts(folder, index); }

  /// In place of any tensor of that name.
  void add_npy(const std::string& name, const Path& path);

  int64_t step() const;
  const std::optional<RunPosition>& run() const { return run_; }
  /// All that its files record. For those that are older than records, that is the spelling of their time.
  std::string record() const;
  int64_t files() const { return std::ssize(files_); }

  /// One ordinary safetensors file of the tensors with these names. Until it is whole it lies in `within`, or else
  /// beside its place. Without `attachments` it keeps the store's record.
  void write_whole(const Path& path, const Names& names, const std::optional<Path>& within = {},
                   const std::optional<Attachments>& attachments = {}) const;
  Names names() const { return keys_of(tensors); }

  std::string place;
  std::map<std::string, StoredTensor> tensors;

 private:
  void add_parts(const Path& folder, const Index& index);

  std::deque<SafetensorsFile> files_;
  std::deque<MappedFile> mapped_;
  std::optional<int64_t> step_;
  std::optional<RunPosition> run_;
};

bool is_safetensors_name(const Path& path);

}  // namespace shardwright
