// From JSON to eager tensors and attributes, and comparing what comes back.
#pragma once

#include <algorithm>
#include <cmath>

#include "shardwright/eager.h"
#include "support/json.h"
#include "tests/helpers.h"

namespace shardwright::eager {

inline Attrs attrs_of(const Json& object) {
  Attrs attributes;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) attributes.push_back({key, AttrValue::from_json(value.dump())});
  }
  return attributes;
}

/// From nested lists.
template <typename T = float>
Tensor tensor_of(const Json& lists) {
  Shape shape;
  for (const Json* level = &lists; level->is_array(); level = &level->front()) shape.push_back(std::ssize(*level));
  std::vector<T> values;
  for (const Json& value : lists.flatten()) values.push_back(value.get<T>());
  return {values, shape};
}

/// Within `tolerance` of the larger of 1 and each expected value.
inline void expect_close(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-5) {
  const std::vector<double> values = actual.dense().values<double>();
  ASSERT_EQ(values.size(), expected.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i]) continue;
    EXPECT_NEAR(values[i], expected[i], tolerance * std::max(1.0, std::abs(expected[i]))) << "at " << i;
  }
}

inline void expect_lists(const Tensor& actual, const Json& expected) {
  const Tensor wanted = tensor_of(expected);
  EXPECT_EQ(actual.shape(), wanted.shape());
  expect_close(actual, wanted.values<double>());
}

}  // namespace shardwright::eager
