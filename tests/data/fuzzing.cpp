#include "tests/data/fuzzing.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "data/formats/formats.h"
#include "data/formats/tfrecord/checksum.h"
#include "data/transforms/encoder.h"
#include "graph/loading/load.h"
#include "support/protobuf.h"

namespace shardwright::fuzzed_files {
namespace {

using namespace std::string_literals;
using protobuf::bytes_field;

constexpr const char* kModel = R"({"format": 1, "batch": 4, "data": {"missing": ["?", "-9"]},
  "inputs": {
    "label": {"dtype": "float32", "shape": ["batch", 1], "source": {"default": 0, "truncate": "keep_first"}},
    "ids": {"dtype": "int32", "shape": ["batch", 3], "source": {"split": "|", "hash": 10, "truncate": "keep_last"}},
    "weights": {"dtype": "float32", "shape": ["batch", 3], "source": {"split": "|", "truncate": "keep_last"}}},
  "tables": {"t": {"rows": 10, "dim": 1}},
  "nodes": [{"name": "a", "op": "embedding_bag", "table": "t", "inputs": ["ids", "weights"], "combiner": "sum"}],
  "outputs": ["label", "a"]})";

std::string little_endian(std::uint64_t value, size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }

/// Each of `fields` is a value and its number of bytes.
std::string packed(std::initializer_list<std::pair<std::uint64_t, size_t>> fields) {
  std::string all;
  for (const auto& [value, bytes] : fields) all += little_endian(value, bytes);
  return all;
}

std::string framed(std::string_view examples) {
  std::string file;
  while (!examples.empty()) {
    const std::string data(examples.substr(1, static_cast<unsigned char>(examples[0])));
    examples.remove_prefix(1 + data.size());
    for (const std::string& part : {little_endian(data.size(), 8), data})
      file += part + little_endian(tfrecord::masked_crc32c(part), 4);
  }
  return file;
}

std::string sample_examples(bool has_texts) {
  const auto feature = [](const std::string& name, int kind, const std::string& list) {
    return bytes_field(1, bytes_field(1, name) + bytes_field(2, bytes_field(kind, list)));
  };
  const std::string half = "\0\0\0\x3f"s, group = "\x1b\x08\x01\x1c";
  const std::string ids = has_texts ? feature("ids", 1, bytes_field(1, "a|\xc3\xa9"))
                                    : feature("IDS", 3, bytes_field(1, "\x07") + protobuf::number_field(1, -2));
  const std::string weights = feature("weights", 2, bytes_field(1, half) + "\x0d" + half);
  std::string all;
  for (const std::string& example :
       {bytes_field(1, feature("label", 3, bytes_field(1, "\x01")) + ids + weights),
        bytes_field(1, weights + feature("other", 1, bytes_field(1, "\xff"))) + group + bytes_field(1, ids),
        bytes_field(1, feature("label", 4, ""))})
    all += static_cast<char>(example.size()) + example;
  return all;
}

std::string npy_of(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}\n", type, shape);
  return "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + values;
}

std::uint32_t zip_checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320U;
  }
  return ~crc;
}

/// Its deflated members are one stored block each. A wide one has Zip64's fields.
std::string sample_npz(bool is_deflated, bool is_wide) {
  const std::array<std::pair<std::string, std::string>, 3> members = {{
      {"label.npy", npy_of("|u1", "3,", "\1\0\1"s)},
      {"ids.npy", npy_of("|i1", "3, 3", "\1\2\3\4\xff\xff\5\6\xff")},
      {"weights.npy", npy_of("<f2", "3, 3", std::string(18, '\x3c'))},
  }};
  const auto narrow = [&](size_t value) -> std::uint64_t { return is_wide ? 0xFFFFFFFF : value; };
  std::string file, directory;
  for (const auto& [name, array] : members) {
    const std::string data = (is_deflated ? packed({{1, 1}, {array.size(), 2}, {~array.size(), 2}}) : "") + array;
    const std::string extra =
        is_wide ? packed({{1, 2}, {24, 2}, {array.size(), 8}, {data.size(), 8}, {file.size(), 8}}) : "";
    const std::string common =
        packed({{45, 2}, {0, 2}, {is_deflated ? 8 : 0, 2}, {0x210000, 4}, {zip_checksum(array), 4}}) +
        packed({{narrow(data.size()), 4}, {narrow(array.size()), 4}, {name.size(), 2}, {extra.size(), 2}});
    directory += "PK\1\2\x2d\3" + common + packed({{0, 6}, {0, 4}, {narrow(file.size()), 4}}) + name + extra;
    file += "PK\3\4" + common + name + extra + data;
  }
  std::string end;
  if (is_wide) {
    end = "PK\6\6" +
          packed({{44, 8}, {45, 2}, {45, 2}, {0, 8}, {3, 8}, {3, 8}, {directory.size(), 8}, {file.size(), 8}}) +
          "PK\6\7" + packed({{0, 4}, {file.size() + directory.size(), 8}, {1, 4}});
  }
  return file + directory + end + "PK\5\6" +
         packed({{0, 4}, {3, 2}, {3, 2}, {directory.size(), 4}, {narrow(file.size()), 4}, {0, 2}});
}

class FileReading {
 public:
  int64_t read(Form form, std::string_view bytes) const {
    using Format = FileFormat;
    static constexpr std::array<Format, FormCount> kFormats = {Format::TfRecord, Format::TfRecord,  Format::Libsvm,
                                                               Format::Libffm,   Format::JsonLines, Format::Npz,
                                                               Format::Text,     Format::Text};
    ensure(ftruncate(descriptor_, 0) == 0 && pwrite(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
           "the file cannot be written");
    const DataFile file{kFormats[form], fmt::format("/proc/self/fd/{}", descriptor_), std::ssize(bytes)};
    Wanted wanted = data_.wanted();
    wanted.chunk_rows = 2;
    wanted.kept = {"label", "ids"};
    if (file.format == Format::Text) wanted.text.separator = form == Colons ? "::" : " ";

    // Each must refuse on its own what it cannot read.
    try {
      columns_in(file, wanted.text);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::BadInput) throw;
    }
    int64_t rows = 0;
    const Reader reader = open_file(file, wanted);
    while (const std::optional<Piece> piece = reader()) {
      Chunk chunk = piece->parse();
      ensure(piece->rows.value_or(chunk.rows()) == chunk.rows(), "a piece has other rows than it said");
      check_sizes(chunk, wanted);
      rows += encoder_.encode(chunk).batch.samples;
    }
    require_tfrecord_features({file}, wanted);
    return rows;
  }

 private:
  static void check_sizes(const Chunk& chunk, const Wanted& wanted) {
    ensure(chunk.columns.size() == wanted.columns.size(), "a chunk lacks a column");
    for (const Column& column : chunk.columns) {
      const int64_t cells = chunk.rows() * column.cells;
      const size_t values = column.kind == Datum::Kind::Text
                                ? column.texts.size()
                                : (column.kind == Datum::Kind::Real ? column.reals.size() : column.integers.size());
      ensure(column.starts.empty() || (std::ssize(column.starts) == cells + 1 && std::ranges::is_sorted(column.starts)),
             "a column's lists are not those of its rows");
      ensure(static_cast<int64_t>(values) == (column.starts.empty() ? cells : column.starts.back()),
             "a column has other values than its rows need");
    }
  }

  int descriptor_ = memfd_create("fuzzed", MFD_CLOEXEC);
  Model model_ = load_model(kModel, "model");
  Learned learned_;
  Sizes inputs_ = first_integers(std::ssize(model_.inputs));
  Dataset data_{model_, inputs_, {FileFormat::Text, "file"}};
  Encoder encoder_{data_, learned_, Batch(model_, inputs_), Purpose::Outputs, false};
};

}  // namespace

const std::vector<std::string>& sample_files() {
  static const std::vector<std::string> kAll = [] {
    const std::vector<std::pair<Form, std::string>> files = {
        {TfRecord, framed(sample_examples(false))},
        {Examples, sample_examples(false)},
        {Examples, sample_examples(true)},
        {Libsvm, "\xef\xbb\xbf# made up\n+1 qid:7 3:0.5\t18446744073709551615:1e-3 # one\r\n\n1,2 qid:7 a:1\n-1"},
        {Libffm, "1 0:3:0.5  1:a:-2 1:4:1 2:5:1\n0\n2:7:1\n"},
        {JsonLines,
         R"({"label": 1, "ids": ["a\n\u00e9\ud83d\ude00", "7"], "weights": [0.5, -1e3], "x": {"y": [{}, true]}})"
         "\n\n"
         R"({"ids": ["b"], "weights": [2], "label": null})"
         "\r\n"
         R"({"label": 0.5, "ids": [], "weights": []})"},
        {Npz, sample_npz(false, false)},
        {Npz, sample_npz(true, true)},
        {Colons, "label::ids::weights\n1::a:b|7::0.5|2\r\n\n0::c::1\n?::::\n"},
        {Blanks, " label  ids weights\n1 \t a|7 0.5|2 \n\n0 c 1\r\n? d 2"},
    };
    return collect(files, [](const auto& file) { return static_cast<char>(file.first) + file.second; });
  }();
  return kAll;
}

std::optional<int64_t> rows_of(std::string_view bytes) {
  static const FileReading kReading;
  if (bytes.empty()) return std::nullopt;
  const auto form = static_cast<Form>(static_cast<unsigned char>(bytes[0]) % FormCount);
  bytes.remove_prefix(1);
  try {
    return kReading.read(form, form == Examples ? framed(bytes) : std::string(bytes));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    ensure(!error.place().empty(), "an error has no place: " + error.message());
    return std::nullopt;
  }
}

}  // namespace shardwright::fuzzed_files
