// A damaged data file is read or refused, and nothing else happens.
#include <map>
#include <random>

#include "data/formats/tfrecord/checksum.h"
#include "tests/data/fuzzing.h"
#include "tests/helpers.h"

namespace shardwright::fuzzed_files {
namespace {

/// Its first byte, which is its form, stays.
std::string damaged(std::string file, std::mt19937& random) {
  static const std::vector<std::string> kWords = {":",
                                                  "::",
                                                  " ",
                                                  "\n",
                                                  "\r",
                                                  "#",
                                                  ",",
                                                  "|",
                                                  "\"",
                                                  "\\",
                                                  "[",
                                                  "{",
                                                  "-1",
                                                  "1e999",
                                                  "nan",
                                                  "qid:",
                                                  "\xff\xff\xff\xff"};
  const auto below = [&](size_t end) { return random() % end; };
  for (size_t edits = 1 + below(2); edits > 0 && file.size() > 1; --edits) {
    const size_t at = 1 + below(file.size() - 1), kind = below(6);
    const std::string& word = kWords[below(kWords.size())];
    if (kind == 0) file[at] = static_cast<char>(random());
    if (kind == 1) file[at] = static_cast<char>(file[at] + (below(2) == 0 ? 1 : -1));
    if (kind == 2) file.erase(at, 1 + below(8));
    if (kind == 3) file.insert(at, file.substr(1 + below(file.size() - 1), 1 + at % 40));
    if (kind == 4) file.insert(at, word);
    if (kind == 5) file.replace(at, word.size(), word);
  }
  return file;
}

TEST(MutatedFiles, AreReadOrRefused) {
  std::mt19937 random(1);
  for (const std::string& sample : sample_files()) {
    ASSERT_EQ(rows_of(sample), kSampleRows) << testing::PrintToString(sample);
    int refused = 0;
    for (int i = 0; i < 15 * case_count(10); ++i) {
      const std::string file = damaged(sample, random);
      ASSERT_NO_THROW(refused += rows_of(file) ? 0 : 1) << testing::PrintToString(file);
    }
    EXPECT_GT(refused, 5) << testing::PrintToString(sample);
  }
}

TEST(MutatedFiles, NoChangedOrCutRecordIsTaken) {
  const std::string& sample = sample_files()[0];
  ASSERT_EQ(sample[0], TfRecord);
  std::vector<int64_t> whole_prefixes;
  for (size_t at = 1; at < sample.size(); ++at) {
    std::string file = sample;
    file[at] = static_cast<char>(file[at] ^ 1 << at % 8);
    ASSERT_EQ(rows_of(file), std::nullopt) << at;
    if (const std::optional<int64_t> rows = rows_of(sample.substr(0, at))) whole_prefixes.push_back(*rows);
  }
  EXPECT_THAT(whole_prefixes, ElementsAre(0, 1, 2));
}

TEST(Crc32c, IsTheSameWithAndWithoutTheInstruction) {
  EXPECT_EQ(tfrecord::portable_crc32c("123456789"), 0xE3069283);
  std::mt19937 random(2);
  for (std::string bytes; bytes.size() < 100; bytes += static_cast<char>(random()))
    ASSERT_EQ(tfrecord::crc32c(bytes), tfrecord::portable_crc32c(bytes)) << bytes.size();
}

}  // namespace
}  // namespace shardwright::fuzzed_files
