// The little of Protocol Buffers' wire format that PJRT's options and programs, and ONNX files, need.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/integers.h"

namespace shardwright::protobuf {

std::string varint(std::uint64_t value);
std::string number_field(int field, int64_t value);
std::string bytes_field(int field, const std::string& bytes);
/// What comes before that many bytes of such a field.
std::string field_head(int field, int64_t bytes);

/// Every text, message or packed list of that number. What is damaged is a `Backend` error.
std::vector<std::string_view> all_of(std::string_view message, int field);
/// The last of them, which is empty if there is none.
std::string_view one_of(std::string_view message, int field);
/// The last number of that field, or 0.
int64_t number_of(std::string_view message, int field);
Sizes unpack(std::string_view list);

}  // namespace shardwright::protobuf
