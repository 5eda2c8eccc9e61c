#include "data/transforms/missing_marks.h"

#include <algorithm>
#include <cmath>

namespace shardwright {

MissingMarks::MissingMarks(const Names& marks, char decimal) : decimal_(decimal) {
  for (const std::string& mark : marks) {
    const std::string text = as_read(mark, decimal, Spelling::ByValue);
    const std::optional<double> number = parse_number(text, '.');
    if (number || text == "true" || text == "false" || text.find_first_of("-:") != std::string::npos)
      marks_.push_back({text, number});
  }
}

bool MissingMarks::has(const Datum& value, bool reads_numbers) const {
  return std::ranges::any_of(marks_, [&](const Mark& mark) { return is(mark, value, reads_numbers); });
}

bool MissingMarks::is(const Mark& mark, const Datum& value, bool reads_numbers) const {
  std::string room;
  if (value.kind == Datum::Kind::Text || value.type == Datum::Type::Boolean) {
    // Most cells differ in their first letter, in whichever case.
    if (!value.text.empty() && (value.text[0] | ' ') != (mark.text[0] | ' ')) return false;
    if (value.kind == Datum::Kind::Text && (value.type == Datum::Type::Duration || (reads_numbers && mark.number)))
      return mark.number && parse_number(value.text, value.decimal_mark(decimal_)) == mark.number;
    return as_text(value, decimal_, Spelling::ByValue, room) == mark.text;
  }
  if (value.is_missing() || !mark.number) return false;
  const double number = as_number(value, decimal_);
  if (number == *mark.number) {
    // Neighbours share a double up there.
    const bool is_exact = value.kind == Datum::Kind::Real || std::abs(number) < kExactInteger;
    return is_exact || as_text(value, decimal_, Spelling::ByValue, room) == mark.text;
  }
  if (value.kind != Datum::Kind::Real) return false;
  if (value.precision < kFloatPrecision)
    return std::abs(number - *mark.number) <= std::ldexp(std::abs(number), -value.precision);
  return number == static_cast<float>(*mark.number) &&
         (value.precision == kFloatPrecision || as_written(number, value.precision) == *mark.number);
}

}  // namespace shardwright
