// Compiles a model for 8 CPU devices, and trains it on batches of its own making.

#include <shardwright/session.h>

#include <iostream>
#include <random>

namespace {

constexpr const char* kModel = R"({
  "format": 1,
  "batch": 64,
  "inputs": {
    "item": {"dtype": "int32", "shape": ["batch", 1]},
    "label": {"dtype": "float32", "shape": ["batch", 1]}
  },
  "tables": {"items": {"rows": 100, "dim": 8, "sharding": "row"}},
  "nodes": [
    {"name": "pooled", "op": "embedding_bag", "table": "items", "inputs": ["item"], "combiner": "sum"},
    {"name": "logit", "op": "linear", "inputs": ["pooled"], "units": 1},
    {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]}
  ],
  "outputs": ["logit"],
  "loss": "loss",
  "optimizer": {"type": "adam", "learning_rate": 0.05}
})";

}  // namespace

int main() try {
  shardwright::Session session(shardwright::compile(kModel, {.cluster = "cpu:8"}));

  std::mt19937 random(1);
  std::vector<int> items(64);
  std::vector<float> labels(64);
  double loss = 0;
  for (int step = 0; step < 60; ++step) {
    for (size_t i = 0; i < items.size(); ++i) {
      items[i] = static_cast<int>(random() % 100);
      labels[i] = items[i] % 3 == 0 ? 1 : 0;
    }
    loss = session.train({{"item", items}, {"label", labels}});
  }

  const std::vector<int> asked = {3, 4};
  const shardwright::HostArray logits = session.predict({{"item", asked}}).at("logit");
  std::cout << "loss " << loss << "; item 3 scores " << logits.values()[0] << ", item 4 " << logits.values()[1] << '\n';
  return loss < 0.1 && logits.values()[0] > 0 && logits.values()[1] < 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
