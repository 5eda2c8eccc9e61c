#include "checkpoint/shard_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <fstream>

#include "checkpoint/table_precision.h"
#include "support/json.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

constexpr const char* kShapes = "shardwright_shapes";

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void add(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  std::string text() const { return fmt::format("{:016x}", XXH3_64bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

std::optional<int64_t> metadata_number(const SafetensorsFile& file, const std::string& key, int64_t most,
                                       std::string_view way_out) {
  const std::optional<std::string> text = file.metadata(key);
  if (!text) return std::nullopt;
  int64_t value = -1;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, value).ptr != end || value < 0 || value > most) {
    bad_input(file.place(), "its metadata gives {} as {}, and this release reads from 0 to {}; {}", key, quote(*text),
              most, way_out);
  }
  return value;
}

/// Returns the file's checksum.
std::string write_arrays(StagedFile& file, const std::vector<SafetensorsWriter::Entry>& entries,
                         const std::map<std::string, std::string>& metadata,
                         const std::function<void(size_t, const Append&)>& fill) {
  Checksum checksum;
  const Append append = [&](std::string_view bytes) {
    checksum.add(bytes);
    file.append(bytes);
  };
  const auto header = SafetensorsWriter::header(entries, metadata);
  append(header.first);
  Sizes order = first_integers(std::ssize(entries));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return header.second.at(entries[i].name); });
  for (const int64_t i : order) fill(i, append);
  return checksum.text();
}

}  // namespace

ShardFile write_shard_file(const Path& folder, std::vector<ShardEntry> entries, std::optional<int64_t> step,
                           const std::function<void(size_t, const Append&)>& fill,
                           const std::function<std::string(const std::string&)>& name_for, const std::string& record) {
  std::vector<SafetensorsWriter::Entry> arrays;
  std::map<std::string, Sizes> shapes;
  for (const ShardEntry& entry : entries) {
    arrays.emplace_back(entry.key(), entry.dtype, sizes_of(entry.slice));
    shapes[entry.tensor] = entry.shape;
  }
  std::map<std::string, std::string> metadata = {{kShapes, one_line(shapes)}, {kRecord, record}};
  if (step) metadata["step"] = std::to_string(*step);
  StagedFile file(folder / name_for(""));
  const std::string checksum = write_arrays(file, arrays, metadata, fill);
  ShardFile part{name_for(checksum), static_cast<int64_t>(std::filesystem::file_size(file.path())), checksum,
                 std::move(entries), step};
  file.commit_as(folder / part.file);
  return part;
}

ShardFile read_shard_file(const SafetensorsFile& file, const std::string& name) {
  ShardFile part{.file = name, .bytes = std::ssize(file.bytes()), .step = read_step(file)};
  const std::shared_ptr<Json> json = parse_json(file.metadata(kShapes).value_or("{}"), file.place());
  std::map<std::string, Sizes> shapes;
  for (const auto& [tensor, shape] : Field(*json, file.place()).members())
    shapes[tensor] = shape.integers(0, kMostElements);
  for (const std::string& key : file.names()) {
    const size_t open = std::min(key.rfind('['), key.size());
    const auto shape = shapes.find(key.substr(0, open));
    if (shape == shapes.end())
      bad_input(file.place(), "its array {} is no slice of a tensor; remove the file, and append it", quote(key));
    part.entries.push_back({shape->first, file.find(key)->dtype, shape->second,
                            at_place(file.place(), [&] { return parse_box(key.substr(open), shape->second); })});
  }
  return part;
}

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

std::string checksum_of_file(const Path& path) {
  Checksum checksum;
  std::ifstream in(path, std::ios::binary);
  std::vector<char> block(256 << 10);
  while (in.read(block.data(), std::ssize(block)) || in.gcount() > 0)
    checksum.add({block.data(), static_cast<size_t>(in.gcount())});
  if (!in.eof()) bad_input(path.string(), "cannot read it; check the path and its permissions");
  return checksum.text();
}

void check_format(const SafetensorsFile& file) {
  metadata_number(file, "shardwright_format", kRoundedFormat, "use a newer Shardwright");
}

std::optional<int64_t> read_step(const SafetensorsFile& file) {
  check_format(file);
  return metadata_number(file, "step", kInt32Max, "correct it, or pass --weights-only");
}

}  // namespace shardwright
