// NumPy's .npz files: a zip archive with a .npy file for each array.
#pragma once

#include "arrays/npy.h"
#include "data/formats/arrays/zip.h"
#include "support/scratch_file.h"

namespace shardwright {

/// By the names of their arrays, in the archive's order.
std::vector<std::pair<std::string, ZipMember>> npz_members(const Path& path);

/// The array has no data.
NpyArray npz_header(const ZipMember& member, const std::string& place);

/// An array's samples in order.
class NpzStream {
 public:
  NpzStream(const ZipMember& member, const std::string& place);

  /// That many more along its first axis, in row-major order.
  std::string next(int64_t samples);

 private:
  /// A column-major array has a part of each sample everywhere, so it is unpacked to the disk first.
  std::string gather(int64_t samples);

  NpyArray header_;
  int64_t per_sample_;
  ZipStream bytes_;
  std::optional<ScratchFile> unpacked_;
  int64_t taken_ = 0;
};

}  // namespace shardwright
