// The offsets or lengths that cut a flat column of a batch into bags.
#include "data/formats/reader.h"

namespace shardwright {

Sizes bag_lengths(Sizes given, BagBounds::Form form, int64_t values, const std::string& place) {
  if (form == BagBounds::Form::Lengths) {
    int64_t total = 0;
    for (size_t bag = 0; bag < given.size(); ++bag) {
      if (given[bag] < 0 || given[bag] > values)
        bad_input(place, "bag {} has the length {}, of {}; give each bag's length", bag, given[bag],
                  counted(values, "value"));
      total += given[bag];
    }
    if (total != values)
      bad_input(place, "they add up to {}, and the column has {}; make the two agree", total, counted(values, "value"));
    return given;
  }
  if (given.empty() && (values > 0 || form == BagBounds::Form::OffsetsAndEnd))
    bad_input(place, "it is empty; give the offset at which each bag starts, from 0");
  if (form == BagBounds::Form::Offsets) given.push_back(values);
  if (given[0] != 0) bad_input(place, "the first offset is {}; start the first bag at 0", given[0]);
  for (size_t i = 1; i < given.size(); ++i) {
    if (given[i] > values)
      bad_input(place, "offset {} is {}, past the column's {}; make the two agree", i, given[i],
                counted(values, "value"));
    if (given[i] < given[i - 1]) {
      bad_input(place, "offset {} is {}, and the one before it {}; give where each bag starts, in ascending order", i,
                given[i], given[i - 1]);
    }
    given[i - 1] = given[i] - given[i - 1];
  }
  if (given.back() != values) {
    bad_input(place, "the last offset is {}, and the column has {}; with include_last_offset, end with that number",
              given.back(), counted(values, "value"));
  }
  given.pop_back();
  return given;
}

std::string place_of_bounds(const DataFile& file, const BagBounds& bounds, const std::string& column) {
  return fmt::format("{}: {}, for {}", file.path.string(), quote(bounds.column), quote(column));
}

}  // namespace shardwright
