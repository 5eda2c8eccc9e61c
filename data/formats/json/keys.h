// The keys that are wanted of JSON Lines, and the ways to them through a row.
#pragma once

#include <array>
#include <unordered_map>

#include "support/text.h"

namespace shardwright {

inline constexpr int kDeepestJsonRow = 128;

/// A wanted key, in which dots may stand for nesting. Its first value in the data decides its shape, so that a row that
/// lacks it means the same in any piece and any file.
struct JsonKey {
  std::string name;
  int depth = 0;          ///< Of the lists around its values: 0, 1 or 2.
  int64_t lists = 1;      ///< In a row, where those are lists of lists.
  bool is_split = false;  ///< By a source, so a text is no list of one.
  bool is_kept = false;
  bool is_seen = false;
  bool is_settled = false;  ///< Until then, its shape is that of empty lists and nulls.
};

struct JsonKeys {
  std::vector<JsonKey> keys;
  /// Some wanted key has two spellings, so letter case tells keys apart.
  bool matches_case = false;

  /// Where the walk through a row may be: at its top, at "a" or at "a.b". {"a": {"b": 1}} and {"a.b": 1} both get
  /// there.
  struct Node {
    std::unordered_map<std::string, int> children;
    int key = -1;            ///< The one that ends here.
    std::vector<int> below;  ///< That, and all that lead through here.
  };
  std::vector<Node> nodes = {{}};

  /// The number of that key, which is added if it is new.
  int add(const std::string& name);
  int find(const std::string& name) const;
  std::string folded(std::string_view name) const { return matches_case ? std::string(name) : lower_case(name); }
};

/// Remembers where the names in some rows lead as they are spelled, since folding their case and looking them up would
/// take longer than all else.
class KnownChildren {
 public:
  explicit KnownChildren(const JsonKeys& keys) : keys_(keys) {}

  /// -1 if no wanted key lies that way.
  int find(int node, std::string_view name) {
    std::uint64_t hash = node;
    for (const unsigned char letter : name) hash = hash * 131 + letter;
    size_t slot = hash * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
    for (int tries = 0; tries < kMostTries && slots_[slot] > 0; ++tries, slot = (slot + 1) % slots_.size()) {
      const Known& known = known_[slots_[slot] - 1];
      if (known.node == node && known.name == name) return known.child;
    }
    const auto& children = keys_.nodes[node].children;
    const auto found = children.find(keys_.folded(name));
    const int child = found == children.end() ? -1 : found->second;
    if (slots_[slot] == 0 && known_.size() < slots_.size() / 2) {
      known_.push_back({std::string(name), node, child});
      slots_[slot] = static_cast<std::uint16_t>(known_.size());
    }
    return child;
  }

 private:
  static constexpr int kSlotBits = 13, kMostTries = 8;

  struct Known {
    std::string name;
    int node, child;
  };

  const JsonKeys& keys_;
  std::vector<Known> known_;
  std::array<std::uint16_t, 1 << kSlotBits> slots_ = {};  ///< Places in `known_`, from 1.
};

}  // namespace shardwright
