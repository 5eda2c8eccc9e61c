// Reading a user's JSON, so that every fault names its place, its value and what is allowed.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/fail.h"
#include "support/json_fwd.h"
#include "support/text.h"

namespace shardwright {

/// The words that a user may choose from, and what each stands for.
template <typename T>
using Choices = std::vector<std::pair<std::string, T>>;

template <typename T>
Names words_of(const Choices<T>& choices) {
  return keys_of(choices);
}

/// The first word for `value`.
template <typename T>
const std::string& word_for(const Choices<T>& choices, T value) {
  for (const auto& choice : choices) {
    if (choice.second == value) return choice.first;
  }
  internal_error("a value has no name");
}

/// One value of a document, with where it stands.
///
/// Defaults are written into the document as they are read, so a document that was read whole has them all
/// filled in. A member that is null counts as absent.
class Field {
 public:
  Field(Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  /// The same value as the subject of its own errors.
  Field at(std::string place) const;
  /// The same value, with `{i}` in every string read from it replaced by `index`.
  Field instance(int64_t index) const;

  /// Another value, with this one's place and `{i}`.
  Field standing_for(Json& value) const { return child(value, label_); }

  const std::string& place() const { return place_; }
  Json& json() const { return *value_; }
  bool is_null() const;
  bool is_text() const;
  bool is_object() const;
  bool is_list() const;
  bool is_boolean() const;
  bool is_number() const;
  /// Written without a point or an exponent.
  bool is_integer() const;

  int64_t integer(int64_t least, int64_t most) const;
  /// A number that float32 can hold, by default.
  double number(double least = -kLargestNumber, double most = kLargestNumber) const;
  double positive_number() const;
  bool boolean() const;
  std::string text() const;
  /// Applies this field's `{i}` to another string.
  std::string substitute(const std::string& text) const;

  /// The position of this word among `words`, in any letter case.
  size_t one_of(const Names& words) const;
  template <typename T>
  T choice(const Choices<T>& choices) const {
    return choices[one_of(words_of(choices))].second;
  }

  std::vector<Field> items() const;
  Sizes integers(int64_t least, int64_t most) const;
  std::vector<std::pair<std::string, Field>> members() const;

  /// Refuses other keys. Call it before reading members that are kept: it makes room for their defaults.
  void allow_keys(const Names& keys) const;
  Field required(const std::string& key) const;
  std::optional<Field> optional(const std::string& key) const;
  Field or_default(const std::string& key, bool value) const;
  Field or_default(const std::string& key, int value) const;
  Field or_default(const std::string& key, double value) const;
  Field or_default(const std::string& key, const char* value) const;
  Field or_default(const std::string& key, const Json& value) const;

  /// Checks the `format` member of a stored file against the newest version that this release knows.
  void check_format(int64_t newest) const;

  /// Fails with "KEY is VALUE; " and then `expected`.
  [[noreturn]] void refuse(std::string_view expected) const;

  static constexpr double kLargestNumber = 3e38;

 private:
  Field child(Json& value, std::string label) const;
  Field member(Json& value, const std::string& key) const;
  void expect_object() const;

  Json* value_;
  std::string place_;
  std::string label_;  ///< The path from the place to this value, such as `optimizer.beta1`.
  std::optional<int64_t> index_;
};

/// Replaces every `{i}` in `pattern`.
std::string with_index(const std::string& pattern, int64_t index);

}  // namespace shardwright
