#include "serving/http/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "support/text.h"

namespace shardwright::serving {
namespace {

constexpr int kHighestPort = 65535;
constexpr size_t kMostTurnedAway = 16;
/// A connection that has been idle for less is likely to have its next request on the way.
constexpr std::chrono::milliseconds kLeastIdle(100);

std::string last_error() { return std::generic_category().message(errno); }

void switch_on(const Descriptor& socket, int level, int option) {
  const int yes = 1;
  setsockopt(socket.get(), level, option, &yes, sizeof yes);
}

bool is_loopback(const in_addr& address) { return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET; }

Descriptor listen_on(const std::string& host, int port) {
  if (port < 0 || port > kHighestPort)
    bad_input("--port", "it is {}; choose from 1 to {}, or 0 for a free one", port, kHighestPort);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first); error != 0)
    bad_input("--host", "{} is no address: {}; give one of this machine's, or 0.0.0.0 for all", quote(host),
              gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> all(first, freeaddrinfo);
  std::string reason;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    Descriptor socket(::socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (socket.is_open()) {
      switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
      if (bind(socket.get(), each->ai_addr, each->ai_addrlen) == 0 && listen(socket.get(), SOMAXCONN) == 0)
        return socket;
    }
    const bool is_the_ports = errno == EADDRINUSE || errno == EACCES;
    reason = last_error();
    if (is_the_ports)
      bad_input("--port", "cannot listen on {}:{}: {}; choose another port, or 0 for a free one", host, port, reason);
  }
  bad_input("--host", "cannot listen on {}: {}; give an address of this machine, or 0.0.0.0 for all", quote(host),
            reason);
}

Descriptor make_event() {
  Descriptor event(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!event.is_open()) fail(ErrorKind::Backend, "", "cannot start the server: {}; raise ulimit -n", last_error());
  return event;
}

/// A quarter of the process's files stay free, such as for those of a reload.
int64_t connections_allowed() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return kInt64Max;
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, kInt32Max) / 4 * 3);
}

}  // namespace

bool names_loopback(std::string_view host) {
  const size_t colon = host.rfind(':');
  if (colon != std::string_view::npos && host.find_first_not_of("0123456789", colon + 1) == std::string_view::npos)
    host = host.substr(0, colon);
  const std::string name = lower_case(host);
  in_addr address{};
  return name == "localhost" || name == "[::1]" ||
         (inet_pton(AF_INET, name.c_str(), &address) == 1 && is_loopback(address));
}

Listener::Listener(const std::string& host, int port, const HttpLimits& limits)
    : site_{.limits = limits, .stop_event = make_event()}, socket_(listen_on(host, port)), end_event_(make_event()) {
  site_.limits.connections = std::min(limits.connections, connections_allowed());
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&bound), &size);
  if (bound.ss_family == AF_INET6) {
    const auto& own = reinterpret_cast<const sockaddr_in6&>(bound);
    port_ = ntohs(own.sin6_port);
    is_on_loopback_ = IN6_IS_ADDR_LOOPBACK(&own.sin6_addr) ||
                      (IN6_IS_ADDR_V4MAPPED(&own.sin6_addr) && is_loopback({own.sin6_addr.s6_addr32[3]}));
  } else {
    const auto& own = reinterpret_cast<const sockaddr_in&>(bound);
    port_ = ntohs(own.sin_port);
    is_on_loopback_ = is_loopback(own.sin_addr);
  }
}

void Listener::start(HttpHandler handler) {
  site_.handler = std::move(handler);
  thread_ = std::jthread([this] { run(); });
}

void Listener::stop() {
  site_.is_stopping = true;
  eventfd_write(site_.stop_event.get(), 1);
  if (thread_.joinable()) thread_.join();
}

void Listener::run() {
  constexpr int kMillisecondsTurnedAway = 500;
  while (!site_.is_stopping) {
    std::array<pollfd, 3> watched = {
        {{socket_.get(), POLLIN, 0}, {end_event_.get(), POLLIN, 0}, {site_.stop_event.get(), POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), turned_away_.empty() ? -1 : kMillisecondsTurnedAway) == 0)
      turned_away_.clear();
    if (eventfd_t count = 0; eventfd_read(end_event_.get(), &count) == 0)
      clients_.remove_if([](const Client& client) { return client.has_ended.load(); });
    if (watched[0].revents != 0) accept_one();
  }
  // The system has already taken these connections, and their requests may have been sent.
  for (int i = 0; i < SOMAXCONN && accept_one(); ++i) {
  }
  socket_ = Descriptor();
  clients_.clear();
  turned_away_.clear();
}

bool Listener::accept_one() {
  Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.is_open()) {
    // The client stays in the queue, so to try again at once would spin.
    if ((errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) && !make_room())
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return false;
  }
  switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
  try {
    if (std::ssize(clients_) >= site_.limits.connections && !make_room()) {
      turn_away(std::move(socket));
      return true;
    }
    std::list<Client> added;
    Client& client = added.emplace_back(std::move(socket), site_);
    client.thread = std::jthread([this, &client] {
      client.connection.serve();
      client.has_ended = true;
      eventfd_write(end_event_.get(), 1);
    });
    clients_.splice(clients_.end(), added);
  } catch (const std::exception&) {
    site_.handler.on_refusal(503);  // The system has no thread or no memory left for it.
  }
  return true;
}

bool Listener::make_room() {
  const auto idle_since = [](const Client& client) { return client.connection.idle_since().value_or(Instant::max()); };
  const auto oldest = std::ranges::min_element(clients_, {}, idle_since);
  if (oldest == clients_.end()) return false;
  const Instant since = idle_since(*oldest);
  if (since > now() - kLeastIdle || !oldest->connection.close_if_idle(since)) return false;
  clients_.erase(oldest);
  return true;
}

void Listener::turn_away(Descriptor socket) {
  site_.handler.on_refusal(503);
  const HttpResponse response =
      error_response(503, fmt::format("the server is at its limit of {}; try again soon, or keep fewer open",
                                      counted(site_.limits.connections, "connection")));
  const std::string text = head_of(response, false) + response.body;
  ::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
  shutdown(socket.get(), SHUT_WR);
  turned_away_.push_back(std::move(socket));
  if (turned_away_.size() > kMostTurnedAway) turned_away_.pop_front();
}

}  // namespace shardwright::serving
