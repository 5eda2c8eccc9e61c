// One client's socket, on which a thread of its own reads requests and writes their responses.
#pragma once

#include <atomic>
#include <functional>

#include "serving/http/descriptor.h"
#include "serving/http/request_reader.h"

namespace shardwright::serving {

/// Many threads call these at once.
struct HttpHandler {
  std::function<HttpResponse(const HttpRequest&)> answer;
  /// Hears of those that were refused before they could be answered.
  std::function<void(int status)> on_refusal;
};

/// What all connections of a listener have in common.
struct HttpSite {
  HttpLimits limits;
  HttpHandler handler = {};
  Descriptor stop_event = Descriptor();  ///< It is readable from when `is_stopping`.
  std::atomic<bool> is_stopping = false;
  std::atomic<int64_t> held_bytes = 0;
};

class Connection {
 public:
  /// The socket does not block.
  Connection(Descriptor socket, HttpSite& site) : socket_(std::move(socket)), site_(site) {}

  /// Returns when the client has gone, or has been sent away.
  void serve() noexcept;

  // Another thread may call these two.
  /// Since when it has waited for the head of a request, if it does.
  std::optional<Instant> idle_since() const;
  /// Makes `serve` return, unless a request has come since then.
  bool close_if_idle(Instant since);

 private:
  static constexpr Instant kBusy = Instant::max(), kClosed = Instant::min();

  /// Returns whether there may be another.
  bool serve_request();
  bool await_request();
  bool read(RequestReader& reader);
  bool receive();
  bool send(std::string_view head, std::string_view body = {});
  /// Until the `deadline_`.
  bool wait_for(short events) const;
  void note_progress(int64_t bytes);
  /// Of the site's `held_bytes`, this connection now has so many. Returns those of all.
  int64_t hold(int64_t bytes);
  void linger();

  Descriptor socket_;
  HttpSite& site_;
  std::atomic<Instant> idle_since_ = now();
  Instant deadline_ = {};
  int64_t held_ = 0;
  std::unique_ptr<char[]> buffer_;
  std::string_view unread_;  ///< Within the buffer.
};

}  // namespace shardwright::serving
