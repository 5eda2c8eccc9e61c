#include "runtime/ffi/handlers.h"

#include <mutex>

#include "kernels/kernel.h"
#include "parallel/blocks/kernel_calls.h"
#include "runtime/ffi/abi.h"
#include "support/text.h"

namespace shardwright {
namespace {

std::vector<KernelArray> arrays_of(const ffi::Buffers& given) {
  return collect(std::span(given.buffers, given.count), [](const ffi::Buffer* buffer) {
    const int64_t bytes = buffer->dtype == ffi::Buffer::kInt64 ? 8 : (buffer->dtype == ffi::Buffer::kUInt16 ? 2 : 4);
    return KernelArray{buffer->data, bytes, {buffer->dims, buffer->dims + buffer->rank}};
  });
}

template <void (*Kernel)(const KernelCall&)>
ffi::Failure* handle(ffi::CallFrame* frame) {
  if (frame->head.extensions != nullptr && frame->head.extensions->type == ffi::MetadataQuery::kType) {
    ffi::MetadataQuery::Answer& answer = *reinterpret_cast<ffi::MetadataQuery*>(frame->head.extensions)->answer;
    answer.version = {{sizeof(ffi::Version), nullptr}, 0, 1};
    answer.traits = 0;
    return nullptr;
  }
  try {
    KernelCall call{arrays_of(frame->operands), arrays_of(frame->results)};
    const ffi::Attributes& given = frame->attributes;
    for (int64_t i = 0; i < given.count; ++i) {
      call.attributes[{given.names[i]->text, given.names[i]->size}] =
          *static_cast<const int64_t*>(given.values[i]->value);
    }
    Kernel(call);
    return nullptr;
  } catch (const std::exception& error) {
    ffi::NewFailure failure{{sizeof failure, nullptr}, error.what(), ffi::NewFailure::kInternal};
    return frame->api->create_failure(&failure);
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
  if (lower_case(environment("SHARDWRIGHT_KERNELS").value_or("")) == "off") return {};
  const auto entry = [](std::string_view name, ffi::Handler* handler) {
    return std::pair(std::string(name), reinterpret_cast<void*>(handler));
  };
  return {entry(kAddRows, handle<add_rows>),   entry(kClearRows, handle<clear_rows>),
          entry(kReadRows, handle<read_rows>), entry(kSortEntries, handle<sort_entries>),
          entry(kRoute, handle<find_route>),   entry(kUpdateRows, handle<update_rows>)};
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
