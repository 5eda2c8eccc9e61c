// Ops that run along a sequence.
#include <cmath>

#include "graph/layers/blocks.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr int64_t kMostSteps = 1024;

/// Each position of axis 1, without that axis. It is cut in halves, since a slice's gradient is as large as the whole.
void add_positions(Expr x, std::vector<Expr>& to) {
  Dims dims = x.dims();
  const int64_t length = dims[1].size;
  if (length == 1) {
    dims.erase(dims.begin() + 1);
    to.push_back(reshape(x, dims));
    return;
  }
  add_positions(slice(x, 1, 0, length / 2), to);
  add_positions(slice(x, 1, length / 2, length), to);
}

std::vector<Expr> positions_of(Expr x) {
  std::vector<Expr> all;
  add_positions(x, all);
  return all;
}

void expect_for_each_position(Expr x, std::string_view role, Expr sequence) {
  const Dims wanted = {sequence.dims()[0], sequence.dims()[1]};
  if (x.dims() != wanted) {
    bad_input("", "the sequence has the shape {} and the {} {}; give them the shape {}", to_string(sequence.dims()),
              role, to_string(x.dims()), to_string(wanted));
  }
}

/// The parameters of a recurrent op. Each has all its gates side by side.
struct Cell {
  int64_t units;
  Expr input_weight, state_weight;
  std::optional<Expr> input_bias = {}, state_bias = {};

  Expr of_inputs(Expr x) const { return input_bias ? matmul(x, input_weight) + *input_bias : matmul(x, input_weight); }
  Expr of_state(Expr x) const { return state_bias ? matmul(x, state_weight) + *state_bias : matmul(x, state_weight); }
  Expr gate(Expr all, int64_t number) const { return slice(all, 1, number * units, (number + 1) * units); }
};

Cell read_cell(const LayerContext& context, int64_t gates) {
  const Expr vectors = context.inputs[0];
  expect_sequence(vectors, "vectors");
  const int64_t units = context["units"].integer(1, kLargestWidth / gates), length = vectors.dims()[1].size;
  if (length > kMostSteps)
    bad_input("", "the sequence has {} positions, and the limit is {}; cut it", length, format_count(kMostSteps));
  const Initializer usual = Initializer::by_fan_in(units);
  const Expr input_weight = context.parameter({"weight_ih", {features(vectors), gates * units}, usual, {1, 0}});
  Cell cell{units, input_weight, context.parameter({"weight_hh", {units, gates * units}, usual, {1, 0}})};
  if (context["bias"].boolean()) {
    cell.input_bias = context.parameter({"bias_ih", {gates * units}, usual});
    cell.state_bias = context.parameter({"bias_hh", {gates * units}, usual});
  }
  return cell;
}

std::vector<Expr> gru(const LayerContext& context) {
  const std::vector<Expr>& in = context.inputs;
  const Cell cell = read_cell(context, 3);
  Expr x = to_float(in[0]);
  std::optional<Expr> real;
  std::vector<Expr> shares;  // Of each position's update.
  if (in.size() > 1) {
    real = expand(real_positions(in[1], in[0]), 2);
    x = where(*real, x);
    if (in.size() > 2) expect_for_each_position(in[2], "scores", in[0]);
    shares = positions_of(in.size() > 2 ? where(*real, expand(to_float(in[2]), 2)) : cast(*real, DType::Float32));
  }
  const Expr bias = cell.state_bias ? *cell.state_bias : scalar(context.graph, 0);
  std::vector<Expr> states;
  for (const Expr own : positions_of(cell.of_inputs(x))) {
    const Expr state = states.empty() ? filled(cell.gate(own, 0), 0) : states.back();
    const Expr earlier = states.empty() ? broadcast_to(bias, own.dims()) : cell.of_state(state);
    const Expr both = own + earlier;
    const Expr reset = unary(Op::Sigmoid, cell.gate(both, 0));
    const Expr recalled = reset * cell.gate(earlier, 2);
    const Expr candidate = unary(Op::Tanh, cell.gate(own, 2) + recalled);
    Expr taken = unary(Op::Sigmoid, -cell.gate(both, 1));
    if (!shares.empty()) taken = taken * shares[states.size()];
    states.push_back(state + taken * (candidate - state));
  }
  const Expr all = stack(states, 1);
  return {real ? where(*real, all) : all, states.back()};
}

std::vector<Expr> lstm(const LayerContext& context) {
  const std::vector<Expr>& in = context.inputs;
  const Cell cell = read_cell(context, 4);
  Expr x = to_float(in[0]);
  std::optional<Expr> real;
  std::vector<Expr> is_real;
  if (in.size() > 1) {
    real = expand(real_positions(in[1], in[0]), 2);
    x = where(*real, x);
    is_real = positions_of(*real);
  }
  Expr of_inputs = cell.of_inputs(x);
  if (cell.state_bias) of_inputs = of_inputs + *cell.state_bias;
  Expr state = broadcast_to(scalar(context.graph, 0), {x.dims()[0], {cell.units}}), memory = state;
  std::vector<Expr> states;
  for (const Expr own : positions_of(of_inputs)) {
    const Expr all = states.empty() ? own : own + matmul(state, cell.state_weight);
    const auto opened = [&](int64_t number) { return unary(Op::Sigmoid, cell.gate(all, number)); };
    const Expr candidate = unary(Op::Tanh, cell.gate(all, 2));
    const Expr added = opened(0) * candidate;
    const Expr new_memory = opened(1) * memory + added;
    const Expr squashed = unary(Op::Tanh, new_memory);
    const Expr new_state = opened(3) * squashed;
    memory = real ? select(is_real[states.size()], new_memory, memory) : new_memory;
    state = real ? select(is_real[states.size()], new_state, state) : new_state;
    states.push_back(state);
  }
  const Expr all = stack(states, 1);
  return {real ? where(*real, all) : all, state, memory};
}

/// Of integers that are not negative. 0 has none.
Expr binary_digits(Expr x) {
  Expr digits = filled(cast(x, DType::Int32), 0);
  for (int shift = x.dtype() == DType::Int64 ? 32 : 16; shift > 0; shift /= 2) {
    const Expr power = filled(x, std::ldexp(1.0, shift));
    const Expr is_long = x >= power;
    digits = digits + where(is_long, filled(digits, shift));
    x = select(is_long, make_node(Op::Div, {x, power}), x);
  }
  return digits + cast(x, DType::Int32);
}

/// What broadcasts to [B, heads, queries, keys]. `back` is how far each key lies before each query.
Expr relative_bias(const LayerContext& context, Expr back) {
  const std::vector<Expr>& in = context.inputs;
  const Initializer zero = Initializer::constant(0);
  const Expr by_position = take(context.parameter({"position_bias", {in[0].dims()[1].size}, zero}), back, 0);
  if (in.size() < 3) return by_position;
  expect_for_each_position(in[2], "times", in[0]);
  if (!is_integer(in[2].dtype()))
    bad_input("", R"(the times are {}; give integers, as the source "time": "seconds" does)", to_string(in[2].dtype()));
  const int64_t buckets = context["time_buckets"].integer(1, 64);
  const Expr of_queries = expand(in[2], 2);
  const Expr elapsed = of_queries - expand(in[2], 1);
  const Expr digits = binary_digits(maximum(elapsed, -elapsed));
  const Expr bucket = minimum(digits, filled(digits, static_cast<double>(buckets - 1)));
  return expand(take(context.parameter({"time_bias", {buckets}, zero}), bucket, 0), 1) + by_position;
}

Expr hstu(const LayerContext& context) {
  expect_sequence(context.inputs[0], "vectors");
  const Dims dims = context.inputs[0].dims();
  const int64_t width = dims[2].size, heads = read_heads(context);
  const double eps = context["eps"].number(0);
  const Expr real = real_positions(context.inputs[1], context.inputs[0]);
  const Expr given = to_float(context.inputs[0]);
  const Expr x = where(expand(real, 2), given);

  const Expr projected = silu(times_weight(context, normalized(x, eps), "uvqk.weight", 4 * width));
  const auto part = [&](int64_t number) { return slice(projected, 2, number * width, (number + 1) * width); };
  const auto by_head = [&](int64_t number) {
    return reshape(part(number), {dims[0], dims[1], {heads}, {width / heads}});
  };
  enum Label : int64_t { Sample, Head, Query, Key, Column };
  const Sizes of_queries = {Sample, Query, Head, Column}, of_keys = {Sample, Key, Head, Column};
  const Sizes of_pairs = {Sample, Head, Query, Key};
  const Expr values = by_head(1), queries = by_head(2), keys = by_head(3);

  const Expr positions = iota(context.graph, dims[1]);
  const Expr back = expand(positions, 1) - positions;
  const Expr scores = einsum(queries, keys, {of_queries, of_keys, of_pairs});
  const Expr weights = silu(scores + relative_bias(context, back)) * (1 / static_cast<double>(dims[1].size));
  const Expr is_earlier = back >= filled(back, 0);
  const Expr visible = logical_and(expand(expand(real, 1), 1), is_earlier);
  const Expr attended = reshape(einsum(where(visible, weights), values, {of_pairs, of_keys, of_queries}), dims);
  const Expr normal = normalized(attended, eps);
  const Expr gated = dropped_out(context, normal * part(0), context["dropout"].number(0, 1));
  const Expr result = x + affine(context, gated, "output.", width);
  return where(expand(real, 2), result);
}

Expr take_last(const LayerContext& context) {
  expect_sequence(context.inputs[0], "vectors");
  const Expr is_last = last_that_holds(real_positions(context.inputs[1], context.inputs[0]));
  const Expr vectors = to_float(context.inputs[0]);
  return reduce(Op::ReduceSum, where(expand(is_last, 2), vectors), {1});
}

}  // namespace

LayerFamily sequence_layers() {
  const std::vector<Attribute> of_cell = {
      sizing(required({"units", schemas::integer(1), "The size of the state."})),
      sizing({"bias", schemas::kBoolean, "Whether it has the two biases.", "true"})};
  return {
      "Sequences",
      "They take vectors `[B, T, D]`, the oldest first, and a mask as [attention](#attention) does. Padding may be "
      "anywhere, and gives 0.",
      {{.name = "gru",
        .inputs = {"vectors", "[mask]", "[scores]"},
        .meaning = "PyTorch's GRU, from a state of 0, for at most 1,024 positions. `N:0` is the state after each "
                   "position, and `N:1` that after the last real one. Scores `[B, T]` scale each position's update, "
                   "which makes it DIEN's AUGRU.",
        .attributes = of_cell,
        .parameters = "`N.weight_ih`, `N.weight_hh`, `N.bias_ih` and `N.bias_hh`, each with the reset gate, the update "
                      "gate and the candidate side by side",
        .examples = {R"({"inputs": ["sequence"], "units": 2})",
                     R"({"inputs": ["sequence", "mask", "weights"], "units": 2})"},
        .expand = gru},
       {.name = "lstm",
        .inputs = {"vectors", "[mask]"},
        .meaning = "PyTorch's LSTM, from states of 0, for at most 1,024 positions. `N:0` is the state h after each "
                   "position. `N:1` is h, and `N:2` the cell state c, after the last real one.",
        .attributes = of_cell,
        .parameters = "`N.weight_ih`, `N.weight_hh`, `N.bias_ih` and `N.bias_hh`, each with the input gate, the forget "
                      "gate, the candidate and the output gate side by side",
        .examples = {R"({"inputs": ["sequence", "mask"], "units": 2})"},
        .expand = lstm},
       {.name = "hstu",
        .inputs = {"vectors", "mask", "[times]"},
        .meaning =
            "A causal HSTU block: (u, v, q, k) = silu(norm(x)·weight), and the result is x + linear(norm(A·v) ⊙ u), "
            "where each head's A is silu(q·kᵀ + bias) / T. The norms have no parameters. A pair's bias is learned for "
            "its distance in positions and, with integer times `[B, T]`, for the number of binary digits of its "
            "distance in time.",
        .attributes = {required({"num_heads", schemas::integer(1), "The number of heads, which divides D."}),
                       sizing({"time_buckets", schemas::integer(1, 64), "Longer times share the last.", "32"}),
                       {"dropout", schemas::number(0, 1), "Before the last linear layer.", "0.0"},
                       {"eps", schemas::number(0), "Added to the norms' variance.", "1e-6"}},
        .parameters = "`N.uvqk.weight`, `N.output.weight`, `N.output.bias`, `N.position_bias` (0), `N.time_bias` (0)",
        .examples = {R"({"inputs": ["sequence", "mask", "ids"], "num_heads": 2, "time_buckets": 3, "eps": 0.01})"},
        .expand = hstu},
       {.name = "take_last",
        .inputs = {"vectors", "mask"},
        .meaning = "The vector at the last real position, `[B, D]`, or zeros if there is none.",
        .examples = {R"({"inputs": ["sequence", "mask"]})"},
        .expand = take_last}}};
}

}  // namespace shardwright
