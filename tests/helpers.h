// What tests of all folders share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "shardwright/error.h"

namespace shardwright {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

/// The message of the error that `work` must throw.
template <typename Work>
std::string refusal(Work work, ErrorKind kind = ErrorKind::BadInput) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(to_string(error.kind()), to_string(kind)) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "no error was thrown";
  return "";
}

/// How many seeds a sweep takes. `make test-full` asks for more.
inline int case_count(int usual) {
  const char* count = std::getenv("SHARDWRIGHT_RANDOM_CASES");
  return count == nullptr ? usual : std::stoi(count);
}

/// A model file with `count` tables of `table`, each with a bag of `length` ids, that are joined and summed.
inline std::string bags_model(int batch, int count, const std::string& table, int length = 1,
                              const std::string& optimizer = "adagrad") {
  const std::string copies = R"("count": )" + std::to_string(count);
  return R"({"format": 1, "batch": )" + std::to_string(batch) + R"(,
    "inputs": {"ids{i}": {"dtype": "int32", "shape": ["batch", )" +
         std::to_string(length) + "], " + copies + R"(}},
    "tables": {"t{i}": {)" +
         table + ", " + copies + R"(}},
    "nodes": [{"name": "e{i}", "op": "embedding_bag", "table": "t{i}", "inputs": ["ids{i}"], "combiner": "sum", )" +
         copies + R"(},
              {"name": "all", "op": "concat", "inputs": ["e{i}"], "axis": 1},
              {"name": "square", "op": "mul", "inputs": ["all", "all"]},
              {"name": "loss", "op": "reduce_mean", "inputs": ["square"]}],
    "outputs": ["all"], "loss": "loss", "optimizer": {"type": ")" +
         optimizer + R"(", "learning_rate": 0.1}})";
}

}  // namespace shardwright
