// The values that lines of JSON have under some keys.
#pragma once

#include "data/formats/byte_stream.h"
#include "data/formats/json/cursor.h"
#include "data/formats/json/keys.h"

namespace shardwright {

inline constexpr std::string_view kJsonArrayFault =
    "it is a JSON array, and JSON Lines has one object on each line; write it so, as jq -c '.[]' or pandas' "
    "to_json(orient=\"records\", lines=True) does";

/// Calls `read` with a cursor at the start of each line's object, and the line's number. Gives faults their place.
/// Returns the number of blank lines.
int64_t for_each_json_row(const DataFile& file, const Lines& lines,
                          const std::function<void(JsonCursor&, int64_t)>& read);

/// Notes which keys the lines have, and the shapes of those that are not yet settled.
void settle_json_keys(const DataFile& file, const Lines& lines, JsonKeys& keys);

/// Every value is a text, as in CSV, so a number keeps its digits and may be quoted in the next row.
Chunk parse_json_rows(const DataFile& file, const Lines& lines, const JsonKeys& keys, const Wanted& wanted);

}  // namespace shardwright
