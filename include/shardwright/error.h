// The one exception that the library throws.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace shardwright {

enum class ErrorKind {
  BadInput,        ///< A model, plan, data file or option is wrong.
  MissingBackend,  ///< The PJRT plugin or its hardware is absent.
  NoFit,           ///< No plan fits the devices' memory.
  Diverged,        ///< The loss is no longer a number.
  WriteFailed,     ///< A result could not be stored. What was there before is intact.
  Backend,         ///< The PJRT plugin refused a program or failed to run it.
  Internal,        ///< A fault in Shardwright itself.
  NotFound,        ///< There is no checkpoint of that name.
  OutOfOrder,      ///< The object is not in a state for this call.
};

/// The kind as scripts see it, such as "bad_input".
std::string_view to_string(ErrorKind kind);

/// `what()` is "place: message", or the message alone where there is no place.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string place, std::string message);

  ErrorKind kind() const { return kind_; }
  /// Where the fault is, such as `model.json: nodes[3] "pooled"`. May be empty.
  const std::string& place() const { return place_; }
  /// What is wrong, and a way out.
  const std::string& message() const { return message_; }

 private:
  ErrorKind kind_;
  std::string place_;
  std::string message_;
};

}  // namespace shardwright
