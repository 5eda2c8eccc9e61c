#include "runtime/plugin_memory.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include "runtime/indexed/pages.h"

namespace shardwright {
namespace {

/// The C library keeps smaller blocks by itself.
constexpr size_t kLeastKeptBytes = 32 << 10;
/// Blocks that are kept and blocks in use together pass the most that has been in use by at most this.
constexpr size_t kSpareBytes = 64 << 20;
constexpr size_t kSmallPage = 4 << 10;

/// Its blocks come from the C library, and go back there.
class BlockCache {
 public:
  void* take(size_t alignment, size_t bytes) {
    if (bytes < kLeastKeptBytes || alignment > kSmallPage) return std::aligned_alloc(alignment, bytes);
    const std::scoped_lock lock(mutex_);
    void* block = reuse(bytes);
    if (block == nullptr) block = make(bytes);
    if (block == nullptr) return nullptr;
    in_use_[block] = bytes;
    used_bytes_ += bytes;
    most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
    return block;
  }

  void give_back(void* block) {
    if (reinterpret_cast<std::uintptr_t>(block) % kSmallPage == 0 && block != nullptr) {
      const std::scoped_lock lock(mutex_);
      if (const auto own = in_use_.extract(block)) {
        used_bytes_ -= own.mapped();
        kept_bytes_ += kept_.emplace_front(block, own.mapped()).second;
        if (users_ == 0) shrink_to(0);
        return;
      }
    }
    std::free(block);
  }

  /// What one user has freed is of no use to another.
  void count_user(int change) {
    const std::scoped_lock lock(mutex_);
    users_ += change;
    shrink_to(0);
    most_used_bytes_ = used_bytes_;
  }

 private:
  void* reuse(size_t bytes) {
    const auto found = std::ranges::find(kept_, bytes, &std::pair<void*, size_t>::second);
    if (found == kept_.end()) return nullptr;
    void* block = found->first;
    kept_bytes_ -= bytes;
    kept_.erase(found);
    return block;
  }

  void* make(size_t bytes) {
    shrink_to(most_used_bytes_ - std::min(most_used_bytes_, used_bytes_ + bytes) + kSpareBytes);
    void* block = nullptr;
    if (posix_memalign(&block, bytes < kLargePage ? kSmallPage : kLargePage, bytes) != 0) return nullptr;
    if (bytes >= kLargePage) madvise(block, bytes / kLargePage * kLargePage, MADV_HUGEPAGE);
    return block;
  }

  /// Those that were freed longest ago go first.
  void shrink_to(size_t bytes) {
    for (; kept_bytes_ > bytes; kept_.pop_back()) {
      std::free(kept_.back().first);
      kept_bytes_ -= kept_.back().second;
    }
  }

  std::mutex mutex_;
  std::map<void*, size_t> in_use_;
  std::list<std::pair<void*, size_t>> kept_;
  size_t used_bytes_ = 0, most_used_bytes_ = 0, kept_bytes_ = 0;
  int users_ = 0;
};

/// The plugin's threads may still free memory while the process ends, so it is never destroyed.
BlockCache& block_cache() {
  static auto* const kCache = new BlockCache;
  return *kCache;
}

void* cached_aligned_alloc(size_t alignment, size_t bytes) { return block_cache().take(alignment, bytes); }
int cached_posix_memalign(void** block, size_t alignment, size_t bytes) {
  *block = block_cache().take(alignment, bytes);
  return *block == nullptr ? ENOMEM : 0;
}
void cached_free(void* block) { block_cache().give_back(block); }

/// The words through which a library reaches the function `name` of another.
std::vector<void**> imports_of(const link_map& library, std::string_view name) {
  std::map<ElfW(Sxword), ElfW(Xword)> tags;
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) tags[entry->d_tag] = entry->d_un.d_val;
  // NOLINTBEGIN(performance-no-int-to-ptr): the loader has left addresses in these numbers.
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(tags[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(tags[DT_STRTAB]);
  std::vector<void**> words;
  for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (const ElfW(Rela) & each :
         std::span(reinterpret_cast<const ElfW(Rela)*>(tags[table]), tags[bytes] / sizeof(ElfW(Rela)))) {
      const size_t symbol = ELF64_R_SYM(each.r_info);
      if (symbol != 0 && names + symbols[symbol].st_name == name)
        words.push_back(reinterpret_cast<void**>(library.l_addr + each.r_offset));
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
  return words;
}

/// Whether all could be written.
bool redirect(const link_map& library, std::string_view name, void* function) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGE_SIZE));
  return std::ranges::all_of(imports_of(library, name), [&](void** word) {
    char* start = reinterpret_cast<char*>(word) - reinterpret_cast<std::uintptr_t>(word) % page;
    if (mprotect(start, page, PROT_READ | PROT_WRITE) != 0) return false;
    *word = function;
    return true;
  });
}

void redirect_allocations(const Path& plugin) {
  void* handle = dlopen(plugin.c_str(), RTLD_NOW | RTLD_NOLOAD);
  link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) return;
  // `free` takes any block, so it goes first.
  if (!redirect(*library, "free", reinterpret_cast<void*>(cached_free))) return;
  redirect(*library, "aligned_alloc", reinterpret_cast<void*>(cached_aligned_alloc));
  redirect(*library, "posix_memalign", reinterpret_cast<void*>(cached_posix_memalign));
}

}  // namespace

void cache_allocations_of(const Path& plugin) {
  static std::mutex mutex;
  static std::set<Path> redirected;
  const std::scoped_lock lock(mutex);
  if (const auto [path, is_new] = redirected.insert(std::filesystem::canonical(plugin)); is_new)
    redirect_allocations(*path);
}

std::shared_ptr<void> keep_freed_blocks() {
  block_cache().count_user(1);
  return {&block_cache(), [](BlockCache* cache) { cache->count_user(-1); }};
}

}  // namespace shardwright
