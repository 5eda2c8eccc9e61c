// The values that MindSpore, TensorFlow, PyTorch and TorchRec computed, with eager tensors.
#include <fstream>
#include <regex>

#include "tests/eager/helpers.h"

namespace shardwright::eager {
namespace {

Json cases(const std::string& file) {
  return Json::parse(std::ifstream(SHARDWRIGHT_SOURCE_DIR "/tests/cli/reference/" + file + ".json"))["cases"];
}

Tensor look_up(Json parameters, const Tensor& table, const Json& given) {
  Tensors inputs = {table, tensor_of<int>(given["ids"])};
  if (given.contains("weights")) inputs.push_back(tensor_of(given["weights"]));
  if (given.contains("field_ids")) inputs.push_back(tensor_of<int>(given["field_ids"]));
  const std::string name = parameters["op"];
  parameters.erase("op");
  parameters.erase("optimizer");
  return op(name, inputs, attrs_of(parameters));
}

void check_lookup(const Json& known) {
  const Json& given = known["inputs"];
  const ValueAndGrad found =
      value_and_grad([&](const Tensors& in) { return look_up(known["parameters"], in[0], given); },
                     {tensor_of(given["table"])}, tensor_of(given["output_grad"]));
  expect_lists(found.value, known["expected"]["output"]);
  EXPECT_TRUE(found.gradients[0].is_sparse());
  expect_lists(found.gradients[0], known["expected"]["table_grad"]);
}

void check_training(const Json& known) {
  const Variable table(tensor_of(known["inputs"]["table"]));
  const Optimizer optimizer(attrs_of(known["parameters"]["optimizer"]));
  std::vector<float> losses;
  for (const Json& step : known["inputs"]["steps"]) {
    const ValueAndGrad found = value_and_grad(
        [&] { return reduce_sum(look_up(known["parameters"], table, step) * tensor_of(step["output_grad"])); });
    optimizer.apply(found);
    losses.push_back(found.value.item());
  }
  expect_lists({losses, {std::ssize(losses)}}, known["expected"]["losses"]);
  expect_lists(table, known["expected"]["table"]);
}

TEST(EagerReference, Lookups) {
  int count = 0;
  for (const char* file : {"embedding_bag", "multi_field"}) {
    for (const Json& known : cases(file)) {
      SCOPED_TRACE(known["name"].get<std::string>());
      (known["inputs"].contains("steps") ? check_training : check_lookup)(known);
      ++count;
    }
  }
  EXPECT_EQ(count, 24);
}

TEST(EagerReference, Optimizers) {
  const Json all = cases("optimizers");
  EXPECT_EQ(all.size(), 13);
  for (const Json& known : all) {
    SCOPED_TRACE(known["name"].get<std::string>());
    const Variable table(tensor_of(known["inputs"]["table"]), "t");
    const Optimizer optimizer(attrs_of(known["parameters"]));
    auto expected = known["expected"]["steps"].begin();
    for (const Json& step : known["inputs"]["steps"]) {
      optimizer.apply({table}, {sparse(tensor_of<int>(step["ids"]), tensor_of(step["row_grads"]), table.shape()[0])});
      expect_lists(table, expected->at("table"));
      EXPECT_EQ(optimizer.slots(table).size(), expected->at("slots").size());
      for (const Variable& slot : optimizer.slots(table))
        expect_lists(slot, expected->at("slots").at(slot.name().substr(2)));
      ++expected;
    }
  }
}

/// TorchRec's DLRM, or its DLRM_DCN.
class Dlrm {
 public:
  explicit Dlrm(const Json& sizes)
      : bottom_("bottom", "mlp", attrs_of({{"widths", sizes["dense_arch_layer_sizes"]}, {"final_activation", "relu"}})),
        top_("top", "mlp", attrs_of({{"widths", sizes["over_arch_layer_sizes"]}})) {
    if (sizes.contains("dcn_num_layers"))
      cross_.emplace("cross", "cross",
                     attrs_of({{"layers", sizes["dcn_num_layers"]}, {"rank", sizes["dcn_low_rank_dim"]}}));
  }

  Tensor logits(const Json& given) const {
    Tensors features = {bottom_(tensor_of(given["dense"]))};
    for (const auto& [name, table] : tables_)
      features.push_back(embedding_bag(table, tensor_of<int>(given["ids"][name]), "sum"));
    return reshape(
        top_(cross_ ? (*cross_)(concat(features, 1)) : concat({features[0], op("dot_interaction", features)}, 1)),
        {-1});
  }

  Variable variable(const std::string& torch_name) {
    std::smatch found;
    const auto is = [&](const char* pattern) { return std::regex_search(torch_name, found, std::regex(pattern)); };
    if (is(R"(embedding_bags\.(\w+))")) return tables_[found[1]];
    if (is(R"(dense_arch.*(\d)\._linear(.*))")) return bottom_.variable(found.format("$1$2"));
    if (is(R"(over_arch.*(\d)\._linear(.*))")) return top_.variable(found.format("$1$2"));
    if (is(R"(over_arch\.model\.1(.*))")) return top_.variable(found.format("2$1"));
    if (is(R"(bias\.(\d))")) return cross_->variable(found.format("$1.bias"));
    return cross_->variable(torch_name.back() + std::string(is("V_kernels") ? ".v" : ".u"));
  }

 private:
  Module bottom_, top_;
  std::optional<Module> cross_;
  std::map<std::string, Variable> tables_;
};

TEST(EagerReference, Dlrm) {
  const auto ours = [](const std::string& name, const Json& values) {
    return name.starts_with("sparse_arch") ? tensor_of(values) : transpose(tensor_of(values));
  };
  const Json all = cases("dlrm");
  EXPECT_EQ(all.size(), 2);
  for (const Json& known : all) {
    const Json& given = known["inputs"];
    Dlrm model(known["parameters"]);
    for (const auto& [name, values] : given["model_weights"].items()) model.variable(name).assign(ours(name, values));
    const Optimizer optimizer(attrs_of(known["parameters"]["optimizer"]));
    for (const Json& step : known["expected"]["steps"]) {
      expect_lists(model.logits(given), step["logits"]);
      const ValueAndGrad found =
          value_and_grad([&] { return op("bce_with_logits", {model.logits(given), tensor_of(given["labels"])}); });
      expect_close(found.value, {step["loss"].get<double>()});
      optimizer.apply(found);
    }
    for (const auto& [name, values] : known["expected"]["model_weights"].items())
      expect_close(model.variable(name), ours(name, values).values<double>());
  }
}

}  // namespace
}  // namespace shardwright::eager
