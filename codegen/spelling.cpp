#include "codegen/spelling.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "parallel/ir/composite.h"
#include "support/json.h"
#include "support/text.h"

namespace shardwright {
namespace {

const std::string& element_type(DType dtype) {
  using enum DType;
  static const Choices<DType> kWords = {{"f32", Float32}, {"i32", Int32},   {"i1", Bool},    {"i64", Int64},
                                        {"ui32", UInt32}, {"ui64", UInt64}, {"ui16", UInt16}};
  return word_for(kWords, dtype);
}

std::string list(const Sizes& values) { return format_shape(values); }
std::string array(const Sizes& values) {
  return values.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(values, ", "));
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

/// A GPU takes `HIGH` for TensorFloat-32, and a TPU for three passes of bfloat16, which are more exact.
std::string_view precision_word(Precision precision) {
  if (precision == Precision::Float32) return "HIGHEST";
  return precision == Precision::TensorFloat32 ? "HIGH" : "DEFAULT";
}

std::string custom_call_attributes(const Instruction& instruction) {
  const CustomCall call = instruction.composite().call();
  return fmt::format("call_target_name = {}, api_version = 1 : i32, backend_config = {}, called_computations = [{}]",
                     one_line(call.target), one_line(call.backend_config),
                     call.function ? fmt::format("@{}{}", call.function->name, instruction.results[0]) : "");
}

/// A call through XLA's foreign function interface. All its arrays are in row-major order.
std::string kernel_attributes(const Program& program, const Instruction& call, int64_t channel) {
  const auto& kernel = call.get<details::Kernel>();
  const auto layouts = [&](const std::vector<ValueId>& ids) {
    return joined(collect(ids, [&](ValueId id) {
      Sizes axes = first_integers(std::ssize(program.types[id].shape));
      std::ranges::reverse(axes);
      return fmt::format("dense<{}> : tensor<{}xindex>", axes.empty() ? "" : list(axes), axes.size());
    }));
  };
  Names attributes = {fmt::format("devices = {} : i64", program.mesh.devices())}, aliases;
  if (channel > 0) attributes.push_back(fmt::format("channel = {} : i64", channel));
  for (const auto& [name, value] : kernel.attributes) attributes.push_back(fmt::format("{} = {} : i64", name, value));
  for (size_t i = 0; i < kernel.in_place; ++i) {
    aliases.push_back(fmt::format(
        "#stablehlo.output_operand_alias<output_tuple_indices = [{}], operand_index = {}, operand_tuple_indices = []>",
        call.results.size() > 1 ? std::to_string(i) : "", i));
  }
  return fmt::format(
      "call_target_name = \"{}\", api_version = 4 : i32, backend_config = {{{}}}, operand_layouts = [{}], "
      "result_layouts = [{}], output_operand_aliases = [{}]",
      kernel.name, joined(attributes), layouts(call.operands), layouts(call.results), joined(aliases));
}

std::string collective_attributes(const Program& program, const Instruction& instruction, int64_t channel) {
  const auto& collective = instruction.get<details::Collective>();
  const std::vector<Sizes> groups = program.mesh.groups(collective.mesh_axes);
  const std::string common = fmt::format(
      "replica_groups = dense<[{}]> : tensor<{}x{}xi64>, channel_handle = #stablehlo.channel_handle<handle = {}, "
      "type = 1>",
      joined(collect(groups, list)), groups.size(), groups[0].size(), channel);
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

std::string gather_attributes(const Program& program, const Instruction& gather) {
  if (gather.get<details::Axes>().axes.size() == 2) {
    const Sizes& result = program.types[gather.results[0]].shape;
    return "dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], start_index_map = [0, 1], "
           "index_vector_dim = 1>, slice_sizes = " +
           array({result[1], result[2]});
  }
  const int64_t axis = gather.get<details::Axes>().axes[0];
  const int64_t index_rank = std::ssize(program.types[gather.operands[1]].shape);
  Sizes window = program.types[gather.operands[0]].shape;
  window[axis] = 1;
  Sizes offsets = first_integers(std::ssize(program.types[gather.results[0]].shape));
  offsets.erase(offsets.begin() + axis, offsets.begin() + axis + index_rank);
  return fmt::format(
      "dimension_numbers = #stablehlo.gather<offset_dims = {0}, collapsed_slice_dims = [{1}], start_index_map = "
      "[{1}], "
      "index_vector_dim = {2}>, slice_sizes = {3}",
      list(offsets), axis, index_rank, array(window));
}

}  // namespace

std::string tensor_type(const ArrayType& type) {
  return fmt::format("tensor<{}{}{}>", fmt::join(type.shape, "x"), type.shape.empty() ? "" : "x",
                     element_type(type.dtype));
}

std::string attributes_of(const Program& program, const Instruction& instruction, int64_t channel) {
  const ArrayType& result = program.types[instruction.results[0]];
  const int64_t rank = std::ssize(result.shape);
  const auto axes = [&] { return instruction.get<details::Axes>().axes; };
  const auto direction = [&](std::string_view name) {
    // Without its type, a comparison of two constant integers is folded as if they were unsigned.
    const bool is_signed = is_integer(program.types[instruction.operands[0]].dtype);
    return fmt::format("{}comparison_direction = #stablehlo<comparison_direction {}>",
                       is_signed ? "compare_type = #stablehlo<comparison_type SIGNED>, " : "", name);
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
      return fmt::format("dimension = {} : i64, is_stable = {}", rank - 1, instruction.get<details::Sort>().stable);
    case Opcode::Gather:
      return gather_attributes(program, instruction);
    case Opcode::Composite:
      return custom_call_attributes(instruction);
    case Opcode::Kernel:
      return kernel_attributes(program, instruction, channel);
    case Opcode::Slice: {
      Sizes stops = axes();
      for (int64_t i = 0; i < rank; ++i) stops[i] += result.shape[i];
      return fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array(axes()), array(stops),
                         array(Sizes(rank, 1)));
    }
    case Opcode::Scatter: {
      const auto& how = instruction.get<details::Scatter>();
      if (program.types[instruction.operands[1]].shape.size() == 2) {
        return fmt::format(
            "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2], "
            "scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>{}",
            how.unique ? ", unique_indices = true" : "");
      }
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
                         fmt::join(padding, ", "), rank);
    }
    case Opcode::Dot: {
      const auto& dot = instruction.get<details::Dot>();
      return fmt::format(
          "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, rhs_batching_dimensions = {1}, "
          "lhs_contracting_dimensions = {2}, "
          "rhs_contracting_dimensions = {3}>, precision_config = [#stablehlo<precision {4}>, #stablehlo<precision "
          "{4}>]",
          list(dot.left_batch), list(dot.right_batch), list(dot.left_inner), list(dot.right_inner),
          precision_word(dot.precision));
    }
    default:
      return is_collective(instruction.opcode) ? collective_attributes(program, instruction, channel) : "";
  }
}

}  // namespace shardwright
