// Stored tensors by name, whether whole in one file, in slices over many, or in a chain of deltas. They are read in
// place, and show as a weight file has them.
#pragma once

#include <array>
#include <deque>

#include "checkpoint/index.h"
#include "checkpoint/stored_tensor.h"

namespace shardwright {

/// The key of a file's metadata under which it lists its row sets.
inline constexpr const char* kRowSets = "shardwright_row_sets";

class Store {
 public:
  Store() = default;
  /// A safetensors file, a checkpoint, or the folder of a run, for its newest checkpoint.
  explicit Store(const Path& path);
  /// Parts whose checksums hold.
  Store(const Path& folder, const Index& index) { add_chain({{folder, index}}); }

  /// In place of any tensor of that name.
  void add_npy(const std::string& name, const Path& path);
  /// Gives a tensor other values, in float32.
  void replace_values(const std::string& name, std::vector<float> values);
  /// The tensors of another store, in the place of any of their names.
  void add_all(const std::shared_ptr<const Store>& other);
  /// Shows these tensors, and the keys of their rows, in the order of those keys. It refuses a key that repeats.
  void sort_by_keys(const std::string& keys, const Names& names);

  /// Refuses a single file that has been written over since it was opened. To replace or remove one does no harm.
  void check_unchanged() const;

  int64_t step() const;
  const std::optional<RunPosition>& run() const { return chain_.empty() ? kNoRun : chain_.back().index.run; }
  /// Empty for a file.
  const std::vector<Link>& chain() const { return chain_; }
  /// Those that are left once the chain is whole: of keyed tables, and of tables over their initial values.
  const std::vector<RowSet>& row_sets() const { return row_sets_; }
  /// All that its files record. For those that are older than records, that is the spelling of their time.
  std::string record() const;
  int64_t files() const { return std::ssize(files_); }
  Names names() const { return keys_of(tensors); }

  std::string place;
  std::map<std::string, StoredTensor> tensors;

 private:
  static inline const std::optional<RunPosition> kNoRun;

  /// What tells a file from another, and from itself once it has been written to.
  struct FileState {
    std::pair<std::uint64_t, std::uint64_t> identity;
    std::array<int64_t, 3> size_and_time;
  };

  static std::optional<FileState> state_of(const Path& path);
  void watch(const Path& path);
  void add_chain(std::vector<Link> chain);

  std::vector<std::pair<Path, FileState>> watched_;
  std::vector<std::shared_ptr<const Store>> others_;
  std::deque<SafetensorsFile> files_;
  size_t first_of_last_link_ = 0;  ///< Among the files.
  std::deque<MappedFile> mapped_;
  std::deque<std::vector<float>> replaced_;
  std::vector<Link> chain_;
  std::vector<RowSet> row_sets_;
};

bool is_safetensors_name(const Path& path);

}  // namespace shardwright
