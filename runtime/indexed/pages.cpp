#include "runtime/indexed/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "support/fail.h"
#include "support/free_memory.h"
#include "support/text.h"

namespace shardwright {

Pages map_pages(int64_t bytes) {
  const bool is_large = bytes >= kLargePage;
  const int64_t size = is_large ? round_up(bytes, kLargePage) : bytes, slack = is_large ? kLargePage : 0;
  void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* start = static_cast<std::byte*>(mapped);
  if (is_large) {
    // The upper part is kept, since it adjoins the last mapping, and a process may have only so many that do not.
    const auto above = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(start) % kLargePage);
    munmap(start, kLargePage - above);
    start += kLargePage - above;
    if (above > 0) munmap(start + size, above);
    madvise(start, size, MADV_HUGEPAGE);
  }
  return {start, [size](std::byte* own) { munmap(own, size); }};
}

Records::Records(int64_t record_bytes, int64_t most) : record_bytes_(record_bytes) {
  constexpr int64_t kBlockBytes = 16 * kLargePage;
  const int64_t count = std::clamp<int64_t>(kBlockBytes / record_bytes, 1, std::max<int64_t>(most, 1));
  shift_ = std::bit_width(static_cast<std::uint64_t>(count - 1));
}

void MemoryGuard::renew(int64_t bytes) {
  constexpr int64_t kKeptForSaving = 256 << 20, kLargestAllowance = 256 << 20;
  const int64_t free = free_memory();
  if (free - kKeptForSaving < bytes) {
    fail(ErrorKind::NoFit, "",
         "this machine is running out of memory for the tables' rows and keys: {} are free, the next rows may take "
         "{}, and {} are kept for saving; go on with more memory or more hosts",
         format_bytes(std::max<int64_t>(free, 0)), format_bytes(bytes), format_bytes(kKeptForSaving));
  }
  // Other processes of the run may share the machine.
  allowance_ = std::max(bytes, std::min((free - kKeptForSaving) / 8, kLargestAllowance));
}

}  // namespace shardwright
