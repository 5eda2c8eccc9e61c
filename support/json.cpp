#include "support/json.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr size_t kLineWidth = 120;
constexpr size_t kLongestParserMessage = 240;

/// Builds the value like the library's own parser, but in linear time, and refuses repeated keys and deep nesting.
class StrictBuilder final : public nlohmann::json_sax<Json> {
 public:
  StrictBuilder(Json& root, std::string_view text, std::string source)
      : root_(root), text_(text), source_(std::move(source)) {}

  bool null() override { return scalar(nullptr); }
  bool boolean(bool value) override { return scalar(value); }
  bool number_integer(number_integer_t value) override { return scalar(value); }
  bool number_unsigned(number_unsigned_t value) override { return scalar(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return scalar(value); }
  bool string(string_t& value) override { return scalar(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    Level& level = levels_.back();
    if (!level.keys.insert(name).second) {
      bad_input(place(), "the key {} is given twice; remove or rename one", quote(name));
    }
    level.key = std::move(name);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const nlohmann::detail::exception& error) override {
    const std::string_view before = text_.substr(0, position == 0 ? 0 : position - 1);
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    // The library's message opens with its own code and position.
    const std::string_view what = error.what();
    const size_t reason = std::min(what.find("syntax error"), what.find("number overflow"));
    // It also repeats the bytes that it last read, which need not be text.
    const Json readable =
        Json::parse(one_line(what.substr(reason == std::string_view::npos ? 0 : reason, kLongestParserMessage)));
    bad_input(
        fmt::format("{}: line {}, column {}", source_, std::count(before.begin(), before.end(), '\n') + 1, column),
        "not valid JSON ({}); mend it there: the file must be UTF-8, without comments or trailing commas",
        readable.get<std::string>());
  }

 private:
  struct Level {
    Json* value;
    std::string key;
    std::unordered_set<std::string> keys;
  };

  Json& add(Json value) {
    if (levels_.empty()) return root_ = std::move(value);
    Level& level = levels_.back();
    if (level.value->is_object()) return append_member(*level.value, level.key, std::move(value));
    return level.value->emplace_back(std::move(value));
  }

  bool scalar(Json value) {
    add(std::move(value));
    return true;
  }

  bool open(Json container) {
    if (levels_.size() == kDeepestJson) {
      bad_input(place(), "the nesting is deeper than the limit of {} levels; remove the extra brackets", kDeepestJson);
    }
    levels_.push_back({&add(std::move(container)), {}, {}});
    return true;
  }

  bool close() {
    levels_.pop_back();
    return true;
  }

  std::string place() const {
    std::string path;
    for (size_t i = 0; i + 1 < std::min<size_t>(levels_.size(), 5); ++i) {
      const Level& level = levels_[i];
      path += level.value->is_array() ? fmt::format("[{}]", level.value->size() - 1)
                                      : (i == 0 ? "" : ".") + quote(level.key);
    }
    return path.empty() ? source_ : source_ + ": " + path;
  }

  Json& root_;
  std::string_view text_;
  std::string source_;
  std::vector<Level> levels_;
};

/// Appends `value` on one line, and gives up once `out` is longer than `limit`.
bool append_flat(const Json& value, size_t limit, std::string& out) {
  if (!value.is_structured()) {
    out += one_line(value);
    return out.size() <= limit;
  }
  out += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) out += ", ";
    if (value.is_object()) out += one_line(item.key()) + ": ";
    if (!append_flat(*item, limit, out)) return false;
  }
  out += value.is_object() ? '}' : ']';
  return true;
}

void append_pretty(const Json& value, size_t indent, std::string& out) {
  const size_t start = out.size();
  const bool list_of_numbers = value.is_array() && !value.empty() && value.front().is_number();
  const bool never_broken = !value.is_structured() || list_of_numbers;
  if ((indent > 0 || never_broken) && append_flat(value, never_broken ? std::string::npos : start + kLineWidth, out))
    return;
  out.resize(start);
  out += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    out += item == value.begin() ? "\n" : ",\n";
    out.append(indent + 2, ' ');
    if (value.is_object()) out += one_line(item.key()) + ": ";
    append_pretty(*item, indent + 2, out);
  }
  out += '\n';
  out.append(indent, ' ');
  out += value.is_object() ? '}' : ']';
}

}  // namespace

std::shared_ptr<Json> parse_json(std::string_view text, const std::string& source, int64_t most_bytes) {
  if (std::ssize(text) > most_bytes) {
    bad_input(source, "it is larger than the limit of {} for JSON; check that this is the right file",
              format_bytes(most_bytes));
  }
  auto root = std::make_shared<Json>();
  StrictBuilder builder(*root, text, source);
  Json::sax_parse(text, &builder);
  return root;
}

Json& append_member(Json& object, std::string key, Json value) {
  if (object.is_null()) object = Json::object();
  return object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value)).second;
}

std::string one_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string pretty(const Json& value) {
  std::string out;
  append_pretty(value, 0, out);
  return out + '\n';
}

}  // namespace shardwright
