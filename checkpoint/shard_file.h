// One file of a checkpoint: a safetensors file of slices, which says itself what they are slices of.
#pragma once

#include <functional>

#include "arrays/box.h"
#include "arrays/safetensors.h"
#include "support/fail.h"

namespace shardwright {

/// The tensor with what was learned from the data, as the bytes of its JSON.
inline constexpr const char* kTransforms = "__transforms__";
/// The key of a file's metadata under which it says, as JSON, how its ids were made.
inline constexpr const char* kRecord = "shardwright_record";
inline constexpr int64_t kRecordFormat = 1;
/// That of tensors which come from no model. A file of ours without any is older than records.
inline constexpr const char* kEmptyRecord = R"({"format":1})";
/// How much is read or written at once.
inline constexpr int64_t kWindowBytes = 4 << 20;

/// What is stored beside the tensors.
struct Attachments {
  std::string transforms = {};  ///< Empty if nothing was learned.
  std::string record = kEmptyRecord;
};

struct ShardEntry {
  std::string tensor;
  std::string dtype;
  Sizes shape;  ///< Of the whole tensor.
  Box slice;

  /// Its array's name in the file.
  std::string key() const { return tensor + to_string(slice); }
};

struct ShardFile {
  std::string file;
  int64_t bytes = 0;
  std::string checksum = {};
  std::vector<ShardEntry> entries = {};
  std::optional<int64_t> step = {};
};

using Append = std::function<void(std::string_view bytes)>;

/// `fill(i, append)` gives the bytes of entry i. Entries of one width are asked for in order. `name_for` gives the
/// file's name from its checksum. It appears in the folder whole and synced, or not at all.
ShardFile write_shard_file(const Path& folder, std::vector<ShardEntry> entries, std::optional<int64_t> step,
                           const std::function<void(size_t, const Append&)>& fill,
                           const std::function<std::string(const std::string&)>& name_for,
                           const std::string& record = kEmptyRecord);

/// From the file's own header, but for the checksum.
ShardFile read_shard_file(const SafetensorsFile& file, const std::string& name);

/// XXH3's 64 bits, in hexadecimal.
std::string checksum_of(std::string_view bytes);
/// The same, without keeping the file in memory.
std::string checksum_of_file(const Path& path);

/// The file's `step`, after checking its format.
std::optional<int64_t> read_step(const SafetensorsFile& file);
void check_format(const SafetensorsFile& file);

}  // namespace shardwright
