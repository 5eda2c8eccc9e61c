// The plan viewer, as one file that needs nothing else.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// `plans` are the texts of one plan.json, or of two that are compared. A page that is `served` can ask for others.
std::string make_page(const std::vector<std::string_view>& plans, bool served);

}  // namespace shardwright
