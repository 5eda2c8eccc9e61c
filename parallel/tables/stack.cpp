#include "parallel/tables/stack.h"

#include <algorithm>
#include <bit>

#include "parallel/blocks/kernel_calls.h"
#include "support/fail.h"

namespace shardwright {

void check_piece_limits(const LoweringContext& context, NodeId lookup, int64_t pieces, int64_t results) {
  const std::string& name = context.step.graph[lookup].scope;
  if (pieces > kMostPiecesOfASample) {
    fail(ErrorKind::NoFit, "", "with {}, a sample has {} ids, counted once for each column part, and the limit is {}",
         quote(name), format_count(pieces), format_count(kMostPiecesOfASample));
  }
  if (const int64_t total = product({std::max(pieces, results), context.local_batch()}); total > kMostPiecesOfADevice) {
    fail(ErrorKind::NoFit, "", "with {}, a device has {} ids or pooled rows in a step, and the limit is {}",
         quote(name), format_count(total), format_count(kMostPiecesOfADevice));
  }
}

Value split_column_parts(Value rows, int64_t parts) {
  const int64_t n = rows.size(0);
  const int64_t width = rows.size(1);
  const int64_t cell = ceil_div(width, parts);
  const int64_t wide = width % parts;
  if (wide == 0) return reshape(rows, {-1, cell});
  const Value narrow = reshape(slice(rows, 1, wide * cell, width), {n, parts - wide, cell - 1});
  return reshape(concatenate({reshape(slice(rows, 1, 0, wide * cell), {n, wide, cell}), pad(narrow, 2, cell, 0)}, 1),
                 {-1, cell});
}

Value join_column_parts(Value pieces, int64_t parts, int64_t width) {
  const int64_t cell = ceil_div(width, parts);
  const int64_t wide = width % parts;
  if (wide == 0) return pieces;
  const int64_t n = pieces.size(0);
  const Value padded = reshape(slice(pieces, 1, wide * cell, parts * cell), {n, parts - wide, cell});
  return concatenate({slice(pieces, 1, 0, wide * cell), reshape(slice(padded, 2, 0, cell - 1), {n, -1})}, 1);
}

Value with_whole_rows(Value pieces, int64_t parts) {
  const Value whole = reshape(pieces, {-1, parts * pieces.size(1)});
  return concatenate(
      {pieces, reshape(broadcast(whole, {whole.size(0), parts, whole.size(1)}, {0, 2}), {pieces.size(0), -1})}, 1);
}

Sizes stacking_key(const LoweringContext& context, const Node& lookup) {
  const auto& settings = lookup.get<attributes::Lookup>();
  Sizes key = {context.model.tables[settings.table].width(),
               context.plan.tables[settings.table].column_parts,
               static_cast<int64_t>(settings.pooling),
               static_cast<int64_t>(settings.combiner),
               settings.max_norm > 0 ? 1 : 0,
               settings.takes_filler ? 1 : 0,
               settings.touches ? 1 : 0};
  for (const NodeId operand : lookup.inputs)
    key.push_back(static_cast<int64_t>(context.step.graph[operand].type.dtype));
  if (settings.pooling == Pooling::Sequence) key.push_back(-context.step.graph[lookup.inputs[1]].type.dims.back().size);
  return key;
}

LookupStack::LookupStack(const LoweringContext& context, std::vector<NodeId> lookups, const ColumnsOf& columns_of,
                         Value real, bool learns_weights)
    : context_(context),
      builder_(*real.builder),
      lookups_(std::move(lookups)),
      width_(context.model.tables[settings(0).table].width()),
      column_parts_(context.plan.tables[settings(0).table].column_parts) {
  const Pooling pooling = settings(0).pooling;
  const auto within = [&](Value x, const std::function<int64_t(size_t)>& size) {
    const int64_t most = x.dtype() == DType::Int64 ? kInt64Max : kInt32Max;
    const Value not_negative = x >= 0;
    return not_negative & (x <= constant(x.dtype(), 1, [&](size_t member, int64_t, int64_t) {
                             return std::min(size(member) - 1, most);
                           }));
  };
  const auto places = [&](size_t member) { return settings(member).places; };

  const Value ids = ids_ = operand(1, columns_of);
  Value given = not_equal(ids, -1);
  if (!settings(0).takes_filler) given = real & given;
  Value usable =
      given & within(ids, [&](size_t member) { return context_.model.tables[settings(member).table].device_rows(); });
  std::optional<Value> weights;
  if (settings(0).weighted) {
    weights = as_column(operand(2, columns_of));
    given = given & not_equal(reshape(*weights, ids.shape()), 0);
  }
  std::optional<Value> place;
  if (pooling == Pooling::Fields) {
    place = operand(3, columns_of);
    usable = usable & within(*place, places);
  }
  counts_ = given & usable;
  out_of_range_ = count(given ^ counts_, {0, 1});
  if (pooling == Pooling::Sequence) {
    place = reshape(count_before(reshape(counts_, {-1, bag_length(context.step.graph, node(0))})), ids.shape());
    usable = usable & within(*place, places);
    counts_ = given & usable;
  }
  reads_ = learns_weights ? usable : counts_;
  if (learns_weights) idle_ = usable ^ counts_;
  find_segments(place);
  gains_.emplace(settings(0).combiner, segments_, as_column(reads_), weights);
  find_addresses(select(reads_, ids, 0));
}

Value LookupStack::operand(size_t index, const ColumnsOf& columns_of) const {
  Columns all;
  for (const NodeId lookup : lookups_) all.append(columns_of(lookup, index));
  return all.materialize();
}

Value LookupStack::constant(DType dtype, int64_t parts,
                            const std::function<int64_t(size_t, int64_t, int64_t)>& value) const {
  Sizes values;
  for (size_t member = 0; member < lookups_.size(); ++member) {
    const int64_t entries = ids_type(member).sample_elements();
    for (int64_t entry = 0; entry < entries; ++entry) {
      for (int64_t part = 0; part < parts; ++part) values.push_back(value(member, entry, part));
    }
  }
  return as_row(builder_.integers(std::move(values), dtype));
}

Value LookupStack::for_each_piece(Value per_entry) const {
  if (column_parts_ == 1) return per_entry;
  return reshape(broadcast(per_entry, {per_entry.size(0), per_entry.size(1), column_parts_}, {0, 1}),
                 {per_entry.size(0), -1});
}

Value LookupStack::per_piece(const std::function<int64_t(int64_t table)>& number) const {
  const Value row = constant(DType::Int32, column_parts_,
                             [&](size_t member, int64_t, int64_t) { return number(settings(member).table); });
  return flatten(broadcast(row, {counts_.size(0), row.size(1)}, {0, 1}));
}

Value LookupStack::only_touched(Value index) const {
  if (!settings(0).touches) return builder_.full(index.type(), kNoRow);
  return idle_ ? select(flatten(for_each_piece(*idle_)), kNoRow, index) : index;
}

/// `place` is each entry's position among the results of its bag, where that is known only at run time.
void LookupStack::find_segments(std::optional<Value> place) {
  Sizes first_result = {0};
  Sizes lengths;
  for (size_t member = 0; member < lookups_.size(); ++member) {
    first_result.push_back(first_result.back() + node(member).type.sample_elements() / width_);
    lengths.push_back(bag_length(context_.step.graph, node(member)));
  }
  const int64_t samples = counts_.size(0);
  segments_ = {.count = samples * first_result.back(), .sorted = !place};
  const auto bag_start = [&](size_t member, int64_t entry, int64_t) {
    return entry / lengths[member] * settings(member).places;
  };
  places_ = broadcast(constant(DType::Int32, 1, bag_start), counts_.shape(), {0, 1});
  if (place) places_ = places_ + convert(*place, DType::Int32);
  first_results_ = constant(DType::Int32, 1, [&](size_t member, int64_t entry, int64_t part) {
    return first_result[member] + bag_start(member, entry, part);
  });
  if (!place && std::count(lengths.begin(), lengths.end(), lengths[0]) == std::ssize(lengths)) return;

  const Value of_sample = builder_.iota({samples, 1}, 0) * first_result.back();
  Value ids = places_ + of_sample;
  ids = ids + constant(DType::Int32, 1, [&](size_t member, int64_t, int64_t) { return first_result[member]; });
  segments_.ids = flatten(place ? select(reads_, ids, kNoRow) : ids);
}

void LookupStack::find_addresses(Value ids) {
  // A table that spans all devices has an entry for each column part, and its row parts follow by the rule.
  // Any other has an entry for each cell.
  const int64_t devices = context_.devices();
  const auto placement = [&](size_t member) -> const Placement& {
    return context_.plan.tables[settings(member).table];
  };
  Sizes first_entry, entry_owner, entry_row;
  int64_t most_rows = 0;
  for (size_t member = 0; member < lookups_.size(); ++member) {
    const bool spans = placement(member).spans(devices);
    first_entry.push_back(std::ssize(entry_owner));
    for (int64_t cell = 0; cell < (spans ? column_parts_ : placement(member).cells()); ++cell) {
      entry_owner.push_back(placement(member).device_of(cell, devices));
      entry_row.push_back(context_.layout.tables[settings(member).table].first_rows[spans ? 0 : cell]);
    }
    most_rows = std::max(most_rows, context_.model.tables[settings(member).table].device_rows());
  }

  if (most_rows <= kInt32Max) ids = convert(ids, DType::Int32);
  const Value row_parts =
      constant(ids.dtype(), 1, [&](size_t member, int64_t, int64_t) { return placement(member).row_parts; });
  const Value quotient = ids / row_parts;
  const Value first_cell = for_each_piece(convert(ids - quotient * row_parts, DType::Int32) * column_parts_);
  const Value listed = constant(DType::Bool, column_parts_, [&](size_t member, int64_t, int64_t) {
    return placement(member).spans(devices) ? 0 : 1;
  });
  const Value first = constant(DType::Int32, column_parts_,
                               [&](size_t member, int64_t, int64_t part) { return first_entry[member] + part; });
  const Value entry = first + select(listed, first_cell, 0);
  const Value by_rule = select(listed, 0, first_cell);
  const Value owner = (gather(builder_.integers(entry_owner), entry) + by_rule) % devices;
  const Value within_cell = for_each_piece(convert(quotient, DType::Int32));
  const Value row = gather(builder_.integers(entry_row), entry) + within_cell;
  const Value reads = for_each_piece(reads_);
  addresses_ = {flatten(select(reads, owner, kNoRow)), flatten(select(reads, row, kNoRow))};
}

Value LookupStack::max_norms() const {
  const Value limits = constant(DType::Float32, 1, [&](size_t member, int64_t, int64_t) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(settings(member).max_norm));
  });
  return as_column(broadcast(limits, counts_.shape(), {0, 1}));
}

Value LookupStack::pool(Value source, Value index, bool keeps_rows) {
  const auto pieces = [&] {
    const Value read = gather(source, index);
    return select(as_column(index < kNoRow), read, 0);
  };
  if (!keeps_rows && !settings(0).quantization && column_parts_ == 1) {
    const std::optional<Value>& gains = gains_->values();
    const auto zeros = [&] { return builder_.zeros({segments_.count, width_}); };
    const auto portable = [&]() -> Values {
      if (!segments_.ids) return {segments_.reduce(gains ? pieces() * *gains : pieces(), Reduction::Sum)};
      return {
          Transfer{index, *segments_.ids, gains, segments_.sorted}.add(source, zeros(), context_.chip().block_bytes())};
    };
    const auto with_kernel = [&]() -> Values {
      const Value to = segments_.listed(builder_, index.size(0));
      return {call_add_rows(zeros(), {source}, index, to, gains).total};
    };
    return reshape(builder_.with_shortcut(portable, with_kernel)[0], {counts_.size(0), -1});
  }
  return pool_pieces(pieces());
}

Value LookupStack::pool_pieces(Value pieces) {
  Value rows = join_column_parts(reshape(pieces, {counts_.type().elements(), -1}), column_parts_, width_);
  rows = quantize(rows, settings(0).quantization);
  if (settings(0).quantization) rows = select(as_column(reads_), rows, 0);
  PoolingOperands operands{settings(0).combiner == Combiner::Max, segments_, rows, as_column(counts_),
                           gains_->values()};
  if (settings(0).max_norm > 0) operands.max_norm = max_norms();
  if (idle_) operands.idle = as_column(*idle_);
  return reshape(pooled_.emplace(operands).result(), {counts_.size(0), -1});
}

Value LookupStack::add_gradients(Value cotangent, Value total, Value index) const {
  const Value results = reshape(cotangent, {-1, width_});
  if (pooled_) return scatter_add(total, index, split_column_parts(pooled_->row_gradients(results), column_parts_));
  const std::optional<Value>& gains = gains_->values();
  const int64_t n = index.size(0);
  const auto portable = [&]() -> Values {
    if (!segments_.ids && n == segments_.count) return {scatter_add(total, index, gains ? results * *gains : results)};
    return {Transfer{segments_.listed(builder_, n), index, gains}.add(results, total, context_.chip().block_bytes())};
  };
  const auto with_kernel = [&]() -> Values {
    return {call_add_rows(total, {results}, segments_.listed(builder_, n), index, gains).total};
  };
  return builder_.with_shortcut(portable, with_kernel)[0];
}

Value LookupStack::piece_targets() const {
  const Value results = as_column(segments_.listed(builder_, counts_.type().elements())) * column_parts_;
  return flatten(results + builder_.iota({1, column_parts_}, 1));
}

RowGradients LookupStack::piece_gradients(Value cotangent) const {
  const Value results = reshape(cotangent, {-1, width_});
  if (settings(0).combiner == Combiner::Max || settings(0).max_norm > 0) {
    return {.index = builder_.iota(addresses_.row.shape(), 0),
            .gradients = split_column_parts(pooled_->row_gradients(results), column_parts_)};
  }
  return {.index = piece_targets(),
          .gains = has_gains() ? std::optional(piece_gains()) : std::nullopt,
          .gradients = split_column_parts(results, column_parts_)};
}

Value LookupStack::gradient_magnitude(Value cotangent) const {
  const auto with_kernel = [&] {
    const Values operands = {reshape(cotangent, {-1, width_}), segments_.listed(builder_, counts_.type().elements()),
                             counts_, given_or_absent(builder_, gains_->values())};
    return Values{builder_.emit(Opcode::Kernel, operands, {{DType::Float32, {}}, {DType::Float32, {segments_.count}}},
                                details::Kernel{kernel_names::kMagnitude})[0]};
  };
  return builder_.with_shortcut([&] { return Values{portable_magnitude(cotangent)}; }, with_kernel)[0];
}

Value LookupStack::portable_magnitude(Value cotangent) const {
  const Value norms = row_magnitudes(reshape(cotangent, {-1, width_}));
  // Where the places are not data, whole columns are gathered, and not one number for each entry.
  const bool by_columns = segments_.ids && segments_.sorted;
  const Value columns = by_columns ? flatten(first_results_) : Value();
  const Value each = by_columns ? as_column(gather(reshape(norms, {counts_.size(0), -1}), columns, 1))
                                : segments_.spread(norms, counts_.type().elements());
  const std::optional<Value>& gains = gains_->values();
  const Value scaled = gains ? each * abs(*gains) : each;
  return sum(select(as_column(counts_), scaled, 0), {0, 1});
}

}  // namespace shardwright
