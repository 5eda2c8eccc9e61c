// Which requests share a batch, and that they do not notice.
#include <future>

#include "graph/loading/load.h"
#include "serving/scorer.h"
#include "support/files.h"
#include "tests/helpers.h"

namespace shardwright::serving {
namespace {

Model served_model(const std::string& nodes, int batch = 8) {
  return load_model(fmt::format(R"({{"format": 1, "batch": {}, "outputs": ["y"], "nodes": [{}],
      "inputs": {{"x": {{"dtype": "float32", "shape": ["batch", 1]}}, "id": {{"dtype": "int32", "shape": ["batch", 1]}}}},
      "tables": {{"t": {{"rows": 5, "dim": 1, "sharding": "replicated"}}}}}})",
                                batch, nodes),
                    "model", {.mode = Mode::Predict});
}

/// It is NaN for an x below 0, and an id of 4 is out of range.
constexpr const char* kFragile = R"({"name": "next", "op": "add", "inputs": ["id", 1]},
    {"name": "row", "op": "embedding_bag", "table": "t", "inputs": ["next"], "combiner": "sum"},
    {"name": "root", "op": "sqrt", "inputs": ["x"]}, {"name": "y", "op": "add", "inputs": ["row", "root"]})";

TEST(Batches, AreNotMostlyFiller) {
  const Sizes sizes = {1, 8, 32, 128, 512};
  const auto taken = [&](int64_t waiting) { return rows_for_next_batch(sizes, waiting); };
  EXPECT_THAT(collect(Sizes{1, 5, 33, 100, 150, 500, 3000}, taken), ElementsAre(1, 5, 32, 100, 128, 500, 512));
}

/// The rows of each batch, for jobs of these rows that come while the first is on the devices. One of 7 rows fails.
std::vector<Sizes> batches_of(const Sizes& rows, bool joins) {
  const Model model = served_model(kFragile);
  std::vector<Sizes> batches;
  std::promise<void> gate;
  Batcher batcher({8}, joins, [&](std::span<const JobRows> all) {
    if (batches.empty()) gate.get_future().wait();
    batches.push_back(collect(all, &JobRows::count));
    for (const JobRows& own : all) {
      if (own.job->inputs.samples == 7) own.job->fault = std::make_exception_ptr(std::runtime_error("seven"));
    }
  });
  std::vector<std::future<void>> scored;
  for (const int64_t count : rows) {
    scored.push_back(std::async(std::launch::async, [&, count] {
      Job job{Batch(model, Sizes{})};
      job.inputs.samples = count;
      batcher.score(job);
    }));
    while (batcher.jobs() < std::ssize(scored)) std::this_thread::yield();
  }
  gate.set_value();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != 7) scored[i].get();
    if (rows[i] == 7) EXPECT_THROW(scored[i].get(), std::runtime_error);
  }
  return batches;
}

TEST(Batches, TakeAllThatWaitsInOrder) {
  EXPECT_THAT(batches_of({1, 2, 3, 12, 1}, true), ElementsAre(Sizes{1}, Sizes{2, 3, 3}, Sizes{8}, Sizes{1, 1}));
  EXPECT_THAT(batches_of({1, 2, 12}, false), ElementsAre(Sizes{1}, Sizes{2}, Sizes{8}, Sizes{4}));
  EXPECT_THAT(batches_of({1, 3, 7, 2}, true), ElementsAre(Sizes{1}, Sizes{3, 5}, Sizes{2}));
}

TEST(Batches, OfAllSizesShareTheWeights) {
  const BatchSizes sizes = plan_batch_sizes(served_model(kFragile, 4096), parse_cluster("cpu:2", ""), {});
  EXPECT_THAT(sizes.sizes(), ElementsAre(2, 8, 32, 128, 512));
}

TEST(Batches, KeepAFaultToItsRequest) {
  const BatchSizes sizes = plan_batch_sizes(served_model(kFragile), parse_cluster("cpu:1", ""), {});
  Scorer scorer(sizes, choose_runtime({}, "cpu", sizes.largest().plan().cluster));
  scorer.session().initialize();
  const auto job_of = [&](const std::vector<std::pair<double, double>>& samples) {
    Batch inputs = scorer.shape().with_rows(std::ssize(samples));
    for (const auto& [x, id] : samples) {
      inputs.set(0, inputs.samples, 0, x);
      inputs.set(1, inputs.samples++, 0, id);
    }
    return scorer.job_for(std::move(inputs));
  };
  Job first = job_of({{1, 0}, {4, 3}}), bad_id = job_of({{1, 0}, {1, 1}, {1, 4}}), nan = job_of({{1, 0}, {-1, 0}});
  Job last = job_of({{9, 2}}), alone = job_of({{1, 0}, {4, 3}, {9, 2}});
  scorer.run(std::vector<JobRows>{{&first, 0, 2}, {&bad_id, 0, 3}, {&nan, 0, 2}, {&last, 0, 1}});
  scorer.run(std::vector<JobRows>{{&alone, 0, 3}});

  ASSERT_TRUE(!first.fault && !last.fault && bad_id.fault && nan.fault);
  std::ranges::copy(last.outputs[0], std::back_inserter(first.outputs[0]));
  EXPECT_EQ(first.outputs, alone.outputs);
  EXPECT_THAT(refusal([&] { std::rethrow_exception(bad_id.fault); }), AllOf(HasSubstr("row 2"), HasSubstr(R"("id")")));
  EXPECT_THAT(refusal([&] { std::rethrow_exception(nan.fault); }, ErrorKind::Diverged), HasSubstr("row 1"));
}

TEST(Batches, AreNeverSharedByAModelThatMixesSamples) {
  const std::string add = R"(, {"name": "y", "op": "add", "inputs": ["x", "mixed"]})";
  for (const std::string& nodes : {
           R"({"name": "mixed", "op": "reduce_max", "inputs": ["x"]})" + add,
           R"({"name": "mixed", "op": "sample_count"})" + add,
           R"({"name": "mixed", "op": "random", "shape": ["batch", 1]})" + add,
           std::string(R"({"name": "y", "op": "sample_numbers"})"),
           std::string(R"({"name": "y", "op": "softmax", "inputs": ["x"], "axis": 0})"),
           std::string(R"({"name": "y", "op": "sample_negatives", "inputs": ["id"], "table": "t"})"),
       })
    EXPECT_TRUE(node_that_mixes_samples(served_model(nodes))) << nodes;
}

TEST(Batches, AreSharedByTheExamples) {
  for (const char* name : {"dlrm", "dcn_v2", "deepfm", "din", "dien", "hstu", "mmoe", "multi_field", "sasrec",
                           "transformer", "two_tower", "gru4rec"}) {
    const Path file = Path(SHARDWRIGHT_SOURCE_DIR) / "configs/models" / (std::string(name) + ".json");
    const Model model = load_model(read_text(file), name, {.mode = Mode::Predict});
    const std::optional<NodeId> node = node_that_mixes_samples(model);
    EXPECT_FALSE(node) << name << ": " << model.graph[*node].scope;
  }
}

}  // namespace
}  // namespace shardwright::serving
