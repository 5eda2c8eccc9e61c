// Reading files, and writing them so that a failure loses nothing: beside the target, then a rename.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/folder_update.h"
#include "support/integers.h"
#include "support/json_fwd.h"

namespace shardwright {

using Path = std::filesystem::path;

/// Stops soon after `most_bytes`, so that the caller can refuse a huge file quickly.
std::string read_text(const Path& path, int64_t most_bytes = kLargestJsonBytes);

/// Through a `StagedFile`.
void write_text(const Path& path, std::string_view text);

/// Those that match a shell's pattern, with `flags` as glob(3) takes them.
std::vector<Path> glob_paths(const Path& pattern, int flags = 0);

/// A whole file, mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// Gives back the memory of a part of a `MappedFile` that has been read. It can be read again.
void release_pages(std::string_view mapped);
/// The same for `size` bytes at `first` of an array that is read in order. To read them may have brought back pages
/// before them, since the system maps many at once.
void release_window(const char* array, int64_t first, int64_t size);

/// A file that appears under its name only at `commit`.
class StagedFile {
 public:
  /// Reserves `size` bytes, so a full disk shows here. An empty one is written by `append`, or through its `path`.
  explicit StagedFile(const Path& target, int64_t size = 0);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  std::span<char> bytes() const { return bytes_; }
  const Path& path() const { return staging_; }
  void append(std::string_view bytes);
  void commit();
  /// Under another name in the same folder.
  void commit_as(const Path& target) {
    target_ = target;
    commit();
  }

 private:
  void release();

  Path target_;
  Path staging_;
  int descriptor_ = -1;
  std::span<char> bytes_;
};

/// Fails now if a file could not be written at `target` later. For work that is long before it writes.
void check_writable(const Path& target);
/// The same if its disk has less than `bytes` free, or this process may write no file of `file_bytes`.
void check_free_space(const Path& target, int64_t bytes, int64_t file_bytes);

/// A set of files that appears in a folder only at `commit`. Whatever else the folder holds is kept.
class StagedFolder {
 public:
  explicit StagedFolder(const Path& target);
  /// For `replace`. Its files wait in the folder `within`, which is on the same disk.
  StagedFolder(const Path& target, const Path& within);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  /// Files may also be put there directly.
  const Path& path() const { return staging_; }
  void write(const Path& name, std::string_view text);
  /// Takes away the file of that name, unless it is written anew.
  void drop(const Path& name) { dropped_.push_back(name); }
  /// All entries are replaced or none, even if the process is killed.
  void commit();
  /// Instead: the folder at `path` takes the place of whatever is there, in one step.
  void replace() const;

 private:
  std::vector<Path> dropped_;
  std::optional<FolderUpdate> update_;  ///< Of a target that exists.
  Path target_;
  Path staging_;
};

/// With the folders above it, and synced. A failure shows when something is written there.
void make_folder(const Path& folder);

/// It is gone from its name at once, and whole until then. A crash may leave it under a hidden name, which the next
/// call removes, whether or not the folder exists.
void discard_folder(const Path& folder);

/// Removes what writers that crashed left in the folder. Nobody may be writing there.
void remove_leftovers(const Path& folder);

/// Held until it is destroyed, or the process ends.
class FileLock {
 public:
  enum class Kind { Shared, Exclusive, ExclusiveOrFail };

  /// It makes the file and its folder.
  FileLock(const Path& file, Kind kind);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

}  // namespace shardwright
