// What a column with several values in a row is: a bag of ids or of words, or a vector of numbers.
#include "drafting/draft.h"
#include "drafting/names.h"

namespace shardwright::drafting {
namespace {

constexpr int64_t kUsualLongestBag = 128;
constexpr int64_t kLongestBag = 1024;
constexpr int64_t kLongestVector = 4096;
constexpr int64_t kMostKeptPositions = 64;

bool is_printed_list(std::string_view text) { return text.starts_with('[') && text.ends_with(']'); }

Lists<std::string_view> split_cells(const Lists<std::string_view>& cells, char mark, char decimal) {
  Lists<std::string_view> parts;
  for (int64_t row = 0; row < cells.rows(); ++row) {
    std::string_view text = cells[row].empty() ? "" : cells[row][0];
    const bool is_printed = is_printed_list(text) && (mark == ',' || mark == ' ');
    if (is_printed) text = text.substr(1, text.size() - 2);
    for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find(mark, start), text.size());
      std::string_view part = trimmed(text.substr(start, end - start));
      if (is_printed && part.size() > 1 && (part[0] == '\'' || part[0] == '"') && part.back() == part[0])
        part = part.substr(1, part.size() - 2);
      // A gap holds its place, and so counts for the length.
      if (!part.empty() || mark != ' ') parts.values.push_back(without_zero_fraction(part, decimal));
    }
    parts.end_row();
  }
  return parts;
}

/// What stands between the values of a cell, if anything does.
std::optional<char> find_split(const Feature& feature) {
  const std::vector<std::string_view>& cells = feature.entries.values;
  const auto share = [&](auto holds) {
    return static_cast<double>(std::ranges::count_if(cells, holds)) / static_cast<double>(cells.size());
  };
  const auto share_with = [&](std::string_view mark) {
    return share([&](std::string_view cell) { return cell.find(mark) != std::string_view::npos; });
  };
  const auto total_of = [&](char mark) {
    int64_t total = 0;
    for (const std::string_view cell : cells) total += std::ranges::count(cell, mark);
    return total;
  };
  if (share(is_printed_list) > 0.9) return total_of(',') == 0 && share_with(" ") > 0 ? ' ' : ',';
  const int64_t spaces = total_of(' ');
  if (share_with("|") > 0.01 && spaces < 10 * total_of('|')) return '|';
  // A few phrases that come again and again are categories.
  const double distinct = feature.census().distinct.count();
  const bool vary = distinct > 100 || 2 * distinct > static_cast<double>(feature.census().values);
  for (const char mark : {';', ',', '^'}) {
    if (share_with({&mark, 1}) < 0.1 || spaces > 3 * total_of(mark)) continue;
    if (vary || static_cast<double>(counts_of(split_cells(feature.entries, mark, '.').values).size()) < 0.7 * distinct)
      return mark;
  }
  const bool are_names = 2 * distinct < static_cast<double>(cells.size()) && spaces < 2 * std::ssize(cells);
  return vary && !are_names && share_with(" ") > 0.5 ? std::optional(' ') : std::nullopt;
}

/// Takes the weights off entries such as "a:0.5". Times of day look much the same.
bool take_inner_weights(Feature& feature, char decimal) {
  std::vector<std::string_view>& entries = feature.entries.values;
  const auto has_weight = [&](std::string_view entry) {
    const size_t colon = entry.find(':');
    return entry.empty() || (colon != std::string_view::npos && parse_number(entry.substr(colon + 1), decimal));
  };
  const auto has_fraction = [&](std::string_view entry) {
    return entry.find(decimal, entry.find(':')) != std::string_view::npos;
  };
  if (!std::ranges::all_of(entries, has_weight) || std::ranges::none_of(entries, has_fraction)) return false;
  for (std::string_view& entry : entries) entry = entry.substr(0, entry.find(':'));
  return true;
}

bool holds_measures(const Feature& feature, char decimal) {
  const Census& census = feature.census();
  if (feature.split.empty())
    return census.numbers + census.blanks == census.values &&
           (census.has_fractions || census.has_rounded || name_says(feature.name, Hint::Quantity));
  bool has_fractions = false;
  for (const std::string_view entry : feature.entries.values) {
    const std::optional<double> number = entry.empty() ? 0 : parse_number(entry, decimal);
    if (!number) return false;
    has_fractions = has_fractions || *number != std::floor(*number);
  }
  return has_fractions;
}

void take_as_vector(Feature& feature, int64_t longest, Draft& draft) {
  const Census& census = feature.census();
  if (census.is_nested || census.has_letters || longest > kLongestVector) {
    feature.take_for(Role::LeftOut, census.has_letters ? "some of its lists of numbers hold text; correct them"
                                    : census.is_nested ? "it holds lists of lists of numbers; store one list"
                                                       : "it has over 4,096 numbers in a row");
    draft.warnings.push_back(fmt::format("{} is left out: {}", quote(feature.name), feature.reason));
    return;
  }
  feature.length = longest;
  feature.take_for(Role::Vector, counted(longest, "number"));
}

}  // namespace

bool judge_list(Feature& feature, Draft& draft) {
  const Census& census = feature.census();
  const char decimal = draft.survey.decimal;
  if (census.longest <= 1 && !census.is_nested && feature.weights == nullptr) {
    // A source splits no value of a list.
    const std::optional<char> split = census.has_bytes ? std::nullopt : find_split(feature);
    if (!split || (census.is_list && !census.is_always_list)) return false;
    feature.split = *split;
    feature.entries = split_cells(feature.entries, *split, decimal);
    feature.has_inner_weights = take_inner_weights(feature, decimal);
  }
  Sizes lengths;
  for (int64_t row = 0; row < feature.entries.rows(); ++row) lengths.push_back(std::ssize(feature.entries[row]));
  std::ranges::sort(lengths);
  const int64_t longest = std::max<int64_t>(feature.split.empty() ? census.longest : lengths.back(), 1);
  if (feature.weights == nullptr && !feature.has_inner_weights && holds_measures(feature, decimal)) {
    take_as_vector(feature, longest, draft);
    return true;
  }
  if (census.lists == 0 || census.has_rounded || feature.entries.values.empty()) {
    feature.take_for(Role::LeftOut, census.lists == 0    ? "its rows differ in their number of lists"
                                    : census.has_rounded ? "it mixes text with very large floats"
                                                         : "its lists are almost always empty");
    return true;
  }

  // One very long bag must not make all of them slow.
  const int64_t usual = std::clamp(lengths[lengths.size() * 99 / 100], kUsualLongestBag, kLongestBag);
  feature.length = std::min(longest, feature.weights != nullptr ? kLongestVector : usual);
  feature.keeps_positions = feature.split.empty() && feature.weights == nullptr && !census.is_nested &&
                            census.values == census.rows * longest && longest <= kMostKeptPositions &&
                            census.lowest != -1 && !feature.is_multi_hot && !name_says(feature.name, Hint::Bag);
  feature.role = Role::Bag;
  feature.reason = fmt::format("{}; {} {} in a row{}", values_text(feature, draft.survey),
                               feature.keeps_positions ? "by position," : "up to", format_count(longest),
                               feature.split.empty()  ? ""
                               : feature.split == " " ? ", as words"
                                                      : ", split at " + quote(feature.split));
  if (feature.has_inner_weights) feature.reason += ", with weights";
  if (feature.length < longest) feature.reason += fmt::format(", cut to {}", format_count(feature.length));
  return true;
}

}  // namespace shardwright::drafting
