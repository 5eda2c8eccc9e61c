// What the estimate of memory adds to the buffers that it counts.
#pragma once

namespace shardwright {

/// On the temporaries. XLA orders and places buffers in its own way, and a plan that is said to fit must fit.
inline constexpr double kMemoryMargin = 1.15;
/// Of the state, for the program's own code and scratch space, which matter once a device is nearly full.
inline constexpr double kMemoryReserve = 0.002;

}  // namespace shardwright
