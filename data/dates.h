// Dates that are not ISO 8601, and still leave no doubt about the month.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace shardwright {

/// The month is an English name, or else the year comes first, and the year has four digits: "Mar 1, 2024 5:30 PM",
/// "01/Mar/2024:17:30:00 +0100", "2024.3.1". It is in UTC where it has a zone.
std::optional<std::chrono::sys_seconds> parse_plain_date(std::string_view text);

}  // namespace shardwright
