// Reading and writing safetensors files: 8 bytes of length, a JSON header, and the arrays' bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/type.h"
#include "shardwright/array.h"
#include "support/files.h"
#include "support/text.h"

namespace shardwright {

/// An array in a mapped file, in any of the file format's types.
struct StoredArray {
  enum class Kind { Signed, Unsigned, Float, Bfloat, Unreadable };

  std::string place;  ///< The file and the array's name.
  std::string dtype;  ///< As the file spells it.
  Kind kind;
  int64_t width;  ///< Bytes of an element.
  Sizes shape;
  const char* data;

  bool is_integer() const { return kind == Kind::Signed || kind == Kind::Unsigned; }
  bool is_float() const { return kind == Kind::Float || kind == Kind::Bfloat; }
  /// Of an integer array. An unsigned value that int64 cannot hold gives nullopt.
  std::optional<int64_t> integer(int64_t index) const;
  /// Of any readable array: `count` elements, from `index` on.
  void read_floats(int64_t index, int64_t count, float* out) const;
  double real(int64_t index) const;
};

/// Refuses a type that is not known, or bytes that do not suit the shape.
StoredArray stored_array(const ArrayView& view, const std::string& place);

/// Such as "F32", and back.
std::string stored_name(DType dtype);
DType dtype_named(const std::string& stored);

/// Of an element of such a type as "F32", or 0 for one that is not known.
int64_t stored_width(const std::string& dtype);

class SafetensorsFile {
 public:
  /// Checks that the header is sound, and that every array lies within the file.
  explicit SafetensorsFile(const Path& path);

  const std::string& place() const { return place_; }
  std::string_view bytes() const { return file_->bytes(); }
  const StoredArray* find(const std::string& name) const;
  Names names() const { return keys_of(arrays_); }
  std::optional<std::string> metadata(const std::string& key) const;

 private:
  std::string place_;
  std::shared_ptr<MappedFile> file_;
  std::map<std::string, StoredArray> arrays_;
  std::map<std::string, std::string> metadata_;
};

/// The version in the `shardwright_format` metadata of the files that Shardwright writes.
inline constexpr int64_t kArrayFileFormat = 1;

/// A file that is filled in place, in any order, and appears under its name only at `commit`.
class SafetensorsWriter {
 public:
  struct Entry {
    Entry(std::string name, DType dtype, Sizes shape) : Entry(std::move(name), stored_name(dtype), std::move(shape)) {}
    Entry(std::string name, std::string dtype, Sizes shape)
        : name(std::move(name)), dtype(std::move(dtype)), shape(std::move(shape)) {}

    std::string name;
    std::string dtype;  ///< As the file spells it.
    Sizes shape;
  };

  /// The start of a file, and where in the file each array is: the widest types first, and otherwise in order.
  static std::pair<std::string, std::map<std::string, int64_t>> header(const std::vector<Entry>& entries,
                                                                       std::map<std::string, std::string> metadata);

  SafetensorsWriter(const Path& path, const std::vector<Entry>& entries, std::map<std::string, std::string> metadata);

  char* data(const std::string& name) const { return file_->bytes().data() + offsets_.at(name); }
  void commit() { file_->commit(); }

 private:
  std::map<std::string, int64_t> offsets_;
  std::optional<StagedFile> file_;
};

}  // namespace shardwright
