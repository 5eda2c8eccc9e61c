// Writing down the ops of a trace as a model file.
#pragma once

#include <map>

#include "eager/state.h"
#include "graph/layers/layer.h"
#include "support/json.h"

namespace shardwright::eager {

class ModelWriter {
 public:
  explicit ModelWriter(Json settings);

  Dim batch() const { return {batch_, 1}; }

  void add_input(const std::string& name, Json declaration);
  /// Names the `results`. `module` stands for the module that the op belongs to, if there is one.
  void add_node(const Layer& layer, Json attributes, Tensors inputs, const Tensors& results, bool numbered,
                const std::string& module_name, const std::shared_ptr<const void>& module);
  std::string finish(const ModelResults& results) &&;

 private:
  std::string new_name(std::string_view stem) { return fmt::format("{}_{}", stem, file_["nodes"].size()); }
  void push_node(const std::string& name, std::string_view op, const Json& keys);
  std::string name_of(const Tensor& tensor);
  std::string table_of(const Tensor& tensor, const Json& quantization);

  Json file_;
  int64_t batch_;
  std::map<std::shared_ptr<const void>, std::string> names_;  ///< Of constants, variables and modules.
  std::map<std::string, std::pair<std::shared_ptr<const void>, Json>>
      tables_;  ///< Each variable, and its quantization.
};

}  // namespace shardwright::eager
