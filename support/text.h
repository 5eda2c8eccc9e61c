// Wording for messages and reports.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/lists.h"

namespace shardwright {

using Names = std::vector<std::string>;

/// In double quotes, with control characters escaped and a very long text cut short.
std::string quote(std::string_view text);
std::string lower_case(std::string_view text);

/// In `pattern`, `*` stands for any text and `?` for one letter.
bool matches_pattern(const std::string& pattern, const std::string& name);

std::string joined(const Names& parts, std::string_view separator = ", ");

/// "a, b or c", with `last` as the final joining word.
std::string list_words(const Names& words, std::string_view last = "or");

/// Names the first few of many: the tables "a", "b", "c", "d", "e" and 7 more.
std::string some_of(std::string_view singular, std::string_view plural, const Names& names);

/// A way out for a name that is not known: `did you mean "x"?` if one is near, or else the choices.
std::string suggest(std::string_view unknown, const Names& known);

std::string format_shape(const Sizes& shape);  ///< [64, 10]
std::string format_count(int64_t count);       ///< 40,000,000
std::string format_bytes(double bytes);        ///< 15.75 GiB
std::string format_seconds(double seconds);    ///< 1.46 ms
/// "1 row", "3 rows".
std::string counted(int64_t count, std::string_view noun);

/// 64-bit FNV-1a. Initial values are keyed by it, so it never changes.
std::uint64_t stable_hash(std::string_view text);

}  // namespace shardwright
