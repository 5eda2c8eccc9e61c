// What a column's name suggests, and how names are written into a model and a report.
#pragma once

#include <set>

#include "support/json.h"
#include "support/text.h"

namespace shardwright::drafting {

enum class Hint { Id, Quantity, Time, Bag, Class, Person };

/// "lastItemID_2" gives last, item and id.
Names words_in(const std::string& name);
bool name_says(const std::string& name, Hint hint);

/// As a source or the model's `data` lists them, with "C{1..26}" for a run.
Json columns_json(const Names& columns);

/// Gives out names that any part of a model may have, each once.
class Namer {
 public:
  /// As near to `wish` as may be.
  std::string take(const std::string& wish);

 private:
  std::set<std::string> taken_;
};

/// With control characters escaped.
std::string printable(const std::string& name);
/// A value in quotes, cut short.
std::string brief(std::string_view value);

}  // namespace shardwright::drafting
