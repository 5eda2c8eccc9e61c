#include "serving/http/message.h"

#include <charconv>

#include "support/json.h"

namespace shardwright::serving {

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

HttpResponse error_response(int status, std::string_view message) {
  HttpResponse response{status, one_line({{"error", std::string(message)}})};
  if (status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

std::string decoded_path(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    std::uint8_t byte = 0;
    const char* digits = target.data() + i + 1;
    const bool is_escape =
        target[i] == '%' && i + 2 < target.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

}  // namespace shardwright::serving
