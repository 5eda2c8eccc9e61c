// Ops that look rows up in a table.
#include <cmath>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

const Choices<Combiner>& combiners() {
  static const Choices<Combiner> kCombiners = {
      {"sum", Combiner::Sum}, {"mean", Combiner::Mean}, {"sqrtn", Combiner::Sqrtn}, {"max", Combiner::Max}};
  return kCombiners;
}

Combiner read_combiner(const Field& node) {
  if (!node.optional("combiner")) {
    bad_input("", "the key \"combiner\" is missing, and has no default because frameworks disagree; choose {}",
              list_words(words_of(combiners())));
  }
  return node.required("combiner").choice(combiners());
}

Expr look_up(const LayerContext& context, attributes::Lookup lookup) {
  const Expr table = context.table(lookup);
  if (context.batch && !context.inputs[0].type().has_batch_first()) {
    bad_input("", "the ids have the shape {}; give them the shape [\"batch\", ..., L], where L may be 1",
              to_string(context.inputs[0].dims()));
  }
  lookup.weighted = context.inputs.size() > 1;
  // As the devices have it, or a quantized row whose norm is just that would be clipped in the reference alone.
  if (const auto max_norm = context.node.optional("max_norm"))
    lookup.max_norm = static_cast<float>(max_norm->positive_number());

  std::vector<Expr> operands = context.inputs;
  if (lookup.weighted) operands[1] = to_float(operands[1]);
  operands.insert(operands.begin(), table);
  return make_node(Op::Lookup, operands, lookup);
}

Expr embedding(const LayerContext& context) {
  const auto length = context.node.optional("max_length");
  if (!length) return look_up(context, {.pooling = Pooling::None});
  return look_up(context, {.pooling = Pooling::Sequence, .places = length->integer(1, kLargestWidth)});
}

Expr embedding_bag(const LayerContext& context) {
  return look_up(context, {.pooling = Pooling::Bag, .combiner = read_combiner(context.node)});
}

Expr multi_field_embedding(const LayerContext& context) {
  return look_up(context, {.pooling = Pooling::Fields,
                           .combiner = read_combiner(context.node),
                           .places = context["fields"].integer(1, kLargestWidth)});
}

}  // namespace

std::optional<Quantization> read_quantization(const Field& table) {
  const std::optional<Field> field = table.optional("quantization");
  if (!field) return std::nullopt;
  field->allow_keys({"buckets", "lower", "upper"});
  const Quantization levels{field->required("buckets").integer(2, kLargestWidth),
                            static_cast<float>(field->required("lower").number()),
                            static_cast<float>(field->required("upper").number())};
  if (!(levels.spacing() > 0 && std::isnormal(levels.spacing())))
    field->required("upper").refuse("it must be above lower, by from 1e-30 to 3e38");
  return levels;
}

LayerFamily embedding_layers() {
  const Attribute table = required({"table", schemas::kText, "The table to look rows up in."});
  const Attribute max_norm = {"max_norm", schemas::kPositive, "Scales each looked-up row down to at most this norm."};
  const Attribute combiner = required({"combiner", schemas::words(words_of(combiners())), "How rows are pooled."});
  return {
      "Lookups",
      "[The model format](models.md#lookups) has the combiners, padding, and ids that are out of range.",
      {{.name = "embedding",
        .inputs = {"ids", "[weights]"},
        .meaning = "The rows, not pooled: the shape of the ids, and then `[dim]`.",
        .attributes = {table,
                       {"max_length", schemas::integer(1),
                        "Keeps that many real entries of the last axis, and fills up with zeros."},
                       max_norm},
        .examples = {R"({"inputs": ["ids"], "table": "items"})",
                     R"({"inputs": ["ids", "weights"], "table": "items", "max_length": 3})"},
        .expand = embedding},
       {.name = "embedding_bag",
        .inputs = {"ids", "[weights]"},
        .meaning = "The rows, pooled over the last axis of the ids.",
        .attributes = {table, combiner, max_norm},
        .examples = {R"({"inputs": ["ids", "weights"], "table": "items", "combiner": "mean"})"},
        .expand = embedding_bag},
       {.name = "multi_field_embedding",
        .inputs = {"ids", "weights", "field ids"},
        .meaning = "Each entry is pooled into the field that its field id names.",
        .attributes = {table, required({"fields", schemas::integer(1), "The number of fields."}), combiner, max_norm},
        .examples = {R"({"inputs": ["ids", "weights", "fields"], "table": "items", "fields": 2, "combiner": "max"})"},
        .expand = multi_field_embedding}}};
}

}  // namespace shardwright
