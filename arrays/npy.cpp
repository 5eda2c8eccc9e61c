#include "arrays/npy.h"

#include <cstring>
#include <regex>

#include "support/fail.h"

namespace shardwright {
namespace {

const std::regex& plain_npy_type() {
  static const std::regex kType(R"('descr': *'[<|](b1|[iu][1248]|f[248])')");
  return kType;
}

}  // namespace

bool has_plain_numbers(std::string_view start) {
  return std::regex_search(std::string(start.substr(0, start.find('}', 12))), plain_npy_type());
}

NpyArray read_npy(std::string_view bytes, const std::string& place) {
  NpyArray read = read_npy_header(bytes.substr(0, kNpyHeaderBytes), std::ssize(bytes), place);
  read.array.data = bytes.data() + bytes.size() - product(read.array.shape) * read.array.width;
  return read;
}

NpyArray read_npy_header(std::string_view bytes, int64_t size, const std::string& place) {
  static const std::regex kShape(R"('shape': *\(((\d{1,15}(, *|(?=\)))){0,8})\))"), kNumber(R"(\d+)");
  if (bytes.size() < 12 || !bytes.starts_with("\x93NUMPY"))
    bad_input(place, "it is not a .npy file; write it with numpy.save");
  const size_t start = bytes[6] == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  const std::string header(bytes.substr(start, length));

  std::smatch type, shape;
  if (!std::regex_search(header, type, plain_npy_type()) || !std::regex_search(header, shape, kShape)) {
    bad_input(place,
              "its header is {}; save a plain array of little-endian numbers, or use Parquet for records and text",
              quote(header.substr(0, header.find('}') + 1)));
  }
  using Kind = StoredArray::Kind;
  const std::string dtype = type[1], sizes = shape[1];
  StoredArray array{place, dtype, dtype[0] == 'f' ? Kind::Float : (dtype[0] == 'i' ? Kind::Signed : Kind::Unsigned),
                    dtype[1] - '0'};
  array.dtype = dtype == "b1" ? "BOOL" : static_cast<char>(std::toupper(dtype[0])) + std::to_string(8 * array.width);
  for (std::sregex_iterator next(sizes.begin(), sizes.end(), kNumber), end; next != end; ++next)
    array.shape.push_back(std::stoll(next->str()));

  const int64_t present = size - static_cast<int64_t>(start + length),
                needed = product({product(array.shape), array.width});
  if (present != needed) {
    bad_input(place,
              "the file is truncated or damaged: its array needs {} bytes, and it has {}; copy or write it again",
              format_count(needed), format_count(std::max<int64_t>(present, 0)));
  }
  return {array, header.find("'fortran_order': True") != std::string::npos};
}

}  // namespace shardwright
