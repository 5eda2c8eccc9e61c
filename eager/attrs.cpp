// Attributes as JSON, so that the readers of a model file read them.

#include <cmath>

#include "eager/state.h"
#include "support/json.h"

namespace shardwright::eager {
namespace {

template <typename List>
std::string spell_list(const List& list) {
  return "[" + joined(collect(list, [](const auto& item) { return AttrValue(item).json(); }), ",") + "]";
}

}  // namespace

AttrValue::AttrValue(const std::string& text) : json_(one_line(text)) {}
AttrValue::AttrValue(const Shape& list) : json_(spell_list(list)) {}
AttrValue::AttrValue(std::initializer_list<AttrValue> list) : json_(spell_list(list)) {}

AttrValue::AttrValue(const Attrs& object) : json_("{") {
  for (const Attr& attribute : object)
    json_ += (json_.size() > 1 ? "," : "") + one_line(attribute.name) + ':' + attribute.value.json();
  json_ += '}';
}

AttrValue AttrValue::from_json(const std::string& text) {
  AttrValue value(false);
  value.json_ = one_line(*parse_json(text, "from_json"));
  return value;
}

std::string AttrValue::spell(int64_t value) { return value == kBatch ? R"("batch")" : std::to_string(value); }

/// An infinite end of an interval is an open one.
std::string AttrValue::spell(double value) {
  return std::isinf(value) ? "null" : (std::isnan(value) ? R"("nan")" : one_line(value));
}

}  // namespace shardwright::eager
