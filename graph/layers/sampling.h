// Drawing rows of a table. A draw depends on the seed, the node's name, the step and its place alone.
#pragma once

#include "graph/layers/layer.h"

namespace shardwright {

/// A node's table, as a list of items.
class ItemTable {
 public:
  /// The node needs the table to have at least `least_rows`.
  ItemTable(const LayerContext& context, const std::function<int64_t(int64_t rows)>& least_rows);

  int64_t rows() const { return table_.dims()[0].size; }
  int64_t width() const { return table_.dims()[1].size; }
  // Scalars: the first live row, and the one after the last.
  Expr first() const { return reshape(slice(live_, 0, 0, 1), {}); }
  Expr stop() const { return reshape(slice(live_, 0, 1, 2), {}); }
  Expr is_live(Expr ids) const;

  Expr look_up(Expr ids) const;
  /// For a vector of ids that all samples share. Each device looks up a part of them.
  Expr look_up_shared(Expr ids) const;
  /// One of the primitives of graph/ops/scans.cpp, with its operands from the queries on.
  Expr scan(Op op, std::vector<Expr> operands, int64_t k = 0) const;

 private:
  const LayerContext& context_;
  attributes::Lookup lookup_;
  Expr table_;
  Expr live_;
};

/// For each of the int32 `limits`, a number from 0 to below it. A node gives each of its draws another `stream`.
Expr random_below(const LayerContext& context, Expr limits, int stream);

/// A distribution over a table's live rows.
struct Sampler {
  /// Ids, of which those that are not live must be dropped.
  std::function<Expr(const Dims&)> draw;
  /// Up to a constant, for live ids. It is absent where all are as likely.
  std::function<Expr(Expr ids)> log_chance = {};
};

Attribute frequencies_attribute();
/// As that attribute has it.
Sampler read_sampler(const LayerContext& context, const ItemTable& items);

}  // namespace shardwright
