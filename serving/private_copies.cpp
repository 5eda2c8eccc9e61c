#include "serving/private_copies.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdlib>

#include "serving/read_lease.h"
#include "support/fail.h"
#include "support/free_memory.h"
#include "support/interrupt.h"

namespace shardwright::serving {
namespace {

constexpr const char* kCopyVariable = "SHARDWRIGHT_COPY_WEIGHTS";
/// A smaller file is copied again sooner than it is worth a descriptor.
constexpr int64_t kLeastKeptBytes = 16 << 20;

std::string variable_or(const char* name, const char* otherwise) {
  const char* given = std::getenv(name);
  return given == nullptr || *given == '\0' ? otherwise : given;
}

bool copies_are_wanted() {
  const std::string given = variable_or(kCopyVariable, "1");
  if (given != "0" && given != "1") bad_input(kCopyVariable, "it is {}; give 0 or 1, or unset it", quote(given));
  return given == "1";
}

/// Unlike /tmp, it is seldom in memory.
Path temporary_folder() { return variable_or("TMPDIR", "/var/tmp"); }

std::array<int64_t, 5> state_in(const struct stat& status) {
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

/// As much must be left again, for the next export.
bool has_room(const Descriptor& copy, int64_t bytes) {
  struct statfs system = {};
  return fstatfs(copy.get(), &system) == 0 && static_cast<int64_t>(system.f_bavail) * system.f_bsize / 2 >= bytes &&
         (system.f_type != TMPFS_MAGIC || free_memory() / 2 >= bytes);
}

bool copy_bytes(const Descriptor& from, const Descriptor& to, int64_t bytes) {
  constexpr int64_t kAtOnce = 16 << 20;
  for (off_t done = 0; done < bytes;) {
    allow_interrupt();
    if (sendfile(to.get(), from.get(), &done, std::min<int64_t>(kAtOnce, bytes - done)) <= 0) return false;
  }
  return true;
}

/// It is not open if there is no place for it.
Descriptor unnamed_copy(const Path& path, const Descriptor& file, int64_t bytes) {
  // To pass that limit would end the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(bytes))
    return Descriptor();
  std::error_code ignored;
  for (const Path& folder : {std::filesystem::canonical(path, ignored).parent_path(), temporary_folder()}) {
    Descriptor copy(open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600));
    if (!copy.is_open()) continue;
    if (ioctl(copy.get(), FICLONE, file.get()) == 0 || (has_room(copy, bytes) && copy_bytes(file, copy, bytes)))
      return copy;
  }
  return Descriptor();
}

[[noreturn]] void refuse_as_written(const Path& path) {
  bad_input(path.string(), "a program is writing it; wait until that has closed it");
}

}  // namespace

PrivateCopies::PrivateCopies(MessageHandler warn) : warn_(std::move(warn)), is_on_(copies_are_wanted()) {}

void PrivateCopies::start_version(bool is_a_chain) {
  earlier_ = std::exchange(recent_, {});
  keeps_ = is_a_chain;
  has_warned_ = false;
}

OpenedFile PrivateCopies::open(const Path& path) {
  const ReadLease lease(path);
  if (lease.writers == Writers::Some) refuse_as_written(path);
  struct stat before = {}, after = {};
  fstat(lease.file.get(), &before);
  OpenedFile opened{SafetensorsFile(path)};
  if (!is_on_) return opened;
  const State state = state_in(before);
  if (stat(path.c_str(), &after) != 0 || state_in(after) != state) refuse_as_written(path);

  const std::string_view bytes = opened.file.bytes();
  auto kept = earlier_.extract(state);
  Descriptor copy = kept ? std::move(kept.mapped()) : unnamed_copy(path, lease.file, std::ssize(bytes));
  if (fstat(lease.file.get(), &after) != 0 || state_in(after) != state) refuse_as_written(path);
  if (!copy.is_open()) {
    if (std::exchange(has_warned_, true)) return opened;
    warn_(Remark::warning(fmt::format(
        "{} is read in place, so do not write over it: a private copy needs room for {} in its folder or in {}; make "
        "room, or set TMPDIR",
        path.string(), format_bytes(2 * static_cast<double>(bytes.size())), temporary_folder().string())));
    return opened;
  }
  // The same bytes at the same addresses, so all that points into the file holds.
  if (mmap(const_cast<char*>(bytes.data()), bytes.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, copy.get(), 0) ==
      MAP_FAILED)
    fail(ErrorKind::NoFit, path.string(), "its copy cannot be mapped; make room in memory, or raise ulimit -v");
  if (keeps_ && std::ssize(bytes) >= kLeastKeptBytes) recent_.emplace(state, std::move(copy));
  opened.is_private = true;
  return opened;
}

}  // namespace shardwright::serving
