// The names in a model file: `count` and `{i}`, what refers to what, and an order in which to build.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/json_field.h"

namespace shardwright {

inline constexpr int64_t kMostDeclarations = 200'000;

/// One input, table or node. One with `"count": n` gives n of these.
struct Declaration {
  std::string name;
  Field field;
};

/// An entry of a list of tensors: "top", "parts:1", "parts:{i}", or a number.
struct Reference {
  static constexpr int64_t kOnly = -1;
  static constexpr int64_t kEvery = -2;

  std::optional<size_t> declaration;
  int64_t result = kOnly;
  double number = 0;
  bool is_integer = false;
};

/// Refuses a name that a weight file could not hold.
void check_name(const std::string& name, const std::string& place);

class Namespace {
 public:
  /// `what` says in errors what the names stand for, such as "table".
  explicit Namespace(std::string what) : what_(std::move(what)) {}

  /// Declares `pattern`, or its `count` instances. `place` is where it stands, without its name.
  void declare(const std::string& pattern, const Field& field, const std::string& place);

  const std::vector<Declaration>& all() const { return declarations_; }
  size_t find(const std::string& name, const std::string& place) const;
  size_t find(const Field& name) const { return find(name.text(), name.place()); }
  bool has(const std::string& name) const { return by_name_.contains(name); }

  /// A name, or that of one of a node's results.
  Reference refer(const std::string& name, const std::string& place) const;
  /// The entries of a list, where a name that holds `{i}` stands for its whole group.
  std::vector<Reference> refer_all(const Field& list, bool with_numbers) const;

 private:
  struct Group {
    size_t first;
    int64_t count;
  };

  std::string what_;
  std::vector<Declaration> declarations_;
  std::unordered_map<std::string, size_t> by_name_;
  std::unordered_map<std::string, Group> groups_;
};

/// Every declaration, each after the ones that it `uses`, and those that `roots` need first. A cycle is an error.
std::vector<size_t> dependency_order(const Namespace& names, const std::vector<std::vector<size_t>>& uses,
                                     const std::vector<size_t>& roots);

}  // namespace shardwright
