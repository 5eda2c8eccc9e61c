#include "data/formats/json/cursor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr std::array<bool, 256> kIsStructure = [] {
  std::array<bool, 256> is{};
  for (const unsigned char letter : std::string_view("\"[]{}")) is[letter] = true;
  return is;
}();

/// It looks at eight letters at a time.
const char* find_quote_or_backslash(const char* next, const char* end) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  const auto zero_bytes = [](std::uint64_t word) { return (word - kOnes) & ~word & kOnes << 7; };
  for (std::uint64_t word = 0; end - next >= 8; next += 8) {
    std::memcpy(&word, next, sizeof word);
    const std::uint64_t found = zero_bytes(word ^ kOnes * '"') | zero_bytes(word ^ kOnes * '\\');
    if (found != 0) return next + std::countr_zero(found) / 8;
  }
  return std::find_if(next, end, [](char letter) { return letter == '"' || letter == '\\'; });
}

/// Takes an escape such as \u00e9 off the front.
std::optional<char32_t> take_code_unit(std::string_view& text) {
  std::uint16_t unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u") ||
      std::from_chars(text.data() + 2, text.data() + 6, unit, 16).ptr != text.data() + 6)
    return std::nullopt;
  text.remove_prefix(6);
  return unit;
}

void append_utf8(char32_t code, std::string& to) {
  const int more = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
  to += static_cast<char>(more == 0 ? code : 0xFF80U >> more | code >> 6 * more);
  for (int i = more; i-- > 0;) to += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

/// Returns whether all escapes are valid.
bool unescape(std::string_view text, std::string& to) {
  constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeant = "\"\\/\b\f\n\r\t";
  for (size_t next = text.find('\\'); next != std::string_view::npos; next = text.find('\\')) {
    to += text.substr(0, next);
    text.remove_prefix(next);
    if (const size_t simple = kEscapes.find(text[1]); simple != std::string_view::npos) {
      to += kMeant[simple];
      text.remove_prefix(2);
      continue;
    }
    std::optional<char32_t> code = take_code_unit(text);
    if (!code || *code >> 10 == 0xDC00 >> 10) return false;
    if (*code >> 10 == 0xD800 >> 10) {
      const std::optional<char32_t> low = take_code_unit(text);
      if (!low || *low >> 10 != 0xDC00 >> 10) return false;
      code = 0x10000 + ((*code & 0x3FF) << 10 | (*low & 0x3FF));
    }
    append_utf8(*code, to);
  }
  to += text;
  return true;
}

}  // namespace

void JsonCursor::expect_end() {
  if (peek(); next_ != end_) refuse_as_not("its end");
}

void JsonCursor::descend() {
  if (++depth_ > rules_.most_depth) {
    refuse({static_cast<size_t>(next_ - start_ - 1), true,
            fmt::format("is nested past the limit of {} levels", rules_.most_depth)});
  }
}

bool JsonCursor::take_rest_of(std::string_view word) {
  if (!std::string_view(next_, end_).starts_with(word) || !ends_value(next_ + word.size())) return false;
  next_ += word.size();
  return true;
}

bool JsonCursor::skip_text() {
  bool has_escape = false;
  next_ = find_quote_or_backslash(next_ + 1, end_);
  while (next_ != end_ && *next_ == '\\') {
    has_escape = true;
    next_ = find_quote_or_backslash(next_ + std::min<size_t>(2, bytes_left()), end_);
  }
  if (next_ == end_) refuse_as_not("a closing quote");
  ++next_;
  return has_escape;
}

std::string_view JsonCursor::text(Unescaped& room) {
  if (peek() != '"') refuse_as_not("a text in quotes");
  const char* first = next_;
  if (!skip_text()) return {first + 1, next_ - 1};
  if (!unescape({first + 1, next_ - 1}, room.emplace_front())) {
    next_ = first;
    refuse_as_not("a text in UTF-8 with valid escapes");
  }
  return room.front();
}

std::string_view JsonCursor::take_digits() {
  peek();
  const char* at = next_;
  const auto take_either = [&](char one, char other) {
    const bool found = at != end_ && (*at == one || *at == other);
    at += found ? 1 : 0;
    return found;
  };
  const auto take_run = [&] {
    const char* first = at;
    while (at != end_ && *at >= '0' && *at <= '9') ++at;
    return at != first;
  };
  take_either('-', '-');
  if (!take_run() || (take_either('.', '.') && !take_run())) return {};
  if (take_either('e', 'E')) {
    take_either('+', '-');
    if (!take_run()) return {};
  }
  if (!ends_value(at)) return {};
  return {std::exchange(next_, at), at};
}

void JsonCursor::skip() {
  const char first = peek();
  if (first == '{') return members([this](std::string_view /*key*/) { skip(); });
  if (first == '[') return items([this] { skip(); });
  if (first == '"') {
    skip_text();
  } else if (double number = 0; take_digits().empty() && !take_word("true") && !take_word("false") &&
                                !take_word("null") && !take_number(number)) {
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
  refuse({static_cast<size_t>(next_ - start_), false, fmt::format("has {}, and needs {}", found, wanted)});
}

void JsonCursor::refuse_as_not_letter(char letter) { refuse_as_not(quote({&letter, 1})); }

void JsonCursor::refuse(const JsonFault& fault) const {
  rules_.refuse(fault);
  internal_error("a fault in JSON was let pass");
}

}  // namespace shardwright
