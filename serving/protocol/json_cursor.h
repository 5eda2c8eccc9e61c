// Reading JSON in place, without a tree.
//
// Nearly all of a request is lists of numbers, whose type may be named only after them. A tree of those would take
// longer to build than the model takes to score them, and many times the request's memory. Clients also write NaN for a
// missing value, which JSON libraries refuse.
#pragma once

#include <charconv>
#include <forward_list>
#include <string>
#include <string_view>

namespace shardwright::serving {

inline constexpr int kMostJsonDepth = 32;

/// Where the texts lie that had escapes.
using Unescaped = std::forward_list<std::string>;

/// A fault is a `Refusal` that gives its byte. A copy goes on from the same place.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view json) : start_(json.data()), next_(start_), end_(start_ + json.size()) {}

  /// The next letter that is no white space, or 0 at the end.
  char peek() {
    while (next_ != end_ && is_space(*next_)) ++next_;
    return next_ == end_ ? '\0' : *next_;
  }
  bool starts_nested_list() const {
    JsonCursor ahead = *this;
    return ahead.take('[') && ahead.peek() == '[';
  }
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
  // These two move on only if the next value is such.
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
  void expect(char letter);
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
  int depth_ = 0;
};

}  // namespace shardwright::serving
