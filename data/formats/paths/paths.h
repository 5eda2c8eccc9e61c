// What names say: which files a folder or a pattern stands for, each one's format, and its partitions.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

/// As in .csv, .jsonl.gz or .tfrecord-00000-of-00010.
std::optional<FileFormat> format_by_ending(const Path& path);

/// Its format is the one that its first bytes prove, or else that of its ending, or else `fallback`, or else text.
DataFile identify(const Path& path, std::optional<FileFormat> fallback);

/// The first bytes of a file as its reader gets them. There are none if it cannot be unpacked.
std::string unpacked_start(const DataFile& file, int64_t bytes);

/// The files that a name, a folder or a pattern stands for, in order. Side files are counted in `tally`.
std::vector<Path> data_paths(const Path& given, const Wanted& wanted, Tally& tally);

/// clicks/day=3/city=S%C3%A8te/0.parquet gives day: 3 and city: Sète.
std::vector<std::pair<std::string, std::string>> partitions_of(const Path& path);

/// Reads with `open` what the file itself has, and takes the other columns from its partitions.
Reader open_with_partitions(const DataFile& file, const Wanted& wanted, Reader (*open)(const DataFile&, const Wanted&),
                            Names (*own_columns)(const DataFile&, const TextFormat&));

}  // namespace shardwright
