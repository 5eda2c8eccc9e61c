#include "support/files.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>
#include <utility>

#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_read(const Path& path, int code) {
  bad_input(path.string(), "cannot read it: {}; check the path", std::strerror(code));
}

[[noreturn]] void cannot_write(const Path& path, int code) {
  fail(ErrorKind::WriteFailed, path.string(), "cannot write it: {}; choose another place, or make room",
       std::strerror(code));
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// A hidden name that nobody else uses, in the nearest folder at or above `folder` that exists.
Path staging_name(Path folder) {
  std::error_code ignored;  // It shows as a failure to create the name.
  while (!fs::exists(folder, ignored) && folder != folder_of(folder)) folder = folder_of(folder);
  return folder / fmt::format(".shardwright-{}-{:08x}.partial", getpid(), std::random_device()());
}

/// Makes the folder's names survive a loss of power, where the file system can.
void sync_folder(const Path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  const int code = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  if (code != 0 && code != EINVAL) cannot_write(folder, code);
}

void move_into_place(const Path& staging, const Path& target) {
  std::error_code error;
  fs::create_directories(folder_of(target), error);
  if (!error) fs::rename(staging, target, error);
  if (error) cannot_write(target, error.value());
  sync_folder(folder_of(target));
}

/// Where a write to `path` lands: a link is followed, not replaced.
Path resolved(const Path& path) {
  std::error_code error;
  Path result = fs::is_symlink(path, error) ? fs::weakly_canonical(path, error) : path;
  return result.has_filename() ? result : result.parent_path();
}

}  // namespace

std::string read_text(const Path& path, int64_t most_bytes) {
  std::ifstream in(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (in && std::ssize(text) <= most_bytes) {
    in.read(block.data(), block.size());
    text.append(block.data(), in.gcount());
  }
  if (!in && !in.eof()) cannot_read(path, errno);
  return text;
}

std::vector<Path> glob_paths(const Path& pattern, int flags) {
  glob_t found{};
  std::vector<Path> paths;
  if (glob(pattern.c_str(), flags, nullptr, &found) == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

MappedFile::MappedFile(const Path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error) cannot_read(path, error.value());
  if (size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) cannot_read(path, errno);
  const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int code = errno;
  close(descriptor);
  if (data == MAP_FAILED) cannot_read(path, code);
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void release_pages(std::string_view mapped) {
  if (mapped.empty()) return;
  const size_t lead = reinterpret_cast<std::uintptr_t>(mapped.data()) % sysconf(_SC_PAGE_SIZE);
  madvise(const_cast<char*>(mapped.data()) - lead, mapped.size() + lead, MADV_DONTNEED);
}

void release_window(const char* array, int64_t first, int64_t size) {
  constexpr int64_t kMostMappedAtOnce = 2 << 20;
  const int64_t before = std::min(first, kMostMappedAtOnce);
  release_pages({array + first - before, static_cast<size_t>(before + size)});
}

StagedFile::StagedFile(const Path& target, int64_t size) : target_(resolved(target)) {
  std::error_code error;
  if (fs::exists(target_, error) && !fs::is_regular_file(target_, error)) {
    bad_input(target.string(), "it exists and is not a plain file; choose another name");
  }
  staging_ = staging_name(folder_of(target_));
  descriptor_ = open(staging_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) cannot_write(target_, errno);
  if (size == 0) return;
  int code = posix_fallocate(descriptor_, 0, size);
  if (code == 0) {
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (data != MAP_FAILED) {
      bytes_ = {static_cast<char*>(data), static_cast<size_t>(size)};
      return;
    }
    code = errno;
  }
  release();
  cannot_write(target_, code);
}

StagedFile::~StagedFile() { release(); }

void StagedFile::release() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
  unlink(staging_.c_str());
}

void StagedFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) cannot_write(target_, errno);
    bytes.remove_prefix(written);
  }
}

void StagedFile::commit() {
  if (fsync(descriptor_) != 0) cannot_write(target_, errno);
  move_into_place(staging_, target_);
}

void write_text(const Path& path, std::string_view text) {
  StagedFile file(path);
  file.append(text);
  file.commit();
}

void check_writable(const Path& target) { const StagedFile trial(target, 1); }

void check_free_space(const Path& target, int64_t bytes, int64_t file_bytes) {
  const auto refuse = [&](const char* limit, std::uintmax_t room) {
    fail(ErrorKind::WriteFailed, target.string(),
         "cannot write it: it will take {}, {} {}; choose another place, or make room",
         format_bytes(static_cast<double>(bytes)), limit, format_bytes(static_cast<double>(room)));
  };
  std::error_code error;
  const Path place = resolved(target);
  const fs::space_info disk = fs::space(staging_name(place).parent_path(), error);
  // Some file systems know no size.
  if (!error && disk.capacity > 0 && std::cmp_less(disk.available, bytes)) refuse("and its disk has", disk.available);
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_less(limit.rlim_cur, file_bytes))
    refuse("which is too large for this process's limit on files of", limit.rlim_cur);
}

StagedFolder::StagedFolder(const Path& target) : target_(resolved(target)) {
  try {
    staging_ = fs::exists(target_) ? update_.emplace(target_).staging() : staging_name(target_);
    fs::create_directory(staging_);
  } catch (const fs::filesystem_error& error) {
    cannot_write(target_, error.code().value());
  }
}

StagedFolder::StagedFolder(const Path& target, const Path& within) : target_(resolved(target)) {
  std::error_code error;
  staging_ = staging_name(resolved(within));
  fs::create_directory(staging_, error);
  if (error) cannot_write(target_, error.value());
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void StagedFolder::write(const Path& name, std::string_view text) {
  std::error_code ignored;  // It shows as a failure to open.
  fs::create_directories((staging_ / name).parent_path(), ignored);
  std::ofstream out(staging_ / name, std::ios::binary);
  out << text;
  out.close();
  if (!out) cannot_write(target_ / name, errno);
}

void StagedFolder::commit() {
  try {
    if (!update_) {
      if (!fs::exists(target_)) return move_into_place(staging_, target_);
      // Another writer has made it meanwhile.
      fs::rename(staging_, update_.emplace(target_).staging());
      staging_ = update_->staging();
    }
    update_->commit(dropped_);
  } catch (const fs::filesystem_error& error) {
    cannot_write(target_, error.code().value());
  }
}

void StagedFolder::replace() const {
  sync_folder(staging_);
  if (std::error_code ignored; !fs::exists(target_, ignored)) return move_into_place(staging_, target_);
  if (renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0)
    cannot_write(target_, errno);
  sync_folder(folder_of(target_));
}

void make_folder(const Path& folder) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) || folder == folder_of(folder)) return;
  make_folder(folder_of(folder));
  if (fs::create_directory(folder, ignored)) sync_folder(folder_of(folder));
}

void discard_folder(const Path& folder) {
  const Path hidden = folder_of(folder) / (".shardwright-" + folder.filename().string() + ".partial");
  std::error_code ignored;
  fs::remove_all(hidden, ignored);
  if (fs::exists(folder, ignored)) move_into_place(folder, hidden);
  fs::remove_all(hidden, ignored);
}

void remove_leftovers(const Path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(".shardwright-") && entry.path().extension() == ".partial")
      fs::remove_all(entry, ignored);
  }
}

FileLock::FileLock(const Path& file, Kind kind) {
  make_folder(folder_of(file));
  descriptor_ = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) cannot_write(folder_of(file), errno);
  if (flock(descriptor_, kind == Kind::Shared ? LOCK_SH : LOCK_EX | (kind == Kind::ExclusiveOrFail ? LOCK_NB : 0)) == 0)
    return;
  const int code = errno;
  close(descriptor_);
  if (code != EWOULDBLOCK) cannot_write(file, code);
  fail(ErrorKind::WriteFailed, folder_of(file).string(),
       "another run is writing to it; wait for that to end, or choose another folder");
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace shardwright
