// Ops that depend on the order of the elements along an axis.
#include <algorithm>
#include <cmath>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

/// Three times this fits int32.
constexpr int64_t kLongestSearched = 1 << 29;
/// Sorting an axis compares every pair of its positions.
constexpr int64_t kLongestSorted = 1024;
/// Each round adds its own nodes to the graph.
constexpr int64_t kMostRounds = 128;

/// An order without ties along the last axis: the larger key comes first, and of equal keys the larger priority.
struct Contest {
  Expr keys;
  /// Of n positions, position p has 2n - p. A NaN has an infinite key, and n more or n less, to set it apart from ±inf.
  Expr priorities;
  Expr positions;

  int64_t axis() const { return keys.rank() - 1; }
  int64_t length() const { return keys.dims().back().size; }
};

/// A NaN counts as larger than any number.
Contest contest_of(Expr x, bool descending) {
  const Dim dim = x.dims().back();
  const auto n = static_cast<double>(dim.size);
  const Expr keys = descending ? to_number(x) : order_reversed(x);
  const Expr positions = broadcast_to(iota(*x.graph, dim), x.dims());
  const Expr priorities = filled(positions, 2 * n) - positions;
  if (x.dtype() != DType::Float32) return {keys, priorities, positions};
  const Expr is_number = equal(x, x);
  return {select(is_number, keys, filled(keys, descending ? INFINITY : -INFINITY)),
          select(is_number, priorities, priorities + (descending ? n : -n)), positions};
}

/// The position that comes first, along a last axis of size 1.
Expr winner_of(const Contest& contest) {
  const auto n = static_cast<double>(contest.length());
  const Expr has_best_key = contest.keys >= across(Op::ReduceMax, contest.keys, contest.axis());
  Expr place = -reduce(Op::ReduceMax, where(has_best_key, contest.priorities), {contest.axis()}) + 3 * n;
  const Expr length = filled(place, n);
  for (int tier = 0; tier < 2; ++tier) place = place - where(place >= length, length);
  return expand(place, contest.axis());
}

/// In each of k rounds the winner leaves, by getting the lowest key and a priority below all others.
Expr first_by_rounds(Contest contest, int64_t k) {
  const DType dtype = contest.keys.dtype();
  const double lowest = dtype == DType::Float32 ? -INFINITY : (dtype == DType::Int32 ? -0x1p31 : -0x1p63);
  std::vector<Expr> winners = {winner_of(contest)};
  while (std::ssize(winners) < k) {
    const Expr has_won = equal(contest.positions, winners.back());
    contest.keys = select(has_won, filled(contest.keys, lowest), contest.keys);
    contest.priorities = select(has_won, filled(contest.priorities, 0), contest.priorities);
    winners.push_back(winner_of(contest));
  }
  return k == 1 ? winners[0] : concat(winners, contest.axis());
}

/// A position's rank is the number of others that come before it.
Expr first_by_ranks(const Contest& contest, int64_t k) {
  const int64_t own = contest.axis(), other = own + 1;
  const auto compared = [&](Op op, Expr x) {
    const Expr of_others = expand(x, own);
    return binary(op, of_others, expand(x, other));
  };
  const Expr is_tie = compared(Op::Equal, contest.keys), wins_tie = compared(Op::Greater, contest.priorities);
  const Expr ranks = reduce(Op::ReduceSum, select(is_tie, wins_tie, compared(Op::Greater, contest.keys)), {other});
  const Expr wanted = expand(iota(*ranks.graph, {k}), 1);
  const Expr has_rank = equal(expand(ranks, own), wanted);
  return reduce(Op::ReduceSum, where(has_rank, expand(contest.positions, own)), {other});
}

/// The first k positions of an axis in sorted order, along that axis.
Expr first_positions(Expr x, int64_t axis, bool descending, int64_t k) {
  const int64_t length = x.dims()[axis].size;
  const bool by_rounds = k <= 2 || (k <= kMostRounds && 8 * k <= length);
  if (length > kLongestSearched) {
    bad_input("", "axis {} of {} is longer than the limit of {}; cut it", axis, to_string(x.dims()),
              format_count(kLongestSearched));
  }
  if (!by_rounds && length > kLongestSorted) {
    bad_input("", R"(axis {} of {} is longer than the {} that can be sorted whole; give a "k" of at most {})", axis,
              to_string(x.dims()), format_count(kLongestSorted), kMostRounds);
  }
  Sizes order = other_axes(x.rank(), {axis});
  order.push_back(axis);
  const Contest contest = contest_of(transpose(x, order), descending);
  return transpose(by_rounds ? first_by_rounds(contest, k) : first_by_ranks(contest, k), inverse_permutation(order));
}

Expr argmax(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const int64_t axis = read_fixed_axis(context["axis"], x);
  Dims dims = x.dims();
  if (dims[axis].size == 0)
    bad_input("", "axis {} of {} is empty, and has no largest element; choose another", axis, to_string(dims));
  const Expr first = first_positions(x, axis, true, 1);
  dims.erase(dims.begin() + axis);
  return context["keepdims"].boolean() ? first : reshape(first, dims);
}

Expr argsort(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const int64_t axis = read_fixed_axis(context["axis"], x), length = x.dims()[axis].size;
  const bool descending = context["descending"].boolean();
  const std::optional<Field> given = context.node.optional("k");
  const int64_t k = given ? given->integer(1, kLargestWidth) : length;
  if (k > length)
    given->refuse(fmt::format("axis {} of {} has only {}", axis, to_string(x.dims()), counted(length, "position")));
  if (length == 0) return broadcast_to(scalar(context.graph, 0, DType::Int32), x.dims());
  return first_positions(x, axis, descending, k);
}

/// After the round that shifts by s, each position has the sum of the 2s that end with it.
Expr cumsum(const LayerContext& context) {
  Expr x = to_number(context.inputs[0]);
  const int64_t axis = read_fixed_axis(context["axis"], x), length = x.dims()[axis].size;
  for (int64_t shift = 1; shift < length; shift *= 2) {
    Dims front = x.dims();
    front[axis] = {shift};
    const Expr zeros = broadcast_to(scalar(context.graph, 0, x.dtype()), front);
    x = x + concat({zeros, slice(x, axis, 0, length - shift)}, axis);
  }
  return x;
}

}  // namespace

LayerFamily ordering_layers() {
  const Attribute axis = {"axis", schemas::kAxis, "That axis.", "-1"};
  return {"Order",
          "They work along one axis, which may not be the batch. As in PyTorch, NaN counts as larger than any number.",
          {{.name = "argmax",
            .inputs = {"x"},
            .meaning = "The position of the largest element along an axis. Of equal ones, it is the first.",
            .attributes = {axis, {"keepdims", schemas::kBoolean, "Keeps it, with size 1.", "false"}},
            .examples = {R"({"inputs": ["sequence"], "axis": 1})"},
            .expand = argmax},
           {.name = "argsort",
            .inputs = {"x"},
            .meaning = "The positions that sort an axis, for `take_along_axis`. Equal elements keep their order. The "
                       "work grows with the square of the axis, or for a small `k` with k times its length. An axis "
                       "of more than 1,024 needs a `k` of at most 128.",
            .attributes = {axis,
                           {"descending", schemas::kBoolean, "Puts the largest first.", "false"},
                           {"k", schemas::integer(1), "Keeps only that many, from the front."}},
            .examples = {R"({"inputs": ["x"]})", R"({"inputs": ["x"], "descending": true, "k": 2})"},
            .expand = argsort},
           {.name = "cumsum",
            .inputs = {"x"},
            .meaning = "The sum up to and including each position of an axis. Integers stay exact, and booleans become "
                       "int32.",
            .attributes = {axis},
            .examples = {R"({"inputs": ["x"]})"},
            .expand = cumsum}}};
}

}  // namespace shardwright
