#include "parallel/ir/builder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <utility>

#include "parallel/ir/decompositions.h"
#include "support/fail.h"

namespace shardwright {
namespace {

int64_t float_bits(double value) { return std::bit_cast<std::uint32_t>(static_cast<float>(value)); }

std::vector<ValueId> ids_of(const Values& values) { return collect(values, &Value::id); }

std::vector<ArrayType> types_of(const Values& values) { return collect(values, &Value::type); }

/// An instruction with one result, of the first operand's dtype.
Value emit_one(Opcode opcode, const Values& operands, Sizes shape, Details details = {}) {
  return operands[0].builder->emit(opcode, operands, {{operands[0].dtype(), std::move(shape)}}, std::move(details))[0];
}

Sizes with_size(Value x, int64_t axis, int64_t size) {
  Sizes shape = x.shape();
  shape.at(axis) = size;
  return shape;
}

/// `x`, and then a start for each of its axes: `start` for `axis`, and 0 for the others.
Values with_starts(Values operands, int64_t axis, Value start) {
  const int64_t rank = operands[0].rank();
  const Value zero = start.builder->scalar(start.dtype(), 0);
  for (int64_t i = 0; i < rank; ++i) operands.push_back(i == axis ? start : zero);
  return operands;
}

bool cannot_reduce(Value x) { return x.builder->refuses().integer_reductions && x.dtype() != DType::Float32; }

}  // namespace

Builder::Builder(std::string name, Mesh mesh, Dialect dialect)
    : program_{.name = std::move(name), .mesh = std::move(mesh), .dialect = dialect} {}

Value Builder::new_value(const ArrayType& type) {
  program_.types.push_back({held_as(type.dtype), type.shape});
  return {this, static_cast<ValueId>(program_.types.size() - 1)};
}

Value Builder::argument(Port port) {
  const Value value = new_value(port.type);
  program_.body.arguments.push_back(value.id);
  program_.arguments.push_back(std::move(port));
  return value;
}

void Builder::result(Port port, Value value) {
  port.type = value.type();
  program_.body.results.push_back(value.id);
  program_.results.push_back(std::move(port));
}

Program Builder::finish() && {
  remove_dead_code(program_);
  return std::move(program_);
}

Values Builder::emit(Opcode opcode, const Values& operands, const std::vector<ArrayType>& results, Details details) {
  Values values;
  values.reserve(results.size());
  for (const ArrayType& type : results) values.push_back(new_value(type));
  region_->instructions.push_back({opcode, ids_of(operands), ids_of(values), std::move(details), {}, cause_});
  return values;
}

Value Builder::scalar(DType dtype, double value) {
  const int64_t bits = dtype == DType::Float32 ? float_bits(value) : static_cast<int64_t>(value);
  return emit(Opcode::Constant, {}, {{dtype, {}}}, details::Literal{{bits}})[0];
}

Value Builder::full(const ArrayType& type, double value) {
  return broadcast(scalar(type.dtype, value), type.shape, {});
}

Value Builder::shared_scalar(DType dtype, double value) {
  if (region_ != &program_.body) return scalar(dtype, value);
  Value& made = scalars_[{dtype, std::bit_cast<int64_t>(value)}];
  if (made.builder == nullptr) made = scalar(dtype, value);
  return made;
}

Value Builder::shared_broadcast(Value scalar, const Sizes& shape) {
  if (region_ != &program_.body) return broadcast(scalar, shape, {});
  Value& made = broadcasts_[{scalar.id, shape}];
  if (made.builder == nullptr) made = broadcast(scalar, shape, {});
  return made;
}

Value Builder::integers(Sizes values, DType dtype) {
  const ArrayType type{dtype, {std::ssize(values)}};
  if (std::adjacent_find(values.begin(), values.end(), std::not_equal_to()) == values.end()) values.resize(1);
  return emit(Opcode::Constant, {}, {type}, details::Literal{std::move(values)})[0];
}

Value Builder::floats(const std::vector<double>& values) {
  return integers(collect(values, float_bits), DType::Float32);
}

Value Builder::iota(Sizes shape, int64_t axis) {
  return emit(Opcode::Iota, {}, {{DType::Int32, std::move(shape)}}, details::Axes{{axis}})[0];
}

Region Builder::build_region(const Values& like, const std::function<Values(const Values&)>& build) {
  Region region;
  const Values arguments = collect(like, [&](Value value) { return new_value(value.type()); });
  region.arguments = ids_of(arguments);
  Region* const outer = std::exchange(region_, &region);
  region.results = ids_of(build(arguments));
  region_ = outer;
  return region;
}

Values Builder::loop(const Values& initial, double expected_trips, const std::function<Value(const Values&)>& condition,
                     const std::function<Values(const Values&)>& body) {
  std::vector<Region> regions;
  regions.push_back(build_region(initial, [&](const Values& carried) { return Values{condition(carried)}; }));
  regions.push_back(build_region(initial, [&](const Values& carried) {
    Values next = body(carried);
    ensure(types_of(next) == types_of(initial), "a loop changes its types");
    return next;
  }));
  Values results = emit(Opcode::While, initial, types_of(initial), details::Loop{expected_trips});
  region_->instructions.back().regions = std::move(regions);
  return results;
}

Values Builder::repeat(Value first, Value stop, const Values& initial, double expected_trips,
                       const std::function<Values(Value, const Values&)>& body) {
  Values carried = initial;
  carried.push_back(first);
  return loop(
      carried, expected_trips, [&](const Values& now) { return now.back() < stop; },
      [&](const Values& now) {
        Values next = body(now.back(), Values(now.begin(), now.end() - 1));
        next.push_back(now.back() + 1);
        return next;
      });
}

Values Builder::with_shortcut(const std::function<Values()>& portable, const std::function<Values()>& with_kernels) {
  const size_t first = region_->instructions.size();
  Values values = portable();
  if (!for_cpu()) return values;
  Instruction holder{.regions = {build_region({}, [&](const Values&) { return with_kernels(); })}};
  const std::vector<ValueId> operands = values_used(holder);
  const auto shortcut = std::make_shared<const Shortcut>(ids_of(values), std::move(holder.regions[0]), operands);
  ensure(collect(shortcut->region.results, [&](ValueId id) { return type(id); }) == types_of(values),
         "a shortcut changes its types");
  for (Instruction& each : std::span(region_->instructions).subspan(first)) {
    if (std::ranges::find_first_of(each.results, shortcut->replaced) != each.results.end()) each.shortcut = shortcut;
  }
  return values;
}

Value rounds_done(const Values& results) {
  if (!results[0].builder->refuses().run_time_loops) return results.back();
  // XLA folds a fixed count, but not this zero.
  const Value any = element(flatten(results[0]), 0);
  return results.back() + minimum(convert(any < 0, DType::Int32), 0);
}

Value elementwise(Opcode opcode, const std::vector<Operand>& operands) {
  const size_t first_data = opcode == Opcode::Select ? 1 : 0;
  Value model;
  Sizes shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value value = operands[i].value;
    if (value.builder == nullptr) continue;
    if (i >= first_data) model = value;
    const Sizes& own = value.shape();
    if (shape.empty()) shape = own;
    ensure(own.empty() || own.size() == shape.size(), "operands differ in rank");
    for (size_t axis = 0; axis < own.size(); ++axis) shape[axis] = own[axis] == 1 ? shape[axis] : own[axis];
  }
  ensure(model.builder != nullptr, "no operand has a dtype");
  Values values;
  values.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value value = operands[i].value.builder != nullptr
                            ? operands[i].value
                            : model.builder->shared_scalar(model.dtype(), operands[i].number);
    ensure(i < first_data || value.dtype() == model.dtype(), "operands differ in dtype");
    values.push_back(value.rank() == 0 ? model.builder->shared_broadcast(value, shape)
                                       : broadcast(value, shape, first_integers(value.rank())));
  }
  return model.builder->emit(opcode, values, {{is_comparison(opcode) ? DType::Bool : model.dtype(), shape}})[0];
}

Value clamp(Value x, int64_t least, int64_t most) {
  const Value low = x.builder->scalar(x.dtype(), static_cast<double>(least));
  return emit_one(Opcode::Clamp, {low, x, x.builder->scalar(x.dtype(), static_cast<double>(most))}, x.shape());
}

Value false_after(Value x) {
  const Value first = convert(element(flatten(x), 0), DType::Float32);
  const Value is_positive = first > 0;
  return (first < 0) & is_positive;
}

Value convert(Value x, DType dtype) {
  return x.dtype() == x.builder->held_as(dtype) ? x : x.builder->emit(Opcode::Convert, {x}, {{dtype, x.shape()}})[0];
}

Value bitcast(Value x, DType dtype) { return x.builder->emit(Opcode::Bitcast, {x}, {{dtype, x.shape()}})[0]; }

Value reshape(Value x, Sizes shape) {
  if (const auto unknown = std::find(shape.begin(), shape.end(), -1); unknown != shape.end()) {
    *unknown = 1;
    *unknown = x.type().elements() / product(shape);
  }
  ensure(product(shape) == x.type().elements(), "a reshape changes the number of elements");
  return shape == x.shape() ? x : emit_one(Opcode::Reshape, {x}, shape);
}

Value broadcast(Value x, Sizes shape, Sizes axes) {
  if (shape == x.shape()) return x;
  for (size_t i = 0; i < axes.size(); ++i)
    ensure(x.size(i) == 1 || x.size(i) == shape[axes[i]], "shapes do not broadcast");
  return emit_one(Opcode::Broadcast, {x}, std::move(shape), details::Axes{std::move(axes)});
}

Value transpose(Value x, const Sizes& permutation) {
  if (permutation == first_integers(x.rank())) return x;
  const Sizes shape = collect(permutation, [&](int64_t axis) { return x.size(axis); });
  return emit_one(Opcode::Transpose, {x}, shape, details::Axes{permutation});
}

Value slice(Value x, int64_t axis, int64_t start, int64_t stop) {
  if (start == 0 && stop == x.size(axis)) return x;
  Sizes starts(x.rank());
  starts[axis] = start;
  return emit_one(Opcode::Slice, {x}, with_size(x, axis, stop - start), details::Axes{starts});
}

Value concatenate(const Values& parts, int64_t axis) {
  ensure(!parts.empty(), "there is nothing to join");
  if (parts.size() == 1) return parts[0];
  int64_t size = 0;
  for (const Value& part : parts) size += part.size(axis);
  return emit_one(Opcode::Concatenate, parts, with_size(parts[0], axis, size), details::Axes{{axis}});
}

Value pad(Value x, int64_t axis, int64_t size, double fill) {
  if (size == x.size(axis)) return x;
  return concatenate({x, x.builder->full({x.dtype(), with_size(x, axis, size - x.size(axis))}, fill)}, axis);
}

Value dynamic_slice(Value x, int64_t axis, Value start, int64_t size) {
  return emit_one(Opcode::DynamicSlice, with_starts({x}, axis, start), with_size(x, axis, size));
}

Value dynamic_update(Value x, Value start, Value rows, int64_t axis) {
  return emit_one(Opcode::DynamicUpdateSlice, with_starts({x, rows}, axis, start), x.shape());
}

Value gather(Value x, Value indices, int64_t axis) {
  Sizes shape = x.shape();
  const Sizes inserted = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  return emit_one(Opcode::Gather, {x, indices}, shape, details::Axes{{axis}});
}

Value scatter(Value x, Value indices, Value updates, details::Scatter how) {
  ensure(indices.rank() == 1 && updates.shape() == with_size(x, 0, indices.size(0)), "a scatter's shapes disagree");
  if (x.builder->refuses().integer_scatters && x.dtype() != DType::Float32)
    return scatter_as_floats(x, indices, updates, how);
  return emit_one(Opcode::Scatter, {x, indices, updates}, x.shape(), how);
}

Value gather_windows(Value x, Value corners, int64_t height, int64_t width) {
  return emit_one(Opcode::Gather, {x, corners}, {corners.size(0), height, width}, details::Axes{{0, 1}});
}

Value replace_windows(Value x, Value corners, Value windows) {
  return emit_one(Opcode::Scatter, {x, corners, windows}, x.shape(),
                  details::Scatter{.reduction = Reduction::Replace, .unique = x.builder->dialect().for_gpu});
}

Value identity_of(Builder& builder, Reduction reduction, DType dtype) {
  if (reduction == Reduction::Sum) return builder.scalar(dtype, 0);
  if (dtype == DType::Float32) return builder.scalar(dtype, reduction == Reduction::Max ? -INFINITY : INFINITY);
  const int64_t largest = dtype == DType::Int64 ? kInt64Max : kInt32Max;
  return builder.emit(Opcode::Constant, {}, {{dtype, {}}},
                      details::Literal{{reduction == Reduction::Max ? -largest - 1 : largest}})[0];
}

Value reduce(Value x, Reduction reduction, const Sizes& axes) {
  Sizes shape = x.shape();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return emit_one(Opcode::Reduce, {x, identity_of(*x.builder, reduction, x.dtype())}, shape,
                  details::Reduce{reduction, axes});
}

Value cumulative_sum(Value x) {
  return emit_one(Opcode::CumulativeSum, {x, x.builder->scalar(x.dtype(), 0)}, x.shape());
}

Value dot(Value left, Value right, details::Dot axes) {
  Sizes shape = collect(axes.left_batch, [&](int64_t axis) { return left.size(axis); });
  const auto add_others = [&](Value x, const Sizes& batch, const Sizes& inner) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (!contains(batch, axis) && !contains(inner, axis)) shape.push_back(x.size(axis));
    }
  };
  add_others(left, axes.left_batch, axes.left_inner);
  add_others(right, axes.right_batch, axes.right_inner);
  return emit_one(Opcode::Dot, {left, right}, shape, std::move(axes));
}

Values sort(const Values& operands, details::Sort how) {
  if (operands[0].builder->refuses().sort_comparators && how.keys > 1) return sort_key_by_key(operands, how.keys);
  return operands[0].builder->emit(Opcode::Sort, operands, types_of(operands), how);
}

Value all_reduce(Value x, Reduction reduction, const Sizes& mesh_axes) {
  if (x.builder->mesh().size(mesh_axes) == 1) return x;
  if (cannot_reduce(x)) return gather_and_reduce(x, reduction, mesh_axes);
  return emit_one(Opcode::AllReduce, {x}, x.shape(), details::Collective{mesh_axes, reduction});
}

Value all_gather(Value x, int64_t axis, const Sizes& mesh_axes) {
  const int64_t parts = x.builder->mesh().size(mesh_axes);
  if (parts == 1) return x;
  return emit_one(Opcode::AllGather, {x}, with_size(x, axis, x.size(axis) * parts),
                  details::Collective{.mesh_axes = mesh_axes, .joined = axis});
}

Value reduce_scatter(Value x, int64_t axis, const Sizes& mesh_axes) {
  const int64_t parts = x.builder->mesh().size(mesh_axes);
  if (parts == 1) return x;
  if (cannot_reduce(x)) return swap_and_sum(x, axis, mesh_axes);
  return emit_one(Opcode::ReduceScatter, {x}, with_size(x, axis, x.size(axis) / parts),
                  details::Collective{.mesh_axes = mesh_axes, .split = axis});
}

Value all_to_all(Value x, int64_t split, int64_t joined, const Sizes& mesh_axes) {
  const int64_t parts = x.builder->mesh().size(mesh_axes);
  if (parts == 1) return x;
  Sizes shape = with_size(x, split, x.size(split) / parts);
  shape[joined] *= parts;
  return emit_one(Opcode::AllToAll, {x}, shape,
                  details::Collective{.mesh_axes = mesh_axes, .joined = joined, .split = split});
}

Value swap_parts(Value x) {
  const Mesh& mesh = x.builder->mesh();
  Sizes parts = with_size(x, 0, -1);
  parts.insert(parts.begin(), mesh.devices());
  return reshape(all_to_all(reshape(x, parts), 0, 0, mesh.all_axes()), x.shape());
}

}  // namespace shardwright
