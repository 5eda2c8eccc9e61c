// The limits on clients, with a listener on loopback whose limits are small.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <future>

#include "serving/http/listener.h"
#include "tests/helpers.h"

namespace shardwright::serving {
namespace {

using namespace std::chrono_literals;
using testing::EndsWith;
using testing::StartsWith;

constexpr HttpLimits kRoomy{.body_bytes = 1 << 20, .held_bytes = 1 << 30, .idle = 1h, .patience = 1h};

std::string post_of(const std::string& body, const std::string& more = "") {
  return fmt::format("POST / HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n{}", body.size(), more, body);
}

class Caller {
 public:
  explicit Caller(const Listener& listener) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(listener.port()), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }

  Caller& send(std::string_view text) {
    ::send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL);
    return *this;
  }
  /// Up to that text, or until the server closes.
  std::string read(std::string_view ending = "") {
    std::string text;
    for (char letter = 0; (ending.empty() || !text.ends_with(ending)) && recv(socket_.get(), &letter, 1, 0) == 1;)
      text += letter;
    return text;
  }

 private:
  Descriptor socket_;
};

class Http : public testing::Test {
 protected:
  /// It answers with the request's body, or with `reply_` if there is one.
  Listener& listen(const HttpLimits& limits) {
    const auto answer = [this](const HttpRequest& request) {
      return HttpResponse{.body = reply_.empty() ? "<" + request.body + ">" : reply_};
    };
    listener_.emplace("127.0.0.1", 0, limits).start({answer, [this](int status) { refused_with_ = status; }});
    return *listener_;
  }

  std::string reply_;
  std::atomic<int> refused_with_ = 0;
  std::optional<Listener> listener_;
};

TEST_F(Http, ReadsRequestsInAnyPieces) {
  Caller caller(listen(kRoomy));
  for (const char letter : post_of("one")) caller.send({&letter, 1});
  EXPECT_THAT(caller.read(">"), AllOf(StartsWith("HTTP/1.1 200 OK"), EndsWith("<one>")));
  caller.send(post_of("two") + "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nth\r\n3\r\nree\r\n0\r\n\r\n");
  EXPECT_THAT(caller.read(">"), EndsWith("<two>"));
  EXPECT_THAT(caller.read(">"), EndsWith("<three>"));
  caller.send("POST / HTTP/1.1\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n");
  EXPECT_EQ(caller.read("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_THAT(caller.send("four").read(">"), EndsWith("<four>"));
  EXPECT_THAT(caller.send("HEAD / HTTP/1.0\r\n\r\n").read(), AllOf(HasSubstr("Length: 2"), EndsWith("\r\n\r\n")));
}

TEST_F(Http, RefusesBeforeTheRestHasCome) {
  const Listener& listener = listen(kRoomy);
  const std::string post = "POST / HTTP/1.1\r\n", chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = post;
  while (std::ssize(many_headers) < 2 * kMostHeadBytes) many_headers += "A: b\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {post + "Content-Length: 1048577\r\n\r\n", 413},
      {chunked + "100000\r\n" + std::string(1 << 20, 'x') + "\r\n1\r\n", 413},
      {post + "A: " + std::string(kMostHeadBytes, 'x'), 431},
      {many_headers, 431},
      {chunked + "1;" + std::string(kMostHeadBytes, 'x'), 431},
      {post + "Content-Length: 5\r\nContent-Encoding: gzip\r\n\r\n", 415},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 501},
      {post + "Content-Length: 5\r\nContent-Length: 6\r\n\r\n", 400},
      {post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {"\x16\x03\x01 and so on\r\n\r\n", 400}};
  for (const auto& [text, status] : cases) {
    EXPECT_THAT(Caller(listener).send(text).read(),
                AllOf(StartsWith(fmt::format("HTTP/1.1 {}", status)), HasSubstr(R"({"error":")")))
        << text.substr(0, 80);
    EXPECT_EQ(refused_with_, status);
  }
}

TEST_F(Http, SendsSlowAndIdleClientsAway) {
  HttpLimits limits = kRoomy;
  limits.idle = limits.patience = 200ms;
  const Listener& listener = listen(limits);
  Caller idle(listener), in_head(listener), dripping(listener);
  in_head.send("POST / HT");
  dripping.send("POST / HTTP/1.1\r\nContent-Length: 100000\r\n\r\n");
  const std::jthread drips([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(10ms)) dripping.send("x");
  });
  EXPECT_EQ(idle.read(), "");
  // On a very busy machine, it may have been idle for too long first.
  EXPECT_THAT(in_head.read(), testing::AnyOf(StartsWith("HTTP/1.1 408"), ""));
  EXPECT_THAT(dripping.read("\r\n"), StartsWith("HTTP/1.1 408"));
}

TEST_F(Http, ClosesTheLongestIdleConnectionForANewOne) {
  HttpLimits limits = kRoomy;
  limits.connections = 2;
  const Listener& listener = listen(limits);
  Caller oldest(listener), second(listener);
  EXPECT_THAT(second.send(post_of("")).read(">"), EndsWith("<>"));
  std::this_thread::sleep_for(150ms);
  Caller newest(listener);
  const std::string waiting = "POST / HTTP/1.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n";
  for (Caller* caller : {&newest, &second}) EXPECT_THAT(caller->send(waiting).read("\r\n\r\n"), HasSubstr("100"));
  EXPECT_EQ(oldest.read(), "");

  std::this_thread::sleep_for(150ms);
  EXPECT_THAT(Caller(listener).send(post_of("")).read(), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("Retry-After")));
  for (Caller* caller : {&newest, &second}) EXPECT_THAT(caller->send("x").read(">"), EndsWith("<x>"));
}

TEST_F(Http, LimitsTheBytesOfAllBodies) {
  HttpLimits limits = kRoomy;
  limits.held_bytes = 300'000;
  const Listener& listener = listen(limits);
  const std::string unfinished = post_of(std::string(200'001, 'x')).substr(0, 200'000);
  Caller one(listener), other(listener);
  one.send(unfinished);
  other.send(unfinished);
  while (refused_with_ != 503) std::this_thread::sleep_for(1ms);
  EXPECT_THAT(Caller(listener).send(post_of("small")).read(">"), EndsWith("<small>"));
}

TEST_F(Http, OutlivesClientsThatLeaveOrNeverRead) {
  HttpLimits limits = kRoomy;
  limits.patience = 200ms;
  reply_.assign(32 << 20, 'x');
  Listener& listener = listen(limits);
  Caller(listener).send(post_of(""));
  Caller stalled(listener);
  EXPECT_THAT(stalled.send(post_of("")).read("\r\n"), StartsWith("HTTP/1.1 200"));
  listener.stop();
}

TEST_F(Http, StopsOnceTheRequestsThatHaveBegunAreAnswered) {
  Listener& listener = listen(kRoomy);
  Caller idle(listener), begun(listener);
  begun.send("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\nla");
  const std::future<void> stopped = std::async(std::launch::async, [&] { listener.stop(); });
  EXPECT_EQ(idle.read(), "");
  EXPECT_EQ(stopped.wait_for(0s), std::future_status::timeout);
  EXPECT_THAT(begun.send("te").read(), AllOf(HasSubstr("Connection: close"), EndsWith("<late>")));
  stopped.wait();
}

TEST(HostHeader, NamesTheLoopback) {
  for (const char* host : {"localhost", "LocalHost:80", "127.0.0.1:8000", "127.8.9.1", "[::1]", "[::1]:1"})
    EXPECT_TRUE(names_loopback(host)) << host;
  for (const char* host : {"", "example.test", "localhost.example.test", "127.0.0.1.example.test:80", "localhost:x"})
    EXPECT_FALSE(names_loopback(host)) << host;
}

}  // namespace
}  // namespace shardwright::serving
