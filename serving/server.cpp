#include "serving/http/listener.h"
#include "serving/service.h"
#include "shardwright/serving.h"

namespace shardwright {
namespace {

ServerOptions with_limits_checked(ServerOptions options) {
  const auto check = [](const char* flag, int64_t value, int64_t most) {
    if (value < 1 || value > most) bad_input(flag, "it is {}; choose from 1 to {}", value, format_count(most));
  };
  check("--max-request-bytes", options.max_request_bytes, int64_t{1} << 32);
  check("--max-rows", options.max_rows, kInt32Max);
  check("--max-queue", options.max_queue, kInt32Max);
  return options;
}

serving::HttpLimits http_limits_of(const ServerOptions& options) {
  return {.body_bytes = options.max_request_bytes, .held_bytes = serving::most_held_bytes(options)};
}

}  // namespace

class Server::State {
 public:
  // The port comes before the model, which may take long to load.
  State(const Path& folder, const ServerOptions& given)
      : options(with_limits_checked(given)),
        listener(options.host, options.port, http_limits_of(options)),
        reloader(folder, options, metrics),
        service(options, listener.is_on_loopback(), reloader, metrics),
        model_name(reloader.current()->model().name) {
    listener.start({std::bind_front(&serving::Service::answer, &service),
                    std::bind_front(&serving::ServerMetrics::count_request, &metrics)});
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { stop(); }

  void stop() {
    std::call_once(stopping, [this] { listener.stop(); });
    reloader.stop();
  }

  const ServerOptions options;
  serving::ServerMetrics metrics;
  serving::Listener listener;
  serving::Reloader reloader;
  serving::Service service;
  const std::string model_name;
  std::once_flag stopping;
};

Server::Server(const Path& folder, const ServerOptions& options) : state_(std::make_unique<State>(folder, options)) {}

Server::Server(Server&& other) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;
Server::~Server() = default;

std::string Server::address() const {
  const std::string& host = state_->options.host;
  return fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]",
                     state_->listener.port());
}

std::string Server::model_name() const { return state_->model_name; }

void Server::stop() {
  if (state_) state_->stop();
}

}  // namespace shardwright
