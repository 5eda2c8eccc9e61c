// The entry points of libFuzzer.
#include <cstdint>

#include "tests/serving/fuzzing.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses these names.
extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t most);

/// It starts over from a valid request now and then, so no folder of seeds is needed.
extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::vector<std::string>& samples = shardwright::serving::sample_requests();
  if (seed % 8 == 0) size = samples[seed / 8 % samples.size()].copy(reinterpret_cast<char*>(data), most);
  return LLVMFuzzerMutate(data, size, most);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  shardwright::serving::status_of({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
