// Ops that look rows up in a table.

#include "graph/layers/layer.h"

namespace shardwright {
namespace {

Combiner read_combiner(const Field& node) {
  const Choices<Combiner> combiners = {
      {"sum", Combiner::Sum}, {"mean", Combiner::Mean}, {"sqrtn", Combiner::Sqrtn}, {"max", Combiner::Max}};
  if (!node.optional("combiner")) {
    bad_input("", "the key \"combiner\" is missing, and has no default because frameworks disagree; choose {}",
              list_words(words_of(combiners)));
  }
  return node.required("combiner").choice(combiners);
}

Expr look_up(const LayerContext& context, attributes::Lookup lookup) {
  const auto [table, number] = context.table(context.node.required("table"));
  lookup.table = number;
  lookup.weighted = context.inputs.size() > 1;
  if (const auto max_norm = context.node.optional("max_norm")) lookup.max_norm = max_norm->positive_number();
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
                           .places = context.node.required("fields").integer(1, kLargestWidth)});
}

}  // namespace

std::vector<Layer> embedding_layers() {
  return {
      {"embedding", 1, 2, {"table", "max_length", "max_norm"}, {}, embedding},
      {"embedding_bag", 1, 2, {"table", "combiner", "max_norm"}, {}, embedding_bag},
      {"multi_field_embedding", 3, 3, {"table", "fields", "combiner", "max_norm"}, {}, multi_field_embedding},
  };
}

}  // namespace shardwright
