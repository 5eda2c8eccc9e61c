#include "serving/protocol/json_cursor.h"

#include <algorithm>
#include <array>

#include "serving/http/message.h"
#include "support/json.h"
#include "support/text.h"

namespace shardwright::serving {
namespace {

constexpr std::array<bool, 256> kIsStructure = [] {
  std::array<bool, 256> is{};
  for (const unsigned char letter : std::string_view("\"[]{}")) is[letter] = true;
  return is;
}();

}  // namespace

void JsonCursor::expect(char letter) {
  if (!take(letter)) refuse_as_not(quote({&letter, 1}));
}

void JsonCursor::expect_end() {
  if (peek(); next_ != end_) refuse_as_not("its end");
}

void JsonCursor::descend() {
  if (++depth_ > kMostJsonDepth) {
    refuse(413, "the request: byte {}: its JSON is nested past the limit of {} levels; flatten it", next_ - start_ - 1,
           kMostJsonDepth);
  }
}

bool JsonCursor::take_rest_of(std::string_view word) {
  if (!std::string_view(next_, end_).starts_with(word) || !ends_value(next_ + word.size())) return false;
  next_ += word.size();
  return true;
}

bool JsonCursor::skip_text() {
  bool has_escape = false;
  for (++next_; next_ != end_ && *next_ != '"'; ++next_) {
    if (*next_ != '\\' || next_ + 1 == end_) continue;
    has_escape = true;
    ++next_;
  }
  if (next_ == end_) refuse_as_not("a closing quote");
  ++next_;
  return has_escape;
}

std::string_view JsonCursor::text(Unescaped& room) {
  if (peek() != '"') refuse_as_not("a text in quotes");
  const char* first = next_;
  if (!skip_text()) return {first + 1, next_ - 1};
  Json parsed = Json::parse(first, next_, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_string()) {
    next_ = first;
    refuse_as_not("a text in UTF-8 with valid escapes");
  }
  return room.emplace_front(std::move(parsed.get_ref<std::string&>()));
}

void JsonCursor::skip() {
  const char first = peek();
  if (first == '{') return members([this](std::string_view /*key*/) { skip(); });
  if (first == '[') return items([this] { skip(); });
  if (first == '"') {
    skip_text();
  } else if (double number = 0;
             !take_number(number) && !take_word("true") && !take_word("false") && !take_word("null")) {
    refuse_as_not("a value");
  }
}

void JsonCursor::skip_list() {
  if (peek() != '[') refuse_as_not("a list");
  const int outside = depth_;
  do {
    next_ = std::find_if(next_, end_, [](unsigned char letter) { return kIsStructure[letter]; });
    if (next_ == end_) refuse_as_not(quote("]"));
    if (*next_ == '"') {
      skip_text();
    } else if (const char bracket = *next_++; bracket == '[' || bracket == '{') {
      descend();
    } else {
      --depth_;
    }
  } while (depth_ > outside);
}

std::string JsonCursor::shown() {
  constexpr size_t kMostShown = 40;
  peek();
  const std::string_view rest = std::string_view(next_, end_).substr(0, kMostShown);
  if (rest.empty()) return "nothing more";
  if (rest[0] == '"') return "the text " + quote(rest.substr(1, rest.find('"', 1) - 1));
  return rest[0] == '[' ? "a list" : quote(rest.substr(0, rest.find_first_of(",]}", 1)));
}

void JsonCursor::refuse_as_not(std::string_view wanted) {
  const std::string found = shown();
  refuse(400, "the request: byte {}: its JSON has {}, and needs {}; correct it", next_ - start_, found, wanted);
}

}  // namespace shardwright::serving
