#include "parallel/dense/unsharded.h"

#include <map>

#include "graph/ops/primitive.h"
#include "graph/ops/scans.h"
#include "parallel/blocks/pooling.h"
#include "parallel/blocks/scanning.h"
#include "parallel/blocks/sorting.h"
#include "parallel/dense/primitives.h"

namespace shardwright {
namespace {

struct SparseRows {
  Value ids;
  Value rows;
};

/// A lookup in a table that is one plain array. It reads the rows that it needs, and no others.
class WholeLookup {
 public:
  WholeLookup(const Node& node, const Values& in) : width_(in[0].size(1)), ids_shape_(in[1].shape()) {
    const auto& lookup = node.get<attributes::Lookup>();
    const auto within = [](Value x, int64_t size) {
      const Value not_negative = x >= 0;
      return not_negative & (x <= size - 1);
    };
    const Value ids = as_column(in[1]);
    const int64_t length = lookup.pooling == Pooling::None ? 1 : ids_shape_.back();
    const std::optional<Value> weights = lookup.weighted ? std::optional(as_column(in[2])) : std::nullopt;
    Value given = not_equal(ids, -1);
    if (weights) given = given & not_equal(*weights, 0);

    // An entry whose weight is 0 does not count, but that weight's gradient needs its row.
    Value reads = within(ids, in[0].size(0));
    std::optional<Value> place;
    if (lookup.pooling == Pooling::Fields) reads = reads & within(*(place = as_column(in[3])), lookup.places);
    Value counts = given & reads;
    out_of_range_ = count(given ^ counts, {0, 1});
    if (lookup.pooling == Pooling::Sequence) {
      place = as_column(count_before(reshape(counts, {-1, length})));
      reads = reads & within(*place, lookup.places);
      counts = given & reads;
    }

    Segments segments{.count = ids.size(0) / length * lookup.places};
    if (place) {
      const Value first = ids.builder->iota(ids.shape(), 0) / length * lookup.places;
      segments.ids = flatten(select(reads, first + convert(*place, DType::Int32), kNoRow));
    }
    ids_ = flatten(select(counts, convert(ids, DType::Int32), -1));
    if (!lookup.touches) ids_ = ids.builder->full(ids_.type(), -1);
    gains_.emplace(lookup.combiner, segments, reads, weights);
    const Value rows = gather(in[0], flatten(convert(ids, DType::Int32)));
    PoolingOperands operands{lookup.combiner == Combiner::Max, segments,
                             select(reads, quantize(rows, lookup.quantization), 0), counts, gains_->values()};
    if (lookup.max_norm > 0) operands.max_norm = ids.builder->full({DType::Float32, ids.shape()}, lookup.max_norm);
    if (weights) operands.idle = reads ^ counts;
    result_ = reshape(pooled_.emplace(operands).result(), node.type.shape());
  }

  Value result() const { return result_; }
  Value out_of_range() const { return out_of_range_; }

  SparseRows table_gradient(Value cotangent) const {
    const Value rows = pooled_->row_gradients(reshape(cotangent, {-1, width_}));
    return {ids_, select(as_column(ids_ >= 0), rows, 0)};
  }
  Value weight_gradient(Value cotangent) const {
    return reshape(gains_->weight_gradients(pooled_->gain_gradients(reshape(cotangent, {-1, width_}))), ids_shape_);
  }

 private:
  int64_t width_;
  Sizes ids_shape_;
  Value ids_;  ///< Flat, and -1 for an entry that does not count.
  Value out_of_range_;
  Value result_;
  std::optional<Gains> gains_;
  std::optional<Pooled> pooled_;
};

class WholeLowering {
 public:
  WholeLowering(Builder& builder, const Graph& graph) : builder_(builder), graph_(graph), values_(graph) {}

  void bind(NodeId id, Value value) { values_[id] = value; }

  UnshardedResults lower(const std::vector<NodeId>& results) && {
    for (const NodeId id : graph_.needed_for(results)) {
      if (graph_[id].type.sparse) {
        sparse_[id] = lower_sparse(graph_[id]);
      } else if (values_[id].builder == nullptr) {
        values_[id] = lower_dense(id);
      }
    }
    return {values_of(results), out_of_range_};
  }

 private:
  Values values_of(const std::vector<NodeId>& ids) const {
    return collect(ids, [&](NodeId id) { return values_[id]; });
  }

  Value lower_scan(NodeId id) {
    const Node& node = graph_[id];
    const Values in = values_of(node.inputs);
    const int64_t rows = in[ScanTable].size(0);
    if (node.op == Op::LiveRows) return builder_.integers({0, rows});
    const Value zero = builder_.scalar(DType::Int32, 0),
                stop = builder_.scalar(DType::Int32, static_cast<double>(rows));
    const auto read = [table = in[ScanTable], levels = node.get<attributes::Scan>().quantization](Value numbers) {
      return quantize(gather(table, numbers), levels);
    };
    const Value real = builder_.full({DType::Bool, {in[ScanQueries].type().elements() / in[ScanTable].size(1)}}, 1);
    const std::vector<ScannedCell> cells = {{zero, stop, rows, zero, 1, zero, read}};
    const Scan& scan = scans_.try_emplace(id, node, in, real, cells, Sizes{}, Precision::Float32).first->second;
    return reshape(scan.result(), node.type.shape());
  }

  SparseRows lower_scan_gradient(const Node& node) {
    Scan& scan = scans_.at(node.inputs[0]);
    scan.take_cotangent(values_[node.inputs[1]]);
    const ScannedCell& cell = scan.cells()[0];
    const int64_t size = rows_of_a_block(builder_.dialect(), cell.most_rows), width = node.type.dims[1].size;
    const auto on_block = [&](RowBlock block, const Values& now) {
      block.rows = cell.read(block.numbers);
      return Values{dynamic_update(now[0], block.start, scan.add_gradient(builder_.zeros({size, width}), block))};
    };
    const Value rows =
        cell.for_each_block(size, {builder_.zeros({round_up(cell.most_rows, size), width})}, on_block)[0];
    return {builder_.iota({cell.most_rows}, 0), slice(rows, 0, 0, cell.most_rows)};
  }

  SparseRows lower_sparse(const Node& node) {
    if (node.op == Op::LogSumGradient) return lower_scan_gradient(node);
    if (node.op == Op::LookupGradient) return lookups_.at(node.inputs[0]).table_gradient(values_[node.inputs[1]]);
    Values ids, rows;
    for (const NodeId part : node.inputs) {
      ids.push_back(sparse_.at(part).ids);
      rows.push_back(sparse_.at(part).rows);
    }
    const Value all_ids = concatenate(ids, 0);
    return {all_ids, concatenate(rows, 0)};
  }

  Value lower_dense(NodeId id) {
    const Node& node = graph_[id];
    if (family_of(node.op) == OpFamily::Scan) return lower_scan(id);
    if (node.op == Op::RowIds) return sparse_.at(node.inputs[0]).ids;
    if (node.op == Op::RowValues) return sparse_.at(node.inputs[0]).rows;
    if (node.op == Op::LookupWeightGradient)
      return lookups_.at(node.inputs[0]).weight_gradient(values_[node.inputs[1]]);
    if (node.op == Op::Lookup) {
      const WholeLookup& lookup = lookups_.try_emplace(id, node, values_of(node.inputs)).first->second;
      out_of_range_ = out_of_range_ ? *out_of_range_ + lookup.out_of_range() : lookup.out_of_range();
      return lookup.result();
    }
    const Sizes shape = node.type.shape();
    return lower_primitive({builder_, shape, [&](int64_t axis) { return builder_.iota(shape, axis); }}, node,
                           values_of(node.inputs));
  }

  Builder& builder_;
  const Graph& graph_;
  NodeMap<Value> values_;
  std::map<NodeId, SparseRows> sparse_;
  std::map<NodeId, WholeLookup> lookups_;
  std::map<NodeId, Scan> scans_;
  std::optional<Value> out_of_range_;
};

}  // namespace

UnshardedResults lower_unsharded(Builder& builder, const Graph& graph,
                                 const std::vector<std::pair<NodeId, Value>>& arguments,
                                 const std::vector<NodeId>& results) {
  WholeLowering lowering(builder, graph);
  for (const auto& [id, value] : arguments) lowering.bind(id, value);
  return std::move(lowering).lower(results);
}

}  // namespace shardwright
