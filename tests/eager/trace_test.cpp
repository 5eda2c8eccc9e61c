// `jit`, modules, and tracing a model.
#include "graph/loading/load.h"
#include "graph/reference/reference.h"
#include "tests/eager/helpers.h"

namespace shardwright::eager {
namespace {

TEST(Jit, TracesOnceForEachShapeAndFixedArgument) {
  int traces = 0;
  const Tensor offset = 100.0;
  const auto f = jit([&](const Tensor& x, int times) {
    ++traces;
    return x * times + offset;
  });
  EXPECT_EQ(f(Tensor(1.0), 2).item(), 102);
  EXPECT_EQ(f(Tensor(2.0), 2).item(), 104);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(f(Tensor(2.0), 3).item(), 106);
  EXPECT_THAT(f(ones({2}), 3).values(), ElementsAre(103, 103));
  EXPECT_EQ(traces, 3);
}

TEST(Jit, TracesListsOfLists) {
  const auto f = jit([](const std::vector<Tensors>& a, const Tensor& b) { return a[0][0] * 100 + b; });
  EXPECT_EQ(f(std::vector<Tensors>{Tensors{Tensor(1.0)}}, Tensor(2.0)).item(), 102);
  EXPECT_EQ(f(std::vector<Tensors>{Tensors{Tensor(3.0)}}, Tensor(4.0)).item(), 304);
}

TEST(Jit, RefusesToMakeAVariableFromAValue) {
  EXPECT_THAT(refusal([] { jit([] { return Variable(1.0).read(); })(); }), HasSubstr("make it outside"));
}

TEST(Jit, ReturnsAnyNumberOfResults) {
  const auto first = jit([](const Tensor& x, int count) { return Tensors(count, x); });
  for (const int count : {0, 1, 3}) {
    const Tensors results = first(Tensor(7.0), count);
    EXPECT_EQ(results.size(), count);
    for (const Tensor& result : results) EXPECT_EQ(result.item(), 7);
  }
}

TEST(Jit, ReadsAndAssignsVariablesAtEachCall) {
  const Variable a(1.0), b(10.0), late;
  const auto doubled = jit([](const Variable& v) { v.assign(v * 2); });
  const auto outer = jit([&] {
    Tensor before = a.read();
    doubled(a);
    late.assign(a + b);
    return before;
  });
  EXPECT_EQ(outer().item(), 1);
  doubled(b);
  EXPECT_EQ(outer().item(), 2);
  EXPECT_THAT(stack({a, b, late}).values(), ElementsAre(4, 20, 24));
}

TEST(Jit, ExchangesTwoVariables) {
  const Variable a(1.0), b(2.0);
  jit([&] {
    const Tensor first = a.read();
    a.assign(b);
    b.assign(first);
  })();
  EXPECT_THAT(stack({a, b}).values(), ElementsAre(2, 1));
}

TEST(Jit, IsDifferentiatedThrough) {
  const auto square = jit([](const Tensor& x) { return x * x; });
  EXPECT_EQ(grad([&](const Tensors& in) { return square(square(in[0])); }, {2.0})[0].item(), 32);
}

TEST(Jit, RefusesValuesAndStrayTensorsAndGoesOn) {
  std::optional<Tensor> stray;
  const auto peeks = jit([&](const Tensor& x) {
    stray = x + 1;
    return Tensor(stray->item());
  });
  EXPECT_THAT(refusal([&] { peeks(Tensor(1.0)); }), HasSubstr("no values"));
  EXPECT_THAT(refusal([&] { *stray * 2; }), HasSubstr("used outside"));
  EXPECT_EQ((Tensor(1.0) + 1).item(), 2);
}

TEST(Module, DropsOutAndRecordsStatisticsOnlyInTraining) {
  const Module dropout("drop", "dropout", {{"p", 0.5}});
  const Tensor x = ones({64, 8});
  EXPECT_EQ(dropout(x).values(), x.values());
  const Tensor first = dropout.training()(x);
  EXPECT_THAT(first.values(), testing::Each(testing::AnyOf(0, 2)));
  EXPECT_NEAR(reduce_mean(first).item(), 1, 0.2);
  EXPECT_NE(dropout.training()(x).values(), first.values());

  const Module norm("norm", "batch_norm", {{"momentum", 0.5}});
  const Tensor batch({1, 3}, {2, 1});
  expect_close(norm(batch), {1, 3}, 1e-3);
  expect_close(norm.training()(batch), {-1, 1}, 1e-3);
  expect_close(norm.variable("running_mean"), {1});
  EXPECT_EQ(value_and_grad([&] { return reduce_sum(norm(batch)); }).variables.size(), 2);
}

TEST(TraceModel, WritesAModelThatComputesTheSame) {
  const Variable items = Variable::declare("items", {9, 4}), scale = Variable::declare("scale", {2});
  const Module tower("tower", "linear", {{"units", 2}});
  const Tensor offset({1, -1}, {2});
  const auto score = [&](const Tensor& ids) {
    const Tensors halves = split(ids, 2, 1);
    return tower(embedding_bag(items, halves[0], "sum")) * tower(embedding_bag(items, halves[1], "max")) * scale +
           offset;
  };
  const std::string text =
      trace_model({{"batch", 2}, {"optimizer", Attrs{{"type", "sgd"}, {"learning_rate", 1}}}}, [&] {
        const Tensor scores = score(input("ids", Type::Int32, {kBatch, 4}));
        return ModelResults{reduce_mean(scores), {{"scores", scores}}};
      });

  const Model model = load_model(text, "m");
  EXPECT_EQ(model.tables.size(), 1);
  EXPECT_EQ(model.dense.size(), 3) << "the two towers share their parameters";
  const std::vector<double> ids = {1, 2, 3, -1, 8, 8, 0, 4};
  expect_close(score(cast(Tensor(ids, {2, 4}), Type::Int32)),
               reference_outputs(model, initial_state(model), {2, {ids}})[0].values);
}

TEST(TraceModel, RefusesWhatAModelCannotHold) {
  const Variable v(1.0);
  const auto assigns = [&] {
    v.assign(2.0);
    return ModelResults{};
  };
  EXPECT_THAT(refusal([&] { trace_model({{"batch", 2}}, assigns); }), HasSubstr("cannot assign"));
  const Variable table = Variable::declare("t", {3, 2});
  const auto refused = [](const std::function<Tensor(const Tensor&)>& loss) {
    return refusal(
        [&] { trace_model({{"batch", 2}}, [&] { return ModelResults{loss(input("ids", Type::Int32, {kBatch}))}; }); });
  };
  EXPECT_THAT(refused([&](const Tensor& ids) { return reduce_sum(matmul(embedding(table, ids), transpose(table))); }),
              HasSubstr("only be looked up in"));
  EXPECT_THAT(refused([&](const Tensor& ids) { return reduce_sum(ids) / ids.shape()[0]; }),
              HasSubstr("batch is used as a number"));
  EXPECT_THAT(refusal([] { input("x", Type::Float32, {kBatch}); }), HasSubstr("inside trace_model"));
}

}  // namespace
}  // namespace shardwright::eager
