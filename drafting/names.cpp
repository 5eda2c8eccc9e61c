#include "drafting/names.h"

#include <fmt/format.h>

#include <cctype>
#include <map>
#include <regex>

namespace shardwright::drafting {
namespace {

/// It does not end within a character of UTF-8.
std::string_view first_bytes(std::string_view text, size_t bytes) {
  while (bytes > 0 && bytes < text.size() && (text[bytes] & 0xC0) == 0x80) --bytes;
  return text.substr(0, bytes);
}

/// A name that reads as a range, such as "a{1..3}", is kept from that by a range of one: "a{{1..1}..3}".
std::string literal_column(const std::string& name) {
  static const std::regex kRange(R"((\{\d{0,8})(\d)(\.\.\d{1,9}\}))");
  return std::regex_replace(name, kRange, "$1{$2..$2}$3", std::regex_constants::format_first_only);
}

}  // namespace

Names words_in(const std::string& name) {
  Names words;
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    const auto is_letter = [](unsigned char one) { return std::isalpha(one) != 0 || one > 127; };
    if (is_letter(letter)) {
      if (!is_letter(before) || (std::islower(before) != 0 && std::isupper(letter) != 0)) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    before = letter;
  }
  return words;
}

bool name_says(const std::string& name, Hint hint) {
  static const std::map<Hint, Names> kWords = {
      {Hint::Id,
       {"id",     "ids",     "uid",  "uuid",  "guid", "key",    "code",     "hash",    "zip",    "zipcode", "postcode",
        "postal", "sku",     "asin", "isbn",  "user", "item",   "customer", "product", "movie",  "session", "userid",
        "itemid", "movieid", "ad",   "store", "shop", "device", "account",  "phone",   "sparse", "idx",     "ip"}},
      {Hint::Quantity, {"count", "counts", "num",      "n",     "total", "sum",      "amount",   "price",  "cost",
                        "age",   "size",   "length",   "bytes", "score", "rating",   "ratings",  "stars",  "overall",
                        "grade", "rate",   "quantity", "value", "views", "salary",   "duration", "income", "revenue",
                        "dense", "spend",  "quality",  "days",  "per",   "relevance"}},
      {Hint::Time, {"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "created", "updated", "when"}},
      {Hint::Bag, {"history", "hist", "seq", "sequence", "bag", "tags", "items", "tokens", "words", "genres"}},
      {Hint::Class, {"class", "category", "cat",     "categorical", "type",    "kind",    "species",
                     "digit", "cluster",  "segment", "group",       "country", "region",  "state",
                     "city",  "zone",     "genre",   "occupation",  "brand",   "channel", "language"}},
      {Hint::Person, {"user", "userid", "uid", "customer", "visitor", "member", "account", "session"}}};
  const Names words = words_in(name);
  const auto is_hint = [&](const std::string& word) { return contains(kWords.at(hint), word); };
  // "user_age" is no id, and neither is "days_per_user".
  if (hint == Hint::Id || hint == Hint::Class) {
    return !words.empty() && (is_hint(words.back()) || (hint == Hint::Id && words[0] == "id")) &&
           (words.back() == "id" || !name_says(name, Hint::Quantity));
  }
  return std::ranges::any_of(words, is_hint);
}

Json columns_json(const Names& columns) {
  static const std::regex kNumbered(R"(([^{]*[^{\d])(0|[1-9]\d{0,7})(\]?))");
  Json list = Json::array();
  for (size_t first = 0, end = 0; first < columns.size(); first = end) {
    std::smatch parts;
    end = first + 1;
    if (std::regex_match(columns[first], parts, kNumbered)) {
      const std::string before = parts[1].str(), after = parts[3].str();
      const size_t from = std::stoul(parts[2]);
      while (end < columns.size() && columns[end] == fmt::format("{}{}{}", before, from + end - first, after)) ++end;
      if (end - first > 2) {
        list.push_back(fmt::format("{}{{{}..{}}}{}", before, from, from + end - first - 1, after));
        continue;
      }
      end = first + 1;
    }
    list.push_back(literal_column(columns[first]));
  }
  return list;
}

std::string Namer::take(const std::string& wish) {
  constexpr size_t kLongest = 60;
  std::string stem;
  for (const unsigned char letter : first_bytes(wish, kLongest)) {
    const bool is_plain = std::isalnum(letter) != 0 || letter > 127;
    if (is_plain || (!stem.empty() && stem.back() != '_')) stem += is_plain ? static_cast<char>(letter) : '_';
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty()) stem = "column";
  std::string name = stem;
  for (int copy = 2; !taken_.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
  return name;
}

std::string printable(const std::string& name) {
  const std::string quoted = quote(name);
  return quoted.size() == name.size() + 2 && !name.empty() ? name : quoted;
}

std::string brief(std::string_view value) {
  constexpr size_t kLongest = 24;
  return quote(first_bytes(value, kLongest)) + (value.size() > kLongest ? "..." : "");
}

}  // namespace shardwright::drafting
