// A listening socket, which gives each connection a thread.
#pragma once

#include <deque>
#include <list>
#include <thread>

#include "serving/http/connection.h"

namespace shardwright::serving {

class Listener {
 public:
  /// It takes the port at once, or for 0 a free one. Clients wait until `start`.
  Listener(const std::string& host, int port, const HttpLimits& limits);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { stop(); }

  int port() const { return port_; }
  /// Whether only this machine can reach it.
  bool is_on_loopback() const { return is_on_loopback_; }

  void start(HttpHandler handler);
  /// Closes the port and the idle connections, and waits for the requests that have begun.
  void stop();

 private:
  struct Client {
    Client(Descriptor socket, HttpSite& site) : connection(std::move(socket), site) {}

    Connection connection;
    std::atomic<bool> has_ended = false;
    std::jthread thread;
  };

  void run();
  /// Returns whether there was one.
  bool accept_one();
  bool make_room();
  void turn_away(Descriptor socket);

  HttpSite site_;
  Descriptor socket_;
  Descriptor end_event_;  ///< A client has ended.
  int port_ = 0;
  bool is_on_loopback_ = false;
  std::list<Client> clients_;
  std::deque<Descriptor> turned_away_;  ///< They stay open for a moment, or the answer could be lost in a reset.
  std::jthread thread_;
};

/// Whether the value of a Host header is "localhost", or an address of the loopback, with any port.
bool names_loopback(std::string_view host);

}  // namespace shardwright::serving
