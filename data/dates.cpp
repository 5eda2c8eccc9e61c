#include "data/dates.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "support/text.h"

namespace shardwright {
namespace {

constexpr std::array<std::string_view, 12> kMonthNames = {"january",   "february", "march",    "april",
                                                          "may",       "june",     "july",     "august",
                                                          "september", "october",  "november", "december"};
constexpr std::array<std::string_view, 7> kDayNames = {"monday", "tuesday",  "wednesday", "thursday",
                                                       "friday", "saturday", "sunday"};
constexpr std::array<std::string_view, 10> kFillingWords = {"st", "nd", "rd", "th", "of", "at", "t", "z", "utc", "gmt"};
constexpr size_t kLongestDate = 64;
/// Other numbers with two dots or dashes are more likely codes.
constexpr int kFirstYear = 1800, kLastYear = 2199;

/// Each of its steps returns whether the text may still be a date.
class DateParts {
 public:
  explicit DateParts(std::string_view text) : rest_(text) {}

  std::optional<std::chrono::sys_seconds> read() && {
    using namespace std::chrono;
    while (!rest_.empty()) {
      if (!take_part()) return std::nullopt;
    }
    if (month_ > 0 && count_ == 2) {
      if (numbers_[0].size() < 4) std::swap(numbers_[0], numbers_[1]);
    } else if (month_ == 0 && count_ == 3 && are_joined_alike()) {
      month_ = value_of(numbers_[1]);
    } else {
      return std::nullopt;
    }
    const int y = value_of(numbers_[0]);
    const std::string_view d = numbers_[count_ - 1];
    if (y < kFirstYear || y > kLastYear || d.size() > 2) return std::nullopt;
    const year_month_day date = year(y) / month_ / value_of(d);
    return date.ok() ? std::optional(sys_days(date) + hours(hour_.value_or(0)) + seconds(seconds_)) : std::nullopt;
  }

 private:
  static int value_of(std::string_view digits) {
    int value = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return value;
  }

  /// As in 2024/3/1, and not 2024 3 1.
  bool are_joined_alike() const {
    const std::string_view first(numbers_[0].end(), numbers_[1].begin()),
        second(numbers_[1].end(), numbers_[2].begin());
    return numbers_[1].size() <= 2 && first == second && (first == "-" || first == "/" || first == ".");
  }

  std::string_view take_all(int (*is_such)(int)) {
    const std::string_view run(
        rest_.begin(), std::ranges::find_if_not(rest_, [&](unsigned char letter) { return is_such(letter) != 0; }));
    rest_.remove_prefix(run.size());
    return run;
  }

  bool take_one_of(std::string_view marks) {
    const bool found = !rest_.empty() && contains(marks, rest_[0]);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  bool take_part() {
    if (awaits_zone_ && (rest_[0] == '+' || rest_[0] == '-')) return take_zone();
    if (take_one_of(" ,-/.:")) return true;
    if (const std::string_view word = take_all(isalpha); !word.empty()) return add_word(lower_case(word));
    const std::string_view digits = take_all(isdigit);
    if (digits.empty() || digits.size() > 4) return false;
    if (digits.size() <= 2 && !hour_ && take_one_of(":")) return take_time(value_of(digits));
    if (count_ == numbers_.size()) return false;
    awaits_zone_ = false;
    numbers_[count_++] = digits;
    return true;
  }

  bool take_sixtieths(int seconds_each) {
    const std::string_view digits = take_all(isdigit);
    seconds_ += value_of(digits.substr(0, 2)) * seconds_each;
    return digits.size() == 2 && digits < "60";
  }

  bool take_time(int hour) {
    hour_ = hour;
    awaits_zone_ = true;
    if (hour > 23 || !take_sixtieths(60)) return false;
    return !take_one_of(":") ||
           (take_sixtieths(1) && (!take_one_of(".,") || !take_all(isdigit).empty() || rest_.starts_with(' ')));
  }

  bool take_zone() {
    const int sign = rest_[0] == '-' ? 1 : -1;
    rest_.remove_prefix(1);
    awaits_zone_ = false;
    std::string digits(take_all(isdigit));
    if (digits.size() == 2) digits += take_one_of(":") ? take_all(isdigit) : "00";
    const int offset = value_of(digits);
    seconds_ += sign * (offset / 100 * 60 + offset % 100) * 60;
    return digits.size() == 4 && offset <= 1400 && offset % 100 < 60;
  }

  bool add_word(const std::string& word) {
    if (word == "am" || word == "pm") {
      if (!hour_ || *hour_ < 1 || *hour_ > 12) return false;
      hour_ = *hour_ % 12 + (word == "pm" ? 12 : 0);
      return true;
    }
    const auto is_meant = [&](std::string_view name) { return word.size() >= 3 && name.starts_with(word); };
    const auto* named = std::ranges::find_if(kMonthNames, is_meant);
    if (named == kMonthNames.end()) return contains(kFillingWords, word) || std::ranges::any_of(kDayNames, is_meant);
    awaits_zone_ = false;
    return std::exchange(month_, static_cast<int>(named - kMonthNames.begin()) + 1) == 0;
  }

  std::string_view rest_;
  std::array<std::string_view, 3> numbers_;  ///< Those of the date.
  size_t count_ = 0;
  int month_ = 0;
  std::optional<int> hour_;
  int seconds_ = 0;  ///< Past the hour, less the zone's offset.
  bool awaits_zone_ = false;
};

}  // namespace

std::optional<std::chrono::sys_seconds> parse_plain_date(std::string_view text) {
  if (text.size() < 8 || text.size() > kLongestDate) return std::nullopt;
  return DateParts(text).read();
}

}  // namespace shardwright
