// One value of any file format, and what it means as a number, an id or a text. A fault here has no place yet.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwright {

struct Datum {
  enum class Kind { Missing, Text, Signed, Unsigned, Real };

  Kind kind = Kind::Missing;
  std::string_view text = {};
  std::uint64_t bits = 0;
  double real = 0;

  bool is_missing() const { return kind == Kind::Missing; }
};

/// Any value of an int64 or a uint64.
struct Whole {
  std::uint64_t magnitude;
  bool is_negative;
};

/// Without spaces, tabs and no-break spaces at either end, nor the byte-order mark of a file that was joined on.
inline std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char letter) { return letter > ' ' && letter < 127; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return text;
  if (text.starts_with("\ufeff")) text.remove_prefix(3);
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  while (!text.empty() && (is_space(text.front()) || text.starts_with("\u00a0")))
    text.remove_prefix(is_space(text.front()) ? 1 : 2);
  while (!text.empty() && (is_space(text.back()) || text.ends_with("\u00a0")))
    text.remove_suffix(is_space(text.back()) ? 1 : 2);
  return text;
}

/// Such as "NA", where a number is expected.
bool says_no_number(std::string_view text);

double as_number(const Datum& value, char decimal);
Whole as_whole(const Datum& value, char decimal, bool hexadecimal);

/// The same in every format: 3, 3.0 and "3.0" all give "3". The result may lie in `room`.
std::string_view as_text(const Datum& value, char decimal, std::string& room);

/// FNV-1a, and then SplitMix64's finalizer. Stored models depend on it, so it never changes.
std::uint64_t hash_text(std::string_view text);

}  // namespace shardwright
