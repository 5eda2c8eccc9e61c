#include "parallel/analysis/buffers/dataflow.h"

#include <boost/container_hash/hash.hpp>
#include <unordered_map>

namespace shardwright {
namespace {

constexpr double kBlasWorkspace = 4 << 20;
/// The CPU compiler sums a longer axis in windows, whose operand it stores.
constexpr int64_t kLongestFusedOnCpu = 32;
/// A GPU gives a longer reduction a kernel of its own.
constexpr int64_t kLongestFusedOnGpu = 16;
constexpr size_t kMostJoinedOnCpu = 8;

/// Two instructions of one opcode, type and operands are the same if these are. Absent if they never are.
std::optional<Sizes> distinguishing_numbers(const Instruction& each) {
  if (std::holds_alternative<std::monostate>(each.details)) return Sizes{};
  if (const auto* literal = std::get_if<details::Literal>(&each.details)) return literal->elements;
  if (const auto* axes = std::get_if<details::Axes>(&each.details)) return axes->axes;
  if (const auto* reduce = std::get_if<details::Reduce>(&each.details)) {
    Sizes numbers = reduce->axes;
    numbers.push_back(static_cast<int64_t>(reduce->reduction));
    return numbers;
  }
  return std::nullopt;
}

bool is_costly(Opcode opcode, DType dtype) {
  using enum Opcode;
  if (opcode == Divide || opcode == Remainder) return dtype == DType::Float32;
  return contains(std::array{Power, Sqrt, Exp, Expm1, Log, Log1p, Logistic, Tanh, Sine, Cosine}, opcode);
}

struct HashOfSizes {
  size_t operator()(const Sizes& key) const { return boost::hash_range(key.begin(), key.end()); }
};

/// Without atomics, a GPU sums a long axis in parts first.
void make_long(FlowOp& reduction, int64_t length) {
  constexpr int64_t kLongestInOnePass = 1024;
  reduction.stands_alone = true;
  const double parts = std::min(std::sqrt(static_cast<double>(length)), static_cast<double>(length) / 32);
  if (length > kLongestInOnePass) reduction.scratch = reduction.bytes * parts;
}

class FlowMaker {
 public:
  FlowMaker(const Program& program, const std::function<double(const Region&)>& loop_bytes)
      : program_(program), loop_bytes_(loop_bytes), for_gpu_(program.dialect.for_gpu) {}

  Dataflow make(const Region& region) && {
    for (size_t i = 0; i < region.arguments.size(); ++i) {
      const bool is_own = &region != &program_.body || program_.arguments[i].role == Role::State;
      flow_.ops[id_of(region.arguments[i])].is_writable = is_own;
    }
    for (; position_ < region.instructions.size(); ++position_) add_instruction(region.instructions[position_]);
    position_ = 0;
    for (const ValueId result : region.results) flow_.results.push_back(id_of(result));
    return std::move(flow_);
  }

 private:
  FlowId add(FlowKind kind, std::vector<FlowId> inputs, const ArrayType& type) {
    flow_.ops.push_back({kind, std::move(inputs), type.bytes(), static_cast<double>(type.elements()), position_});
    return static_cast<FlowId>(flow_.ops.size() - 1);
  }

  FlowId id_of(ValueId value) {
    const auto [found, is_new] = ids_.try_emplace(value);
    return is_new ? found->second = add(FlowKind::Given, {}, program_.types[value]) : found->second;
  }

  /// The op that `key` stands for, which `make` adds the first time.
  template <typename Make>
  FlowId once(Sizes key, Make make) {
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const FlowId made = make();
    return known_[std::move(key)] = made;
  }

  void add_instruction(const Instruction& each) {
    std::vector<FlowId> inputs;
    for (const ValueId used : each.regions.empty() ? each.operands : values_used(each)) inputs.push_back(id_of(used));
    const ArrayType& type = program_.types[each.results[0]];
    // Of two reshapes in a row, the first goes.
    if (each.opcode == Opcode::Reshape && flow_.ops[inputs[0]].kind == FlowKind::Reshape)
      inputs = flow_.ops[inputs[0]].inputs;
    std::optional<Sizes> key = distinguishing_numbers(each);
    if (!key) {
      add_opaque(each, inputs);
      return;
    }
    key->insert(key->end(), {-1, static_cast<int64_t>(each.opcode), static_cast<int64_t>(type.dtype), -1});
    key->insert(key->end(), type.shape.begin(), type.shape.end());
    key->push_back(-1);
    key->insert(key->end(), inputs.begin(), inputs.end());
    ids_[each.results[0]] = once(std::move(*key), [&] { return add_plain(each, std::move(inputs), type); });
  }

  FlowId add_plain(const Instruction& each, std::vector<FlowId> inputs, const ArrayType& type) {
    using enum FlowKind;
    const auto are_literals = std::ranges::all_of(inputs, [&](FlowId id) { return flow_.ops[id].kind == Literal; });
    switch (each.opcode) {
      case Opcode::Constant:
        return add(type.elements() > 1 && each.get<details::Literal>().elements.size() == 1 ? Stretch : Literal, {},
                   type);
      case Opcode::Iota:
      case Opcode::Broadcast:
        return add(Stretch, std::move(inputs), type);
      case Opcode::Reshape:
        return add(are_literals ? Literal : Reshape, std::move(inputs), type);
      case Opcode::Concatenate:
        return add_concatenation(each, std::move(inputs), type);
      case Opcode::Transpose:
        return add(keeps_order(each) ? Reshape : Move, std::move(inputs), type);
      case Opcode::Slice:
      case Opcode::DynamicSlice:
        return add(Move, std::move(inputs), type);
      case Opcode::Gather:
        return add(Gather, std::move(inputs), type);
      case Opcode::Reduce:
        return add_reduction(each, std::move(inputs), type);
      case Opcode::CumulativeSum:
        add(Opaque, std::move(inputs), type);
        return add(Cheap, {static_cast<FlowId>(flow_.ops.size() - 1)}, type);
      case Opcode::DynamicUpdateSlice:
        return add_update(std::move(inputs), type);
      default:
        return add(is_costly(each.opcode, type.dtype) ? Costly : Cheap, std::move(inputs), type);
    }
  }

  /// Whether a transpose moves only axes of size 1.
  bool keeps_order(const Instruction& transpose) const {
    Sizes axes = transpose.get<details::Axes>().axes;
    std::erase_if(axes, [&](int64_t axis) { return program_.types[transpose.operands[0]].shape[axis] == 1; });
    return std::ranges::is_sorted(axes);
  }

  FlowId add_concatenation(const Instruction& each, std::vector<FlowId> inputs, const ArrayType& type) {
    const bool is_minor = each.get<details::Axes>().axes[0] + 1 == std::ssize(type.shape) && type.shape.size() > 1 &&
                          type.shape.back() * byte_width(type.dtype) >= 128;
    const bool pads = inputs.size() == 2 && flow_.ops[inputs[1]].kind == FlowKind::Stretch;
    const bool is_long = !for_gpu_ && inputs.size() > kMostJoinedOnCpu;
    const FlowId id = add(is_long ? FlowKind::Opaque : FlowKind::Move, std::move(inputs), type);
    flow_.ops[id].stands_alone = !for_gpu_ && is_minor && !pads;
    return id;
  }

  FlowId add_reduction(const Instruction& each, std::vector<FlowId> inputs, const ArrayType& type) {
    const Sizes& shape = program_.types[each.operands[0]].shape;
    const Sizes lengths = collect(each.get<details::Reduce>().axes, [&](int64_t axis) { return shape[axis]; });
    if (product(lengths) == 1) return add(FlowKind::Reshape, {inputs[0]}, type);
    if (for_gpu_ || std::ranges::max(lengths) <= kLongestFusedOnCpu) {
      const FlowId id = add(FlowKind::Reduce, std::move(inputs), type);
      if (for_gpu_ && product(lengths) > kLongestFusedOnGpu) make_long(flow_.ops[id], product(lengths));
      return id;
    }
    Sizes windows = collect(lengths, [](int64_t length) { return ceil_div(length, kLongestFusedOnCpu); });
    windows.push_back(type.elements());
    return add(FlowKind::Reduce, {add(FlowKind::Opaque, std::move(inputs), {type.dtype, windows})}, type);
  }

  FlowId add_update(std::vector<FlowId> inputs, const ArrayType& type) {
    const FlowId target = inputs[0], id = add(FlowKind::Update, std::move(inputs), type);
    flow_.ops[id].overwrites = target;
    return id;
  }

  FlowId add_dot(const Instruction& each, std::vector<FlowId> inputs, const ArrayType& type) {
    const auto& dot = each.get<details::Dot>();
    const auto narrow = [&](ArrayType wide) {
      if (dot.precision == Precision::Bfloat16 && for_gpu_) wide.dtype = DType::UInt16;
      return wide;
    };
    int64_t inner = 1;
    for (const int64_t axis : dot.left_inner) inner *= program_.types[each.operands[0]].shape[axis];
    // An outer product is a multiplication.
    if (inner == 1) {
      for (FlowId& input : inputs) input = add(FlowKind::Stretch, {input}, type);
      return add(FlowKind::Cheap, std::move(inputs), type);
    }
    for (size_t side = 0; side < 2; ++side) {
      const ArrayType& own = program_.types[each.operands[side]];
      const Sizes &batch = side == 0 ? dot.left_batch : dot.right_batch,
                  &summed = side == 0 ? dot.left_inner : dot.right_inner;
      Sizes named = batch;
      named.insert(named.end(), summed.begin(), summed.end());
      // A product with a vector is a sum of products.
      if (for_gpu_ && product(collect(other_axes(std::ssize(own.shape), named),
                                      [&](int64_t axis) { return own.shape[axis]; })) == 1) {
        const ArrayType& other = program_.types[each.operands[1 - side]];
        inputs[side] = add(FlowKind::Stretch, {inputs[side]}, other);
        const FlowId id = add(FlowKind::Reduce, {add(FlowKind::Cheap, inputs, other)}, type);
        if (inner > kLongestFusedOnGpu) make_long(flow_.ops[id], inner);
        return id;
      }
    }
    for (size_t side = 0; side < 2; ++side) {
      const ArrayType own = narrow(program_.types[each.operands[side]]);
      FlowId& input = inputs[side];
      if (own.dtype == DType::UInt16) input = once({-2, input}, [&] { return add(FlowKind::Cheap, {input}, own); });
      const Sizes &batch = side == 0 ? dot.left_batch : dot.right_batch,
                  &summed = side == 0 ? dot.left_inner : dot.right_inner;
      if (needs_transposing(own.shape, batch, summed)) {
        Sizes key = {-3, input};
        key.insert(key.end(), batch.begin(), batch.end());
        input = once(key, [&] { return add(FlowKind::Move, {input}, own); });
      }
    }
    const FlowId id = add(FlowKind::Opaque, std::move(inputs), dot.rounds_result ? narrow(type) : type);
    flow_.ops[id].scratch = for_gpu_ ? kBlasWorkspace : 0;
    return dot.rounds_result ? add(FlowKind::Cheap, {id}, type) : id;
  }

  /// A library takes an operand whose batch axes are together, and its summed ones, and its others. The last must not
  /// be of the batch.
  static bool needs_transposing(const Sizes& shape, const Sizes& batch, const Sizes& summed) {
    Sizes roles;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const int64_t role = contains(batch, axis) ? 0 : (contains(summed, axis) ? 1 : 2);
      if (shape[axis] > 1 && (roles.empty() || roles.back() != role)) roles.push_back(role);
    }
    const size_t runs = roles.size();
    const bool ends_in_batch = runs > 1 && roles.back() == 0;
    sort_distinct(roles);
    return ends_in_batch || roles.size() < runs;
  }

  void add_opaque(const Instruction& each, const std::vector<FlowId>& inputs) {
    const ArrayType& first = program_.types[each.results[0]];
    if (each.opcode == Opcode::Dot || each.opcode == Opcode::Scatter) {
      ids_[each.results[0]] = each.opcode == Opcode::Dot ? add_dot(each, inputs, first) : add_update(inputs, first);
      return;
    }
    size_t in_place = each.opcode == Opcode::Kernel ? each.get<details::Kernel>().in_place : 0;
    if (each.opcode == Opcode::While || each.opcode == Opcode::Sort || (each.opcode == Opcode::AllReduce && for_gpu_))
      in_place = each.results.size();
    const FlowId head = add(FlowKind::Opaque, inputs, first);
    if (each.opcode == Opcode::While) flow_.ops[head].scratch = loop_bytes_(each.regions[1]);
    for (size_t i = 0; i < each.results.size(); ++i) {
      const FlowId id = ids_[each.results[i]] =
          i == 0 ? head : add(FlowKind::Part, {head}, program_.types[each.results[i]]);
      if (i < in_place) flow_.ops[id].overwrites = inputs[i];
    }
  }

  const Program& program_;
  const std::function<double(const Region&)>& loop_bytes_;
  bool for_gpu_;
  Dataflow flow_;
  size_t position_ = 0;
  std::unordered_map<ValueId, FlowId> ids_;
  std::unordered_map<Sizes, FlowId, HashOfSizes> known_;
};

}  // namespace

Dataflow make_dataflow(const Program& program, const Region& region,
                       const std::function<double(const Region&)>& loop_bytes) {
  return FlowMaker(program, loop_bytes).make(region);
}

}  // namespace shardwright
