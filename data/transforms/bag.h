// A bag's entries, and which of them stay when there are more than its input has places for.
#pragma once

#include <span>
#include <vector>

#include "data/datum.h"
#include "graph/source.h"

namespace shardwright {

struct Entry {
  /// Why a place has no value. A `Gap`, such as a null in a list, holds its place. `Padding` at an end only fills up.
  enum class Hole : std::uint8_t { Gap, Padding };

  Datum value;  ///< Missing only among ids and their weights.
  double weight = 1;
  std::int32_t column = 0;  ///< Among the source's.
  std::int32_t cell = 0;    ///< Counted through all its columns. This is its field.
  Hole hole = Hole::Gap;

  bool is_padding() const { return value.is_missing() && hole == Hole::Padding; }
};

/// The number of places up to the last one that has a value.
int64_t extent_of(std::span<const Entry> entries);

/// Padding between two values of one cell holds its place: an array has no other way to write a gap.
void mark_inner_padding(std::vector<Entry>& entries);

/// The places of a bag that stay in an input of that length. There are more only if `truncate` refuses.
///
/// With _ for a gap, P for padding and a length of 2, `keep_last` leaves b _ of a b _, and a b of a b P. Where the
/// places mean nothing, `closes_gaps` leaves a b of both.
Sizes places_that_stay(const std::vector<Entry>& entries, int64_t length, Source::Truncate truncate, bool closes_gaps);

}  // namespace shardwright
