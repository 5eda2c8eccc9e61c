// A damaged request is scored or refused, and nothing else happens.
#include <map>
#include <random>

#include "tests/helpers.h"
#include "tests/serving/fuzzing.h"

namespace shardwright::serving {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  static const std::vector<std::string> kWords = {
      "0",       "1",    "3",    "-1",    "17",   "4294967296", "18446744073709551615",
      "1e999",   "NaN",  "null", "[]",    "[[[[", "\"",         "\\",
      "\\ud800", "\xff", "\r\n", "BYTES", "FP64", "BF16",       "true",
      ",0"};
  const auto below = [&](size_t end) { return random() % end; };
  for (size_t edits = 1 + below(2); edits > 0 && !text.empty(); --edits) {
    const size_t at = below(text.size()), digit = text.find_first_of("0123456789", at);
    const size_t kind = below(6);
    if (kind == 0) text[at] = static_cast<char>(random());
    if (kind == 1) text.erase(at, 1 + below(8));
    if (kind == 2) text.insert(at, text.substr(below(text.size()), below(80)));
    if (kind == 3) text.insert(at, kWords[below(kWords.size())]);
    if (kind > 3 && digit != std::string::npos) text.replace(digit, 1, kWords[below(kWords.size())]);
  }
  return text;
}

TEST(MutatedRequests, AreScoredOrRefused) {
  std::mt19937 random(1);
  std::map<int, int> statuses;
  for (const std::string& request : sample_requests()) {
    ASSERT_EQ(status_of(request), 200) << request;
    for (int i = 0; i < 1000 * case_count(3); ++i) {
      const std::string text = mutated(request, random);
      ASSERT_NO_THROW(++statuses[status_of(text)]) << text;
    }
  }
  for (const int status : {200, 400, 413}) EXPECT_GT(statuses[status], 10) << status;
}

TEST(MutatedRequests, NoPrefixIsTaken) {
  for (const std::string& request : sample_requests()) {
    for (size_t size = 0; size < request.size(); ++size) ASSERT_NE(status_of(request.substr(0, size)), 200) << size;
  }
}

}  // namespace
}  // namespace shardwright::serving
