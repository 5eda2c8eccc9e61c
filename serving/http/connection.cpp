#include "serving/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "support/text.h"

namespace shardwright::serving {
namespace {

constexpr size_t kBufferBytes = 4 * kMostHeadBytes;
/// Requests up to this size are still taken while large ones have used up the room for bodies.
constexpr int64_t kSmallRequestBytes = 128 << 10;
constexpr std::chrono::seconds kLongestLinger(2);

/// Whether any is ready by then.
bool poll_until(std::span<pollfd> watched, Instant deadline) {
  while (true) {
    const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now()).count();
    const int ready = poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 0, kInt32Max)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool must_try_again() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Connection::serve() noexcept {
  try {
    buffer_ = std::make_unique_for_overwrite<char[]>(kBufferBytes);
    while (serve_request()) {
      hold(0);
      idle_since_ = now();
    }
  } catch (const std::exception&) {
    site_.handler.on_refusal(500);  // There is not even the memory to say so.
  }
  hold(0);
  shutdown(socket_.get(), SHUT_RDWR);
}

std::optional<Instant> Connection::idle_since() const {
  const Instant since = idle_since_;
  return since == kBusy || since == kClosed ? std::nullopt : std::optional(since);
}

bool Connection::close_if_idle(Instant since) {
  if (!idle_since_.compare_exchange_strong(since, kClosed)) return false;
  shutdown(socket_.get(), SHUT_RDWR);
  return true;
}

bool Connection::serve_request() {
  if (unread_.empty() && !await_request()) return false;
  RequestReader reader(site_.limits.body_bytes);
  HttpRequest& request = reader.request();
  request.began = now();
  HttpResponse response;
  bool is_whole = false;  // If not, there is no telling where the next begins.
  try {
    if (!read(reader)) return false;
    is_whole = true;
    response = site_.handler.answer(request);
  } catch (const Refusal& refusal) {
    site_.handler.on_refusal(refusal.status);
    response = error_response(refusal.status, refusal.what());
  }
  std::string().swap(request.body);
  hold(std::ssize(response.body));
  const bool keeps_alive = is_whole && request.keeps_alive && !site_.is_stopping;
  const std::string_view body = request.method == "HEAD" ? std::string_view() : std::string_view(response.body);
  if (!send(head_of(response, keeps_alive), body)) return false;
  if (!is_whole || (!keeps_alive && !unread_.empty())) linger();
  return keeps_alive;
}

bool Connection::await_request() {
  std::array<pollfd, 2> watched = {{{socket_.get(), POLLIN, 0}, {site_.stop_event.get(), POLLIN, 0}}};
  return poll_until(watched, now() + site_.limits.idle) && watched[0].revents != 0;
}

bool Connection::read(RequestReader& reader) {
  const HttpLimits& limits = site_.limits;
  deadline_ = now() + limits.patience;
  while (true) {
    const bool had_head = reader.has_head();
    const size_t used = reader.put(unread_);
    unread_.remove_prefix(used);
    const bool has_new_head = !had_head && reader.has_head();
    if (has_new_head && idle_since_.exchange(kBusy) == kClosed) return false;
    if (hold(held_ + static_cast<int64_t>(used)) / (held_ > kSmallRequestBytes ? 1 : 2) > limits.held_bytes) {
      refuse(503, "the requests and responses under way pass the limit of {} together; try again soon",
             counted(limits.held_bytes, "byte"));
    }
    if (reader.is_done()) return true;
    if (has_new_head && lower_case(reader.request().header("expect").value_or("")) == "100-continue" &&
        !send("HTTP/1.1 100 Continue\r\n\r\n"))
      return false;
    if (receive()) continue;
    if (now() < deadline_) return false;
    refuse(408, "the request has fallen {} behind {} a second; send it faster",
           format_seconds(std::chrono::duration<double>(limits.patience).count()),
           counted(limits.least_bytes_a_second, "byte"));
  }
}

bool Connection::receive() {
  if (!unread_.empty()) std::memmove(buffer_.get(), unread_.data(), unread_.size());
  unread_ = {buffer_.get(), unread_.size()};
  while (true) {
    const ssize_t count = recv(socket_.get(), buffer_.get() + unread_.size(), kBufferBytes - unread_.size(), 0);
    if (count > 0) {
      unread_ = {buffer_.get(), unread_.size() + count};
      note_progress(count);
      return true;
    }
    if (count == 0 || !must_try_again() || !wait_for(POLLIN)) return false;
  }
}

bool Connection::send(std::string_view head, std::string_view body) {
  deadline_ = now() + site_.limits.patience;
  while (!head.empty() || !body.empty()) {
    std::array<iovec, 2> parts = {
        {{const_cast<char*>(head.data()), head.size()}, {const_cast<char*>(body.data()), body.size()}}};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    // The process may be another program's, in which SIGPIPE is fatal.
    const ssize_t count = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (count < 0 && must_try_again() && wait_for(POLLOUT)) continue;
    if (count < 0) return false;
    const size_t of_head = std::min<size_t>(count, head.size());
    head.remove_prefix(of_head);
    body.remove_prefix(count - of_head);
    note_progress(count);
  }
  return true;
}

bool Connection::wait_for(short events) const {
  pollfd watched{socket_.get(), events, 0};
  return now() < deadline_ && poll_until({&watched, 1}, deadline_);
}

void Connection::note_progress(int64_t bytes) {
  if (site_.is_stopping) return;
  const std::chrono::microseconds earned(bytes * 1'000'000 / site_.limits.least_bytes_a_second);
  deadline_ = std::min(deadline_ + earned, now() + site_.limits.patience);
}

int64_t Connection::hold(int64_t bytes) { return site_.held_bytes += bytes - std::exchange(held_, bytes); }

// To close a socket with unread bytes resets it, and a client that is still sending would lose the response.
void Connection::linger() {
  hold(0);
  shutdown(socket_.get(), SHUT_WR);
  deadline_ = now() + std::min<std::chrono::milliseconds>(kLongestLinger, site_.limits.patience);
  while (wait_for(POLLIN) && recv(socket_.get(), buffer_.get(), kBufferBytes, 0) > 0) {
  }
}

}  // namespace shardwright::serving
