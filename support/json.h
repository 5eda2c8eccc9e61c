// JSON text to values and back, within limits.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "support/json_fwd.h"

namespace shardwright {

/// Appends a member whose key is known to be new. `operator[]` searches, which is quadratic over a large object.
Json& append_member(Json& object, std::string key, Json value);

/// On one line. Bytes that are not UTF-8 are replaced.
std::string one_line(const Json& value);

/// For people to read: whatever fits on a line stays on one. Ends with a line feed.
std::string pretty(const Json& value);

}  // namespace shardwright
