#include "support/fail.h"

namespace shardwright {

std::string_view to_string(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::BadInput:
      return "bad_input";
    case ErrorKind::MissingBackend:
      return "missing_backend";
    case ErrorKind::NoFit:
      return "no_fit";
    case ErrorKind::Diverged:
      return "diverged";
    case ErrorKind::WriteFailed:
      return "write_failed";
    case ErrorKind::Backend:
      return "backend";
    case ErrorKind::NotFound:
      return "not_found";
    case ErrorKind::OutOfOrder:
      return "out_of_order";
    case ErrorKind::Internal:
      break;
  }
  return "internal";
}

Error::Error(ErrorKind kind, std::string place, std::string message)
    : std::runtime_error(place.empty() ? message : place + ": " + message),
      kind_(kind),
      place_(std::move(place)),
      message_(std::move(message)) {}

void internal_error(std::string_view what) {
  fail(ErrorKind::Internal, "", "internal error: {}; this is a fault in Shardwright, please report it with the model",
       what);
}

}  // namespace shardwright
