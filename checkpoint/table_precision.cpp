#include "checkpoint/table_precision.h"

#include "checkpoint/row_codes.h"
#include "graph/bfloat16.h"

namespace shardwright {

const Choices<TablePrecision>& table_precisions() {
  static const Choices<TablePrecision> kWords = {{"float32", TablePrecision::Float32},
                                                 {"bfloat16", TablePrecision::Bfloat16},
                                                 {"int8", TablePrecision::Int8},
                                                 {"int4", TablePrecision::Int4}};
  return kWords;
}

int code_bits(TablePrecision precision) {
  if (precision == TablePrecision::Int8) return 8;
  return precision == TablePrecision::Int4 ? 4 : 0;
}

int64_t stored_row_bytes(TablePrecision precision, int64_t width) {
  if (const int bits = code_bits(precision); bits > 0) return code_bytes(bits, width) + int64_t{sizeof(RowScale)};
  return width * (precision == TablePrecision::Bfloat16 ? 2 : 4);
}

std::vector<SafetensorsWriter::Entry> arrays_of_table(const std::string& name, TablePrecision precision, int64_t rows,
                                                      int64_t width) {
  using Entry = SafetensorsWriter::Entry;
  const int bits = code_bits(precision);
  if (bits == 0) return {Entry(name, precision == TablePrecision::Bfloat16 ? "BF16" : "F32", {rows, width})};
  return {Entry(name + "/" + word_for(table_precisions(), precision), "U8", {rows, code_bytes(bits, width)}),
          Entry(name + "/scale", "F32", {rows}), Entry(name + "/offset", "F32", {rows})};
}

std::uint16_t to_finite_bfloat16(float value) {
  constexpr std::uint16_t kMagnitude = 0x7fff, kInfinity = 0x7f80;
  const std::uint16_t bits = to_bfloat16(value);
  return (bits & kMagnitude) == kInfinity && std::isfinite(value) ? bits - 1 : bits;
}

void round_row(TablePrecision precision, std::span<float> row) {
  if (precision == TablePrecision::Bfloat16) {
    for (float& value : row) value = from_bfloat16(to_finite_bfloat16(value));
  }
  const int bits = code_bits(precision);
  if (bits == 0) return;
  thread_local std::vector<std::uint8_t> codes;
  codes.resize(row.size());
  if (const std::optional<RowScale> scale = encode_row(bits, row, codes.data()))
    decode_row(bits, codes.data(), *scale, 0, row);
}

}  // namespace shardwright
