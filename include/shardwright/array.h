// Arrays in the host's memory, in row-major order.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "shardwright/error.h"

namespace shardwright {

/// As safetensors spells it: "F32", "I64", "U8" and so on.
template <typename T>
std::string dtype_of() {
  if (std::same_as<T, bool>) return "BOOL";
  return (std::floating_point<T> ? "F" : (std::signed_integral<T> ? "I" : "U")) + std::to_string(8 * sizeof(T));
}

/// The caller's own elements. They need to last only as long as the call that takes them.
struct ArrayView {
  ArrayView(std::string dtype, std::vector<std::int64_t> shape, std::span<const std::byte> bytes)
      : dtype(std::move(dtype)), shape(std::move(shape)), bytes(bytes) {}
  template <std::ranges::contiguous_range Values>
  ArrayView(const Values& values, std::vector<std::int64_t> shape)
      : ArrayView(dtype_of<std::ranges::range_value_t<Values>>(), std::move(shape), std::as_bytes(std::span(values))) {}
  /// With one axis.
  template <std::ranges::contiguous_range Values>
  ArrayView(const Values& values) : ArrayView(values, {std::ssize(values)}) {}

  std::string dtype;
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

struct HostArray {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::vector<std::byte> bytes;

  template <typename T = float>
  std::span<const T> values() const& {
    if (dtype != dtype_of<T>())
      throw Error(ErrorKind::BadInput, "", "the array is " + dtype + ", not " + dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <typename T = float>
  std::vector<T> values() && {
    const std::span<const T> own = values<T>();
    return {own.begin(), own.end()};
  }
  operator ArrayView() const { return {dtype, shape, bytes}; }
};

using ArrayViews = std::map<std::string, ArrayView>;
using HostArrays = std::map<std::string, HostArray>;

}  // namespace shardwright
