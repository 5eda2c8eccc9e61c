#include "graph/layers/layer.h"

namespace shardwright {

Names Layer::keys() const {
  Names all = {"name", "op", "inputs", "count"};
  all.insert(all.end(), attributes.begin(), attributes.end());
  if (!parameter_attributes.empty()) all.insert(all.end(), {"share", "optimizer", "initializer"});
  return all;
}

const std::vector<Layer>& layers() {
  static const std::vector<Layer> kLayers = [] {
    std::vector<Layer> all;
    for (const auto family : {embedding_layers, dense_layers, tensor_layers}) {
      for (Layer& layer : family()) all.push_back(std::move(layer));
    }
    return all;
  }();
  return kLayers;
}

}  // namespace shardwright
