#include "support/protobuf.h"

#include <utility>
#include "support/fail.h"

namespace shardwright::protobuf {
namespace {

enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2 };

std::string_view take_bytes(std::string_view& rest, std::uint64_t count) {
  if (count > rest.size()) fail(ErrorKind::Backend, "", "the back end gave a program that cannot be read");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

std::uint64_t take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(take_bytes(rest, 1)[0]);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

struct FieldValues {
  std::vector<std::string_view> texts;
  int64_t number = 0;
};

FieldValues read_field(std::string_view message, int field) {
  FieldValues found;
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    const bool is_wanted = std::cmp_equal(tag / 8, field);
    if (tag % 8 == Varint) {
      if (const std::uint64_t number = take_varint(message); is_wanted) found.number = static_cast<int64_t>(number);
    } else if (tag % 8 != Delimited) {
      take_bytes(message, tag % 8 == Fixed64 ? 8 : 4);
    } else if (const std::string_view bytes = take_bytes(message, take_varint(message)); is_wanted) {
      found.texts.push_back(bytes);
    }
  }
  return found;
}

}  // namespace

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string number_field(int field, int64_t value) { return varint(field << 3 | Varint) + varint(value); }

std::string field_head(int field, int64_t bytes) { return varint(field << 3 | Delimited) + varint(bytes); }

std::string bytes_field(int field, const std::string& bytes) { return field_head(field, std::ssize(bytes)) + bytes; }

std::vector<std::string_view> all_of(std::string_view message, int field) { return read_field(message, field).texts; }

int64_t number_of(std::string_view message, int field) { return read_field(message, field).number; }

std::string_view one_of(std::string_view message, int field) {
  const std::vector<std::string_view> found = all_of(message, field);
  return found.empty() ? std::string_view() : found.back();
}

Sizes unpack(std::string_view list) {
  Sizes numbers;
  while (!list.empty()) numbers.push_back(static_cast<int64_t>(take_varint(list)));
  return numbers;
}

}  // namespace shardwright::protobuf
