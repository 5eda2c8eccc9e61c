// Scores over HTTP, by the Open Inference Protocol. Failures are `shardwright::Error`s.
#pragma once

#include "shardwright/run.h"

namespace shardwright {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 takes a free one.
  /// The devices to shard the model over, such as "cpu:4". By default it is one CPU device.
  std::optional<std::string> cluster;
  std::optional<std::string> memory;  ///< Replaces a device's usable memory, as in "40GiB".
  std::string backend;
  /// Weights to follow instead of the folder's own: a file, or the folder of a run, with its checkpoints and deltas.
  std::optional<std::filesystem::path> init;
  /// As `WeightOptions::table_precision`.
  std::string table_precision;
  /// Count ids that are out of range as padding, instead of refusing their request.
  bool allow_out_of_range = false;

  std::int64_t max_request_bytes = std::int64_t{16} << 20;
  std::int64_t max_rows = 16384;   ///< Of one request.
  std::int64_t max_queue = 65536;  ///< The rows that may wait for the devices.
  /// Called from the server's own threads, one at a time.
  MessageHandler on_message;
};

/// Serves an exported folder, and moves to its new weights when it is exported again.
class Server {
 public:
  /// It answers requests by the time this returns.
  explicit Server(const std::filesystem::path& folder, const ServerOptions& options = {});
  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;
  /// It stops first.
  ~Server();

  /// Such as "http://127.0.0.1:8000".
  std::string address() const;
  std::string model_name() const;
  /// Takes no more requests, and waits for those that have begun.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shardwright
