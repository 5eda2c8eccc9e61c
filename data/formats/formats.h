// The reader of each file format, and what tells its columns. `open_file` and `columns_in` choose among them.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

Reader open_text(const DataFile& file, const Wanted& wanted);
Names text_columns(const DataFile& file, const TextFormat& format);

Reader open_parquet(const DataFile& file, const Wanted& wanted);
Names parquet_columns(const DataFile& file);

/// Arrow's own files and streams.
Reader open_ipc(const DataFile& file, const Wanted& wanted);
Names ipc_columns(const DataFile& file);

Reader open_json_lines(const DataFile& file, const Wanted& wanted);
Names json_lines_columns(const DataFile& file);
/// Sets the `json_keys` of those files that are JSON Lines. A wanted key that none of their rows has is an error.
void find_json_keys(std::vector<DataFile>& files, const Wanted& wanted);

/// Of safetensors, .npy and .npz, which `open_arrays` reads.
Names array_columns(const DataFile& file);
Names npz_arrays(const Path& path);
/// The names under which such a file may have what is wanted, sorted.
Names wanted_arrays(const Wanted& wanted);

Reader open_tfrecord(const DataFile& file, const Wanted& wanted);
Names tfrecord_columns(const DataFile& file);
/// A feature may be rare, so one file need not have it. This reads the TFRecord files among `files` until it has met
/// all that are wanted, and refuses one that no record has.
void require_tfrecord_features(const std::vector<DataFile>& files, const Wanted& wanted);

/// libsvm and libffm.
Reader open_sparse_text(const DataFile& file, const Wanted& wanted);
Names sparse_text_columns(const DataFile& file);

}  // namespace shardwright
