// Devices that outlast the versions of a model, with their threads and their executables.
//
// A server has two sets, and its versions take turns on them. So a version loads without queueing behind the one that
// serves, and a reload of the same model starts no thread and compiles nothing.
#pragma once

#include <mutex>

#include "runtime/client.h"

namespace shardwright::serving {

class KeptDevices final : public Runtime {
 public:
  /// Both sets have the same `launching`.
  KeptDevices(const Backend& backend, int64_t count, std::shared_ptr<std::mutex> launching)
      : client_(backend), description_(client_.open(count)), launching_(std::move(launching)) {}

  /// Drops the executables that were not asked for since the last call.
  void forget_unused() { earlier_ = std::exchange(recent_, {}); }

  std::string open(int64_t /*devices*/) override { return description_; }
  Handle compile(const std::string& stablehlo, const std::string& signature) override;
  std::vector<Handles> launch(const Handle& program, const std::vector<Handles>& arguments) override;
  std::vector<Handles> execute(const Handle& program, const std::vector<Handles>& arguments) override;

  int64_t processes() const override { return client_.processes(); }
  int64_t process() const override { return client_.process(); }
  Names share(const std::string& message) override { return client_.share(message); }
  Traits traits() const override { return client_.traits(); }
  Handle upload(const ArrayView& array, int64_t device) override { return client_.upload(array, device); }
  Handle upload_tiled(const ArrayView& array, int64_t device, int64_t tile) override {
    return client_.upload_tiled(array, device, tile);
  }
  void download(const Handle& array, std::span<std::byte> to) override { client_.download(array, to); }
  Handle allocate(const ArrayView& like, int64_t device) override { return client_.allocate(like, device); }
  void* address_of(const Handle& array) override { return client_.address_of(array); }

 private:
  std::unique_lock<std::mutex> turn_to_launch() const;

  Client client_;
  std::string description_;
  bool is_on_host_ = client_.traits().is_on_host;
  std::shared_ptr<std::mutex> launching_;
  std::map<std::string, Handle> recent_, earlier_;  ///< By their text.
};

}  // namespace shardwright::serving
