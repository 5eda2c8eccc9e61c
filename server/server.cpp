// The viewer's server. Any web page can send requests to loopback, so it answers only its own.

#include <httplib.h>

#include <chrono>
#include <future>
#include <mutex>

#include "server/what_if.h"
#include "shardwright/viewer.h"
#include "support/fail.h"
#include "support/json.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr const char* kJson = "application/json";
constexpr size_t kLargestRequestBytes = 16 << 20;
constexpr int kLastPort = 65535;

/// Another name for this address is how a foreign page would come to count as its origin.
bool is_own(const httplib::Request& request, int port) {
  const std::string host = request.get_header_value("Host");
  const std::string suffix = port == 80 ? "" : fmt::format(":{}", port);
  if (host != kLoopback + suffix && host != "localhost" + suffix) return false;
  if (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host) return false;
  return request.method == "GET" || request.get_header_value("Content-Type").starts_with(kJson);
}

void answer_with(const Error& error, int status, httplib::Response& response) {
  response.status = status;
  const Json members = {{"kind", to_string(error.kind())}, {"message", error.message()}, {"place", error.place()}};
  response.set_content(one_line({{"error", members}}), kJson);
}

int bind_to(httplib::Server& server, int port) {
  if (port < 0 || port > kLastPort)
    bad_input("--port", "it is {}; choose from 1 to {}, or 0 for a free one", port, kLastPort);
  // The library's default would let a second server share the port.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  const int bound = port == 0 ? server.bind_to_any_port(kLoopback) : (server.bind_to_port(kLoopback, port) ? port : -1);
  if (bound < 0)
    bad_input("--port", "cannot listen on {}:{}; choose another port, or 0 for a free one", kLoopback, port);
  return bound;
}

}  // namespace

void serve_plan(const Compiled& compiled, const ServeOptions& options) {
  const std::string page = make_page({compiled.plan()}, true);
  httplib::Server server;
  const int port = bind_to(server, options.port);
  server.set_payload_max_length(kLargestRequestBytes);
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(1);
  server.set_default_headers({{"X-Frame-Options", "DENY"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cross-Origin-Resource-Policy", "same-origin"},
                              {"Cache-Control", "no-store"}});
  server.set_pre_routing_handler([port](const httplib::Request& request, httplib::Response& response) {
    if (is_own(request, port)) return httplib::Server::HandlerResponse::Unhandled;
    const std::string message = fmt::format("only the page at http://{}:{}/ may use this server", kLoopback, port);
    answer_with({ErrorKind::BadInput, "", message}, 403, response);
    return httplib::Server::HandlerResponse::Handled;
  });

  server.Get("/", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(page, "text/html; charset=utf-8");
  });
  std::mutex planning;
  server.Post("/plan", [&](const httplib::Request& request, httplib::Response& response) {
    const std::scoped_lock lock(planning);
    try {
      // A type that the library does not compress, which on loopback takes longer than the search.
      response.set_content(plan_again(compiled.internals(), request.body), "application/json; charset=utf-8");
    } catch (const Error& error) {
      // The request was in order, and this is its answer.
      answer_with(error, 200, response);
    } catch (const std::exception& error) {
      answer_with({ErrorKind::Internal, "", error.what()}, 500, response);
    }
  });

  std::future<bool> listening = std::async(std::launch::async, [&] { return server.listen_after_bind(); });
  const auto ended = [&](int milliseconds) {
    return listening.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
  };
  while (!server.is_running() && !ended(1)) {
  }
  try {
    if (options.on_listening) options.on_listening(fmt::format("http://{}:{}/", kLoopback, port));
    while (!ended(100) && !(options.should_stop && options.should_stop())) {
    }
  } catch (...) {
    server.stop();
    throw;
  }
  server.stop();
}

}  // namespace shardwright
