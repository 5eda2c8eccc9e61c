// Our kernels for CPU devices, as functions of plain memory. parallel/blocks/kernel_calls.h says what each computes.
//
// A kernel sums in an order that depends on its operands alone, and never on the number of threads. Whatever numbers
// its operands hold, it stays inside their memory.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/instruction_set.h"
#include "kernels/workers.h"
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
  Workers workers = {};
  /// Of a call that all devices make together: the arrays of each, in order. It is then run once, for them all.
  std::span<const KernelCall> together = {};

  std::span<const KernelCall> devices() const { return together.empty() ? std::span(this, 1) : together; }
};

void add_rows(const KernelCall& call);
void clear_rows(const KernelCall& call);
void read_rows(const KernelCall& call);
void sort_entries(const KernelCall& call);
void find_route(const KernelCall& call);
void pool_rows(const KernelCall& call);
void pool_kept_rows(const KernelCall& call);
void kept_row_gradients(const KernelCall& call);
void gradient_magnitude(const KernelCall& call);
void update_rows(const KernelCall& call);

void multiply_matrices(const KernelCall& call);
void sum_columns(const KernelCall& call);
void pick_columns(const KernelCall& call);

void keep_best(const KernelCall& call);
void merge_best(const KernelCall& call);
void count_above(const KernelCall& call);
void sum_exponentials(const KernelCall& call);
void softmax_gradient(const KernelCall& call);

void exchange_parts(const KernelCall& call);
void reduce_parts(const KernelCall& call);

}  // namespace shardwright
