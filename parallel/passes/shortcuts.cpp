#include "parallel/passes/shortcuts.h"

#include <numeric>
#include <set>

namespace shardwright {
namespace {

class ShortcutTaker {
 public:
  explicit ShortcutTaker(size_t values) : names_(values) { std::iota(names_.begin(), names_.end(), 0); }

  void rewrite(Region& region) {
    for (Instruction& each : std::exchange(region.instructions, {})) {
      const std::shared_ptr<const Shortcut> shortcut = std::exchange(each.shortcut, nullptr);
      if (shortcut && taken_.insert(shortcut).second) take(*shortcut, region);
      rename(each.operands);
      for (Region& inner : each.regions) rewrite(inner);
      region.instructions.push_back(std::move(each));
    }
    rename(region.results);
  }

 private:
  void take(const Shortcut& shortcut, Region& into) {
    Region own = shortcut.region;
    rewrite(own);
    std::ranges::move(own.instructions, std::back_inserter(into.instructions));
    for (size_t i = 0; i < own.results.size(); ++i) names_[shortcut.replaced[i]] = own.results[i];
  }

  void rename(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) id = names_[id];
  }

  std::vector<ValueId> names_;  ///< What stands for each value from here on.
  std::set<std::shared_ptr<const Shortcut>> taken_;
};

}  // namespace

Program with_shortcuts_taken(Program program) {
  ShortcutTaker(program.types.size()).rewrite(program.body);
  remove_dead_code(program);
  return program;
}

}  // namespace shardwright
