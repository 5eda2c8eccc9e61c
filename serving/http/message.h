// HTTP requests and responses, and the limits on them.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/fail.h"
#include "support/integers.h"

namespace shardwright::serving {

using Instant = std::chrono::steady_clock::time_point;

inline Instant now() { return std::chrono::steady_clock::now(); }

/// Of the request line and the headers together.
inline constexpr int64_t kMostHeadBytes = 16 << 10;

struct HttpLimits {
  int64_t body_bytes = 0;
  int64_t held_bytes = 0;  ///< Of all bodies that are on their way in or out.
  int64_t connections = 1024;
  std::chrono::milliseconds idle = std::chrono::seconds(60);  ///< Between two requests.
  /// How far a client may fall behind `least_bytes_a_second`, while it sends a request or takes a response.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
  int64_t least_bytes_a_second = 64 << 10;
};

struct HttpRequest {
  std::string method;
  std::string target;
  /// By their names in lower case. The values of one that repeats are joined by commas.
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
  bool keeps_alive = false;
  Instant began = {};  ///< When its first byte came.

  std::optional<std::string_view> header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers = {};
};

/// A request that gets another status than 200.
class Refusal : public std::runtime_error {
 public:
  Refusal(int status, const std::string& message) : std::runtime_error(message), status(status) {}

  int status;
};

template <typename... Args>
[[noreturn]] void refuse(int status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Its body is {"error": message}.
HttpResponse error_response(int status, std::string_view message);

/// The path of a request's target, without its query, and with "%20" and the like decoded.
std::string decoded_path(std::string_view target);

}  // namespace shardwright::serving
