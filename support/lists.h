// Small operations on lists, which the standard library of C++20 lacks.
#pragma once

#include <algorithm>
#include <functional>

#include "support/integers.h"

namespace shardwright {

/// That of the first equal item, or the size of the list if it has none.
template <typename List, typename T>
int64_t position_in(const List& list, const T& item) {
  return std::find(list.begin(), list.end(), item) - list.begin();
}

template <typename List, typename T>
bool contains(const List& list, const T& item) {
  return position_in(list, item) < std::ssize(list);
}

/// What `make` gives for each item, in order. It may be a member: `collect(model.tables, &Table::name)`.
template <typename List, typename Make>
auto collect(const List& list, Make make) {
  std::vector<std::decay_t<decltype(std::invoke(make, *list.begin()))>> made;
  made.reserve(list.size());
  for (const auto& item : list) made.push_back(std::invoke(make, item));
  return made;
}

/// Of a map, or of a list of pairs.
template <typename Map>
auto keys_of(const Map& map) {
  return collect(map, [](const auto& entry) { return entry.first; });
}

/// Sorts, and drops repeats.
template <typename T>
void sort_distinct(std::vector<T>& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

/// The positions of `keys`, from that of the largest down. Equal ones keep their order.
template <typename T>
Sizes descending_order(const std::vector<T>& keys) {
  Sizes order = first_integers(std::ssize(keys));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return keys[a] > keys[b]; });
  return order;
}

/// The axes below `rank` that are not among `axes`, in order.
inline Sizes other_axes(int64_t rank, const Sizes& axes) {
  Sizes others = first_integers(rank);
  for (const int64_t axis : axes) std::erase(others, axis);
  return others;
}

}  // namespace shardwright
