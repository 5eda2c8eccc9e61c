// JSON for files that only pass it on, and so need not compile the library.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace shardwright {

using Json = nlohmann::ordered_json;

inline constexpr int kDeepestJson = 32;
inline constexpr std::int64_t kLargestJsonBytes = 64 << 20;

/// Refuses broken text, repeated keys, and text past the two limits. `source` names the text in errors.
std::shared_ptr<Json> parse_json(std::string_view text, const std::string& source,
                                 std::int64_t most_bytes = kLargestJsonBytes);

}  // namespace shardwright
