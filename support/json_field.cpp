#include "support/json_field.h"

#include <algorithm>
#include <cmath>

#include "support/json.h"

namespace shardwright {
namespace {

std::string describe(const Json& value) {
  if (value.is_string()) return quote(value.get_ref<const std::string&>());
  std::string text = one_line(value);
  if (text.size() <= 60) return text;
  return value.is_array() ? "a list of " + counted(std::ssize(value), "item") : "an object";
}

/// The value of an integer, however it is spelled: 1000, 1000.0 or 1e3.
std::optional<int64_t> whole_number(const Json& value) {
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > kInt64Max) return std::nullopt;
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const double number = value.get<double>();
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

std::string with_index(const std::string& pattern, int64_t index) {
  std::string result;
  size_t done = 0;
  for (size_t at = pattern.find("{i}"); at != std::string::npos; at = pattern.find("{i}", done)) {
    result.append(pattern, done, at - done).append(std::to_string(index));
    done = at + 3;
  }
  return result.append(pattern, done);
}

Field Field::at(std::string place) const {
  Field result = child(*value_, "");
  result.place_ = std::move(place);
  return result;
}

Field Field::instance(int64_t index) const {
  Field result = *this;
  result.index_ = index;
  return result;
}

Field Field::child(Json& value, std::string label) const {
  Field result(value, place_);
  result.label_ = std::move(label);
  result.index_ = index_;
  return result;
}

Field Field::member(Json& value, const std::string& key) const {
  return child(value, label_.empty() ? key : label_ + "." + key);
}

void Field::refuse(std::string_view expected) const {
  bad_input(place_, "{} is {}; {}", label_.empty() ? "it" : label_, describe(*value_), expected);
}

bool Field::is_null() const { return value_->is_null(); }
bool Field::is_text() const { return value_->is_string(); }
bool Field::is_object() const { return value_->is_object(); }

bool Field::is_list() const { return value_->is_array(); }
bool Field::is_boolean() const { return value_->is_boolean(); }
bool Field::is_number() const { return value_->is_number(); }
bool Field::is_integer() const { return value_->is_number_integer(); }

int64_t Field::integer(int64_t least, int64_t most) const {
  const std::optional<int64_t> value = whole_number(*value_);
  if (!value || *value < least || *value > most) {
    refuse(fmt::format("it must be a whole number from {} to {}", least, most));
  }
  return *value;
}

double Field::number(double least, double most) const {
  if (!value_->is_number() || value_->get<double>() < least || value_->get<double>() > most) {
    refuse(fmt::format("it must be a number from {} to {}", least, most));
  }
  return value_->get<double>();
}

double Field::positive_number() const {
  if (!value_->is_number() || !(value_->get<double>() > 0)) refuse("it must be a number above 0");
  return number(1e-30);
}

bool Field::boolean() const {
  if (!value_->is_boolean()) refuse("it must be true or false");
  return value_->get<bool>();
}

std::string Field::substitute(const std::string& text) const { return index_ ? with_index(text, *index_) : text; }

std::string Field::text() const {
  if (!is_text()) refuse("it must be a string");
  return substitute(value_->get<std::string>());
}

size_t Field::one_of(const Names& words) const {
  if (!is_text()) refuse("choose " + list_words(words));
  const auto found = std::find(words.begin(), words.end(), lower_case(text()));
  if (found == words.end())
    bad_input(place_, "unknown {} {}; choose {}", label_.empty() ? "choice" : label_, quote(text()), list_words(words));
  *value_ = *found;
  return found - words.begin();
}

std::vector<Field> Field::items() const {
  if (!value_->is_array()) refuse("it must be a list, in [ ]");
  std::vector<Field> result;
  for (Json& item : *value_) result.push_back(child(item, fmt::format("{}[{}]", label_, result.size())));
  return result;
}

Sizes Field::integers(int64_t least, int64_t most) const {
  Sizes result;
  for (const Field& item : items()) result.push_back(item.integer(least, most));
  return result;
}

void Field::expect_object() const {
  if (!is_object()) refuse("it must be an object, in { }");
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  expect_object();
  std::vector<std::pair<std::string, Field>> result;
  for (auto& [key, value] : value_->get_ref<Json::object_t&>()) result.emplace_back(key, member(value, quote(key)));
  return result;
}

void Field::allow_keys(const Names& keys) const {
  expect_object();
  auto& object = value_->get_ref<Json::object_t&>();
  for (const auto& entry : object) {
    if (std::find(keys.begin(), keys.end(), entry.first) != keys.end()) continue;
    bad_input(place_, "unknown key {}{}; {}", quote(entry.first), label_.empty() ? "" : " in " + label_,
              suggest(entry.first, keys));
  }
  object.reserve(keys.size());
}

std::optional<Field> Field::optional(const std::string& key) const {
  expect_object();
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return member(*found, key);
}

Field Field::required(const std::string& key) const {
  if (std::optional<Field> found = optional(key)) return *found;
  Names present;
  for (const auto& entry : value_->get_ref<Json::object_t&>()) {
    if (entry.first != key && lower_case(entry.first) == key) present.push_back(quote(entry.first));
  }
  bad_input(place_, "the key {} is missing{}; {}", quote(key), label_.empty() ? "" : " from " + label_,
            present.empty() ? "add it" : "write " + present[0] + " in lower case");
}

Field Field::or_default(const std::string& key, const Json& value) const {
  if (std::optional<Field> found = optional(key)) return *found;
  return member((*value_)[key] = value, key);
}

Field Field::or_default(const std::string& key, bool value) const { return or_default(key, Json(value)); }
Field Field::or_default(const std::string& key, int value) const { return or_default(key, Json(value)); }
Field Field::or_default(const std::string& key, double value) const { return or_default(key, Json(value)); }
Field Field::or_default(const std::string& key, const char* value) const { return or_default(key, Json(value)); }

void Field::check_format(int64_t newest) const {
  if (!optional("format")) bad_input(place_, "the key \"format\" is missing; add \"format\": {}", newest);
  const Field format = required("format");
  if (format.integer(1, kInt32Max) > newest) {
    format.refuse(fmt::format("this release reads formats up to {}, so use a newer Shardwright", newest));
  }
}

}  // namespace shardwright
