// Writing a large safetensors file in little memory, several arrays at a time.
#pragma once

#include "checkpoint/shard_file.h"

namespace shardwright {

/// It fills a file that has been staged, and has the disk write while more is prepared.
class ArrayFile {
 public:
  /// Errors name the `target`.
  ArrayFile(const StagedFile& file, Path target, const std::vector<SafetensorsWriter::Entry>& entries,
            const std::map<std::string, std::string>& metadata);
  ArrayFile(const ArrayFile&) = delete;
  ArrayFile& operator=(const ArrayFile&) = delete;
  ~ArrayFile();

  /// After the bytes that this array has had.
  void append(const std::string& array, std::string_view bytes);

 private:
  ArrayFile(const StagedFile& file, Path target);
  void write_at(int64_t start, std::string_view bytes) const;
  [[noreturn]] void refuse() const;

  Path target_;
  int descriptor_;
  std::map<std::string, int64_t> next_;
};

}  // namespace shardwright
