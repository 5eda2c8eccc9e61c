#include "parallel/target/cluster.h"

#include "tests/helpers.h"

namespace shardwright {
namespace {

TEST(Cluster, ACountTakesTheChipsUsualShape) {
  for (const auto& [text, name] : Choices<std::string>{{"v5e:8", "v5e:2x4"},
                                                       {"V6E:64", "v6e:8x8"},
                                                       {"v4:4", "v4:2x2x1"},
                                                       {"v5p:128", "v5p:4x4x8"},
                                                       {"7x:8", "tpu7x:2x2x1"},
                                                       {"trainium2:8", "trainium2:2x4"},
                                                       {"ascend910b:8", "ascend910b:8"},
                                                       {"h100:8", "h100:8"},
                                                       {"cpu:3", "cpu:3"}}) {
    const Cluster cluster = parse_cluster(text, "");
    EXPECT_EQ(cluster.name(), name);
    EXPECT_EQ(std::to_string(cluster.devices()), text.substr(text.find(':') + 1));
    EXPECT_EQ(parse_cluster(name, "").devices(), cluster.devices());
  }
}

TEST(Cluster, BadNamesAreRefused) {
  for (const char* text : {"v5e", "v5e:", "v5e:0", "v5e:2x", "v5e:2x2x2", "v9:8", "cpu:-1", "cpu:99999999999999999999",
                           "v5p:999x999x999", "7x:3"}) {
    EXPECT_THAT(refusal([&] { parse_cluster(text, "--cluster"); }), HasSubstr("--cluster: ")) << text;
  }
}

TEST(Cluster, SizesHaveUnits) {
  EXPECT_EQ(parse_bytes("40GiB", ""), int64_t{40} << 30);
  EXPECT_EQ(parse_bytes("1.5 gb", ""), 1'500'000'000);
  EXPECT_EQ(parse_bytes("4096", ""), 4096);
  for (const char* text : {"", "GiB", "40G", "-1GB", "0", "nan", "1e99GB", "1,5GB"})
    EXPECT_THAT(refusal([&] { parse_bytes(text, ""); }), HasSubstr("40GiB")) << text;
}

}  // namespace
}  // namespace shardwright
