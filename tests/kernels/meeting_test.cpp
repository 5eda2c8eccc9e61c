// Devices that call a kernel together, under a stand-in for XLA whose threads a sanitizer can follow.

#include "runtime/ffi/meeting.h"

#include <future>
#include <memory>
#include <numeric>

#include "tests/kernels/arrays.h"

namespace shardwright::ffi {

struct Future {
  std::promise<bool> outcome;
  std::future<bool> succeeded = outcome.get_future();
};
struct Failure {};

namespace {

struct FakeDevice {
  int64_t run;
  std::int32_t number;
  std::list<std::jthread> threads = {};
};

FakeDevice& device_of(void* context) { return *static_cast<FakeDevice*>(context); }

Api fake_api() {
  static Failure failure;
  Api api{};
  api.create_failure = [](NewFailure* /*request*/) { return &failure; };
  api.schedule = [](OfCall<Task>* request) -> Failure* {
    device_of(request->context).threads.emplace_back(request->value.run, request->value.data);
    return nullptr;
  };
  api.create_future = [](OfFuture* request) -> Failure* {
    request->future = new Future;
    return nullptr;
  };
  api.fulfil_future = api.fail_future = [](OfFuture* request) -> Failure* {
    // The waiting device frees the future as soon as it hears.
    std::promise<bool> outcome = std::move(request->future->outcome);
    outcome.set_value(request->failure == nullptr);
    return nullptr;
  };
  api.get_run = [](OfCall<std::int64_t>* request) -> Failure* {
    request->value = device_of(request->context).run;
    return nullptr;
  };
  api.get_device = [](OfCall<std::int32_t>* request) -> Failure* {
    request->value = device_of(request->context).number;
    return nullptr;
  };
  return api;
}

/// Whether the call succeeded.
bool call_and_wait(const Api& api, FakeDevice& device, KernelCall call, void (*kernel)(const KernelCall&)) {
  CallFrame frame{.api = &api, .context = &device};
  try {
    meet(Frame(frame), std::move(call), kernel);
  } catch (const std::runtime_error&) {
    return false;
  }
  const std::unique_ptr<Future> future(frame.future);
  return !future || future->succeeded.get();
}

TEST(Meeting, KeepsLaunchesApartAndTellsEveryDeviceOfAFailure) {
  const Api api = fake_api();
  const auto run_device = [&](int64_t devices, std::int32_t number) {
    FakeDevice device{devices, number};
    Ints everyone(devices);
    std::iota(everyone.begin(), everyone.end(), 0);
    for (int round = 1; round <= 20; ++round) {
      Ints own = {round * number};
      const KernelCall call{
          {array_of(own), array_of(everyone, {1, devices})},
          {array_of(own)},
          {{"devices", devices}, {"channel", round % 2}, {"split", -1}, {"reduction", 0}, {"floats", 0}}};
      EXPECT_TRUE(call_and_wait(api, device, call, reduce_parts));
      EXPECT_EQ(own[0], round * devices * (devices - 1) / 2);
      EXPECT_FALSE(call_and_wait(api, device, call, [](const KernelCall& /*all*/) { throw std::runtime_error("no"); }));
    }
  };
  std::list<std::jthread> threads;
  for (const int64_t devices : {1, 2, 7}) {
    for (std::int32_t number = 0; number < devices; ++number) threads.emplace_back(run_device, devices, number);
  }
}

TEST(Meeting, DoesNotWaitForADeviceThatHasFailed) {
  const Api api = fake_api();
  FakeDevice early{-1, 0}, late{-1, 1};
  Ints own = {1};
  const KernelCall call{{array_of(own)}, {array_of(own)}, {{"devices", 3}, {"channel", 1}}};
  CallFrame frame{.api = &api, .context = &early};
  meet(Frame(frame), call, reduce_parts);
  const std::unique_ptr<Future> future(frame.future);
  cancel_meetings(-1, "no memory");
  EXPECT_FALSE(future->succeeded.get());
  EXPECT_FALSE(call_and_wait(api, late, call, reduce_parts));
}

}  // namespace
}  // namespace shardwright::ffi
