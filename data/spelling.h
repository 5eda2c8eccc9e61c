// The one text that a value has, whichever format it came from and whoever wrote the file.
#pragma once

#include <chrono>

#include "data/datum.h"

namespace shardwright {

/// The rules by which values become ids. Weights are tied to those that they were trained under, and record them.
enum class Spelling {
  AsStored,  ///< Each format's own text, padding and missing marks. Empty places in a split cell close up.
  ByValue,
};

/// What is hashed or looked up. The result may lie in `room`.
///
/// 3, 3.0 and "3.0" all give "3". By value, "True" also gives "true", a float32 0.1 gives "0.1", and
/// "2024-03-01T11:00:00.000+01:00" gives "2024-03-01 10:00:00".
std::string_view as_text(const Datum& value, char decimal, Spelling spelling, std::string& room);

/// A text of the model, such as a vocabulary's value, as `as_text` would give it from cells. It may be a cross, or with
/// `per_column` start with its column.
std::string as_read(std::string_view text, char decimal, Spelling spelling, bool per_column = false);

/// Of a date, a date with a time, or a number of ticks since 1970. With 0 ticks in a second, a number must plainly be
/// one of seconds.
std::chrono::sys_seconds as_moment(const Datum& value, char decimal, std::int64_t ticks_of_a_second);

/// The number that a narrow float stands for: 0.7, and not 0.699999988. Any other number is itself.
double as_written(double number, int precision);

/// Makes bytes a `Datum`'s text. Those that are no plain UTF-8 are marked as such, and then lie in `room`.
std::string_view text_of_bytes(std::string_view bytes, std::string& room);
/// The same for the 16 bytes of a UUID.
std::string text_of_uuid(std::string_view bytes);
/// Such a text with its mark taken off, to be split.
std::string_view text_to_split(std::string_view text);

}  // namespace shardwright
