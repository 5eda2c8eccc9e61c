// A model's inputs in some files, as a stream of chunks.
#pragma once

#include <unordered_map>

#include "data/formats/reader.h"
#include "data/holdout.h"
#include "graph/analysis/input_uses.h"

namespace shardwright {

/// Where a sample stands.
struct Origin {
  int64_t file;
  int64_t line;
};

TextFormat with_options(TextFormat format, const TextOptions& options);

/// The model must outlive it.
class Dataset {
 public:
  /// Checks that every file has the columns of `inputs`, the `kept` ones, and any `label_columns`, whose texts
  /// then come with the samples.
  Dataset(const Model& model, const Sizes& inputs, const std::vector<Path>& paths, const TextOptions& text,
          Names kept = {}, Names label_columns = {});
  /// Without files. Each `scan` reads what `in_memory` opens.
  Dataset(const Model& model, const Sizes& inputs, DataFile origin = {DataFile::Format::Memory, "the batch", 1});
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  const Model& model() const { return model_; }
  const std::vector<DataFile>& files() const { return files_; }
  int64_t bytes() const;
  const Wanted& wanted() const { return wanted_; }
  const Names& label_columns() const { return label_columns_; }
  const InputUse& use(int64_t input) const { return uses_[input]; }
  /// Those of `inputs` that read columns, and those that the others follow.
  const Sizes& leaders() const { return leaders_; }
  const Column& column(const Chunk& chunk, const std::string& name) const { return chunk.columns[numbers_.at(name)]; }
  /// Of the files that are not read.
  const Tally& unused() const { return unused_; }

  std::string place(Origin origin) const { return files_[origin.file].place(origin.line, ""); }
  std::string place(Origin origin, int64_t input, int64_t position) const;

  /// What is left to do with a chunk. It runs in the files' order, and returns whether to go on.
  using Finish = std::function<bool()>;
  /// `work` runs on several chunks at once. Of several faults, the first is thrown. A file without rows is counted.
  ///
  /// `is_needed` is asked about runs of rows, counted through all files, for as long as their formats tell the rows
  /// without parsing. A run that is not needed gives a chunk without columns.
  using RowFilter = std::function<bool(int64_t first, int64_t count)>;
  void scan(const std::function<Finish(Chunk)>& work, const RowFilter& is_needed = {}) const;
  /// About that many of a file's first rows, if it has any.
  void peek(int64_t file, int64_t rows, const std::function<void(Chunk)>& look) const;

  /// So that less is read around the rows that are needed.
  void limit_chunks(int64_t rows) { wanted_.chunk_rows = std::min(wanted_.chunk_rows, rows); }

  std::function<Reader(const DataFile&, const Wanted&)> in_memory;
  /// `scan` gives only the rows of its side, and then reads all chunks.
  std::optional<Holdout> holdout;

 private:
  void want(const Source& source, const std::optional<Expected>& expected);
  Reader open(const DataFile& file, const Wanted& wanted) const;

  const Model& model_;
  std::vector<InputUse> uses_;
  Sizes leaders_;
  Wanted wanted_;
  Names label_columns_;
  std::unordered_map<std::string, size_t> numbers_;
  Tally unused_;
  std::vector<DataFile> files_;
};

}  // namespace shardwright
