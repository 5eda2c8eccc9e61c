// What differs between the programs that chips are given.
#pragma once

#include <array>

namespace shardwright {

/// The parts of StableHLO that a chip's compiler does not take.
struct Refusals {
  bool conditionals = false;
  bool run_time_loops = false;
  bool integer_reductions = false;
  bool integer_scatters = false;
  bool integer_matmuls = false;
  bool wide_integers = false;
  bool sort_comparators = false;

  bool any() const { return *this != Refusals{}; }
  bool operator==(const Refusals&) const = default;
};

struct RefusalName {
  const char* word;  ///< In a profile's `refuses`.
  bool Refusals::* flag;
};

inline constexpr std::array<RefusalName, 7> kRefusalNames = {{{"conditionals", &Refusals::conditionals},
                                                              {"run_time_loops", &Refusals::run_time_loops},
                                                              {"integer_reductions", &Refusals::integer_reductions},
                                                              {"integer_scatters", &Refusals::integer_scatters},
                                                              {"integer_matmuls", &Refusals::integer_matmuls},
                                                              {"64_bit_integers", &Refusals::wide_integers},
                                                              {"sort_comparators", &Refusals::sort_comparators}}};

struct Dialect {
  /// Rows are addressed directly instead of by lines, and 64-bit integers are sorted instead of several arrays.
  bool for_cpu = false;
  Refusals refuses;
  bool shares_memory = false;  ///< It is for a `Target` that does, and for no other.
};

}  // namespace shardwright
