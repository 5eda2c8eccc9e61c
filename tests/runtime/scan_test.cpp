// The ops that read a table whole, and clip_norm, on random models under random plans, against the reference evaluator.
#include <random>

#include "runtime/random_data.h"
#include "support/json.h"
#include "tests/compiling.h"
#include "tests/runtime/harness.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

/// The seed's chip, with the lines and rounds of a random case.
RandomCase case_on_any_chip(int seed) {
  const int kind = seed % 8;
  const char* npu = kind == 5 ? "trainium2" : "ascend910b";
  RandomCase drawn = random_case(seed, kind == 5 || kind == 6 ? built_in_chip(npu, "").refuses : Refusals{});
  if (kind == 7) {
    drawn.cluster.chip.backend = "cuda";
    drawn.cluster.chip.shared_memory = false;
  }
  return drawn;
}

class ScanModel {
 public:
  ScanModel(int seed, const Cluster& cluster) : random_(seed) {
    // Some have several blocks of rows, or of queries.
    const int64_t rows = seed % 6 == 1 ? 4500 : pick({9, 23, 70}), width = pick({1, 3, 8, 20}), length = pick({1, 4});
    const int64_t batch = seed % 6 == 2 ? 150 : pick({1, 5, 13});
    const bool has_vocabulary = one_in(2), is_plain = cluster.chip.refuses.integer_scatters || !one_in(3);
    file = {{"format", 1}, {"batch", batch}, {"seed", seed}, {"optimizer", optimizer(is_plain)}};
    for (const char* name : {"history", "next", "user"})
      file["inputs"][name] = {{"dtype", one_in(4) ? "int64" : "int32"}, {"shape", {"batch", length}}};
    file["inputs"]["weights"] = {{"dtype", "float32"}, {"shape", {"batch", length}}};
    for (const char* name : {"users", "items"})
      file["tables"][name] = {{"rows", rows}, {"dim", width}, {"initializer", {{"type", "normal"}, {"stddev", 0.7}}}};
    Json& items = file["tables"]["items"];
    if (has_vocabulary) {
      file["vocabularies"]["v"] = {{"size", rows - pick({0, 1})}};
      items["vocabulary"] = "v";
      filled[1] = pick({rows / 2, rows - 2, int64_t{2}});
    }
    if (!is_plain && one_in(2)) items["precision"] = "bfloat16";
    if (one_in(6)) items["quantization"] = {{"buckets", 37}, {"lower", -1}, {"upper", 1.3}};
    if (one_in(4)) items["optimizer"] = optimizer(is_plain);
    if (one_in(5)) items["sharding"] = {{"row_parts", 3}, {"devices", {0, cluster.devices() - 1, 0}}};
    if (one_in(10)) items["frozen"] = true;
    if (one_in(3)) file["clip_norm"] = pick({0.05, 30.0});

    add("past", "embedding", {"history"}, {{"table", "items"}});
    add("who", "embedding", {"user"}, {{"table", "users"}});
    add("both", "add", {"past", "who"});
    add("states", "linear", {"both"}, {{"units", width}});
    add("query", "reduce_sum", {"states"}, {{"axes", {1}}});
    add("best", "top_k", one_in(2) ? Names{"query"} : Names{"query", "history"},
        {{"table", "items"}, {"k", std::min<int64_t>(rows, pick({1, 4, 9}))}});
    file["outputs"] = {"best:0", "best:1"};
    for (int64_t head = 0, heads = one_in(4) ? 2 : 1; head < heads; ++head) add_loss(fmt::format("loss{}", head), rows);
  }

  Json file;
  FilledRows filled;

 private:
  bool one_in(size_t count) { return random_() % count == 0; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Json optimizer(bool may_sweep) {
    Json keys = {{"type", pick({"sgd", "adagrad", "rowwise_adagrad", "adam", "adam"})},
                 {"learning_rate", pick({0.05, 0.1})}};
    if (keys["type"] == "adam") keys.update({{"lazy", !may_sweep || one_in(2)}, {"weight_decay", pick({0.0, 0.1})}});
    return keys;
  }

  void add(const std::string& name, const char* op, const Names& inputs, Json keys = Json::object()) {
    keys.update({{"name", name}, {"op", op}, {"inputs", inputs}});
    file["nodes"].push_back(keys);
  }

  void add_loss(const std::string& name, int64_t rows) {
    Json keys = {{"table", "items"}, {"temperature", pick({1.0, 2.5})}, {"exclude", "history"}};
    if (one_in(3)) {
      keys["samples"] = pick({1, 7, 30});
      if (one_in(3)) keys["frequencies"] = "zipf";
      if (one_in(3)) keys["frequencies"] = collect(first_integers(rows), [](int64_t row) { return 1 + row % 5; });
    }
    add(name, "catalog_softmax", one_in(2) ? Names{"states", "next"} : Names{"states", "next", "weights"}, keys);
    file["loss"][name] = 1;
  }

  std::mt19937_64 random_;
};

void train_and_predict(Harness& harness, int seed) {
  const Model& model = harness.compilation().model;
  for (const int64_t samples : {model.batch, ceil_div(model.batch, 3), model.batch}) {
    Batch batch = harness.batch();
    fill_randomly(model, seed + samples, samples, RandomIds::Awkward, batch);
    harness.step(batch);
    if (harness.has_overflowed()) GTEST_SKIP() << "training has diverged past float32";
  }
  Batch batch = harness.batch("predict");
  fill_randomly(model, seed, model.batch - model.batch / 4, RandomIds::Awkward, batch);
  harness.predict(batch);
}

Compilation under_a_random_plan(const Model& model, const Cluster& cluster, int seed) {
  const Step step = make_step(model);
  const Compilation plain = compile_planned(model, step, random_plan(model, step, cluster, seed));
  return seed % 5 == 4 ? with_random_savings(plain, seed) : plain;
}

class RandomScan : public testing::TestWithParam<int> {};
TEST_P(RandomScan, MatchesTheReference) {
  const Cluster cluster = case_on_any_chip(GetParam()).cluster;
  const ScanModel drawn(GetParam(), cluster);
  SCOPED_TRACE(drawn.file.dump());
  Model model = load_model(drawn.file.dump(), "m");
  // In a large table, rounding can move a row past the target.
  if (model.tables[1].rows() < 100) model.outputs.push_back({"rank", *model.loss_nodes[0].rank});
  Harness harness(under_a_random_plan(model, cluster, GetParam()));
  harness.set_filled_rows(drawn.filled);
  train_and_predict(harness, GetParam());
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomScan, testing::Range(0, case_count(4)));

class RandomClipping : public testing::TestWithParam<int> {};
TEST_P(RandomClipping, MatchesTheReference) {
  const RandomCase drawn = case_on_any_chip(GetParam());
  Json file = Json::parse(drawn.model);
  file["clip_norm"] = GetParam() % 4 == 3 ? 1e6 : 0.01;
  SCOPED_TRACE(file.dump());
  Harness harness(under_a_random_plan(load_model(file.dump(), "m"), drawn.cluster, GetParam()));
  train_and_predict(harness, GetParam());
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomClipping, testing::Range(0, case_count(4)));
// These plans run the first layer at the owners of a table whose last column part is padded.
INSTANTIATE_TEST_SUITE_P(PaddedColumnsAtOwners, RandomClipping, testing::Values(70, 97));

}  // namespace
}  // namespace shardwright
