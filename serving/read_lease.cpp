#include "serving/read_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

namespace shardwright::serving {
namespace {

/// Network file systems also refuse a lease where nobody writes.
bool is_local(const Descriptor& file) {
  constexpr std::uint32_t kZfs = 0x2fc12fc1, kXfs = 0x58465342;
  constexpr std::array<std::uint32_t, 7> kLocal = {
      EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC, kXfs, kZfs};
  struct statfs system = {};
  return fstatfs(file.get(), &system) == 0 && std::ranges::count(kLocal, static_cast<std::uint32_t>(system.f_type)) > 0;
}

}  // namespace

ReadLease::ReadLease(const Path& path) : file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  // A writer's coming is announced by SIGIO, which would end the process. SIGURG does nothing.
  if (!file.is_open() || !is_local(file) || fcntl(file.get(), F_SETSIG, SIGURG) != 0) return;
  if (fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) {
    writers = Writers::None;
  } else if (errno == EAGAIN) {
    writers = Writers::Some;
  }
}

// Closing is not enough where the process has forked meanwhile.
ReadLease::~ReadLease() {
  if (writers == Writers::None) fcntl(file.get(), F_SETLEASE, F_UNLCK);
}

}  // namespace shardwright::serving
