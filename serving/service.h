// The calls of the Open Inference Protocol, and /metrics: from an HTTP request to its response.
#pragma once

#include "serving/reloader.h"

namespace shardwright::serving {

/// The most that all bodies under way may take, and also the inputs and outputs of one request.
int64_t most_held_bytes(const ServerOptions& options);

/// Its arguments must outlive it. Many threads use it at once.
class Service {
 public:
  /// Any web page can send requests to loopback. So a server that is `on_loopback` answers none from a foreign one.
  Service(const ServerOptions& options, bool on_loopback, const Reloader& versions, ServerMetrics& metrics)
      : options_(options), on_loopback_(on_loopback), versions_(versions), metrics_(metrics) {}

  HttpResponse answer(const HttpRequest& request);

 private:
  void check_sender(const HttpRequest& request) const;
  HttpResponse route(const HttpRequest& request);
  /// `call` is what follows /v2/models/.
  HttpResponse route_model(const HttpRequest& request, std::string_view call);
  HttpResponse infer(const HttpRequest& request, Version& version);

  const ServerOptions& options_;
  bool on_loopback_;
  const Reloader& versions_;
  ServerMetrics& metrics_;
  std::mutex decoding_large_;
};

}  // namespace shardwright::serving
