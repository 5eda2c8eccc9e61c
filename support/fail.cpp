#include "support/fail.h"

#include <algorithm>
#include <array>

namespace shardwright {
namespace {

using KindName = std::pair<ErrorKind, std::string_view>;
constexpr std::array<KindName, 8> kKindNames = {{{ErrorKind::BadInput, "bad_input"},
                                                 {ErrorKind::MissingBackend, "missing_backend"},
                                                 {ErrorKind::NoFit, "no_fit"},
                                                 {ErrorKind::Diverged, "diverged"},
                                                 {ErrorKind::WriteFailed, "write_failed"},
                                                 {ErrorKind::Backend, "backend"},
                                                 {ErrorKind::NotFound, "not_found"},
                                                 {ErrorKind::OutOfOrder, "out_of_order"}}};

}  // namespace

std::string_view to_string(ErrorKind kind) {
  const auto* found = std::ranges::find(kKindNames, kind, &KindName::first);
  return found == kKindNames.end() ? "internal" : found->second;
}

ErrorKind error_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name, &KindName::second);
  return found == kKindNames.end() ? ErrorKind::Internal : found->first;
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
