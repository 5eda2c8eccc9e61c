// One function, trained eagerly on one device, and then traced into a model that trains on eight.
#include "shardwright/eager.h"

#include <iostream>

#include "shardwright/run.h"

using namespace shardwright::eager;

int main() {
  const Variable items = Variable::declare("items", {1000, 16});
  const Module top("top", "mlp", {{"widths", {32, 1}}});
  const auto loss_of = [&](const Tensor& history, const Tensor& clicked) {
    return op("bce_with_logits", {top(embedding_bag(items, history, "mean")), clicked});
  };

  const Attrs adagrad = {{"type", "adagrad"}, {"learning_rate", 0.5}};
  const Optimizer optimizer(adagrad);
  const auto step = jit([&](const Tensor& history, const Tensor& clicked) {
    const ValueAndGrad found = value_and_grad([&] { return loss_of(history, clicked); });
    optimizer.apply(found);  // Only the rows that were looked up change, in place.
    return found.value;
  });

  const Tensor history(std::vector{3, 14, 15, 92, 65, -1}, {2, 3});
  const Tensor clicked({1, 0}, {2});
  const float first = step(history, clicked).item();
  for (int i = 0; i < 50; ++i) step(history, clicked);
  const float last = step(history, clicked).item();
  std::cout << "On one device, the loss went from " << first << " to " << last << ".\n";

  const std::string model = trace_model({{"batch", 64}, {"optimizer", adagrad}}, [&] {
    const Tensor ids = input("history", Type::Int32, {kBatch, 3});
    return ModelResults{.loss = loss_of(ids, input("clicked", Type::Float32, {kBatch}))};
  });
  const shardwright::TrainResult trained = shardwright::train(shardwright::compile(model, {.cluster = "cpu:8"}));
  std::cout << model << "It took " << trained.losses.size() << " steps on " << trained.ran_on << ".\n";
  return last < first / 10 ? 0 : 1;
}
