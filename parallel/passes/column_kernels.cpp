#include <algorithm>
#include <optional>
#include <set>

#include "parallel/blocks/kernel_calls.h"
#include "parallel/passes/dense_kernels.h"
#include "parallel/passes/rewriter.h"

namespace shardwright {
namespace {

/// A map has an entry for each element of a sample.
constexpr int64_t kMostMappedColumns = 1 << 16;
constexpr int kMostMappedSteps = 8;

/// Where an element of a sample comes from.
struct ColumnOrigin {
  static constexpr ValueId kZero = -1;

  ValueId source = kZero;
  int64_t column = 0;
};
using ColumnMap = std::vector<ColumnOrigin>;

int64_t sample_elements(const ArrayType& type) { return type.elements() / type.shape[0]; }

class ColumnRewriter {
 public:
  explicit ColumnRewriter(const Program& program) : rewriter_(program) {}

  /// Each op that a kernel can take over gives a new call. Only the last one is needed, so only it stays.
  Program run() && {
    return std::move(rewriter_).run([&](const Instruction& each) -> Values {
      const bool follows_kernel = std::ranges::any_of(each.operands, [&](ValueId id) { return picked_.contains(id); });
      if (each.opcode != Opcode::Gather && !follows_kernel) return {};
      const std::optional<ColumnMap> map = map_of(each, kMostMappedSteps);
      if (!map) return {};
      picked_.insert(each.results[0]);
      // XLA renames and slices without a copy.
      if (each.opcode == Opcode::Reshape || each.opcode == Opcode::Slice) return {};
      return {call_pick_columns(*map, rewriter_.type(each.results[0]))};
    });
  }

 private:
  bool is_mapped(ValueId id) const {
    const ArrayType& type = rewriter_.type(id);
    return type.dtype == DType::Float32 && type.shape.size() >= 2 && type.elements() > 0 &&
           sample_elements(type) <= kMostMappedColumns;
  }

  /// Through up to `steps` ops that only move elements. A value that none of those makes is its own source.
  ColumnMap map_of(ValueId id, int steps) const {
    using enum Opcode;
    for (const Opcode opcode : {Reshape, Slice, Concatenate, Gather, Transpose, Select}) {
      const Instruction* maker = steps > 0 ? rewriter_.maker(id, opcode) : nullptr;
      if (std::optional<ColumnMap> map = maker != nullptr ? map_of(*maker, steps - 1) : std::nullopt) return *map;
    }
    ColumnMap own(sample_elements(rewriter_.type(id)));
    for (int64_t column = 0; column < std::ssize(own) && !rewriter_.is_zero(id); ++column) own[column] = {id, column};
    return own;
  }

  /// One element stands for all.
  std::optional<Sizes> list_of(ValueId id) const {
    const Instruction* constant = rewriter_.maker(id, Opcode::Constant);
    if (constant == nullptr || rewriter_.type(id).shape.size() != 1) return std::nullopt;
    Sizes list = constant->get<details::Literal>().elements;
    list.resize(rewriter_.type(id).shape[0], list[0]);
    return list;
  }

  std::optional<ColumnMap> map_of(const Instruction& each, int steps) const {
    const std::vector<ValueId>& in = each.operands;
    const ValueId first = in[each.opcode == Opcode::Select ? 1 : 0];
    if (!is_mapped(each.results[0]) || !is_mapped(first)) return std::nullopt;
    const Sizes &from = rewriter_.type(first).shape, &to = rewriter_.type(each.results[0]).shape;
    if (from[0] != to[0]) return std::nullopt;
    const auto axes = [&] { return each.get<details::Axes>().axes; };
    const int64_t inner = sample_elements(rewriter_.type(first)) / from[1];
    const auto take = [&](const Sizes& positions) {
      const ColumnMap all = map_of(first, steps);
      ColumnMap taken;
      for (const int64_t at : positions)
        std::copy_n(&all[std::clamp<int64_t>(at, 0, from[1] - 1) * inner], inner, std::back_inserter(taken));
      return taken;
    };
    switch (each.opcode) {
      case Opcode::Reshape:
        return map_of(first, steps);
      case Opcode::Slice:
        if (!std::equal(from.begin() + 2, from.end(), to.begin() + 2)) return std::nullopt;
        return take(collect(first_integers(to[1]), [start = axes()[1]](int64_t i) { return start + i; }));
      case Opcode::Gather:
        if (axes() != Sizes{1} || !list_of(in[1])) return std::nullopt;
        return take(*list_of(in[1]));
      case Opcode::Concatenate:
        return axes() == Sizes{1} ? join(in, steps) : std::nullopt;
      case Opcode::Transpose:
        return axes() == Sizes{0, 2, 1} ? std::optional(transposed(map_of(first, steps), from[1])) : std::nullopt;
      case Opcode::Select:
        return to.size() == 2 && rewriter_.is_zero(in[2]) ? masked(in[0], first, steps) : std::nullopt;
      case Opcode::Add:
        return merged(map_of(in[0], steps), map_of(in[1], steps));
      default:
        return std::nullopt;
    }
  }

  std::optional<ColumnMap> join(const std::vector<ValueId>& parts, int steps) const {
    ColumnMap all;
    for (const ValueId part : parts) {
      if (!is_mapped(part)) return std::nullopt;
      std::ranges::copy(map_of(part, steps), std::back_inserter(all));
    }
    return all;
  }

  static ColumnMap transposed(const ColumnMap& map, int64_t rows) {
    const int64_t columns = std::ssize(map) / rows;
    ColumnMap result(map.size());
    for (int64_t i = 0; i < std::ssize(map); ++i) result[i % columns * rows + i / columns] = map[i];
    return result;
  }

  std::optional<ColumnMap> masked(ValueId condition, ValueId x, int steps) const {
    const Instruction* stretched = rewriter_.maker(condition, Opcode::Broadcast);
    if (stretched == nullptr || stretched->get<details::Axes>().axes != Sizes{1}) return std::nullopt;
    const std::optional<Sizes> kept = list_of(stretched->operands[0]);
    if (!kept || std::ssize(*kept) != rewriter_.type(x).shape[1]) return std::nullopt;
    ColumnMap map = map_of(x, steps);
    for (size_t i = 0; i < map.size(); ++i) map[i] = (*kept)[i] != 0 ? map[i] : ColumnOrigin{};
    return map;
  }

  /// A sum only moves elements if one of its terms is 0 everywhere, as where a triangle meets its mirror image.
  static std::optional<ColumnMap> merged(ColumnMap map, const ColumnMap& other) {
    for (size_t i = 0; i < map.size(); ++i) {
      if (other[i].source == ColumnOrigin::kZero) continue;
      if (map[i].source != ColumnOrigin::kZero) return std::nullopt;
      map[i] = other[i];
    }
    return map;
  }

  /// The first operand has a row for each run of columns: its source, where it starts there and here, and its width.
  Value call_pick_columns(const ColumnMap& map, const ArrayType& type) {
    Builder& builder = rewriter_.builder();
    std::map<ValueId, int64_t> numbers;
    Values operands(1);
    Sizes runs;
    for (int64_t i = 0; i < std::ssize(map); ++i) {
      const auto [source, column] = map[i];
      if (source == ColumnOrigin::kZero) continue;
      if (i > 0 && map[i - 1].source == source && map[i - 1].column + 1 == column) {
        ++runs.back();
        continue;
      }
      const auto [number, is_new] = numbers.try_emplace(source, numbers.size());
      if (is_new) operands.push_back(reshape(rewriter_.value(source), {type.shape[0], -1}));
      runs.insert(runs.end(), {number->second, column, i, 1});
    }
    if (runs.empty()) return builder.zeros(type.shape);
    operands[0] = builder.integers(runs);
    const ArrayType matrix{DType::Float32, {type.shape[0], std::ssize(map)}};
    return reshape(builder.emit(Opcode::Kernel, operands, {matrix}, details::Kernel{kernel_names::kPickColumns})[0],
                   type.shape);
  }

  Rewriter rewriter_;
  std::set<ValueId> picked_;
};

}  // namespace

Program with_column_kernels(const Program& program) { return ColumnRewriter(program).run(); }

}  // namespace shardwright
