#include "graph/expr.h"

#include <algorithm>

#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

Expr promoted(Expr x, DType dtype) { return dtype == DType::Float32 ? to_float(x) : cast(x, dtype); }

Dims broadcast_in(Graph& graph, const Dims& a, const Dims& b) {
  Dims result = broadcast_dims(a, b);
  if (pairs_samples(a, b, result)) {
    graph.doubt(fmt::format(
        "the shapes {} and {} would broadcast to {}, and so pair each sample with every other; reshape one to as "
        "many axes as the other has: with \"batch\" first to keep the samples apart, or with 1 first for all pairs",
        to_string(a), to_string(b), to_string(result)));
  }
  return result;
}

}  // namespace

bool pairs_samples(const Dims& a, const Dims& b, const Dims& result) {
  const auto first = [](const Dims& dims) { return std::ranges::find_if(dims, &Dim::is_batch) - dims.begin(); };
  const auto count = [](const Dims& dims) { return std::ranges::count_if(dims, &Dim::is_batch); };
  return first(a) == first(b) && count(result) > std::max(count(a), count(b));
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& dim = result[skipped + i];
    if (dim == Dim{}) {
      dim = shorter[i];
    } else if (shorter[i] != dim && shorter[i] != Dim{}) {
      bad_input("",
                "the shapes {} and {} do not broadcast; counted from the last axis, sizes must be equal or 1{}, so "
                "reshape one of them",
                to_string(a), to_string(b),
                dim.is_batch() || shorter[i].is_batch() ? ", and the batch only meets the batch" : "");
    }
  }
  return result;
}

Expr make_node(Op op, const std::vector<Expr>& inputs, Attributes attributes) {
  Graph* graph = inputs.front().graph;
  return {graph, graph->add(op, ids_of(inputs), std::move(attributes))};
}

Expr argument(Graph& graph, TensorType type) {
  return {&graph, graph.add(Op::Argument, {}, attributes::Typed{std::move(type)})};
}

Expr scalar(Graph& graph, double value, DType dtype) {
  return {&graph, graph.add(Op::Constant, {}, attributes::Constant{dtype, value})};
}

Expr filled(Expr like, double value) { return broadcast_to(scalar(*like.graph, value, like.dtype()), like.dims()); }

Expr iota(Graph& graph, Dim dim) {
  if (dim.size > kInt32Max)
    bad_input("", "an axis of {} is too long to number; the limit is {}", dim.size, format_count(kInt32Max));
  return {&graph, graph.add(Op::Iota, {}, attributes::Typed{{DType::Int32, {dim}}})};
}

Expr cast(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::Bool) return logical_not(equal(x, filled(x, 0)));
  return make_node(Op::Cast, {x}, attributes::Typed{{dtype, x.dims()}});
}

Expr to_float(Expr x) {
  if (x.dtype() == DType::Float32) return x;
  return make_node(Op::Cast, {x}, attributes::Typed{.type = {DType::Float32, x.dims()}, .implicit = true});
}

Expr reshape(Expr x, Dims dims) {
  return x.dims() == dims ? x : make_node(Op::Reshape, {x}, attributes::Typed{{x.type().dtype, std::move(dims)}});
}

Expr expand(Expr x, int64_t axis) {
  Dims dims = x.dims();
  dims.insert(dims.begin() + axis, Dim{});
  return reshape(x, dims);
}

Expr transpose(Expr x, const Sizes& order) {
  if (std::ranges::is_sorted(order)) return x;
  return make_node(Op::Transpose, {x}, attributes::Axes{inverse_permutation(order)});
}

Expr broadcast_to(Expr x, const Dims& dims) {
  const Dims from = x.dims();
  if (from == dims) return x;
  Dims kept;
  Sizes axes;
  for (size_t i = 0; i < from.size(); ++i) {
    const size_t axis = dims.size() - from.size() + i;
    if (from[i] != dims[axis]) continue;
    kept.push_back(from[i]);
    axes.push_back(static_cast<int64_t>(axis));
  }
  return make_node(Op::Broadcast, {reshape(x, kept)}, attributes::Broadcast{dims, axes});
}

Expr concat(const std::vector<Expr>& parts, int64_t axis) {
  DType dtype = parts.front().type().dtype;
  for (const Expr& part : parts) dtype = promote(dtype, part.type().dtype);
  std::vector<Expr> alike = collect(parts, [&](Expr part) { return promoted(part, dtype); });
  const Expr all = make_node(Op::Concat, alike, attributes::Axes{{axis}});
  // Empty parts have had their shapes checked, and need not reach a device.
  const size_t empty = std::erase_if(alike, [&](Expr part) { return part.dims()[axis].size == 0; });
  return empty == 0 || alike.empty() ? all : make_node(Op::Concat, alike, attributes::Axes{{axis}});
}

Expr slice(Expr x, int64_t axis, int64_t start, int64_t stop) {
  return make_node(Op::Slice, {x}, attributes::Slice{axis, start, stop});
}

Expr take(Expr x, Expr indices, int64_t axis) {
  return make_node(Op::Take, {x, indices}, attributes::Indexed{axis, x.dims()[axis].size});
}

Expr densify(Expr ids, Expr rows, int64_t table_rows) {
  return make_node(Op::Put, {rows, ids}, attributes::Indexed{0, table_rows});
}

Expr binary(Op op, Expr a, Expr b) {
  const DType least = op == Op::Div || op == Op::Pow ? DType::Float32 : DType::Int32;
  const DType dtype = promote(least, promote(a.dtype(), b.dtype()));
  const Dims dims = broadcast_in(*a.graph, a.dims(), b.dims());
  return make_node(op, {broadcast_to(promoted(a, dtype), dims), broadcast_to(promoted(b, dtype), dims)});
}

Expr select(Expr condition, Expr yes, Expr no) {
  const DType dtype = promote(yes.dtype(), no.dtype());
  const Dims dims = broadcast_in(*yes.graph, condition.dims(), broadcast_in(*yes.graph, yes.dims(), no.dims()));
  return make_node(Op::Select, {broadcast_to(cast(condition, DType::Bool), dims),
                                broadcast_to(promoted(yes, dtype), dims), broadcast_to(promoted(no, dtype), dims)});
}

Expr logical_not(Expr x) {
  const Expr truth = cast(x, DType::Bool);
  return make_node(Op::Select, {truth, filled(truth, 0), filled(truth, 1)});
}

Expr ratio(Expr numerator, Expr denominator) {
  const Expr quotient = numerator / denominator;
  const Expr undefined = equal(denominator, filled(denominator, 0));
  return select(undefined, filled(quotient, 0), quotient);
}

Expr reduce(Op op, Expr x, const Sizes& axes) {
  return axes.empty() ? x : make_node(op, {to_number(x)}, attributes::Axes{axes});
}

Expr count_over(Expr x, const Sizes& axes) {
  const Dims dims = x.dims();
  double fixed = 1;
  for (const int64_t axis : axes)
    fixed *= static_cast<double>(dims[axis].is_batch() ? dims[axis].per_sample : dims[axis].size);
  Expr count = scalar(*x.graph, fixed);
  for (const int64_t axis : axes) {
    if (dims[axis].is_batch()) count = count * Expr{x.graph, x.graph->add(Op::SampleCount, {})};
  }
  return count;
}

Expr reduce_mean(Expr x, const Sizes& axes) {
  const Expr sum = reduce(Op::ReduceSum, to_float(x), axes);
  return sum / count_over(x, axes);
}

Expr unreduce(Expr x, const Dims& dims, const Sizes& axes) {
  return make_node(Op::Broadcast, {x}, attributes::Broadcast{dims, other_axes(std::ssize(dims), axes)});
}

Expr einsum(Expr left, Expr right, attributes::Einsum labels) {
  return make_node(Op::Einsum, {to_float(left), to_float(right)}, std::move(labels));
}

Expr matmul(Expr a, Expr b) {
  const Dims left = a.dims();
  const Dims right = b.dims();
  const auto refuse = [&](std::string_view rule) {
    bad_input("", "the shapes {} and {} cannot be multiplied; {}", to_string(left), to_string(right), rule);
  };
  if (left.empty() || right.empty()) refuse("use mul for a scalar");
  if (left.back() != right[right.size() - std::min<size_t>(2, right.size())])
    refuse("the last axis of the first must equal the last but one of the second, so transpose or reshape one");
  // The leading axes are labelled by their place in the result. One of size 1 that is stretched is simply left out.
  const int64_t stacked = std::max<int64_t>({a.rank(), b.rank(), 2}) - 2;
  const auto leading = [&](const Dims& dims, int64_t label) {
    const int64_t axis = label - (stacked + 2 - std::ssize(dims));
    return axis >= 0 && dims.size() > 2 ? std::optional(dims[axis]) : std::nullopt;
  };
  attributes::Einsum labels{{}, {}, first_integers(stacked)};
  Dims kept_left, kept_right;
  const auto keep = [](Sizes& own, Dims& dims, int64_t label, Dim dim) {
    own.push_back(label);
    dims.push_back(dim);
  };
  for (int64_t label = 0; label < stacked; ++label) {
    const std::optional<Dim> x = leading(left, label);
    const std::optional<Dim> y = leading(right, label);
    if (x && y && x != y && x != Dim{} && y != Dim{}) refuse("their leading axes must be equal or 1");
    if (x && (x == y || !y || x != Dim{})) keep(labels.left, kept_left, label, *x);
    if (y && (x == y || !x || y != Dim{})) keep(labels.right, kept_right, label, *y);
  }
  if (a.rank() > 1) keep(labels.left, kept_left, labels.result.emplace_back(stacked), left[left.size() - 2]);
  keep(labels.left, kept_left, stacked + 1, left.back());
  keep(labels.right, kept_right, stacked + 1, left.back());
  if (b.rank() > 1) keep(labels.right, kept_right, labels.result.emplace_back(stacked + 2), right.back());
  const Expr second = reshape(b, kept_right);
  const Expr product = einsum(reshape(a, kept_left), second, labels);
  if (pairs_samples(left, right, product.dims())) {
    a.graph->doubt(fmt::format(
        "the shapes {} and {} would give {}, and so pair each sample with every other; reshape one to as many axes as "
        "the other has: with \"batch\" first to keep the samples apart, or with 1 first for all pairs",
        to_string(left), to_string(right), to_string(product.dims())));
  }
  return product;
}

}  // namespace shardwright
