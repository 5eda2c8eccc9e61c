#include "support/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kLongestQuote = 300;
constexpr size_t kMostChoices = 16;
constexpr size_t kMostNamed = 5;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

/// The first `most` in quotes, and then `lead` and the number of the others, if there are any.
Names first_few(const Names& names, size_t most, std::string_view lead) {
  Names shown;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) shown.push_back(quote(names[i]));
  if (names.size() > most) shown.push_back(fmt::format("{}{} more", lead, names.size() - most));
  return shown;
}

}  // namespace

std::string quote(std::string_view text) {
  return one_line(Json(text.substr(0, kLongestQuote))) + (text.size() > kLongestQuote ? "..." : "");
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

bool matches_pattern(const std::string& pattern, const std::string& name) {
  std::string escaped;
  for (const char letter : pattern)
    escaped += letter == '[' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

std::string joined(const Names& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string list_words(const Names& words, std::string_view last) {
  if (words.size() < 2) return words.empty() ? "" : words[0];
  return fmt::format("{} {} {}", fmt::join(words.begin(), words.end() - 1, ", "), last, words.back());
}

std::string some_of(std::string_view singular, std::string_view plural, const Names& names) {
  return fmt::format("the {} {}", names.size() == 1 ? singular : plural,
                     list_words(first_few(names, kMostNamed, ""), "and"));
}

std::string suggest(std::string_view unknown, const Names& known) {
  const std::string wanted = lower_case(unknown.substr(0, kLongestQuote));
  const std::string* nearest = nullptr;
  size_t least = wanted.size() / 3 + 2;
  for (const std::string& name : known) {
    const size_t distance = edit_distance(wanted, lower_case(name));
    if (distance < least && distance < std::max(wanted.size(), name.size())) {
      least = distance;
      nearest = &name;
    }
  }
  if (nearest != nullptr) return fmt::format("did you mean {}?", quote(*nearest));
  if (known.empty()) return "there are none to choose from";
  return "choose " + list_words(first_few(known, kMostChoices, "one of "));
}

std::string format_shape(const Sizes& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string format_count(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : (unit < 3 || bytes >= 100 ? 1 : 2), kUnits[unit]);
}

std::string format_seconds(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  return fmt::format("{:.3g} us", seconds * 1e6);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace shardwright
