// One HTTP/1.1 request from its bytes, in whichever pieces they come. Boost.Beast parses them.
#pragma once

#include <memory>

#include "serving/http/message.h"

namespace shardwright::serving {

class RequestReader {
 public:
  explicit RequestReader(int64_t most_body_bytes);
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  ~RequestReader();

  /// Returns how many of the bytes it has used. The others must be given again, with more behind them. A request that
  /// is malformed or passes a limit is a `Refusal`, as soon as that shows.
  size_t put(std::string_view bytes);

  bool has_head() const;
  bool is_done() const;
  /// Its body is there once it `is_done`.
  HttpRequest& request() { return request_; }

 private:
  struct Parser;

  void read_head();

  std::unique_ptr<Parser> parser_;
  int64_t most_body_bytes_;
  int64_t head_bytes_ = 0;
  HttpRequest request_;
};

/// The status line and the headers.
std::string head_of(const HttpResponse& response, bool keeps_alive);

}  // namespace shardwright::serving
