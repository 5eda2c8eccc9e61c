#include "serving/http/request_reader.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "support/text.h"

namespace shardwright::serving {
namespace {

namespace http = boost::beast::http;

std::string_view viewed(boost::beast::string_view text) { return {text.data(), text.size()}; }

[[noreturn]] void refuse_long_head() {
  refuse(431, "the request's headers, or those of a chunk, pass the limit of {}; send fewer or shorter ones",
         counted(kMostHeadBytes, "byte"));
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(int64_t most_body_bytes)
    : parser_(std::make_unique<Parser>()), most_body_bytes_(most_body_bytes) {
  parser_->header_limit(kMostHeadBytes);
  parser_->body_limit(static_cast<std::uint64_t>(most_body_bytes));
}

RequestReader::~RequestReader() = default;

bool RequestReader::has_head() const { return parser_->is_header_done(); }
bool RequestReader::is_done() const { return parser_->is_done(); }

size_t RequestReader::put(std::string_view bytes) {
  size_t used = 0;
  while (used < bytes.size() && !is_done()) {
    const bool had_head = has_head();
    // Beast has no limit on the head of a chunk, nor on trailers.
    const std::string_view rest = bytes.substr(used, kMostHeadBytes);
    boost::beast::error_code error;
    const size_t count = parser_->put(boost::asio::const_buffer(rest.data(), rest.size()), error);
    used += count;
    if (!had_head) head_bytes_ += static_cast<int64_t>(count);
    const bool needs_more = error == http::error::need_more;
    if (error == http::error::header_limit || head_bytes_ > kMostHeadBytes ||
        (needs_more && count == 0 && std::ssize(rest) == kMostHeadBytes))
      refuse_long_head();
    if (error == http::error::body_limit) {
      refuse(413, "the request's body passes the limit of {}; send fewer rows at a time, or raise --max-request-bytes",
             counted(most_body_bytes_, "byte"));
    }
    if (needs_more && count == 0) break;
    if (error && !needs_more) refuse(400, "the request is not HTTP/1.1: {}; correct the client", error.message());
    if (!had_head && has_head()) read_head();
    if (is_done()) request_.body = std::move(parser_->get().body());
  }
  return used;
}

void RequestReader::read_head() {
  const auto& message = parser_->get();
  request_.method = viewed(message.method_string());
  request_.target = viewed(message.target());
  request_.keeps_alive = parser_->keep_alive();
  for (const auto& field : message) {
    const auto [entry, is_new] = request_.headers.try_emplace(lower_case(viewed(field.name_string())));
    entry->second.append(is_new ? "" : ", ").append(viewed(field.value()));
  }
  // Beast would take its body for the next request.
  if (const auto coding = request_.header("transfer-encoding"); coding && lower_case(*coding) != "chunked")
    refuse(501, "the request's Transfer-Encoding is {}; use chunked, or a Content-Length", quote(*coding));
  if (const auto coding = request_.header("content-encoding"); coding && lower_case(*coding) != "identity")
    refuse(415, "the request's Content-Encoding is {}; send it uncompressed, and use binary tensors to save bytes",
           quote(*coding));
}

std::string head_of(const HttpResponse& response, bool keeps_alive) {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n"
      "X-Content-Type-Options: nosniff\r\n",
      response.status, viewed(http::obsolete_reason(http::int_to_status(static_cast<unsigned>(response.status)))),
      response.content_type, response.body.size(), keeps_alive ? "keep-alive" : "close");
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  return head + "\r\n";
}

}  // namespace shardwright::serving
