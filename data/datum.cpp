#include "data/datum.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

template <typename T, typename... Base>
bool parse(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size();
}

std::optional<bool> as_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
}

[[noreturn]] void refuse_text(std::string_view text, char decimal, std::string_view wanted, std::string_view way_out) {
  const char other = decimal == '.' ? ',' : '.';
  if (text.find_first_not_of("0123456789+-.,") == std::string_view::npos && text.find('.') < text.size() &&
      text.find(',') < text.size())
    bad_input("", "{} is not {}; write numbers without thousands separators, and name the decimal mark with --decimal",
              quote(text), wanted);
  if (text.find_first_not_of(std::string("0123456789+-") + other) == std::string_view::npos &&
      std::ranges::count(text, other) == 1) {
    bad_input("",
              "{} is not {}; if {} is the decimal mark, pass --decimal {}, and if it stands between values, give the "
              "source a \"split\"",
              quote(text), wanted, quote({&other, 1}), other);
  }
  bad_input("", R"({} is not {}; correct it, list it in "data": {{"missing": [...]}}, or {})", quote(text), wanted,
            way_out);
}

}  // namespace

bool says_no_number(std::string_view text) {
  if (text.size() > 4 || (text[0] != 'n' && text[0] != 'N' && text[0] != '#' && text[0] != '\\')) return false;
  static const Names kWords = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"};
  return contains(kWords, lower_case(text));
}

std::string_view without_zero_fraction(std::string_view text, char decimal) {
  if (!text.ends_with('0')) return text;
  const size_t mark = text.find_last_not_of('0');
  const size_t first = text.starts_with('-') ? 1 : 0;
  if (mark == std::string_view::npos || mark <= first || text[mark] != decimal) return text;
  return text.find_first_not_of("0123456789", first) == mark ? text.substr(0, mark) : text;
}

std::optional<double> parse_number(std::string_view text, char decimal) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (int64_t whole = 0; parse(text, whole)) return static_cast<double>(whole);
  std::string swapped;
  if (decimal == ',') {
    swapped = text;
    for (char& letter : swapped) letter = letter == ',' ? '.' : (letter == '.' ? ',' : letter);
    text = swapped;
  }
  if (double number = 0; parse(text, number) && std::isfinite(number)) return number;
  return std::nullopt;
}

void check_exact(const Datum& value) {
  const auto limit = static_cast<double>(int64_t{1} << value.precision);
  if (std::abs(value.real) < limit) return;
  static const std::map<int, std::string> kNames = {{kDoublePrecision, "float64"},
                                                    {kFloatPrecision, "float32"},
                                                    {kHalfPrecision, "float16"},
                                                    {kBfloatPrecision, "bfloat16"}};
  bad_input("", "{} is a {}, which rounds whole numbers from {} on, so it cannot be an id; store integers or text",
            value.real, kNames.at(value.precision), format_count(static_cast<int64_t>(limit)));
}

double as_number(const Datum& value, char decimal) {
  if (value.kind == Datum::Kind::Real) return value.real;
  if (value.kind == Datum::Kind::Signed) return static_cast<double>(static_cast<int64_t>(value.bits));
  if (value.kind == Datum::Kind::Unsigned) return static_cast<double>(value.bits);
  if (const std::optional<double> number = parse_number(value.text, value.decimal_mark(decimal))) return *number;
  if (const std::optional<bool> truth = as_boolean(value.text)) return *truth ? 1 : 0;
  refuse_text(value.text, decimal, "a finite number",
              R"(give the source "labels" for words, or a "split" for several values)");
}

Whole as_whole(const Datum& value, char decimal, bool hexadecimal) {
  if (value.kind == Datum::Kind::Signed && static_cast<int64_t>(value.bits) < 0) return {-value.bits, true};
  if (value.kind == Datum::Kind::Real) {
    check_exact(value);
    if (value.real != std::floor(value.real))
      bad_input("", R"({} is not a whole number; store integers, or give the source "buckets")", value.real);
    return {static_cast<std::uint64_t>(std::abs(value.real)), value.real < 0};
  }
  if (value.kind != Datum::Kind::Text) return {value.bits, false};

  std::string_view text = value.text;
  Whole whole{0, false};
  if (hexadecimal) {
    if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
    if (parse(text, whole.magnitude, 16)) return whole;
    refuse_text(value.text, decimal, "a hexadecimal number of up to 64 bits", R"(use a "hash")");
  }
  text = without_zero_fraction(text, value.decimal_mark(decimal));
  if (parse(text.substr(text.starts_with('-') || text.starts_with('+') ? 1 : 0), whole.magnitude, 10))
    return {whole.magnitude, text.starts_with('-') && whole.magnitude > 0};
  if (const std::optional<bool> truth = as_boolean(text)) return {*truth ? 1U : 0U, false};
  refuse_text(value.text, decimal, "a whole number of up to 64 bits",
              R"(give the source a "hash", a "vocabulary", "key", "labels", "hexadecimal" or a "split")");
}

std::uint64_t hash_text(std::string_view text) { return scrambled(stable_hash(text)); }

}  // namespace shardwright
