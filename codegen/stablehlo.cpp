#include "codegen/stablehlo.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <optional>

#include "parallel/sparsecore/stack.h"
#include "support/json.h"
#include "support/text.h"

namespace shardwright {
namespace {

std::string_view element_type(DType dtype) {
  constexpr std::array kNames = {"i1", "i32", "i64", "f32", "ui32", "ui64", "ui16"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::string tensor_type(const ArrayType& type) {
  return fmt::format("tensor<{}{}{}>", fmt::join(type.shape, "x"), type.shape.empty() ? "" : "x",
                     element_type(type.dtype));
}

std::string joined(const Names& parts) { return fmt::format("{}", fmt::join(parts, ", ")); }
std::string list(const Sizes& values) { return format_shape(values); }
std::string array(const Sizes& values) {
  return values.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(values, ", "));
}

/// A user's name stays text: whatever could end the string, or look like code to a reader, is escaped.
std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char byte : text) {
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) ||
                       std::string_view(" ._-/").find(static_cast<char>(byte)) != std::string_view::npos;
    literal += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:02X}", byte);
  }
  return literal + '"';
}

std::string literal_element(DType dtype, int64_t bits) {
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (dtype != DType::Float32) return std::to_string(bits);
  const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return std::isfinite(value) ? fmt::format("{:.8e}", value) : fmt::format("0x{:08X}", bits);
}

std::string literal(const ArrayType& type, const Sizes& elements) {
  std::string text;
  for (const int64_t bits : elements) text += (text.empty() ? "" : ", ") + literal_element(type.dtype, bits);
  return fmt::format("dense<{}> : {}", elements.size() <= 1 ? text : "[" + text + "]", tensor_type(type));
}

/// What Google's kernel is told. The calls are those that take minibatches.
std::string sparsecore_attributes(const Instruction& call) {
  const auto& [stack, optimizer] = call.get<details::SparseCore>();
  Json config = {{"max_ids_per_partition", stack->limits.ids},
                 {"max_unique_ids_per_partition", stack->limits.distinct},
                 {"pad_value", kInt32Max},
                 {"sharding_strategy", 1}};
  if (optimizer) config.update({{"num_slot_variables", call.results.size() - 1}, {"num_hyperparameters", 1}});
  return fmt::format(
      R"(call_target_name = "SparseDenseMatmul{}WithMinibatchingOp", api_version = 1 : i32, backend_config = {}, called_computations = [{}])",
      optimizer ? "GradOptimizerUpdate" : "",
      one_line(one_line({{"sparse_dense_matmul_config", config}, {"device_type", "DEVICE_TYPE_SPARSECORE"}})),
      optimizer ? fmt::format("@optimizer{}", call.results[0]) : "");
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program), numbers_(program.types.size()) {}

  std::string print() && {
    Names mesh;
    for (const MeshAxis& axis : program_.mesh.axes)
      mesh.push_back(fmt::format("{}={}", string_literal(axis.name), axis.size));
    line("module @{} attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} {{", program_.name,
         program_.mesh.devices());
    ++depth_;
    if (partitioned()) line("sdy.mesh @mesh = <[{}]>", joined(mesh));
    for (const Instruction& each : program_.body.instructions) {
      if (each.opcode == Opcode::SparseCoreUpdate)
        out_ += Printer(*each.get<details::SparseCore>().optimizer).print_optimizer(each.results[0]);
    }
    print_main();
    --depth_;
    line("}}");
    return std::move(out_);
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    out_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(out_), format, std::forward<Args>(args)...);
    out_ += '\n';
  }

  std::string print_optimizer(ValueId number) && {
    const Region& body = program_.body;
    depth_ = 1;
    line("func.func private @optimizer{}({}) -> tuple<{}> {{", number, declare(body.arguments), types(body.results));
    ++depth_;
    for (const Instruction& instruction : body.instructions) print_instruction(instruction);
    line("%all = \"stablehlo.tuple\"({0}) : ({1}) -> tuple<{1}>", names(body.results), types(body.results));
    line("\"func.return\"(%all) : (tuple<{}>) -> ()", types(body.results));
    --depth_;
    line("}}");
    return std::move(out_);
  }

  /// XLA does not run its partitioner for one device, and would choke on what is meant for it.
  bool partitioned() const { return program_.mesh.devices() > 1; }

  std::string axis_names(const Sizes& axes) const {
    Names names;
    for (const int64_t axis : axes) names.push_back(string_literal(program_.mesh.axes[axis].name));
    return "{" + joined(names) + "}";
  }

  struct Signature {
    Names types;  ///< Global.
    Names shardings;
  };

  Signature signature(const std::vector<Port>& ports) const {
    Signature result;
    for (const Port& port : ports) {
      ArrayType global = port.type;
      Names dims;
      for (size_t i = 0; i < global.shape.size(); ++i) {
        global.shape[i] *= program_.mesh.size(port.sharding.dims[i]);
        dims.push_back(axis_names(port.sharding.dims[i]));
      }
      result.types.push_back(tensor_type(global));
      result.shardings.push_back(fmt::format("<@mesh, [{}]>", joined(dims)));
    }
    return result;
  }

  void print_main() {
    const Signature in = signature(program_.arguments);
    const Signature out = signature(program_.results);
    const auto annotations = [&](const Port& port, const std::string& sharding) {
      Names notes;
      if (port.sparsecore_layout) notes.push_back(fmt::format("mhlo.layout_mode = \"{}\"", kSparseCoreLayout));
      if (partitioned()) notes.push_back("sdy.sharding = #sdy.sharding" + sharding);
      return notes;
    };
    std::map<int64_t, size_t> state_results;
    for (size_t i = 0; i < out.types.size(); ++i) {
      if (program_.results[i].role == Role::State) state_results[program_.results[i].index] = i;
    }
    Names arguments;
    line("func.func public @main(");
    for (size_t i = 0; i < in.types.size(); ++i) {
      const Port& port = program_.arguments[i];
      Names notes = annotations(port, in.shardings[i]);
      if (port.role == Role::State && state_results.contains(port.index))
        notes.push_back(fmt::format("tf.aliasing_output = {} : i32", state_results[port.index]));
      arguments.push_back(partitioned() ? fmt::format("%arg{}", i) : define(program_.body.arguments[i]));
      line("    {}: {} {{{}}} loc({}){}", arguments[i], in.types[i], joined(notes), string_literal(port.name),
           i + 1 < in.types.size() ? "," : "");
    }
    line(") -> (");
    for (size_t i = 0; i < out.types.size(); ++i)
      line("    {} {{{}}}{}", out.types[i], joined(annotations(program_.results[i], out.shardings[i])),
           i + 1 < out.types.size() ? "," : "");
    line(") {{");
    if (partitioned()) {
      print_manual_computation(arguments, in, out);
    } else {
      print_body(program_.body, "func");
    }
    line("}}");
  }

  void print_manual_computation(const Names& arguments, const Signature& in, const Signature& out) {
    Names results;
    for (size_t i = 0; i < out.types.size(); ++i) results.push_back(fmt::format("%result#{}", i));
    ++depth_;
    line("{}sdy.manual_computation({})", results.empty() ? "" : fmt::format("%result:{} = ", results.size()),
         joined(arguments));
    line("    in_shardings=[{}]", joined(in.shardings));
    line("    out_shardings=[{}]", joined(out.shardings));
    line("    manual_axes={} ({}) {{", axis_names(program_.mesh.all_axes()), declare(program_.body.arguments));
    print_body(program_.body, "sdy");
    line("}} : ({}) -> ({})", joined(in.types), joined(out.types));
    line("\"func.return\"({}) : ({}) -> ()", joined(results), joined(out.types));
    --depth_;
  }

  std::string define(ValueId id) { return fmt::format("%v{}", numbers_[id] = next_number_++); }

  std::string declare(const std::vector<ValueId>& ids) {
    Names parts;
    for (const ValueId id : ids) parts.push_back(define(id) + ": " + tensor_type(program_.types[id]));
    return joined(parts);
  }

  std::string names(const std::vector<ValueId>& ids) const {
    Names parts;
    for (const ValueId id : ids) parts.push_back(fmt::format("%v{}", numbers_[id]));
    return joined(parts);
  }

  std::string types(const std::vector<ValueId>& ids) const {
    Names parts;
    for (const ValueId id : ids) parts.push_back(tensor_type(program_.types[id]));
    return joined(parts);
  }

  void print_body(const Region& region, std::string_view dialect) {
    ++depth_;
    for (const Instruction& instruction : region.instructions) print_instruction(instruction);
    line("\"{}.return\"({}) : ({}) -> ()", dialect, names(region.results), types(region.results));
    --depth_;
  }

  void print_combiner(Reduction reduction, DType dtype) {
    constexpr std::array kOps = {"add", "maximum", "minimum"};
    const std::string type = tensor_type({dtype, {}});
    line("^bb0(%a: {0}, %b: {0}):", type);
    const bool replaces = reduction == Reduction::Replace;
    if (!replaces)
      line("  %c = \"stablehlo.{1}\"(%a, %b) : ({0}, {0}) -> {0}", type, kOps.at(static_cast<size_t>(reduction)));
    line("  \"stablehlo.return\"({}) : ({}) -> ()", replaces ? "%b" : "%c", type);
  }

  /// Orders by the first key, and among equals by the second, and so on.
  void print_comparator(const Instruction& sort) {
    Names arguments;
    for (size_t i = 0; i < sort.operands.size(); ++i) {
      arguments.push_back(
          fmt::format("%a{0}: {1}, %b{0}: {1}", i, tensor_type({program_.types[sort.operands[i]].dtype, {}})));
    }
    line("^bb0({}):", joined(arguments));
    const int64_t keys = sort.get<details::Sort>().keys;
    for (int64_t key = keys; key-- > 0;) {
      const auto compare = [&](std::string_view name, std::string_view direction) {
        line(
            "  %{0}{1} = \"stablehlo.compare\"(%a{1}, %b{1}) {{comparison_direction = #stablehlo<comparison_direction "
            "{2}>}} : ({3}, {3}) -> tensor<i1>",
            name, key, direction, tensor_type({program_.types[sort.operands[key]].dtype, {}}));
      };
      compare(key + 1 == keys ? "before" : "less", "LT");
      if (key + 1 == keys) continue;
      compare("same", "EQ");
      line(
          "  %before{0} = \"stablehlo.select\"(%same{0}, %before{1}, %less{0}) : (tensor<i1>, tensor<i1>, tensor<i1>) "
          "-> tensor<i1>",
          key, key + 1);
    }
    line("  \"stablehlo.return\"(%before0) : (tensor<i1>) -> ()");
  }

  static std::optional<Reduction> reduction_of(const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::Reduce:
        return instruction.get<details::Reduce>().reduction;
      case Opcode::Scatter:
        return instruction.get<details::Scatter>().reduction;
      case Opcode::AllReduce:
      case Opcode::ReduceScatter:
        return instruction.get<details::Collective>().reduction;
      case Opcode::CumulativeSum:
        return Reduction::Sum;
      default:
        return std::nullopt;
    }
  }

  /// The names of the operands, and their types. Those of a matmul in bfloat16 are rounded first.
  std::pair<std::string, std::string> print_operands(const Instruction& instruction) {
    if (instruction.opcode != Opcode::Dot || !instruction.get<details::Dot>().bfloat16)
      return {names(instruction.operands), types(instruction.operands)};
    Names rounded, rounded_types;
    for (const ValueId id : instruction.operands) {
      std::string type = types({id});
      rounded_types.push_back(type.replace(type.rfind("f32"), 3, "bf16"));
      line("{} = \"stablehlo.convert\"({}) : ({}) -> {}", rounded.emplace_back(fmt::format("%v{}", next_number_++)),
           names({id}), types({id}), type);
    }
    return {joined(rounded), joined(rounded_types)};
  }

  /// Its results come as a tuple.
  void print_sparsecore_update(const Instruction& call) {
    const std::string all = fmt::format("%v{}", next_number_++);
    line("{} = \"stablehlo.custom_call\"({}) {{{}}} : ({}) -> (tuple<{}>) loc({})", all, names(call.operands),
         sparsecore_attributes(call), types(call.operands), types(call.results), string_literal(call.cause));
    for (size_t i = 0; i < call.results.size(); ++i) {
      line(
          R"({} = "stablehlo.get_tuple_element"({}) {{index = {} : i32, mhlo.frontend_attributes = {{_xla_compute_type = "sparse"}}}} : (tuple<{}>) -> ({}))",
          define(call.results[i]), all, i, types(call.results), types({call.results[i]}));
    }
  }

  void print_instruction(const Instruction& instruction) {
    if (instruction.opcode == Opcode::SparseCoreUpdate) {
      print_sparsecore_update(instruction);
      return;
    }
    const auto [operands, operand_types] = print_operands(instruction);
    Names results;
    for (const ValueId id : instruction.results) results.push_back(define(id));
    const std::string head =
        fmt::format("{} = \"stablehlo.{}\"({})", joined(results), stablehlo_name(instruction.opcode), operands);
    const std::string settings = attributes(instruction);
    const std::string place =
        instruction.cause + std::string(instruction.opcode == Opcode::Scatter ? kScatterMark : "");
    const std::string tail = fmt::format("{} : ({}) -> ({}) loc({})", settings.empty() ? "" : " {" + settings + "}",
                                         operand_types, types(instruction.results), string_literal(place));
    const std::optional<Reduction> reduction = reduction_of(instruction);
    if (!reduction && instruction.opcode != Opcode::Sort && instruction.regions.empty()) {
      line("{}{}", head, tail);
      return;
    }
    line("{} ({{", head);
    if (reduction) print_combiner(*reduction, program_.types[instruction.results[0]].dtype);
    if (instruction.opcode == Opcode::Sort) print_comparator(instruction);
    for (const Region& region : instruction.regions) {
      if (&region != &instruction.regions.front()) line("}}, {{");
      line("^bb0({}):", declare(region.arguments));
      print_body(region, "stablehlo");
    }
    line("}}){}", tail);
  }

  std::string collective_attributes(const Instruction& instruction) {
    const auto& collective = instruction.get<details::Collective>();
    const std::vector<Sizes> groups = program_.mesh.groups(collective.mesh_axes);
    Names rows;
    for (const Sizes& group : groups) rows.push_back(list(group));
    const std::string common = fmt::format(
        "replica_groups = dense<[{}]> : tensor<{}x{}xi64>, channel_handle = #stablehlo.channel_handle<handle = {}, "
        "type = 1>",
        joined(rows), groups.size(), groups[0].size(), ++channels_);
    if (instruction.opcode == Opcode::AllToAll) {
      return fmt::format("split_dimension = {} : i64, concat_dimension = {} : i64, split_count = {} : i64, {}",
                         collective.split, collective.joined, groups[0].size(), common);
    }
    std::string axis;
    if (instruction.opcode == Opcode::AllGather) axis = fmt::format("all_gather_dim = {} : i64, ", collective.joined);
    if (instruction.opcode == Opcode::ReduceScatter)
      axis = fmt::format("scatter_dimension = {} : i64, ", collective.split);
    return axis + common + ", use_global_device_ids";
  }

  std::string gather_attributes(const Instruction& gather) const {
    if (gather.get<details::Axes>().axes.size() == 2) {
      const Sizes& result = program_.types[gather.results[0]].shape;
      return "dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], start_index_map = [0, 1], "
             "index_vector_dim = 1>, slice_sizes = " +
             array({result[1], result[2]});
    }
    const int64_t axis = gather.get<details::Axes>().axes[0];
    const int64_t index_rank = std::ssize(program_.types[gather.operands[1]].shape);
    Sizes window = program_.types[gather.operands[0]].shape;
    window[axis] = 1;
    Sizes offsets = first_integers(std::ssize(program_.types[gather.results[0]].shape));
    offsets.erase(offsets.begin() + axis, offsets.begin() + axis + index_rank);
    return fmt::format(
        "dimension_numbers = #stablehlo.gather<offset_dims = {0}, collapsed_slice_dims = [{1}], start_index_map = "
        "[{1}], "
        "index_vector_dim = {2}>, slice_sizes = {3}",
        list(offsets), axis, index_rank, array(window));
  }

  std::string attributes(const Instruction& instruction) {
    const ArrayType& result = program_.types[instruction.results[0]];
    const int64_t rank = std::ssize(result.shape);
    const auto axes = [&] { return instruction.get<details::Axes>().axes; };
    const auto direction = [](std::string_view name) {
      return fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", name);
    };
    switch (instruction.opcode) {
      case Opcode::Equal:
        return direction("EQ");
      case Opcode::NotEqual:
        return direction("NE");
      case Opcode::Less:
        return direction("LT");
      case Opcode::LessEqual:
        return direction("LE");
      case Opcode::Constant:
        return "value = " + literal(result, instruction.get<details::Literal>().elements);
      case Opcode::Iota:
        return fmt::format("iota_dimension = {} : i64", axes()[0]);
      case Opcode::Broadcast:
        return "broadcast_dimensions = " + array(axes());
      case Opcode::Transpose:
        return "permutation = " + array(axes());
      case Opcode::Concatenate:
        return fmt::format("dimension = {} : i64", axes()[0]);
      case Opcode::DynamicSlice:
        return "slice_sizes = " + array(result.shape);
      case Opcode::Reduce:
        return "dimensions = " + array(instruction.get<details::Reduce>().axes);
      case Opcode::Sort:
        return fmt::format("dimension = 0 : i64, is_stable = {}", instruction.get<details::Sort>().stable);
      case Opcode::Gather:
        return gather_attributes(instruction);
      case Opcode::SparseCoreLookup:
        return sparsecore_attributes(instruction);
      case Opcode::Slice: {
        Sizes stops = axes();
        for (int64_t i = 0; i < rank; ++i) stops[i] += result.shape[i];
        return fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array(axes()), array(stops),
                           array(Sizes(rank, 1)));
      }
      case Opcode::Scatter: {
        if (program_.types[instruction.operands[1]].shape.size() == 2) {
          return "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2], "
                 "scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>";
        }
        const auto& how = instruction.get<details::Scatter>();
        Sizes window = first_integers(rank);
        window.erase(window.begin());
        return fmt::format(
            "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {}, inserted_window_dims = [0], "
            "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, indices_are_sorted = {}, unique_indices = {}",
            list(window), how.sorted, how.unique);
      }
      case Opcode::CumulativeSum: {
        Sizes window(rank, 1);
        window.back() = result.shape.back();
        Names padding;
        for (const int64_t size : window) padding.push_back(list({size - 1, 0}));
        return fmt::format("window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>", array(window),
                           joined(padding), rank);
      }
      case Opcode::Dot: {
        const auto& dot = instruction.get<details::Dot>();
        return fmt::format(
            "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, rhs_batching_dimensions = {1}, "
            "lhs_contracting_dimensions = {2}, "
            "rhs_contracting_dimensions = {3}>, precision_config = [#stablehlo<precision {4}>, #stablehlo<precision "
            "{4}>]",
            list(dot.left_batch), list(dot.right_batch), list(dot.left_inner), list(dot.right_inner),
            dot.bfloat16 ? "DEFAULT" : "HIGHEST");
      }
      default:
        return is_collective(instruction.opcode) ? collective_attributes(instruction) : "";
    }
  }

  const Program& program_;
  std::string out_;
  size_t depth_ = 0;
  Sizes numbers_;
  int64_t next_number_ = 0;
  int64_t channels_ = 0;
};

}  // namespace

std::string_view stablehlo_name(Opcode opcode) {
  constexpr std::array kNames = {"add",
                                 "subtract",
                                 "multiply",
                                 "divide",
                                 "remainder",
                                 "power",
                                 "maximum",
                                 "minimum",
                                 "and",
                                 "or",
                                 "xor",
                                 "shift_right_logical",
                                 "negate",
                                 "abs",
                                 "sign",
                                 "floor",
                                 "sqrt",
                                 "exponential",
                                 "exponential_minus_one",
                                 "log",
                                 "log_plus_one",
                                 "logistic",
                                 "tanh",
                                 "compare",
                                 "compare",
                                 "compare",
                                 "compare",
                                 "select",
                                 "bitcast_convert",
                                 "convert",
                                 "constant",
                                 "iota",
                                 "broadcast_in_dim",
                                 "reshape",
                                 "transpose",
                                 "slice",
                                 "concatenate",
                                 "dynamic_slice",
                                 "dynamic_update_slice",
                                 "gather",
                                 "scatter",
                                 "reduce",
                                 "reduce_window",
                                 "dot_general",
                                 "sort",
                                 "while",
                                 "custom_call",
                                 "custom_call",
                                 "all_reduce",
                                 "reduce_scatter",
                                 "all_gather",
                                 "all_to_all"};
  static_assert(kNames.size() == static_cast<size_t>(Opcode::AllToAll) + 1);
  return kNames.at(static_cast<size_t>(opcode));
}

std::string print_stablehlo(const Program& program) { return Printer(program).print(); }

}  // namespace shardwright
