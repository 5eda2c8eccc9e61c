// What a column with one value in each row is: a number, a category, an id, a time, or of no use.
#include <regex>
#include <set>

#include "drafting/names.h"
#include "drafting/signal.h"
#include "support/interrupt.h"

namespace shardwright::drafting {
namespace {

constexpr double kMostSmallIntegers = 12;
constexpr double kMostCategories = 100;
constexpr double kFewestUnnamedIds = 200;

bool has_digit(std::string_view text) { return text.find_first_of("0123456789") != std::string_view::npos; }

/// Whether most of a few hundred values, from all over the sample, have that form.
bool mostly_match(const Feature& feature, const std::regex& form) {
  const std::vector<std::string_view>& values = feature.entries.values;
  int64_t balance = 0;
  for (const int64_t i : spread_over(std::ssize(values), 256))
    balance += values[i].size() < 100 && std::regex_match(values[i].begin(), values[i].end(), form) ? 1 : -4;
  return balance > 0;
}

double skewness_of(const std::vector<double>& numbers) {
  const auto count = static_cast<double>(numbers.size());
  double mean = 0, second = 0, third = 0;
  for (const double number : numbers) mean += number / count;
  for (const double number : numbers) {
    second += std::pow(number - mean, 2) / count;
    third += std::pow(number - mean, 3) / count;
  }
  return second > 0 ? third / std::pow(second, 1.5) : 0;
}

class ColumnJudge {
 public:
  /// `words` mean something in another column, and so cannot count as missing, which holds for all columns.
  ColumnJudge(Feature& feature, Draft& draft, const std::set<std::string>& words)
      : feature_(feature),
        draft_(draft),
        words_(words),
        census_(feature.census()),
        distinct_(census_.distinct.count()) {}

  void judge() {
    if (census_.values == 0) return leave_out("it is always missing");
    if (census_.has_durations) return warn_and_leave_out("a duration has no fixed unit; store it as seconds");
    if (census_.longest > 1 || census_.is_nested) {
      judge_list(feature_, draft_);
      return;
    }
    if (feature_.entries.values.empty()) return leave_out("it is almost always missing");
    if (distinct_ == 1 && census_.empty_rows == 0)
      return leave_out("it is always " + brief(feature_.entries.values[0]));
    if (census_.moments > census_.numbers + census_.others.total) return judge_dates();
    static const std::regex kDoubtfulDate(R"(\d\d?(([-/.])\d\d?\2(\d\d|\d{4})| \d\d?, \d{4})([ T,].*)?)");
    if (mostly_match(feature_, kDoubtfulDate))
      return warn_and_leave_out(fmt::format("a date such as {} does not say which is the month; write it as 2024-03-01",
                                            brief(feature_.entries.values[0])));
    static const std::regex kWordyDate(
        R"((\w+,? )?(\d\d?[- ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]+(\d\d?,? )?\d{2,4}([ ,].*)?)",
        std::regex::icase);
    // A spreadsheet's count of days, or digits such as 20240301.
    static const std::regex kDateAsNumber(R"([34]\d{4}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d)");
    const bool names_dates = std::ranges::any_of(
        words_in(feature_.name), [](const std::string& word) { return word == "date" || word == "day"; });
    if (mostly_match(feature_, kWordyDate) || (names_dates && mostly_match(feature_, kDateAsNumber)))
      return warn_and_leave_out(
          fmt::format("no source reads a date such as {}; write it as 2024-03-01", brief(feature_.entries.values[0])));
    if (census_.numbers > 0 && distinct_ > 1 && others_can_be_missing()) return judge_numbers();
    judge_texts();
  }

 private:
  void leave_out(std::string reason) { feature_.take_for(Role::LeftOut, std::move(reason)); }
  void warn_and_leave_out(const std::string& reason) {
    leave_out(reason);
    draft_.warnings.push_back(fmt::format("{} is left out: {}", quote(feature_.name), reason));
  }
  std::string values() const { return values_text(feature_, draft_.survey); }

  bool others_can_be_missing() const {
    int64_t with_digits = 0;
    for (const auto& [text, rows] : census_.others.counts) {
      if (words_.contains(text)) return false;
      with_digits += has_digit(text) && !is_usual_mark(text) ? rows : 0;
    }
    return !census_.others.has_more && !census_.has_bytes &&
           with_digits <= std::max<int64_t>(census_.values / 200, 1) &&
           2 * static_cast<double>(census_.others.counts.size()) <= distinct_;
  }

  void take_others_as_missing() {
    feature_.marks = keys_of(census_.others.counts);
    const int64_t missing = census_.rows - census_.numbers - census_.moments;
    if (missing > 0) feature_.reason += fmt::format("; missing in {}", counted(missing, "row"));
    if (feature_.marks.empty()) return;
    feature_.reason +=
        fmt::format(", as {}{}", brief(feature_.marks[0]), feature_.marks.size() > 1 ? " and so on" : "");
    if (std::ranges::all_of(feature_.marks, is_usual_mark)) return;
    draft_.warnings.push_back(fmt::format("{} holds {}, so other text counts as missing, in {}; the first is {}",
                                          quote(feature_.name), feature_.role == Role::Time ? "times" : "numbers",
                                          counted(census_.others.total, "row"), census_.first_other));
  }

  void take_as_time(const std::string& what) {
    feature_.take_for(Role::Time, what + (feature_.has_hours ? ", as the hour and the weekday" : ", as the weekday"));
    take_others_as_missing();
  }

  void judge_dates() {
    if (!others_can_be_missing() || census_.numbers > 0)
      return warn_and_leave_out(fmt::format("it mixes dates with {}; write them all as 2024-03-01 17:30:00",
                                            census_.numbers > 0 ? "numbers" : "text such as " + census_.first_other));
    feature_.has_hours = std::ranges::any_of(
        feature_.entries.values, [](std::string_view text) { return seconds_of_date(text).value_or(0) % 86400 != 0; });
    take_as_time("dates");
  }

  /// Without a name that says so, they must lie from 1995 to 2036, and within 25 years.
  bool judge_epoch_times() {
    const bool is_named = name_says(feature_.name, Hint::Time);
    if (census_.has_huge || census_.has_leading_zeros || (!is_named && name_says(feature_.name, Hint::Quantity)))
      return false;
    for (const auto& [unit, ticks] : {std::pair("s", 1.0), {"ms", 1e3}, {"us", 1e6}, {"ns", 1e9}}) {
      // A time of 0 or -1 may stand for none.
      const auto first = std::ranges::upper_bound(numbers_, is_named ? 0 : -HUGE_VAL);
      if (first == numbers_.end() || census_.lowest < -1) return false;
      const double from = *first / ticks, to = census_.highest / ticks;
      if (is_named ? from < 1e8 || to > 5e9 : from < 7.9e8 || to > 2.1e9 || to - from > 7.9e8) continue;
      if (census_.has_rounded) {
        warn_and_leave_out("its times are floats that have been rounded; store them as integers");
        return true;
      }
      feature_.time_unit = unit;
      feature_.has_hours = std::ranges::any_of(
          numbers_, [day = 86400 * ticks](double number) { return number > 0 && std::fmod(number, day) != 0; });
      take_as_time(fmt::format("{} since 1970", ticks == 1 ? "seconds" : unit));
      return true;
    }
    return false;
  }

  bool values_repeat() const { return 2 * distinct_ < static_cast<double>(census_.values); }
  bool never_repeats() const {
    return census_.distinct.count(2) == 0 && census_.values > 1 &&
           counts_of(feature_.entries.values).size() == feature_.entries.values.size();
  }

  void take_as_id(const std::string& why) {
    if (census_.has_rounded)
      return warn_and_leave_out("its ids are floats that have been rounded; store them as integers or text");
    if (never_repeats()) return leave_out("a key: no value comes twice");
    feature_.take_for(Role::Id, fmt::format("{}{}", values(), why));
  }

  void judge_numbers() {
    for (const std::string_view text : feature_.entries.values) {
      const std::optional<double> number = parse_number(text, draft_.survey.decimal);
      if (number && *number >= census_.lowest && *number <= census_.highest) numbers_.push_back(*number);
    }
    if (numbers_.empty()) return leave_out("it has almost no numbers");
    const bool ascends = std::ranges::is_sorted(numbers_);
    std::ranges::sort(numbers_);
    const bool is_whole = !census_.has_fractions;
    if (is_whole && feature_.is_multi_hot) return take_as_id(", in a file of multi-hot ids");
    if (is_whole && name_says(feature_.name, Hint::Id)) return take_as_id(", and the name of an id");
    if (judge_epoch_times()) return;
    if (is_whole && census_.has_leading_zeros && distinct_ > kMostCategories) return take_as_id(", with leading zeros");
    const double span = census_.highest - census_.lowest + 1;
    if (is_whole && distinct_ > kMostSmallIntegers && never_repeats() &&
        (span <= 1.1 * static_cast<double>(draft_.survey.rows) ||
         (ascends && !name_says(feature_.name, Hint::Quantity))))
      return leave_out("it numbers the rows");
    if (is_whole && distinct_ <= kMostSmallIntegers && !census_.has_rounded)
      return feature_.take_for(Role::Category, values() + ", whole numbers");
    if (is_whole && name_says(feature_.name, Hint::Class) && !census_.has_rounded) {
      const char* why = ", and the name of a category";
      return distinct_ > kMostCategories ? take_as_id(why) : feature_.take_for(Role::Category, values() + why);
    }

    const Lists<std::string_view>& entries = feature_.entries;
    const double noise = 0.002 + 20.0 / static_cast<double>(entries.rows());
    const double by_value = signal_of(keys_by_value(entries), draft_.label, 10).skill;
    const double by_range = signal_of(keys_by_range(entries, draft_.survey.decimal, 32), draft_.label, 10).skill;
    if (is_whole && !census_.has_rounded && !name_says(feature_.name, Hint::Quantity)) {
      if (distinct_ > kFewestUnnamedIds && values_repeat() && by_value > 3 * std::max(by_range, 0.0) + noise)
        return take_as_id(", which say more than their order does");
      if (by_range < noise && seems_a_code()) return take_as_id(", long numbers whose order says nothing");
    }
    feature_.has_telling_values = !census_.has_rounded && values_repeat() && by_value > std::max(by_range, 0.0) + noise;
    take_as_number();
  }

  /// Very large numbers, or ones that all have five or more digits, and as many. Amounts are often round.
  bool seems_a_code() const {
    const int64_t round = std::ranges::count_if(numbers_, [](double number) { return std::fmod(number, 10) == 0; });
    if (std::abs(numbers_[numbers_.size() / 4]) > 1e15) return true;
    if (2 * round > std::ssize(numbers_)) return false;
    const auto digits = [](double number) { return std::floor(std::log10(std::max(number, 1.0))) + 1; };
    return std::abs(numbers_[numbers_.size() / 4]) > 1e7 ||
           (digits(census_.lowest) >= 5 && digits(census_.lowest) == digits(census_.highest) && values_repeat());
  }

  void take_as_number() {
    feature_.is_skewed = skewness_of(numbers_) > 2 && numbers_[0] > -numbers_.back() / 100 && numbers_.back() > 10;
    if (census_.numbers < census_.rows && (census_.lowest > 0 || census_.highest < 0))
      feature_.fallback = numbers_[numbers_.size() / 2];
    feature_.take_for(Role::Number, fmt::format("from {:.7g} to {:.7g}{}{}", census_.lowest, census_.highest,
                                                feature_.is_skewed ? ", skewed" : "",
                                                feature_.has_telling_values ? "; its exact values matter too" : ""));
    take_others_as_missing();
  }

  void judge_texts() {
    static const std::regex kDressedNumber(R"([-+(]?(?:\$|€|£|¥)? ?[-+]?(?:\d{1,3}(?:(?:[,.' ]|)"
                                           "\u00a0|\u202f"
                                           R"()\d{3})+|\d+)(?:[.,]\d+)? ?(?:%|\$|€|£|\))?)");
    const bool is_named_id = name_says(feature_.name, Hint::Id);
    const bool has_many = distinct_ > kMostSmallIntegers && !is_named_id;
    const auto is_dressed_number = [](const auto& other) {
      return other.first.size() < 100 && std::regex_match(other.first, kDressedNumber);
    };
    const bool is_dressed =
        has_many && mostly_match(feature_, kDressedNumber) &&
        2 * std::ranges::count_if(census_.others.counts, is_dressed_number) > std::ssize(census_.others.counts);
    if (!is_dressed && judge_list(feature_, draft_)) return;
    if (is_dressed || (has_many && census_.has_fractions && 2 * census_.numbers > census_.values))
      return warn_and_leave_out(fmt::format(
          "it holds numbers, but also {}; write plain numbers, without units or thousands separators, and name a "
          "decimal comma with --decimal",
          census_.first_other));
    if (is_named_id || distinct_ > kMostCategories || never_repeats() || census_.has_rounded) return take_as_id("");
    feature_.take_for(Role::Category, values());
  }

  Feature& feature_;
  Draft& draft_;
  const std::set<std::string>& words_;
  const Census& census_;
  double distinct_;
  std::vector<double> numbers_;  ///< Of the sample, ascending.
};

std::set<std::string> words_with_meaning(const Draft& draft) {
  std::set<std::string> words;
  for (const auto& [text, number] : draft.label.spellings) {
    if (number >= 0) words.insert(text);
  }
  for (const auto& [name, profile] : draft.survey.columns) {
    const Census& census = profile.census;
    if (census.numbers + census.moments > 0 && !census.others.has_more && census.distinct.count() > kMostSmallIntegers)
      continue;
    for (const auto& [text, rows] : census.others.counts) {
      if (!is_usual_mark(text)) words.insert(text);
    }
  }
  return words;
}

/// The columns of libsvm and libffm, in whichever format they are stored.
void join_sparse_columns(Draft& draft) {
  const auto named = [&](const char* name) -> Feature* {
    const auto found = std::ranges::find(draft.features, name, &Feature::name);
    return found == draft.features.end() || found->profile == nullptr || found->role == Role::Label ? nullptr : &*found;
  };
  Feature *ids = named("ids"), *weights = named("weights"), *fields = named("fields"), *query = named("qid");
  const auto goes_with_ids = [&](const Feature* other) {
    return other != nullptr && other->census().is_list && !other->census().is_nested &&
           other->census().numbers == ids->census().values && other->census().longest == ids->census().longest;
  };
  if (ids == nullptr || !ids->census().is_list || ids->census().values == 0 || !goes_with_ids(weights)) return;
  ids->weights = weights;
  judge_list(*ids, draft);
  if (!ids->is_used()) return;
  weights->take_for(Role::Weights, "one for each of the ids");
  if (query != nullptr) query->take_for(Role::LeftOut, "it groups the rows, as for train --group-by");
  if (!goes_with_ids(fields)) return;
  if (fields->census().distinct.count() > 256) return fields->take_for(Role::LeftOut, "it has over 256 fields");
  ids->fields = fields;
  fields->take_for(Role::Fields, values_text(*fields, draft.survey) + "; the ids are pooled by field");
}

}  // namespace

bool is_usual_mark(std::string_view text) {
  static const Names kMarks = {"?",         "-",       "--",      ".",      "n.a.", "nil",
                               "missing",   "unknown", "inf",     "-inf",   "+inf", "infinity",
                               "-infinity", "#div/0!", "#value!", "#null!", "<na>", "nat"};
  return says_no_number(text) || contains(kMarks, lower_case(text));
}

void judge_columns(Draft& draft) {
  for (const OfferedColumn& column : draft.layout.columns) {
    Feature& feature = draft.features.emplace_back(
        Feature{.name = column.name, .reason = column.fault, .is_multi_hot = column.is_multi_hot});
    if (!column.fault.empty()) {
      if (!column.is_ignored)
        draft.warnings.push_back(fmt::format("{} is left out: {}", quote(column.name), column.fault));
      continue;
    }
    feature.profile = &draft.survey.columns.at(column.name);
    const Lists<std::string>& sample = feature.profile->sample;
    feature.entries = {{sample.values.begin(), sample.values.end()}, sample.starts};
    if (column.name == draft.layout.label) feature.take_for(Role::Label, draft.label.reason);
  }
  join_sparse_columns(draft);
  const std::set<std::string> words = words_with_meaning(draft);
  for (Feature& feature : draft.features) {
    allow_interrupt();
    if (feature.reason.empty()) ColumnJudge(feature, draft, words).judge();
  }
}

}  // namespace shardwright::drafting
