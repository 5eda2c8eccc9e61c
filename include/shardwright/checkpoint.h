// Building checkpoints from parts, and looking into them. This needs no device. Failures are `shardwright::Error`s.
#pragma once

#include <cstddef>
#include <span>

#include "shardwright/reports.h"

namespace shardwright {

/// start, start + step, ... below stop.
struct SliceRange {
  std::int64_t start = 0;
  std::int64_t stop = 0;
  std::int64_t step = 1;
};

struct TensorSlice {
  std::string name;
  std::vector<std::int64_t> shape;     ///< Of the whole tensor.
  std::span<const std::byte> data;     ///< The slice's elements, in row-major order.
  std::vector<SliceRange> slice = {};  ///< One for each dimension, or none for the whole tensor.
  std::string dtype = "F32";           ///< As safetensors spells it.
};

/// Adds tensors to those that wait under `name`: all of them, or none. Any number of threads and processes may do so at
/// once. Those that give a `step` must agree on it.
void append_checkpoint(const std::filesystem::path& name, const std::vector<TensorSlice>& tensors,
                       std::optional<std::int64_t> step = {});

struct AppendOptions {
  /// Of a safetensors file, the only array to take. Of a .npy file, its name, instead of the file's.
  std::optional<std::string> tensor;
  /// With both of these, the array is that part of a tensor of that shape. The slice is as in NumPy: "0::2, :".
  std::vector<std::int64_t> shape;
  std::optional<std::string> slice;
  std::optional<std::int64_t> step;  ///< By default the file's.
};

/// The same, from a safetensors or .npy file. Returns how many tensors it had.
std::int64_t append_checkpoint_file(const std::filesystem::path& name, const std::filesystem::path& file,
                                    const AppendOptions& options = {});

/// Makes what waits under `name` a checkpoint of that name, in place of any earlier one: a folder, or one ordinary file
/// if the name ends in .safetensors. `also_as` is such a file, to be written as well.
///
/// If it fails, all that waited still does. If nothing waits, `name` may be a checkpoint or a run's folder. A delta is
/// then made whole in its place, unless `also_as` is given. Where there is none, the error is `NotFound`.
void merge_checkpoint(const std::filesystem::path& name, const std::optional<std::filesystem::path>& also_as = {});

/// Checks every checksum, and lists the tensors of a checkpoint, of a run's newest one, or of a safetensors file, and
/// what waits to be merged.
Report inspect_checkpoint(const std::filesystem::path& name);

}  // namespace shardwright
