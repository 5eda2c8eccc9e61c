#include "runtime/ffi/handlers.h"

#include <algorithm>
#include <atomic>

#include <mutex>

#include "kernels/kernel.h"
#include "parallel/blocks/kernel_calls.h"
#include "runtime/ffi/meeting.h"
#include "support/text.h"

namespace shardwright {
namespace {

std::string kernel_setting() { return lower_case(environment("SHARDWRIGHT_KERNELS").value_or("")); }

InstructionSet allowed_instructions() {
  const std::string setting = kernel_setting();
  if (setting == "baseline") return InstructionSet::Baseline;
  return setting == "avx2" ? std::min(InstructionSet::Avx2, best_instruction_set()) : best_instruction_set();
}

/// It is set before any handler is handed out, since a handler must not read the environment.
std::atomic<InstructionSet> instructions_in_use = InstructionSet::Baseline;

template <void (*Kernel)(const KernelCall&)>
ffi::Failure* handle(ffi::CallFrame* frame) {
  if (frame->head.extensions != nullptr && frame->head.extensions->type == ffi::MetadataQuery::kType) {
    ffi::MetadataQuery::Answer& answer = *reinterpret_cast<ffi::MetadataQuery*>(frame->head.extensions)->answer;
    answer.version = {{sizeof(ffi::Version), nullptr}, 0, 1};
    answer.traits = 0;
    return nullptr;
  }
  try {
    const ffi::Frame given(*frame);
    KernelCall call = given.call();
    call.instructions = instructions_in_use;
    if (call.attributes.contains("channel")) {
      ffi::meet(given, std::move(call), Kernel);
    } else {
      call.workers = given.workers(call.attributes.at("devices"));
      Kernel(call);
    }
    return nullptr;
  } catch (const std::exception& error) {
    return ffi::failure_of(*frame->api, error.what());
  }
}

bool register_with(const Plugin& plugin, const ffi::PjrtExtension& extension) {
  constexpr std::string_view kPlatform = "Host";
  try {
    for (const auto& [name, handler] : cpu_kernels()) {
      plugin.call(extension.register_handler, {sizeof(ffi::PjrtExtension::Registration), name.data(), name.size(),
                                               handler, kPlatform.data(), kPlatform.size(), 0});
    }
  } catch (const Error&) {
    return false;  // Another copy of this library has taken the names.
  }
  return true;
}

}  // namespace

std::map<std::string, void*> cpu_kernels() {
  using namespace kernel_names;
  if (kernel_setting() == "off") return {};
  instructions_in_use = allowed_instructions();
  const auto entry = [](std::string_view name, ffi::Handler* handler) {
    return std::pair(std::string(name), reinterpret_cast<void*>(handler));
  };
  return {entry(kAddRows, handle<add_rows>),
          entry(kClearRows, handle<clear_rows>),
          entry(kReadRows, handle<read_rows>),
          entry(kSortEntries, handle<sort_entries>),
          entry(kRoute, handle<find_route>),
          entry(kUpdateRows, handle<update_rows>),
          entry(kPoolRows, handle<pool_rows>),
          entry(kPoolKept, handle<pool_kept_rows>),
          entry(kKeptGradients, handle<kept_row_gradients>),
          entry(kMagnitude, handle<gradient_magnitude>),
          entry(kMatmul, handle<multiply_matrices>),
          entry(kSumColumns, handle<sum_columns>),
          entry(kPickColumns, handle<pick_columns>),
          entry(kKeepBest, handle<keep_best>),
          entry(kMergeBest, handle<merge_best>),
          entry(kCountAbove, handle<count_above>),
          entry(kSumExponentials, handle<sum_exponentials>),
          entry(kSoftmaxGradient, handle<softmax_gradient>),
          entry(kExchange, handle<exchange_parts>),
          entry(kReduce, handle<reduce_parts>)};
}

bool register_kernels(const Plugin& plugin) {
  const PJRT_Extension_Base* extension = plugin.api().extension_start;
  while (extension != nullptr && extension->type != PJRT_Extension_Type_FFI) extension = extension->next;
  if (extension == nullptr || plugin.api().pjrt_api_version.minor_version != ffi::PjrtExtension::kMinorVersion ||
      cpu_kernels().empty())
    return false;
  static std::mutex mutex;
  static std::map<const PJRT_Api*, bool> outcomes;
  const std::scoped_lock lock(mutex);
  if (!outcomes.contains(&plugin.api()))
    outcomes[&plugin.api()] = register_with(plugin, *reinterpret_cast<const ffi::PjrtExtension*>(extension));
  return outcomes[&plugin.api()];
}

}  // namespace shardwright
