#include <cmath>

#include "onnx_writer/primitives.h"
#include "support/fail.h"

namespace shardwright::onnx {
namespace {

/// Adds the rows `x` of [..., L, width] into [..., count, width], or takes their maximum. `places` has the dimensions
/// [..., L], and the place `count` drops a row.
Value scatter_rows(const Shapes& shapes, Value x, int64_t width, Value places, Dims dims, int64_t count, bool max) {
  dims.push_back({width});
  const Value indices = shapes.expand(unsqueeze(places, -1), dims);
  dims[dims.size() - 2] = {count + 1};
  const Value start = shapes.full(Element::Float, dims, max ? -INFINITY : 0);
  const Settings settings = {{"axis", int64_t{-2}}, {"reduction", std::string(max ? "max" : "add")}};
  return slice(call("ScatterElements", {start, indices, x}, settings), -2, 0, count);
}

/// For each entry, its place in the result of a lookup of fields or of a sequence, or else the number of places.
Value places_of_entries(const Site& site, Value counts) {
  const auto& lookup = site.node.get<attributes::Lookup>();
  if (lookup.pooling == Pooling::Sequence) {
    const Value last_axis = site.shapes.builder().scalar(Element::Int64, -1);
    const Value before = call("CumSum", {cast(counts, Element::Int64), last_axis}, {{"exclusive", int64_t{1}}});
    return where(counts, minimum(before, lookup.places), lookup.places);
  }
  const Value fields = cast(site.operands[3], Element::Int64);
  const std::string fault =
      fmt::format("a field id is out of range: {} has {}", quote(site.node.scope), counted(lookup.places, "field"));
  return unless(counts & ((fields < 0) | (fields >= lookup.places)), fault, where(counts, fields, lookup.places));
}

}  // namespace

Value look_up(const Site& site, const StoredTable& table) {
  const auto& lookup = site.node.get<attributes::Lookup>();
  const Dims& dims = site.dims_of(1);
  const int64_t width = site.node.type.dims.back().size;
  const Value ids = lookup.weighted ? where(equal(site.operands[2], 0), -1, site.operands[1]) : site.operands[1];
  const Value counts = !equal(ids, -1);
  const Value gains =
      unsqueeze(lookup.weighted ? where(counts, site.operands[2], 0) : cast(counts, Element::Float), -1);

  Value rows = quantized(table.read(ids), lookup.quantization);
  if (lookup.max_norm > 0)
    rows = rows * (lookup.max_norm / maximum(reduce("ReduceL2", rows, {-1}, true), lookup.max_norm));
  if (lookup.weighted || lookup.quantization) rows = rows * gains;
  if (lookup.pooling == Pooling::None) return rows;
  if (lookup.pooling == Pooling::Bag && dims.back().size == 1 && (!lookup.weighted || lookup.combiner == Combiner::Sum))
    return site.shapes.reshape(rows, site.node.type.dims);

  const auto pool = [&](Value x, int64_t columns, bool max = false) {
    if (lookup.pooling == Pooling::Bag) return reduce(max ? "ReduceMax" : "ReduceSum", x, {-2});
    return scatter_rows(site.shapes, x, columns, places_of_entries(site, counts), dims, lookup.places, max);
  };
  if (lookup.combiner == Combiner::Sum) return pool(rows, width);
  // It is 0 for an empty bag, and NaN if a weight is.
  const Value total =
      lookup.combiner == Combiner::Sqrtn ? call("Sqrt", {pool(gains * gains, 1)}) : pool(call("Abs", {gains}), 1);
  if (lookup.combiner != Combiner::Max) return pool(rows, width) / where(equal(total, 0), 1, total);
  return where(total > 0, pool(rows + unsqueeze(where(counts, 0, -INFINITY), -1), width, true), total);
}

Value put(const Site& site) {
  const auto& indexed = site.node.get<attributes::Indexed>();
  ensure(indexed.axis == 0 && site.node.type.rank() == 2, "a prediction puts something else than rows");
  const Dim entries{product(collect(site.dims_of(1), &Dim::size))}, width = site.node.type.dims[1];
  const Value places = site.shapes.reshape(cast(site.operands[1], Element::Int64), {entries});
  return scatter_rows(site.shapes, site.shapes.reshape(site.operands[0], {entries, width}), width.size,
                      where((places >= 0) & (places < indexed.size), places, indexed.size), {entries}, indexed.size,
                      false);
}

}  // namespace shardwright::onnx
