// Our kernels for CPU devices, as functions of plain memory. parallel/blocks/kernel_calls.h says what each computes.
//
// A kernel runs on its caller's thread, and sums in a fixed order. Whatever numbers its operands hold, it stays inside
// their memory.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/instruction_set.h"
#include "support/integers.h"

namespace shardwright {

/// In row-major order.
struct KernelArray {
  void* data;
  int64_t element_bytes;
  Sizes shape;

  template <typename T>
  std::span<T> all() const {
    return {static_cast<T*>(data), static_cast<size_t>(product(shape) * element_bytes) / sizeof(T)};
  }
  /// Nothing for a scalar, which stands for an operand that is absent.
  template <typename T>
  std::span<const T> if_given() const {
    return shape.empty() ? std::span<const T>() : all<const T>();
  }
  std::int32_t& scalar() const { return all<std::int32_t>()[0]; }
};

/// A result that takes over an operand's memory starts with its values.
struct KernelCall {
  std::vector<KernelArray> operands;
  std::vector<KernelArray> results;
  std::map<std::string_view, int64_t> attributes = {};
  InstructionSet instructions = best_instruction_set();
};

void add_rows(const KernelCall& call);
void clear_rows(const KernelCall& call);
void read_rows(const KernelCall& call);
void sort_entries(const KernelCall& call);
void find_route(const KernelCall& call);
void update_rows(const KernelCall& call);

}  // namespace shardwright
