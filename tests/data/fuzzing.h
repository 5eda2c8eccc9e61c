// Any bytes as a data file of a small model, through the parsers that are our own and then the transforms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardwright::fuzzed_files {

/// What the first byte makes of the others. `Examples` are the data of TFRecord's records, each after its length in
/// one byte. They get true checksums, which no fuzzer would find.
enum Form : char { TfRecord, Examples, Libsvm, Libffm, JsonLines, Npz, Colons, Blanks, FormCount };

inline constexpr std::int64_t kSampleRows = 3;

/// Valid files of `kSampleRows` rows, in every form.
const std::vector<std::string>& sample_files();

/// The number of rows, or nothing if the file is refused. Whatever is thrown is a fault of the reader's.
std::optional<std::int64_t> rows_of(std::string_view bytes);

}  // namespace shardwright::fuzzed_files
