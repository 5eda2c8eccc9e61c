// From raw columns to a model's inputs, without XLA or any device. Failures are `shardwright::Error`s.
#pragma once

#include "shardwright/session.h"

namespace shardwright {

/// The sources of an exported model, with what they learned in training. Calls from several threads are served in turn.
class Transforms {
 public:
  /// Of the folder it needs model.json and transforms.json.
  explicit Transforms(const std::filesystem::path& folder, const MessageHandler& on_message = {});

  /// The inputs that the model's outputs need, by name, exactly as training made them. They are those of model.onnx.
  /// An id that is out of range is an error.
  HostArrays operator()(const BatchColumns& samples) const;

  std::map<std::string, ColumnInfo> columns() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace shardwright
