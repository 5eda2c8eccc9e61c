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

/// Which of the ids are the node's `padding_idx`, if it has one.
std::optional<Expr> find_padding(const LayerContext& context) {
  const std::optional<Field> field = context.node.optional("padding_idx");
  if (!field) return std::nullopt;
  attributes::Lookup unused;
  const int64_t rows = context.table(unused).dims()[0].size, given = field->integer(-rows, rows - 1);
  const int64_t row = given < 0 ? given + rows : given;
  return equal(context.inputs[0],
               scalar(context.graph, static_cast<double>(row), row > kInt32Max ? DType::Int64 : DType::Int32));
}

/// The node's inputs, with a weight of 0 for each entry that `is_padding`. The ids stay as they are, so the host can
/// still read them, to check them or to fetch their rows from its memory.
std::vector<Expr> without_padding(const LayerContext& context, std::optional<Expr> is_padding) {
  if (!is_padding) return context.inputs;
  const Expr ids = context.inputs[0], counts = logical_not(*is_padding);
  if (context.inputs.size() == 1) return {ids, cast(counts, DType::Float32)};
  if (context.inputs[1].dims() != ids.dims()) return context.inputs;  // The lookup refuses them.
  return {ids, where(counts, to_float(context.inputs[1]))};
}

Expr look_up(const LayerContext& context, std::vector<Expr> operands, attributes::Lookup lookup) {
  const Expr table = context.table(lookup);
  if (context.batch && !context.inputs[0].type().has_batch_first()) {
    bad_input("", "the ids have the shape {}; give them the shape [\"batch\", ..., L], where L may be 1",
              to_string(context.inputs[0].dims()));
  }
  lookup.weighted = operands.size() > 1;
  // As the devices have it, or a quantized row whose norm is just that would be clipped in the reference alone.
  if (const auto max_norm = context.node.optional("max_norm"))
    lookup.max_norm = static_cast<float>(max_norm->positive_number());

  if (lookup.weighted) operands[1] = to_float(operands[1]);
  operands.insert(operands.begin(), table);
  return make_node(Op::Lookup, operands, lookup);
}

/// The padding row, without a gradient, in a shape that broadcasts to the result of an `embedding`. Each sample's ids
/// are one bag, in which only the last padding entry has a weight, so the row is read once for each sample.
Expr padding_row(const LayerContext& context, Expr is_padding) {
  const Expr ids = context.inputs[0];
  const Dim first = ids.type().has_batch_first() ? ids.dims()[0] : Dim{};
  const Dims bags = {first, {ids.type().elements() / first.size}};
  const Expr weights = cast(last_that_holds(reshape(is_padding, bags)), DType::Float32);
  const Expr row = look_up(context, {reshape(ids, bags), weights}, {.pooling = Pooling::Bag, .touches = false});
  Dims dims(ids.rank());
  if (!dims.empty()) dims[0] = first;
  dims.push_back(row.dims().back());
  return reshape(unary(Op::StopGradient, row), dims);
}

Expr embedding(const LayerContext& context) {
  const std::optional<Expr> is_padding = find_padding(context);
  if (const auto length = context.node.optional("max_length")) {
    if (is_padding) length->refuse(R"(it drops padding, and "padding_idx" reads a row for it; leave one of them out)");
    return look_up(context, context.inputs,
                   {.pooling = Pooling::Sequence, .places = length->integer(1, kLargestWidth)});
  }
  const Expr rows = look_up(context, without_padding(context, is_padding), {.pooling = Pooling::None});
  if (!is_padding) return rows;
  const int64_t last = is_padding->rank();
  Expr row = padding_row(context, *is_padding);
  if (context.inputs.size() > 1) row = row * expand(context.inputs[1], last);
  return select(expand(*is_padding, last), row, rows);
}

Expr embedding_bag(const LayerContext& context) {
  const Combiner combiner = read_combiner(context.node);
  return look_up(context, without_padding(context, find_padding(context)),
                 {.pooling = Pooling::Bag, .combiner = combiner});
}

Expr multi_field_embedding(const LayerContext& context) {
  return look_up(context, context.inputs,
                 {.pooling = Pooling::Fields,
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
  const std::string row = schemas::integer(-kMostElements, kMostElements);
  return {
      "Lookups",
      "[The model format](models.md#lookups) has the combiners, padding, and ids that are out of range.",
      {{.name = "embedding",
        .inputs = {"ids", "[weights]"},
        .meaning = "The rows, not pooled: the shape of the ids, and then `[dim]`.",
        .attributes = {table,
                       {"max_length", schemas::integer(1),
                        "Keeps that many real entries of the last axis, and fills up with zeros."},
                       max_norm,
                       {"padding_idx", row,
                        "As in `nn.Embedding`: this row is read like any other, but gets no gradient from this node, "
                        "and a lazy update leaves it alone. A negative one counts from the end."}},
        .examples = {R"({"inputs": ["ids"], "table": "items"})",
                     R"({"inputs": ["ids", "weights"], "table": "items", "max_length": 3})"},
        .expand = embedding},
       {.name = "embedding_bag",
        .inputs = {"ids", "[weights]"},
        .meaning = "The rows, pooled over the last axis of the ids.",
        .attributes = {table,
                       combiner,
                       max_norm,
                       {"padding_idx", row,
                        "As in `nn.EmbeddingBag`: this id is padding, as -1 is. A negative one counts from the end."}},
        .examples = {R"({"inputs": ["ids", "weights"], "table": "items", "combiner": "mean"})",
                     R"({"inputs": ["ids"], "table": "items", "combiner": "mean", "padding_idx": 0})"},
        .expand = embedding_bag},
       {.name = "multi_field_embedding",
        .inputs = {"ids", "weights", "field ids"},
        .meaning = "Each entry is pooled into the field that its field id names.",
        .attributes = {table, required({"fields", schemas::integer(1), "The number of fields."}), combiner, max_norm},
        .examples = {R"({"inputs": ["ids", "weights", "fields"], "table": "items", "fields": 2, "combiner": "max"})"},
        .expand = multi_field_embedding}}};
}

}  // namespace shardwright
