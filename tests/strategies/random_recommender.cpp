#include "tests/strategies/random_recommender.h"

#include <fmt/format.h>

#include <array>
#include <random>

#include "support/json.h"

namespace shardwright {
namespace {

constexpr std::array kOptimizerTypes = {"sgd", "adagrad", "rowwise_adagrad", "adagrad_momentum", "adam", "ftrl"};

class RecommenderMaker {
 public:
  explicit RecommenderMaker(std::uint64_t seed) : seed_(seed), random_(seed) {}

  RandomRecommender make(int most_tables) && {
    file_["batch"] = pick({512, 4096, 16384, 65536});
    file_["optimizer"] = optimizer(seed_, true);
    const bool halved = (seed_ + seed_ / kOptimizerTypes.size()) % 3 == 2;
    const bool mixed = one_in(2);
    const int tables = most_tables / 2 + 1 + below(most_tables - most_tables / 2);
    for (int made = 0; made < tables;) {
      const Json table = {{"rows", pick({10, 1000, 10'000, 100'000, 1'000'000, 5'000'000, 25'000'000})},
                          {"dim", pick({8, 16, 16, 48, 64, 128, 128})},
                          {"precision", halved ? "bfloat16" : "float32"}};
      const Bag bag{pick({1, 1, 1, 3, 10, 40}), pick({0.0, 1.05}), pick({"sum", "sum", "sum", "mean", "max"})};
      for (int count = 1 + below(1 + most_tables / 4); count > 0 && made < tables; --count)
        add_table(fmt::format("t{}", made++), table, bag, mixed && one_in(3));
    }
    Json& nodes = file_["nodes"];
    nodes.push_back({{"name", "all"}, {"op", "concat"}, {"inputs", features_}, {"axis", 1}});
    nodes.push_back(
        {{"name", "logit"}, {"op", "mlp"}, {"inputs", {"all"}}, {"widths", {pick({16, 256, 1024}), 128, 1}}});
    nodes.push_back({{"name", "loss"}, {"op", "bce_with_logits"}, {"inputs", {"logit", "label"}}});
    Cluster cluster = parse_cluster(
        pick({"v5e:2x4", "v5e:2x4", "v5e:2x2", "v5p:2x2x2", "v6e:4x4", "h100:8", "h100:3", "trainium2:4"}), "");
    if (cluster.chip.refuses.integer_scatters) {
      for (Json& table : file_["tables"]) table["precision"] = "float32";
    }
    if (cluster.chip.sparsecores > 0 && one_in(3)) cluster.requested = {Exchange::SparseCore};
    cluster.memory_override = int64_t{1} << 42;
    return {one_line(file_), std::move(cluster)};
  }

 private:
  struct Bag {
    int length;
    double zipf;
    const char* combiner;
  };

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Json optimizer(std::uint64_t number, bool lazy) {
    Json made = {{"type", lazy ? kOptimizerTypes[number % kOptimizerTypes.size()] : "adam"},
                 {"learning_rate", pick({0.1, 0.01})}};
    if (made["type"] == "adam") made["lazy"] = lazy;
    if (made["type"] == "rowwise_adagrad" && one_in(4)) made["weight_decay"] = 0.01;
    return made;
  }

  void add_table(const std::string& name, Json table, const Bag& bag, bool differs) {
    const int way = differs ? below(7) : -1;
    if (way == 0 || way == 1) table["precision"] = table["precision"] == "float32" ? "bfloat16" : "float32";
    if (way == 2) table["optimizer"] = optimizer(random_(), true);
    if (way == 3) table.update({{"optimizer", optimizer(0, false)}, {"precision", "float32"}});
    if (way == 4) table["frozen"] = true;
    if (way == 5) table["quantization"] = {{"buckets", 256}, {"lower", -1}, {"upper", 1}};
    file_["tables"][name] = std::move(table);
    add_bag(name + "_bag", name, bag);
    if (way == 6) add_bag(name + "_history", name, {10, 1.05, "sum"});
  }

  void add_bag(const std::string& name, const std::string& table, const Bag& bag) {
    file_["inputs"][name + "_ids"] = {
        {"dtype", "int32"}, {"shape", {"batch", bag.length}}, {"stats", {{"zipf", bag.zipf}}}};
    file_["nodes"].push_back({{"name", name},
                              {"op", "embedding_bag"},
                              {"table", table},
                              {"inputs", {name + "_ids"}},
                              {"combiner", bag.combiner}});
    features_.push_back(name);
  }

  std::uint64_t seed_;
  std::mt19937_64 random_;
  Json file_ = Json::parse(R"({"format": 1, "nodes": [], "outputs": ["logit"], "loss": "loss", "inputs": {
      "dense": {"dtype": "float32", "shape": ["batch", 10]}, "label": {"dtype": "float32", "shape": ["batch", 1]}}})");
  Names features_ = {"dense"};
};

}  // namespace

RandomRecommender random_recommender(std::uint64_t seed, int most_tables) {
  return RecommenderMaker(seed).make(most_tables);
}

}  // namespace shardwright
