#include "parallel/blocks/kernel_calls.h"

namespace shardwright {

AddedRows call_add_rows(Value total, const PackedRows& source, Value from, Value to, std::optional<Value> gains) {
  Builder& builder = *total.builder;
  const Values results = builder.emit(
      Opcode::Kernel,
      {total, source.buffer, given_or_absent(builder, source.first_line), from, to, given_or_absent(builder, gains)},
      {total.type(), {DType::Int32, {}}}, details::Kernel{kernel_names::kAddRows, 1});
  return {results[0], results[1]};
}

Value call_clear_rows(const Sizes& shape, Value first, Value last) {
  return first.builder->emit(Opcode::Kernel, {first, last}, {{DType::Float32, shape}},
                             details::Kernel{kernel_names::kClearRows})[0];
}

Value call_read_rows(const PackedRows& source, Value rows, int64_t width) {
  Builder& builder = *rows.builder;
  return builder.emit(Opcode::Kernel, {source.buffer, given_or_absent(builder, source.first_line), rows},
                      {{source.buffer.dtype(), {rows.size(0), width}}}, details::Kernel{kernel_names::kReadRows})[0];
}

Values call_sort_entries(const Values& arrays) {
  std::vector<ArrayType> types = collect(arrays, &Value::type);
  types.push_back(room_to_sort(arrays[0].size(0)));
  Values sorted = arrays[0].builder->emit(Opcode::Kernel, arrays, types, details::Kernel{kernel_names::kSortEntries});
  sorted.pop_back();
  return sorted;
}

}  // namespace shardwright
