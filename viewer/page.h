// The plan viewer, as one file that needs nothing else.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// `plans` are the texts of one plan.json, or of two that are compared. A page that is served can ask for others,
/// and served.d.ts describes the JSON of its `server`.
std::string make_page(const std::vector<std::string_view>& plans, std::string_view server = "null");

/// The same viewer with charts instead of a plan. `kind` is "fit" or "runs", and charts.d.ts describes their `json`.
std::string make_chart_page(std::string_view kind, std::string_view json);

}  // namespace shardwright
