// Ops that have no inputs.
#include <cmath>

#include "graph/analysis/conversions.h"
#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Sizes read_shape(const Field& field) {
  Sizes shape = field.integers(1, kLargestWidth);
  if (std::ssize(shape) > kMostAxes) field.refuse(fmt::format("a tensor has at most {} axes", kMostAxes));
  return shape;
}

Expr parameter(const LayerContext& context) {
  const Sizes shape = read_shape(context["shape"]);
  return context.parameter({"", shape, Initializer::by_fan_in(shape.empty() ? 1 : shape[0])});
}

double read_element(Graph& graph, const Field& field, DType dtype) {
  if (dtype == DType::Bool) return field.boolean() ? 1 : 0;
  if (dtype == DType::Float32) {
    if (field.is_text()) return field.one_of({"inf", "-inf"}) == 0 ? INFINITY : -INFINITY;
    const double value = field.number();
    if (field.is_integer() && !holds_exactly(value, DType::Float32)) {
      graph.doubt(fmt::format(
          R"(float32 would round the integer {:.0f}; set "dtype" to "int64", or write it with a point)", value));
    }
    // A whole number keeps its digits, for the integers that it may meet.
    return value == std::trunc(value) ? value : static_cast<float>(value);
  }
  return static_cast<double>(dtype == DType::Int32 ? field.integer(-kInt32Max - 1, kInt32Max)
                                                   : field.integer(-kExactInteger, kExactInteger));
}

void read_elements(Graph& graph, const Field& field, int64_t axis, attributes::Literal& literal) {
  if (axis == literal.type.rank()) {
    literal.values.push_back(read_element(graph, field, literal.type.dtype));
    return;
  }
  const std::vector<Field> items = field.items();
  if (std::ssize(items) != literal.type.dims[axis].size)
    field.refuse(fmt::format("the first list at this depth has {}, so give it as many",
                             counted(literal.type.dims[axis].size, "item")));
  for (const Field& item : items) read_elements(graph, item, axis + 1, literal);
}

Expr constant(const LayerContext& context) {
  attributes::Literal literal{{context["dtype"].choice(dtypes())}};
  for (Field first = context["value"]; first.is_list();) {
    const std::vector<Field> items = first.items();
    literal.type.dims.push_back({std::ssize(items)});
    if (items.empty()) break;
    first = items[0];
  }
  read_elements(context.graph, context["value"], 0, literal);
  if (literal.type.rank() == 0) return scalar(context.graph, literal.values[0], literal.type.dtype);
  return {&context.graph, context.graph.add(Op::Literal, {}, std::move(literal))};
}

Dim batch_of_model(const LayerContext& context, std::string_view instead) {
  if (!context.batch) bad_input("", "eager tensors have no batch; use {}", instead);
  return *context.batch;
}

Expr sample_numbers(const LayerContext& context) {
  return iota(context.graph, batch_of_model(context, "a tensor of 0, 1, 2, ..."));
}

Expr sample_count(const LayerContext& context) {
  batch_of_model(context, "the size of their first axis");
  return {&context.graph, context.graph.add(Op::SampleCount, {})};
}

Expr random_layer(const LayerContext& context) {
  const Dims dims = read_dims(context["shape"], context.batch);
  const bool is_normal = context["distribution"].one_of({"uniform", "normal"}) == 1;
  const Expr uniform = context.noise(dims);
  if (!is_normal) return uniform;
  auto normal = uniform.get<attributes::Random>();
  normal.distribution = {.center = 0, .scale = 1, .mass = 1};
  return make_node(Op::Random, {uniform.input(0)}, normal);
}

}  // namespace

LayerFamily source_layers() {
  return {
      "Parameters and constants",
      "A number may also stand in any node's `inputs`: 2 is an int32 scalar, and 2.0 a float.",
      {{.name = "parameter",
        .meaning = "A dense tensor that is learned. It starts uniform within ±1/√(its first size).",
        .attributes = {sizing(
            required({"shape", schemas::list(schemas::integer(1), 0, kMostAxes), "Its sizes; `[]` for a scalar."}))},
        .parameters = "`N`",
        .examples = {R"({"shape": [2, 2, 4]})", R"({"shape": []})"},
        .expand = parameter},
       {.name = "constant",
        .meaning = "A fixed tensor.",
        .attributes = {required({"value", R"({"$ref": "#/$defs/elements"})",
                                 R"(An element, or nested lists of them. A float may be `"inf"` or `"-inf"`.)"}),
                       {"dtype", schemas::words(words_of(dtypes())),
                        "The type of its elements, which must hold those that are written as integers.",
                        R"("float32")"}},
        .examples = {R"({"value": [[1, 2], [3, 4.5]]})"},
        .expand = constant},
       {.name = "random",
        .meaning = "Noise, drawn anew in each step. It depends on the seed, the node's name, the step and the index "
                   "alone, so never on the plan. A prediction draws as the first step does.",
        .attributes = {required({"shape", schemas::dims(), R"(Sizes and `"batch"`.)"}),
                       {"distribution", schemas::words({"uniform", "normal"}),
                        "Uniform on (0, 1), or normal with a mean of 0 and a variance of 1.", R"("uniform")"}},
        .examples = {R"({"shape": ["batch", 3]})", R"({"shape": [2, 4], "distribution": "normal"})"},
        .expand = random_layer},
       {.name = "sample_numbers",
        .meaning = "Each sample's place in the global batch, from 0. These are the labels where the other samples "
                   "of a batch are the negatives. Only a model has it.",
        .examples = {"{}"},
        .expand = sample_numbers},
       {.name = "sample_count",
        .meaning = "The number of real samples in the global batch, which is lower in a last, partial one. Only a "
                   "model has it.",
        .examples = {"{}"},
        .expand = sample_count}}};
}

}  // namespace shardwright
