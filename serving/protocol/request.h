// An inference request of the Open Inference Protocol, with its extension for binary tensors.
#pragma once

#include "data/formats/json/cursor.h"
#include "serving/http/message.h"

namespace shardwright::serving {

/// The header that says how much of a body is JSON, where binary tensors follow.
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct Datatype {
  enum class Kind { Boolean, Unsigned, Signed, Float, Bfloat, Bytes };

  std::string_view name;
  Kind kind;
  int64_t width;  ///< The bytes of an element. For `Bytes`, those of its length.
};

/// Its values are not read yet, and lie in the request's body.
struct RequestTensor {
  std::string name;
  const Datatype* type = nullptr;
  Sizes shape;                     ///< It has an axis, and no more elements than the limit on a body allows.
  std::optional<JsonCursor> data;  ///< At its list.
  std::string_view bytes;          ///< Without that.

  /// `the request: column "age"`
  std::string place() const;
};

struct RequestedOutput {
  std::string name;
  std::optional<bool> is_binary;
};

struct InferRequest {
  std::optional<std::string> id;
  std::vector<RequestTensor> inputs;
  std::vector<RequestedOutput> outputs;  ///< None means all.
  bool has_binary_outputs = false;       ///< For those that do not say.
};

/// The result points into `body`. `json_length` is the value of `kJsonLengthHeader`. Faults are `Refusal`s.
InferRequest parse_request(std::string_view body, std::optional<std::string_view> json_length, int64_t most_bytes);

}  // namespace shardwright::serving
