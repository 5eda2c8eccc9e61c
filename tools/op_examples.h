// The examples of the op table as model files. The manual shows their shapes, and the tests run them.
#pragma once

#include "graph/layers/layer.h"
#include "support/json_fwd.h"

namespace shardwright {

/// A model without a loss, whose nodes "out0", "out1", ... are copies of the example. Its outputs are their results.
/// Every float tensor that they read is an input times a parameter, so that gradients have somewhere to go.
Json example_model(const Layer& layer, const std::string& example, int64_t copies = 1);

}  // namespace shardwright
