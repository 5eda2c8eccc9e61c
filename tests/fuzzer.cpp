// The entry points of libFuzzer. It fuzzes requests, or data files if it is given --files.
#include <algorithm>
#include <cstdint>

#include "tests/data/fuzzing.h"
#include "tests/serving/fuzzing.h"

namespace {

bool fuzzes_files = false;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses these names.
extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  fuzzes_files = std::count(*words, *words + *count, std::string_view("--files")) > 0;
  return 0;
}

/// It starts over from a valid sample now and then, so no folder of seeds is needed.
extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::vector<std::string>& samples =
      fuzzes_files ? shardwright::fuzzed_files::sample_files() : shardwright::serving::sample_requests();
  if (seed % 8 == 0) size = samples[seed / 8 % samples.size()].copy(reinterpret_cast<char*>(data), most);
  return LLVMFuzzerMutate(data, size, most);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (fuzzes_files) {
    shardwright::fuzzed_files::rows_of(bytes);
  } else {
    shardwright::serving::status_of(bytes);
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
