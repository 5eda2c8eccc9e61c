// The precisions to which a table can be rounded once it is trained, and the arrays in which a file then has it.
#pragma once

#include "arrays/safetensors.h"
#include "support/json_field.h"

namespace shardwright {

enum class TablePrecision { Float32, Bfloat16, Int8, Int4 };

/// Of a file with rounded tables.
inline constexpr int64_t kRoundedFormat = 3;
/// The key of its metadata that lists them, as in {"items": {"precision": "int4", "dim": 5}}.
inline constexpr const char* kRoundedTables = "shardwright_rounded_tables";

const Choices<TablePrecision>& table_precisions();

/// 8 or 4, and 0 for floats.
int code_bits(TablePrecision precision);

/// With its scale and offset.
int64_t stored_row_bytes(TablePrecision precision, int64_t width);

/// The values or their codes, and for codes then the scales and the offsets.
std::vector<SafetensorsWriter::Entry> arrays_of_table(const std::string& name, TablePrecision precision, int64_t rows,
                                                      int64_t width);

/// To the nearest that is finite, and ties to even.
std::uint16_t to_finite_bfloat16(float value);

/// Gives a row the values that it has after being stored and read. One that is not finite stays so.
void round_row(TablePrecision precision, std::span<float> row);

}  // namespace shardwright
