#include "data/spelling.h"

#include <arrow/util/utf8.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>

#include "data/dates.h"
#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

/// It starts a text that is raw bytes. No UTF-8 has it.
constexpr char kBytesMark = '\xff';
constexpr size_t kUuidLetters = 36;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_utf8(std::string_view bytes) {
  arrow::util::InitializeUTF8();
  return arrow::util::ValidateUTF8(bytes);
}

std::string in_hexadecimal(std::string_view bytes) {
  const auto* start = reinterpret_cast<const unsigned char*>(bytes.data());
  return fmt::format("{:02x}", fmt::join(start, start + bytes.size(), ""));
}

/// The fewest digits that give it back, without an exponent.
std::string in_digits(double number) {
  std::array<char, 400> digits;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number + 0.0, std::chars_format::fixed).ptr};
}

/// Takes the parts of a date or a time off the front of a text.
struct TimeScanner {
  std::string_view rest;

  bool skip(std::string_view letters) {
    const bool found = !rest.empty() && letters.find(rest[0]) != std::string_view::npos;
    if (found) rest.remove_prefix(1);
    return found;
  }

  std::string_view digits(size_t most) {
    const std::string_view own = rest.substr(0, std::min(rest.find_first_not_of("0123456789"), most));
    rest.remove_prefix(own.size());
    return own;
  }

  bool number(size_t count, int below, int& value) {
    const std::string_view own = digits(count);
    std::from_chars(own.data(), own.data() + own.size(), value);
    return own.size() == count && value < below;
  }

  /// The fraction loses its last zeros.
  bool time_of_day(int& seconds, std::string_view& fraction) {
    int hour = 0, minute = 0, second = 0;
    if (!number(2, 24, hour) || !skip(":") || !number(2, 60, minute)) return false;
    if (skip(":")) {
      if (!number(2, 60, second)) return false;
      const bool has_point = skip(".");
      if (has_point) fraction = digits(rest.size());
      if (has_point && fraction.empty()) return false;
    }
    fraction = fraction.substr(0, fraction.find_last_not_of('0') + 1);
    seconds = (hour * 60 + minute) * 60 + second;
    return true;
  }

  /// All that is left. It takes the zone's offset off `seconds`.
  bool zone(int& seconds) {
    skip(" ");
    if (rest.empty() || rest == "Z" || rest == "UTC") return true;
    const int sign = rest[0] == '-' ? -1 : 1;
    int hours = 0, minutes = 0;
    if (!skip("+-") || !number(2, 24, hours)) return false;
    if ((skip(":") || !rest.empty()) && !number(2, 60, minutes)) return false;
    seconds -= sign * (hours * 60 + minutes) * 60;
    return rest.empty();
  }
};

void append_time(int seconds, std::string_view fraction, std::string& to) {
  fmt::format_to(std::back_inserter(to), "{:02}:{:02}:{:02}{}{}", seconds / 3600, seconds / 60 % 60, seconds % 60,
                 fraction.empty() ? "" : ".", fraction);
}

/// In UTC where it has a zone.
std::optional<std::chrono::sys_seconds> parse_moment(std::string_view text, std::string_view& fraction) {
  using namespace std::chrono;
  TimeScanner in{text};
  int y = 0, m = 0, d = 0, time = 0;
  if (!in.number(4, 10000, y) || !in.skip("-/") || !in.number(2, 13, m) || !in.skip(text.substr(4, 1)) ||
      !in.number(2, 32, d))
    return std::nullopt;
  if (!in.rest.empty() && !(in.skip(" T") && in.time_of_day(time, fraction) && in.zone(time))) return std::nullopt;
  const year_month_day given = year(y) / m / d;
  return given.ok() ? std::optional(sys_days(given) + seconds(time)) : std::nullopt;
}

/// Midnight is the date alone, as pandas writes a column that has no other times.
bool spell_date(std::string_view text, std::string& room) {
  using namespace std::chrono;
  std::string_view fraction;
  const std::optional<sys_seconds> moment = parse_moment(text, fraction);
  if (!moment) return false;
  const year_month_day date(floor<days>(*moment));
  const auto time = static_cast<int>((*moment - sys_days(date)).count());
  room = fmt::format("{:04}-{:02}-{:02}", int(date.year()), unsigned(date.month()), unsigned(date.day()));
  if (time > 0 || !fraction.empty()) append_time(time, fraction, room += ' ');
  return true;
}

bool spell_time(std::string_view text, std::string& room) {
  TimeScanner in{text};
  int seconds = 0;
  std::string_view fraction;
  if (!in.time_of_day(seconds, fraction) || !in.rest.empty()) return false;
  room.clear();
  append_time(seconds, fraction, room);
  return true;
}

bool spell_uuid(std::string_view text, std::string& room) {
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_dash = i == 8 || i == 13 || i == 18 || i == 23;
    if (is_dash ? text[i] != '-' : std::isxdigit(static_cast<unsigned char>(text[i])) == 0) return false;
  }
  room = lower_case(text);
  return true;
}

/// For a text that has more than digits. Only what writers of floats print is a float: "1.10" may be a version, and
/// "1e5" hexadecimal.
bool spell_float(std::string_view text, char decimal, std::string& room) {
  room = text;
  if (decimal == ',' && text.find('.') != std::string_view::npos) return false;
  std::ranges::replace(room, decimal, '.');
  const size_t exponent = room.find_first_of("eE");
  // Fewer digits are never those of a float32 that was widened.
  if (exponent == std::string::npos && room.size() < 9 && decimal == '.') return false;
  double number = 0;
  const auto [end, error] = std::from_chars(room.data(), room.data() + room.size(), number);
  if (error != std::errc() || end != room.data() + room.size()) return false;
  if (room.find("e+") != std::string::npos && room.find('.') == 1)
    check_exact({.kind = Datum::Kind::Real, .real = number});
  if (std::abs(number) >= kExactInteger) return false;
  if (exponent == std::string::npos ? in_digits(number) == room : room.find_first_of("+-.", 1) != std::string::npos) {
    room = in_digits(as_written(number, kDoublePrecision));
    return true;
  }
  return exponent == std::string::npos;
}

std::string_view spell_text(std::string_view text, char decimal, std::string& room) {
  if (text.size() == 4 && (text == "True" || text == "TRUE")) return "true";
  if (text.size() == 5 && (text == "False" || text == "FALSE")) return "false";
  if (text.size() == kUuidLetters && text[8] == '-' && spell_uuid(text, room)) return room;
  if (text.size() < 3 || !(is_digit(text[0]) || text[0] == '-')) return text;
  size_t digits = 1;
  while (digits < text.size() && is_digit(text[digits])) ++digits;
  if (digits == text.size()) return text;
  const char next = text[digits];
  if (digits == 4 && (next == '-' || next == '/') && spell_date(text, room)) return room;
  if (digits == 2 && next == ':' && spell_time(text, room)) return room;
  const std::string_view whole = without_zero_fraction(text, decimal);
  if (whole.size() < text.size()) return whole == "-0" ? "0" : whole;
  const bool has_exponent = (next == 'e' || next == 'E') && text.find_first_of("+-", digits) == digits + 1;
  if ((next == decimal || has_exponent) && spell_float(text, decimal, room)) return room;
  return text;
}

}  // namespace

std::string_view as_text(const Datum& value, char decimal, Spelling spelling, std::string& room) {
  const bool by_value = spelling == Spelling::ByValue;
  if (value.kind == Datum::Kind::Text) {
    if (value.text.starts_with(kBytesMark)) {
      const std::string_view bytes = value.text.substr(1);
      if (by_value || !is_utf8(bytes)) return room = in_hexadecimal(bytes);
      return without_zero_fraction(trimmed(bytes), decimal);
    }
    if (!by_value) return without_zero_fraction(value.text, decimal);
    if (value.type == Datum::Type::Duration)
      bad_input("", "it is a duration, which each writer spells in a unit of its own; store whole seconds as integers");
    return spell_text(value.text, value.decimal_mark(decimal), room);
  }
  if (value.kind == Datum::Kind::Real) {
    check_exact(value);
    return room = by_value ? in_digits(as_written(value.real, value.precision)) : fmt::to_string(value.real + 0.0);
  }
  if (by_value && value.type == Datum::Type::Boolean) return value.bits != 0 ? "true" : "false";
  return room = value.kind == Datum::Kind::Signed ? fmt::to_string(static_cast<int64_t>(value.bits))
                                                  : fmt::to_string(value.bits);
}

std::chrono::sys_seconds as_moment(const Datum& value, char decimal, std::int64_t ticks_of_a_second) {
  // From 1973 to the year 5138. Neither 20240301 nor a number of milliseconds lies between them.
  constexpr double kFewestSeconds = 1e8, kMostSeconds = 1e11;
  if (value.kind == Datum::Kind::Text) {
    std::string_view fraction;
    if (const auto moment = parse_moment(value.text, fraction)) return *moment;
    if (const auto moment = parse_plain_date(value.text)) return *moment;
    if (value.type == Datum::Type::Duration || !parse_number(value.text, value.decimal_mark(decimal)))
      bad_input(
          "",
          "{} is no moment that can be read without a guess; write it as 2024-03-01 17:30:00, or as seconds since 1970",
          quote(value.text));
  }
  if (value.kind == Datum::Kind::Real && value.precision < kDoublePrecision) check_exact(value);
  const double number = as_number(value, decimal);
  const double seconds = number / static_cast<double>(std::max<std::int64_t>(ticks_of_a_second, 1));
  if (!(std::abs(seconds) < kMostSeconds) || (ticks_of_a_second == 0 && seconds < kFewestSeconds))
    bad_input("", R"({:.0f} is no likely count of {} since 1970; give the source its "time_unit": s, ms, us or ns)",
              number, ticks_of_a_second > 1 ? "that unit" : "seconds");
  // A double holds neither nanoseconds nor their quotient exactly.
  const bool is_exact = std::abs(number) < kExactInteger || value.kind == Datum::Kind::Real || number < 0 ||
                        value.text.find_first_of("eE") != std::string_view::npos;
  return std::chrono::sys_seconds(std::chrono::seconds(
      is_exact ? static_cast<std::int64_t>(std::floor(seconds))
               : static_cast<std::int64_t>(as_whole(value, decimal, false).magnitude / ticks_of_a_second)));
}

std::string as_read(std::string_view text, char decimal, Spelling spelling, bool per_column) {
  std::string room;
  const auto spell = [&](std::string_view part, char mark) {
    return as_text({Datum::Kind::Text, trimmed(part)}, mark, spelling, room);
  };
  if (spelling == Spelling::AsStored) return std::string(spell(text, '.'));
  std::string read(per_column ? text.substr(0, text.find('=') + 1) : "");
  for (size_t start = read.size(), end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find('\x1f', start), text.size());
    const std::string_view part = text.substr(start, end - start);
    read.append(spell(part, part.find('.') == std::string_view::npos ? decimal : '.')).append(text.substr(end, 1));
  }
  return read;
}

double as_written(double number, int precision) {
  const auto narrow = static_cast<float>(number);
  const bool is_whole = number == std::floor(number);
  if (narrow != number || (is_whole && std::abs(number) < std::ldexp(1.0, precision)) || !std::isfinite(number))
    return number;
  std::array<char, 32> text;
  double shorter = number;
  if (precision >= kFloatPrecision) {
    std::from_chars(text.data(), std::to_chars(text.begin(), text.end(), narrow, std::chars_format::scientific).ptr,
                    shorter);
    return shorter;
  }
  int exponent = 0;
  std::frexp(number, &exponent);
  for (int digits = 0;; ++digits) {
    std::from_chars(text.data(),
                    std::to_chars(text.begin(), text.end(), number, std::chars_format::scientific, digits).ptr,
                    shorter);
    if (std::ldexp(std::nearbyint(std::ldexp(shorter, precision - exponent)), exponent - precision) == number &&
        std::abs(shorter - number) <= std::ldexp(std::abs(number), -precision))
      return shorter;
  }
}

std::string_view text_of_bytes(std::string_view bytes, std::string& room) {
  const auto is_control = [](unsigned char letter) {
    return (letter < ' ' && letter != '\t' && letter != '\n' && letter != '\r') || letter == 127;
  };
  if (std::ranges::none_of(bytes, is_control) && is_utf8(bytes)) return trimmed(bytes);
  return room.assign(1, kBytesMark).append(bytes);
}

std::string text_of_uuid(std::string_view bytes) {
  std::string text = in_hexadecimal(bytes);
  for (const size_t dash : {8, 13, 18, 23}) text.insert(dash, 1, '-');
  return text;
}

std::string_view text_to_split(std::string_view text) {
  if (!text.starts_with(kBytesMark)) return text;
  if (!is_utf8(text.substr(1))) bad_input("", R"(it holds bytes that are no text; take "split" out of the source)");
  return trimmed(text.substr(1));
}

}  // namespace shardwright
