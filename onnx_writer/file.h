// A graph as ONNX's protocol buffers, written in bounded memory.
#pragma once

#include "onnx_writer/builder.h"
#include "support/files.h"
#include "support/text.h"

namespace shardwright::onnx {

/// An input or an output of the graph.
struct Port {
  std::string name;
  Value value;
  Dims dims;
};

struct Signature {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;  ///< Each has a value of its own, unless it is the input of that name.
};

/// If the weights have more than `inline_bytes`, they go to a second file. Returns the names of the files.
Names write_files(const Builder& graph, const Signature& signature, int64_t inline_bytes, const Path& folder);

}  // namespace shardwright::onnx
