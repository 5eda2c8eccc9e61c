// As much as our kernels need of XLA's foreign function interface, version 0.1, and of PJRT's extension for it.
//
// The CPU plugin's wheel has no headers for either. XLA only ever adds fields at the end of these, so each ends with
// the last one that we read.
#pragma once

#include <pjrt_c_api.h>

#include <array>
#include <cstdint>

namespace shardwright::ffi {

struct Extension {
  size_t size;
  int type;
  Extension* next;
};

/// Nearly everything starts with this.
struct Head {
  size_t size;
  Extension* extensions;
};

struct Version {
  Head head;
  int major;
  int minor;
};

/// A call whose first extension is this one only asks which version the handler was written for.
struct MetadataQuery {
  static constexpr int kType = 1;
  struct Answer {
    size_t size;
    Version version;
    std::uint32_t traits;
  };

  Extension base;
  Answer* answer;
};

struct Buffer {
  static constexpr int kBool = 1, kInt64 = 5, kUInt16 = 7, kUInt64 = 9;

  Head head;
  int dtype;
  void* data;
  std::int64_t rank;
  const std::int64_t* dims;
};

struct Buffers {
  Head head;
  std::int64_t count;
  const int* types;
  const Buffer* const* buffers;
};

struct Attributes {
  struct Name {
    const char* text;
    size_t size;
  };
  struct Scalar {
    int dtype;
    const void* value;
  };

  Head head;
  std::int64_t count;
  const int* types;
  const Name* const* names;
  const Scalar* const* values;
};

struct Failure;

struct NewFailure {
  static constexpr int kInternal = 13;

  Head head;
  const char* message;
  int code;
};

/// That of a call which has returned without its results.
struct Future;

struct OfFuture {
  Head head;
  Future* future;
  Failure* failure;  ///< Only `fail_future` reads it.
};

/// The arguments of a function that takes or gives one value.
template <typename T>
struct OfCall {
  Head head;
  void* context;
  T value;
};
struct Task {
  void (*run)(void*);
  void* data;
};

struct Api {
  Head head;
  Version version;
  const void* internal;
  Failure* (*create_failure)(NewFailure*);
  std::array<void*, 10> unused;
  Failure* (*schedule)(OfCall<Task>*);
  void* count_threads;
  Failure* (*create_future)(OfFuture*);
  Failure* (*fulfil_future)(OfFuture*);
  Failure* (*fail_future)(OfFuture*);
  Failure* (*get_run)(OfCall<std::int64_t>*);
  Failure* (*get_device)(OfCall<std::int32_t>*);
};

struct CallFrame {
  Head head;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
  Future* future;  ///< A handler may set it.
};

using Handler = Failure*(CallFrame*);

/// This is its layout in version 0.81 of PJRT's API. Others have one more field before `handler`.
struct PjrtExtension {
  static constexpr int kMinorVersion = 81;
  struct Registration {
    size_t size;
    const char* name;
    size_t name_size;
    void* handler;
    const char* platform;
    size_t platform_size;
    std::uint32_t traits;
  };

  PJRT_Extension_Base base;
  void* register_type;
  void* add_user_data;
  PJRT_Error* (*register_handler)(Registration*);
};

}  // namespace shardwright::ffi
