// Raising errors. A user's fault and our own are different kinds.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "shardwright/error.h"

namespace shardwright {

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, const std::string& place, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, place, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void bad_input(const std::string& place, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::BadInput, place, fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and gives `place` to an error that has none.
template <typename Work>
auto at_place(const std::string& place, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw Error(error.kind(), place, error.message());
  }
}

/// The reverse of `to_string`.
ErrorKind error_kind_named(std::string_view name);

/// Reports a state that no input should be able to reach.
[[noreturn]] void internal_error(std::string_view what);

inline void ensure(bool holds, std::string_view what) {
  if (!holds) internal_error(what);
}

}  // namespace shardwright
