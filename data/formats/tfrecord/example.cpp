#include "data/formats/tfrecord/example.h"

#include <array>
#include <cstring>

#include "support/fail.h"

namespace shardwright::tfrecord {
namespace {

using Kind = Datum::Kind;

enum class Wire { Varint, Fixed64, Delimited, GroupStart, GroupEnd, Fixed32 };

[[noreturn]] void refuse_message(std::string_view why) {
  bad_input("", "it is no tf.train.Example, since {}; write each record with Example.SerializeToString", why);
}

/// Walks over the fields of one message, or the numbers of a packed list.
class WireCursor {
 public:
  explicit WireCursor(std::string_view message) : rest_(message) {}

  bool has_more() const { return !rest_.empty(); }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (size_t i = 0; i < 10 && i < rest_.size(); ++i) {
      const auto byte = static_cast<unsigned char>(rest_[i]);
      value |= std::uint64_t{byte & 0x7FU} << 7 * i;
      if (byte >= 0x80) continue;
      rest_.remove_prefix(i + 1);
      return value;
    }
    refuse_message("a number does not end");
  }

  /// Reads the next field, if there is one.
  [[gnu::always_inline]] bool next() {
    if (rest_.empty()) return false;
    // Nearly all fields have a tag and a length of one byte each.
    const auto tag = static_cast<unsigned char>(rest_[0]);
    if ((tag & 0x87) == 2 && tag > 2 && rest_.size() > 1 && static_cast<unsigned char>(rest_[1]) < 0x80) {
      const auto length = static_cast<unsigned char>(rest_[1]);
      field = tag >> 3;
      wire = Wire::Delimited;
      rest_.remove_prefix(2);
      bytes = take(length);
    } else {
      *this = after_any_field(rest_);
    }
    return true;
  }

  bool is_message(std::uint64_t wanted) const { return field == wanted && wire == Wire::Delimited; }

  std::uint64_t field = 0;
  Wire wire = Wire::Varint;
  std::uint64_t number = 0;  ///< Of a varint.
  std::string_view bytes;    ///< Of any other value.

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) refuse_message("a field is longer than what holds it");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// It works on a cursor of its own, so that the caller's can stay in registers.
  [[gnu::noinline]] static WireCursor after_any_field(std::string_view rest) {
    WireCursor cursor(rest);
    cursor.next_of_any_kind();
    return cursor;
  }

  /// A group is passed over with all that is in it.
  void next_of_any_kind() {
    size_t depth = 0;
    do {
      const std::uint64_t tag = varint();
      field = tag >> 3;
      wire = static_cast<Wire>(tag & 7);
      if (field == 0 || wire > Wire::Fixed32 || (wire == Wire::GroupEnd && depth == 0))
        refuse_message("a field has a tag that Protocol Buffers do not allow");
      if (wire == Wire::Varint) number = varint();
      if (wire == Wire::Delimited) bytes = take(varint());
      if (wire == Wire::Fixed32 || wire == Wire::Fixed64) bytes = take(wire == Wire::Fixed32 ? 4 : 8);
      if (wire == Wire::GroupStart) ++depth;
      if (wire == Wire::GroupEnd) --depth;
    } while (depth > 0);
  }

  std::string_view rest_;
};

/// Numbers may be packed, or each a field of its own.
void append_list(std::string_view list, FeatureValues& to) {
  for (WireCursor value(list); value.next();) {
    if (value.field != 1) continue;
    const bool is_packed = value.wire == Wire::Delimited;
    if (to.kind == Kind::Signed && is_packed) {
      for (WireCursor packed(value.bytes); packed.has_more();) to.integers.push_back(packed.varint());
    } else if (to.kind == Kind::Signed && value.wire == Wire::Varint) {
      to.integers.push_back(value.number);
    } else if (to.kind == Kind::Real && (is_packed || value.wire == Wire::Fixed32) && value.bytes.size() % 4 == 0) {
      for (size_t at = 0; at < value.bytes.size(); at += 4) std::memcpy(&to.floats.emplace_back(), &value.bytes[at], 4);
    } else if (to.kind == Kind::Text && is_packed) {
      to.bytes.emplace_back(value.bytes.data(), value.bytes.size());
    } else {
      refuse_message(fmt::format("{} holds values of another type", list_name(to.kind)));
    }
  }
}

}  // namespace

void find_features(std::string_view example, std::vector<Feature>& features) {
  features.clear();
  for (WireCursor part(example); part.next();) {
    if (part.is_message(2) && !part.bytes.empty())
      bad_input("",
                "it has feature_lists, as a tf.train.SequenceExample does; write a tf.train.Example, with each "
                "sequence as the list of one feature");
    if (!part.is_message(1)) continue;
    for (WireCursor entry(part.bytes); entry.next();) {
      if (!entry.is_message(1)) continue;
      Feature& feature = features.emplace_back();
      feature.entry = entry.bytes;
      for (WireCursor key(entry.bytes); key.next();) {
        if (key.is_message(1)) feature.name = key.bytes;
      }
    }
  }
}

// A list that stands twice is joined, and one of another kind takes its place.
void FeatureValues::decode(std::string_view entry) {
  static constexpr std::array kKinds = {Kind::Missing, Kind::Text, Kind::Real, Kind::Signed};
  const auto start_over = [this](Kind next) {
    kind = next;
    bytes.clear();
    floats.clear();
    integers.clear();
  };
  start_over(Kind::Missing);
  for (WireCursor feature(entry); feature.next();) {
    if (!feature.is_message(2)) continue;
    for (WireCursor list(feature.bytes); list.next();) {
      if (list.wire != Wire::Delimited || list.field >= kKinds.size()) continue;
      if (kind != kKinds[list.field]) start_over(kKinds[list.field]);
      append_list(list.bytes, *this);
    }
  }
}

std::string_view list_name(Kind kind) {
  return kind == Kind::Text ? "a bytes_list" : (kind == Kind::Real ? "a float_list" : "an int64_list");
}

}  // namespace shardwright::tfrecord
