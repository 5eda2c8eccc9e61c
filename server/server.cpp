// The viewer's server. Any web page and any user of the machine can send requests to loopback, so it answers only its
// own page. The token stays in the address, since a browser would send a cookie to every port of this host.

#include <httplib.h>

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <random>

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
constexpr int kTokenParts = 6;  // Of 32 bits each.

/// Another name for this address is how a foreign page would come to count as its origin.
bool is_own(const httplib::Request& request, int port) {
  const std::string host = request.get_header_value("Host");
  const std::string suffix = port == 80 ? "" : fmt::format(":{}", port);
  if (host != kLoopback + suffix && host != "localhost" + suffix) return false;
  if (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host) return false;
  return request.method == "GET" || request.get_header_value("Content-Type").starts_with(kJson);
}

std::string make_token() {
  std::random_device entropy("/dev/urandom");
  std::string token;
  for (int part = 0; part < kTokenParts; ++part) token += fmt::format("{:08x}", entropy());
  return token;
}

/// In a time that does not tell how much of a guess is right.
bool has_token(const httplib::Request& request, const std::string& token) {
  const std::string guess = request.get_param_value("token");
  if (guess.size() != token.size()) return false;
  int differences = 0;
  for (size_t i = 0; i < token.size(); ++i) differences |= guess[i] ^ token[i];
  return differences == 0;
}

std::string served_page(const Compiled& compiled, const ServeOptions& options, int port) {
  const Model& model = compiled.internals().model;
  const std::string plan = compiled.plan();
  Names restart = options.restart_words;
  if (!restart.empty()) restart.insert(restart.end(), {"--port", std::to_string(port)});
  return make_page({plan}, one_line({{"model", options.model_words},
                                     {"restart", restart},
                                     {"judges", static_cast<bool>(options.judge)},
                                     {"identity", std::to_string(std::hash<std::string>{}(model.text + plan))}}));
}

void answer_with(const Error& error, int status, httplib::Response& response) {
  response.status = status;
  const Json members = {{"kind", to_string(error.kind())}, {"message", error.message()}, {"place", error.place()}};
  response.set_content(one_line({{"error", members}}), kJson);
}

/// Makes one plan at a time. Advice takes several searches, so it gives way as soon as another plan is asked for.
class Planner {
 public:
  Planner(const Compilation& first, MemoryJudge judge) : first_(first), judge_(std::move(judge)) {}

  std::string plan(const std::string& changes) {
    ++plans_;
    const std::scoped_lock lock(planning_);
    return plan_again(first_, changes, judge_);
  }

  std::string advise(const std::string& changes, Patience patience) {
    const auto check = [this, before = plans_.load()] {
      if (plans_ != before) throw Overtaken();
    };
    const std::scoped_lock lock(advising_);
    try {
      return advise_again(first_, changes, judge_, patience, check);
    } catch (const Overtaken&) {
      bad_input("", "the changes were not planned, since another plan was asked for");
    }
  }

 private:
  /// Not an `Error`, which a search could take for a plan that failed.
  struct Overtaken : std::exception {};

  const Compilation& first_;
  MemoryJudge judge_;
  std::atomic<int64_t> plans_ = 0;
  std::mutex planning_, advising_;
};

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
  httplib::Server server;
  const int port = bind_to(server, options.port);
  const std::string page = served_page(compiled, options, port), token = make_token();
  server.set_payload_max_length(kLargestRequestBytes);
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(1);
  server.set_default_headers({{"X-Frame-Options", "DENY"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cross-Origin-Resource-Policy", "same-origin"},
                              {"Referrer-Policy", "same-origin"},
                              {"Cache-Control", "no-store"}});
  server.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    if (is_own(request, port) && has_token(request, token)) return httplib::Server::HandlerResponse::Unhandled;
    const std::string message =
        "only its own page may use this server; open the whole address that it printed, with its token";
    answer_with({ErrorKind::BadInput, "", message}, 403, response);
    return httplib::Server::HandlerResponse::Handled;
  });

  server.Get("/", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(page, "text/html; charset=utf-8");
  });
  const auto offer = [&](const std::string& path, const std::function<std::string(const std::string&)>& answer) {
    server.Post(path, [answer](const httplib::Request& request, httplib::Response& response) {
      try {
        // A type that the library does not compress, which on loopback takes longer than the search.
        response.set_content(answer(request.body), "application/json; charset=utf-8");
      } catch (const Error& error) {
        // The request was in order, and this is its answer.
        answer_with(error, 200, response);
      } catch (const std::exception& error) {
        answer_with({ErrorKind::Internal, "", error.what()}, 500, response);
      }
    });
  };
  Planner planner(compiled.internals(), options.judge);
  offer("/plan", [&](const std::string& changes) { return planner.plan(changes); });
  offer("/model", [&](const std::string& changes) { return changed_model(compiled.internals(), changes); });
  offer("/advice",
        [&, usual = usual_patience()](const std::string& changes) { return planner.advise(changes, usual); });
  offer("/all-advice", [&](const std::string& changes) { return planner.advise(changes, Patience::AnyModel); });

  std::future<bool> listening = std::async(std::launch::async, [&] { return server.listen_after_bind(); });
  const auto ended = [&](int milliseconds) {
    return listening.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
  };
  while (!server.is_running() && !ended(1)) {
  }
  try {
    if (options.on_listening) options.on_listening(fmt::format("http://{}:{}/?token={}", kLoopback, port, token));
    while (!ended(100) && !(options.should_stop && options.should_stop())) {
    }
  } catch (...) {
    server.stop();
    throw;
  }
  server.stop();
}

}  // namespace shardwright
