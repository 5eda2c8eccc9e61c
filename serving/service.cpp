#include "serving/service.h"

#include "run/common.h"
#include "serving/http/listener.h"
#include "support/json.h"

namespace shardwright::serving {
namespace {

/// Decoded values can take eight times their bytes, so larger bodies take turns.
constexpr size_t kLargeBodyBytes = 1 << 20;

/// So many bodies of the largest size may be under way at once, and no fewer bytes than by default.
constexpr int64_t kBodiesAtOnce = 16;

/// A few bytes can ask for rows with long bags or wide outputs. One row is always taken.
void check_bytes_of_rows(int64_t rows, int64_t of_a_row, int64_t most) {
  const int64_t most_rows = std::max<int64_t>(most / std::max<int64_t>(of_a_row, 1), 1);
  if (rows <= most_rows) return;
  refuse(413,
         "the request has {}, each with {} of inputs and outputs, and the limit is {} together; send at most {} at a "
         "time, or raise --max-request-bytes",
         counted(rows, "row"), counted(of_a_row, "byte"), counted(most, "byte"), format_count(most_rows));
}

/// A request's place in the queue.
class QueuedRows {
 public:
  /// One that is larger than the whole queue is taken while that is empty.
  QueuedRows(std::atomic<int64_t>& queued, int64_t rows, int64_t most) : queued_(queued), rows_(rows) {
    int64_t before = queued;
    do {
      if (before > 0 && before + rows > most) {
        refuse(503, "the queue has {}, and its limit is {}; try again soon, or raise --max-queue",
               counted(before, "row"), format_count(most));
      }
    } while (!queued.compare_exchange_weak(before, before + rows));
  }
  QueuedRows(const QueuedRows&) = delete;
  QueuedRows& operator=(const QueuedRows&) = delete;
  ~QueuedRows() { queued_ -= rows_; }

 private:
  std::atomic<int64_t>& queued_;
  int64_t rows_;
};

/// A `Refusal` that says which method would do.
class WrongMethod : public Refusal {
 public:
  WrongMethod(const HttpRequest& request, const char* allowed)
      : Refusal(405, fmt::format("{} does not take {}; use {}", quote(request.target), quote(request.method), allowed)),
        allowed(allowed) {}

  const char* allowed;
};

HttpResponse answer_to_get(const HttpRequest& request, HttpResponse response) {
  if (request.method != "GET" && request.method != "HEAD") throw WrongMethod(request, "GET");
  return response;
}

[[noreturn]] void refuse_path(const HttpRequest& request, const std::string& model) {
  refuse(404, "there is nothing at {}; see /v2/models/{} for the model, and post to that with /infer",
         quote(request.target), model);
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

int64_t most_held_bytes(const ServerOptions& options) {
  return kBodiesAtOnce * std::max(options.max_request_bytes, ServerOptions().max_request_bytes);
}

HttpResponse Service::answer(const HttpRequest& request) {
  HttpResponse response;
  try {
    check_sender(request);
    return route(request);
  } catch (const WrongMethod& refusal) {
    response = error_response(refusal.status, refusal.what());
    response.headers.emplace_back("Allow", refusal.allowed);
  } catch (const Refusal& refusal) {
    response = error_response(refusal.status, refusal.what());
  } catch (const Error& error) {
    const bool is_the_requests = error.kind() == ErrorKind::BadInput || error.kind() == ErrorKind::Diverged;
    response = error_response(is_the_requests ? 400 : (error.kind() == ErrorKind::NoFit ? 503 : 500), error.what());
  } catch (const std::bad_alloc&) {
    response =
        error_response(503, "the server has no memory left for this request; try again soon, or send fewer rows");
  } catch (const std::exception& error) {
    response = error_response(500, error.what());
  }
  metrics_.count_request(response.status);
  return response;
}

void Service::check_sender(const HttpRequest& request) const {
  if (!on_loopback_) return;
  // Another name for this address is how a foreign page would come to count as its origin. A tunnel may change the
  // port.
  const std::optional<std::string_view> host = request.header("host"), origin = request.header("origin");
  if (host && !names_loopback(*host) && lower_case(host->substr(0, host->rfind(':'))) != lower_case(options_.host))
    refuse(403,
           "the request's Host is {}, and this server is for its own machine; ask for localhost, or serve with --host",
           quote(*host));
  if (origin && *origin != "http://" + std::string(host.value_or("")))
    refuse(403, "the request comes from the web page {}, which may not use this server; call it from a program",
           quote(*origin));
}

HttpResponse Service::route(const HttpRequest& request) {
  const std::string whole = decoded_path(request.target);
  std::string_view path = whole;
  if (take_prefix(path, "/v2/models/")) return route_model(request, path);
  if (path == "/v2/health/live") return answer_to_get(request, {.body = R"({"live":true})"});
  if (path == "/v2/health/ready") return answer_to_get(request, {.body = R"({"live":true,"ready":true})"});
  if (path == "/v2" || path == "/v2/") {
    return answer_to_get(request, {.body = R"({"name":"shardwright","version":")" SHARDWRIGHT_VERSION
                                           R"(","extensions":["binary_tensor_data"]})"});
  }
  const std::shared_ptr<Version> version = versions_.current();
  if (path != "/metrics") refuse_path(request, version->model().name);
  return answer_to_get(request, {.body = metrics_.text(version->model().name, version->number, version->step),
                                 .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

HttpResponse Service::route_model(const HttpRequest& request, std::string_view call) {
  const std::shared_ptr<Version> version = versions_.current();
  const std::string& name = version->model().name;
  const std::string_view asked = call.substr(0, call.find('/'));
  // A name may hold slashes, which clients do not escape.
  if (!take_prefix(call, name) || (!call.empty() && call[0] != '/'))
    refuse(404, "there is no model {}; this server has {}", quote(asked), quote(name));
  if (take_prefix(call, "/versions/")) {
    const std::string_view number = call.substr(0, call.find('/'));
    if (number != std::to_string(version->number)) {
      refuse(404, "{} has no version {}; ask for {}, or for no version to always get the newest", quote(name),
             quote(number), version->number);
    }
    call.remove_prefix(number.size());
  }
  if (call == "/infer") {
    if (request.method != "POST") throw WrongMethod(request, "POST");
    return infer(request, *version);
  }
  if (call == "/ready") return answer_to_get(request, {.body = one_line({{"name", name}, {"ready", true}})});
  if (!call.empty() && call != "/") refuse_path(request, name);
  return answer_to_get(request, version->responses.metadata(version->columns.all()));
}

HttpResponse Service::infer(const HttpRequest& request, Version& version) {
  std::unique_lock turn(decoding_large_, std::defer_lock);
  if (request.body.size() > kLargeBodyBytes) turn.lock();
  const InferRequest parsed =
      parse_request(request.body, request.header(lower_case(kJsonLengthHeader)), options_.max_request_bytes);
  const std::vector<ChosenOutput> chosen = version.responses.choose(parsed);
  Chunk chunk = version.columns.decode(parsed);
  const int64_t rows = chunk.rows();
  check_bytes_of_rows(rows, version.scorer.bytes_of_a_row(), most_held_bytes(options_));

  std::optional<QueuedRows> place(std::in_place, metrics_.queued_rows, rows, options_.max_queue);
  Job job = version.scorer.job_for(version.columns.encode(chunk));
  chunk = {};
  if (turn) turn.unlock();
  version.batcher.score(job);
  place.reset();

  HttpResponse response = version.responses.scores(parsed.id, chosen, rows, job.outputs);
  metrics_.count_scored(rows, seconds_since(request.began));
  return response;
}

}  // namespace shardwright::serving
