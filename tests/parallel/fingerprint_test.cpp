// What random plans emit. scripts/compare_builds.py reads the fingerprints that this records, to hold a change that
// only moves code against the build before it.

#include <fmt/format.h>

#include "codegen/manifest.h"
#include "codegen/report.h"
#include "support/json.h"
#include "support/text.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

/// Of the plan, the manifest, and each program as each platform gets it.
std::string fingerprint_of_random_plan(int seed) {
  const Compilation compilation =
      random_compilation(seed, seed % 5 == 1 ? built_in_chip("trainium2", "").refuses : Refusals{}, seed % 5 == 2);
  Names parts = {one_line(plan_json(compilation)), manifest_document(compilation)};
  for (const Platform platform : {Platform::Cpu, Platform::Tpu, Platform::Other}) {
    std::string& texts = parts.emplace_back();
    for (const auto& [name, text] : compilation.stablehlo)
      texts += text_for(compilation, name, target_for(platform), 2);
  }
  for (std::string& part : parts) part = fmt::format("{:016x}", stable_hash(part));
  return fmt::format("{}", fmt::join(parts, " "));
}

TEST(Fingerprints, APlanAlwaysEmitsTheSame) {
  for (int seed = 0, seeds = case_count(3); seed < seeds; ++seed) {
    const std::string fingerprint = fingerprint_of_random_plan(seed);
    if (seed < 3) {
      EXPECT_EQ(fingerprint_of_random_plan(seed), fingerprint) << seed;
    }
    RecordProperty(fmt::format("random plan {}", seed), fingerprint);
  }
}

}  // namespace
}  // namespace shardwright
