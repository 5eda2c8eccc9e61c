// A file's format and compression, from its first bytes and its name.
#include <array>
#include <cstring>
#include <fstream>

#include "data/formats/byte_stream.h"
#include "data/formats/paths/paths.h"
#include "data/formats/tfrecord/checksum.h"

namespace shardwright {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kTellingBytes = 512;

/// A TFRecord has no magic bytes, and its first length may look like any. That length's masked CRC-32C proves it.
bool starts_with_record(std::string_view start) {
  return start.size() >= 12 &&
         tfrecord::masked_crc32c(start.substr(0, 8)) == tfrecord::stored_at<std::uint32_t>(start, 8);
}

bool starts_with_zipped_array(std::string_view start) {
  if (!start.starts_with("PK\x03\x04") || start.size() < 30) return false;
  std::uint16_t length = 0;
  std::memcpy(&length, &start[26], sizeof length);
  return start.substr(30, length).ends_with(".npy");
}

std::optional<FileFormat> format_by_magic(std::string_view start) {
  using enum FileFormat;
  if (starts_with_record(start)) return TfRecord;
  if (start.starts_with("PAR1\x15")) return Parquet;
  for (const std::string_view magic : {"ARROW1\0\0"sv, "\xff\xff\xff\xff"sv, "FEA1\0\0\0\0"sv}) {
    if (start.starts_with(magic)) return Arrow;
  }
  if (start.starts_with("\x93NUMPY")) return Npy;
  if (starts_with_zipped_array(start)) return Npz;
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return Safetensors;
  return std::nullopt;
}

std::string codec_by_magic(std::string_view start, FileFormat format) {
  if (start.starts_with("\x1f\x8b")) return "gzip";
  if (start.starts_with("BZh") && start.size() >= 10 && start.substr(4, 6) == "1AY&SY") return "bz2";
  if (start.starts_with("\x28\xb5\x2f\xfd")) return "zstd";
  if (start.starts_with("\x04\x22\x4d\x18")) return "lz4";
  // TensorFlow's ZLIB, which Arrow's gzip reads too.
  const bool is_zlib = start.size() > 1 && start[0] == '\x78' && contains("\x01\x5e\x9c\xda"sv, start[1]);
  return format == FileFormat::TfRecord && is_zlib ? "gzip" : "";
}

bool is_read_in_order(FileFormat format) {
  using enum FileFormat;
  return contains(std::array{Text, JsonLines, TfRecord, Libsvm, Libffm}, format);
}

}  // namespace

std::optional<FileFormat> format_by_ending(const Path& path) {
  using enum FileFormat;
  static const std::map<std::string, FileFormat> kEndings = {
      {"csv", Text},          {"tsv", Text},           {"parquet", Parquet}, {"arrow", Arrow},
      {"arrows", Arrow},      {"feather", Arrow},      {"ipc", Arrow},       {"json", JsonLines},
      {"jsonl", JsonLines},   {"ndjson", JsonLines},   {"npy", Npy},         {"npz", Npz},
      {"tfrecord", TfRecord}, {"tfrecords", TfRecord}, {"libsvm", Libsvm},   {"svm", Libsvm},
      {"libfm", Libsvm},      {"libffm", Libffm},      {"ffm", Libffm},      {"safetensors", Safetensors}};
  static const Names kPassedOver = {"", "gz", "gzip", "bz2", "zst", "zstd", "lz4", "zlib"};
  std::string name = lower_case(path.filename().string());
  for (size_t dot = name.rfind('.'); dot != std::string::npos; dot = name.rfind('.')) {
    std::string ending = name.substr(dot + 1);
    name.resize(dot);
    // A shard's number may follow any ending, or stand as one.
    const size_t mark = ending.find_first_of("-_");
    if (mark != std::string::npos && std::isdigit(static_cast<unsigned char>(ending[mark + 1])) != 0)
      ending.resize(mark);
    if (kEndings.contains(ending)) return kEndings.at(ending);
    if (!contains(kPassedOver, ending) && ending.find_first_not_of("0123456789") != std::string::npos) break;
  }
  return std::nullopt;
}

std::string unpacked_start(const DataFile& file, int64_t bytes) try {
  ByteStream stream(file);
  stream.fill(bytes);
  return std::string(stream.pending().substr(stream.pending().starts_with("\xef\xbb\xbf") ? 3 : 0));
} catch (const Error&) {
  return "";  // Its reader will say why.
}

DataFile identify(const Path& path, std::optional<FileFormat> fallback) {
  if (!std::filesystem::is_regular_file(path))
    bad_input(path.string(), "it is not a plain file, and data may be read more than once; save it to a file");
  std::string start(kTellingBytes, 0);
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), kTellingBytes).gcount());
  std::optional<FileFormat> named = format_by_ending(path);
  if (!named) named = fallback;
  DataFile file{named.value_or(FileFormat::Text), path, static_cast<int64_t>(std::filesystem::file_size(path))};
  file.partitions = partitions_of(path);
  if (const std::optional<FileFormat> proven = format_by_magic(start)) {
    file.format = *proven;
    return file;
  }
  if ((start.starts_with("PK\x03\x04") && file.format != FileFormat::Npz) || start.starts_with("\3757zXZ"))
    bad_input(
        path.string(),
        "it is a zip, xz or spreadsheet file; unpack it, or save it as CSV, plain or with gzip, bzip2, zstd or lz4");

  file.codec = codec_by_magic(start, file.format);
  if (!named) {
    start = unpacked_start(file, kTellingBytes);
    file.format = format_by_magic(start).value_or(start.starts_with("{\"") ? FileFormat::JsonLines : FileFormat::Text);
  }
  if (!file.codec.empty() && !is_read_in_order(file.format))
    bad_input(path.string(), "it is packed whole with {}, and its format is not read from front to back; unpack it",
              file.codec);
  return file;
}

}  // namespace shardwright
