// What `fit` shares with the page that draws its report.
#pragma once

#include <cstdint>

namespace shardwright {

inline constexpr std::int64_t kFitFormat = 1;

}  // namespace shardwright
