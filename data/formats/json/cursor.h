// Reading JSON in place, without a tree.
//
// The server's requests and JSON Lines are mostly numbers, and keys that nothing reads. A tree of those would take
// longer to build than the model takes to score them, and many times their memory. Their writers also put NaN for a
// missing value, which JSON libraries refuse.
#pragma once

#include <charconv>
#include <forward_list>
#include <string>
#include <string_view>

namespace shardwright {

struct JsonFault {
  size_t byte;  ///< From 0.
  bool is_too_deep;
  std::string what;  ///< Such as: has "x", and needs a value
};

struct JsonRules {
  int most_depth;
  void (*refuse)(const JsonFault& fault);  ///< It must throw.
};

/// Where the texts lie that had escapes.
using Unescaped = std::forward_list<std::string>;

/// A copy goes on from the same place.
class JsonCursor {
 public:
  JsonCursor(std::string_view json, JsonRules rules)
      : start_(json.data()), next_(start_), end_(start_ + json.size()), rules_(rules) {}

  /// The next letter that is no white space, or 0 at the end.
  char peek() {
    while (next_ != end_ && is_space(*next_)) ++next_;
    return next_ == end_ ? '\0' : *next_;
  }
  /// What `peek` would give just inside the list that comes next, or 0 if none does.
  char peek_into_list() const {
    JsonCursor ahead = *this;
    return ahead.take('[') ? ahead.peek() : '\0';
  }
  bool starts_nested_list() const { return peek_into_list() == '['; }
  size_t bytes_left() const { return end_ - next_; }
  void expect_end();

  /// `visit(key)` must read or skip each value.
  template <typename Visit>
  void members(Visit visit) {
    Unescaped room;
    each('{', '}', [&] {
      room.clear();
      const std::string_view key = text(room);
      expect(':');
      visit(key);
    });
  }
  template <typename Visit>
  void items(Visit visit) {
    each('[', ']', visit);
  }

  std::string_view text(Unescaped& room);
  // These three move on only if the next value is such.
  /// A number as it is written, or nothing.
  std::string_view take_digits();
  bool take_word(std::string_view word) { return peek() == word[0] && take_rest_of(word); }
  template <typename T>
  bool take_number(T& number) {
    peek();
    const auto [after, error] = std::from_chars(next_, end_, number);
    if (error != std::errc() || !ends_value(after)) return false;
    next_ = after;
    return true;
  }

  void skip();
  /// Much faster, since it only counts the brackets.
  void skip_list();

  /// The start of the next value, for a message.
  std::string shown();
  [[noreturn]] void refuse_as_not(std::string_view wanted);

 private:
  static bool is_space(char letter) { return letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r'; }
  bool ends_value(const char* at) const {
    return at == end_ || *at == ',' || *at == ']' || *at == '}' || is_space(*at);
  }
  bool take(char letter) {
    if (peek() != letter) return false;
    ++next_;
    return true;
  }
  void expect(char letter) {
    if (!take(letter)) refuse_as_not_letter(letter);
  }
  [[noreturn]] void refuse_as_not_letter(char letter);
  [[noreturn]] void refuse(const JsonFault& fault) const;
  bool take_rest_of(std::string_view word);
  /// From the opening quote. Returns whether the text has an escape.
  bool skip_text();
  void descend();

  template <typename Visit>
  void each(char open, char close, Visit visit) {
    expect(open);
    descend();
    if (!take(close)) {
      do {
        visit();
      } while (take(','));
      expect(close);
    }
    --depth_;
  }

  const char* start_;
  const char* next_;
  const char* end_;
  JsonRules rules_;
  int depth_ = 0;
};

}  // namespace shardwright
