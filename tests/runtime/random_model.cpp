#include "tests/runtime/random_model.h"

#include <bit>
#include <random>

#include "support/json.h"

namespace shardwright {
namespace {

class Generator {
 public:
  Generator(std::uint64_t seed, const Refusals& refuses, bool sparsecore)
      : random_(seed),
        rare_(seed + (1U << 20U)),
        refuses_(refuses),
        sparsecore_(sparsecore),
        on_cpu_(seed % 2 == 0),
        shares_memory_(seed % 4 == 0),
        in_bfloat16_(seed % 5 == 3 && !refuses.integer_scatters && !sparsecore) {}

  RandomCase draw() && {
    Chip chip = built_in_chip("cpu", "");
    // CPU devices also run what is emitted for other chips.
    if (!on_cpu_) chip.backend = "";
    chip.refuses = refuses_;
    chip.shared_memory = shares_memory_ && chip.dialect().for_cpu;
    chip.lanes = pick({4, 8, 16, 128});
    chip.sublanes = pick({1, 8});
    chip.round_bytes = pick({1, 2048, 1 << 20});
    devices_ = pick({1, 2, 3, 3, 4, 4, 5, 6, 6, 8, 8});
    if (sparsecore_) {
      devices_ = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(devices_)));
      chip.sparsecores = pick({1, 2, 2, 4});
    }
    model_ = {{"format", 1}, {"batch", pick({1, 2, 5, 8, 13, 24})}, {"seed", below(1000)}, {"optimizer", optimizer()}};
    for (int64_t count = 1 + below(4); count > 0; --count) add_table();
    for (int64_t count = std::ssize(widths_) + below(3), i = 0; i < count; ++i)
      add_lookup(i < std::ssize(widths_) ? i : below(std::ssize(widths_)));
    add_dense_layers();
    for (Json& table : model_["tables"]) add_rare_settings(table);
    if (rare_() % 3 == 0) vary_optimizer(model_["optimizer"]);
    add_torch_settings(model_["optimizer"]);
    for (Json& table : model_["tables"]) {
      if (table.contains("optimizer")) add_torch_settings(table["optimizer"]);
      const Json keys = table.value("optimizer", model_["optimizer"]);
      if (in_bfloat16_ && keys.value("lazy", keys["type"] != "adam")) table["precision"] = "bfloat16";
    }
    Cluster cluster = make_cluster(chip, std::to_string(devices_), "");
    if (sparsecore_) cluster.requested = {Exchange::SparseCore};
    return {pretty(model_), cluster};
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  static Json batched(const Sizes& sizes) {
    Json shape = {"batch"};
    for (const int64_t size : sizes) shape.push_back(size);
    return shape;
  }

  std::string input(const std::string& dtype, const Sizes& sizes) {
    const std::string name = fmt::format("in{}", model_["inputs"].size());
    model_["inputs"][name] = {{"dtype", dtype}, {"shape", batched(sizes)}};
    return name;
  }

  std::string node(const std::string& op, const Names& inputs, Json keys = Json::object()) {
    const std::string name = fmt::format("{}{}", op, model_["nodes"].size());
    keys.update({{"name", name}, {"op", op}, {"inputs", inputs}});
    model_["nodes"].push_back(keys);
    return name;
  }

  std::string reshape(const std::string& x, const Json& shape) { return node("reshape", {x}, {{"shape", shape}}); }

  Json optimizer() {
    Json keys = {{"type", pick({"sgd", "adagrad", "rowwise_adagrad", "rowwise_adagrad", "adam", "adam"})},
                 {"learning_rate", pick({0.1, 0.03})}};
    if (sparsecore_ && keys["type"] == "rowwise_adagrad" && !one_in(4)) keys["type"] = pick({"sgd", "adagrad"});
    if (keys["type"] == "adam") {
      keys.update({{"lazy", one_in(2) || sparsecore_},
                   {"beta1", pick({0.9, 0.0})},
                   {"bias_correction", !one_in(4)},
                   {"sum_inside_sqrt", one_in(4)}});
    } else if (keys["type"] != "sgd" && one_in(2)) {
      keys.update({{"initial_accumulator", pick({0.0, 0.3})}, {"epsilon", 1e-3}});
    }
    return keys;
  }

  void vary_optimizer(Json& keys) {
    const auto sometimes = [&](const Json& more) {
      if (rare_() % 3 == 0) keys.update(more);
    };
    if (const auto kind = rare_() % 3; kind == 0) {
      keys = {{"type", "ftrl"}, {"learning_rate", 0.1}};
      sometimes({{"l1", 0.01}, {"l2", 0.1}, {"beta", 0.5}});
    } else if (kind == 1) {
      keys = {{"type", "adagrad_momentum"}, {"learning_rate", 0.03}, {"momentum", 0.9}, {"epsilon", 0.01}};
      sometimes({{"nesterov", true}, {"exponent", 3}, {"beta2", 0.9}});
    }
    sometimes({{"clip_gradient", {-0.02, 0.05}}});
    sometimes({{"clip_weight", {-0.5, nullptr}}});
    sometimes({{"learning_rate", {{"schedule", {{0, 0.01}, {2, 0.1}, {4, 0.05}}}}}});
    // With these, row-wise state would rule some pins out.
    if (keys["type"] == "rowwise_adagrad") return;
    sometimes({{"weight_decay", 0.1}});
    sometimes({{"lazy", false}});
  }

  /// They are drawn last of the rare settings, so the others do not depend on them.
  void add_torch_settings(Json& keys) {
    if (rare_() % 2 == 0) return;
    if (keys["type"] == "sgd") keys.update({{"momentum", 0.9}, {"nesterov", rare_() % 2 == 0}});
    if (sparsecore_) return;
    if (keys["type"] == "adagrad" || keys["type"] == "rowwise_adagrad") keys["learning_rate_decay"] = 0.5;
    if (keys["type"] == "adam" && !keys.value("sum_inside_sqrt", false))
      keys.update({{"epsilon_after_correction", true}, {"epsilon", 1e-3}});
  }

  void add_rare_settings(Json& table) {
    if (rare_() % 10 == 0) table["frozen"] = true;
    if (rare_() % 16 == 0) table["quantization"] = {{"buckets", 7}, {"lower", -0.6}, {"upper", 0.9}};
    if (table.contains("optimizer") && rare_() % 3 == 0) vary_optimizer(table["optimizer"]);
  }

  Json pin(int64_t rows, int64_t width) {
    if (!one_in(3)) return pick({"auto", "replicated", "replicated", "table", "row", "column"});
    const int64_t row_parts = 1 + below(std::min<int64_t>(rows, 4));
    const int64_t column_parts = 1 + below(std::min<int64_t>(width, 3));
    Sizes devices(row_parts * column_parts);
    for (int64_t& device : devices) device = below(devices_);
    return {{"row_parts", row_parts}, {"column_parts", column_parts}, {"devices", devices}};
  }

  void add_table() {
    const bool like_the_last = !widths_.empty() && one_in(2);
    Json table = like_the_last ? model_["tables"].back()
                               : Json{{"rows", pick({1, 3, 8, 17, 50, 301})}, {"dim", pick({1, 2, 3, 4, 7, 9, 20})}};
    if (sparsecore_ && !like_the_last) table["rows"] = pick({1, 8, 40}) * table["rows"].get<int64_t>();
    if (!like_the_last || one_in(3)) table["sharding"] = pin(table["rows"], table["dim"]);
    const bool stacks = sparsecore_ && like_the_last && !one_in(4);
    if (!stacks && one_in(3)) table["optimizer"] = optimizer();
    if (!stacks && like_the_last && one_in(2)) {
      if (!table.contains("optimizer")) table["optimizer"] = model_["optimizer"];
      table["optimizer"]["learning_rate"] = 0.07;
    }
    if (one_in(3)) {
      table["initializer"] = pick<Json>({{{"type", "uniform"}, {"low", -1}, {"high", 2}},
                                         {{"type", "normal"}, {"mean", 0.1}, {"stddev", 0.5}},
                                         {{"type", "constant"}, {"value", 0.25}}});
    }
    widths_.push_back(table["dim"]);
    model_["tables"][fmt::format("t{}", widths_.size() - 1)] = table;
  }

  /// Given, or learned from an earlier lookup, which puts this one in a later stage.
  std::string weights(const Sizes& sizes) {
    if (features_.empty() || !one_in(3)) return input("float32", sizes);
    return reshape(node("mlp", {features_.back()},
                        {{"widths", {product(sizes)}}, {"final_activation", pick({"sigmoid", "tanh"})}}),
                   batched(sizes));
  }

  void add_lookup(int64_t table) {
    int kind = one_in(2) ? last_kind_ : pick({0, 0, 1, 2, 3});
    if (sparsecore_ && one_in(6)) kind = 1;
    last_kind_ = kind;
    Sizes sizes = {pick({1, 2, 3, 6})};
    if (one_in(5)) sizes.insert(sizes.begin(), 2);
    if (kind == 2 && one_in(4)) sizes.clear();
    Names inputs = {input(one_in(5) ? "int64" : "int32", sizes)};
    if (one_in(10)) {
      if (refuses_.wide_integers) model_["inputs"][inputs[0]]["dtype"] = "int32";
      inputs[0] = node("add", {inputs[0], input("int32", sizes)});
    }
    if (kind == 1 || one_in(3)) inputs.push_back(weights(sizes));
    Json keys = {{"table", fmt::format("t{}", table)}};
    if (one_in(sparsecore_ ? 12 : 4)) keys["max_norm"] = pick({0.6, 1.1});
    if (one_in(2)) combiner_ = pick({"sum", "mean", "sqrtn", "max"});
    if (sparsecore_ && combiner_ == "max" && !one_in(4)) combiner_ = "mean";
    if (kind <= 1) keys["combiner"] = combiner_;
    if (kind == 1) {
      keys["fields"] = pick({1, 3, 4});
      inputs.push_back(input(one_in(5) ? "int64" : "int32", sizes));
    }
    if (kind == 3) keys["max_length"] = pick({1, 2, 7});
    const std::string looked_up =
        node(kind == 0 ? "embedding_bag" : (kind == 1 ? "multi_field_embedding" : "embedding"), inputs, keys);
    features_.push_back(reshape(looked_up, batched({-1})));
    if (one_in(4)) features_.push_back(reshape(looked_up, batched({-1})));
  }

  /// From [batch, 6] to [batch, 6].
  std::string dense_block(const std::string& x) {
    const auto over = [](Sizes axes, bool keepdims) { return Json{{"axes", axes}, {"keepdims", keepdims}}; };
    switch (below(9)) {
      case 0:
        return node("cross", {x}, one_in(2) ? Json{{"layers", 2}, {"rank", 2}} : Json{{"layers", 1}});
      case 1:
        return node("dot_interaction", {reshape(node("concat", {x, x}, {{"axis", -1}}), batched({4, 3}))},
                    {{"triangle", pick({"upper", "lower"})}});
      case 2:
        return node("sub", {x, node(pick({"reduce_mean", "reduce_max"}), {x}, over({0}, one_in(2)))});
      case 3:
        return node("div", {x, node("mlp", {x}, {{"widths", {1}}, {"final_activation", "sigmoid"}})});
      case 4: {
        const std::string first = node("linear", {x}, {{"units", 6}, {"bias", one_in(2)}});
        return node("linear", {first}, {{"share", first}});
      }
      case 5: {
        const std::string thirds = reshape(x, {-1, 2});
        const std::string mean = node("reduce_mean", {thirds}, over({0}, false));
        return reshape(node("linear", {node("add", {thirds, mean})}, {{"units", 2}}), batched({6}));
      }
      case 6: {
        // Every pair of samples: a tensor with two batch axes.
        const std::string pairs = node("mul", {reshape(x, batched({1, 6})), reshape(x, {1, "batch", 6})});
        return node("reduce_mean", {pairs}, over({below(2)}, false));
      }
      case 7:
        return node("mul", {x, node("reduce_max", {x}, over({-1}, true))});
      default:
        return node("mlp", {x}, {{"widths", {5, 6}}, {"activation", pick({"relu", "tanh"})}});
    }
  }

  void add_dense_layers() {
    if (one_in(2)) features_.push_back(input("float32", {3}));
    for (size_t i = features_.size(); i > 1 && one_in(2); --i)
      std::swap(features_[i - 1], features_[below(static_cast<int64_t>(i))]);
    const std::string all = node("concat", features_, {{"axis", 1}});
    model_["outputs"] = {all};
    if (one_in(8)) {
      // The gradient of this loss does not depend on the lookups, so only the lowering orders them before the update.
      model_["loss"] = node("reduce_sum", {all});
      return;
    }
    std::string x = node("linear", {all}, {{"units", 6}, {"optimizer", optimizer()}});
    for (int64_t count = below(3); count > 0; --count) x = dense_block(x);
    const std::string logit = node("linear", {x}, {{"units", 1}});
    Names operands = {logit, input(pick({"float32", "int32"}), one_in(2) ? Sizes{1} : Sizes{})};
    if (one_in(3)) operands.push_back(input("float32", {}));
    model_["loss"] = node("bce_with_logits", operands);
    model_["outputs"].insert(model_["outputs"].end(), {logit, model_["loss"]});
  }

  std::mt19937_64 random_;
  std::mt19937_64 rare_;  ///< For settings that leave the model's shape alone.
  Refusals refuses_;
  bool sparsecore_, on_cpu_, shares_memory_, in_bfloat16_;
  int64_t devices_ = 1;
  Json model_;
  Sizes widths_;
  Names features_;
  int last_kind_ = 0;
  std::string combiner_ = "sum";
};

}  // namespace

RandomCase random_case(std::uint64_t seed, const Refusals& refuses, bool sparsecore) {
  return Generator(seed, refuses, sparsecore).draw();
}

}  // namespace shardwright
