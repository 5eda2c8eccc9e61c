// Finding out whether a program is writing a file, and making any that starts to wait.
#pragma once

#include "serving/http/descriptor.h"
#include "support/files.h"

namespace shardwright::serving {

/// Ordered by how much they speak against reading. Only a file's owner can know, and only on a local file system.
enum class Writers { None, Unknown, Some };

/// Where there are no `writers`, a program that opens the file to write waits until this is gone, or for the system's
/// lease-break-time.
struct ReadLease {
  explicit ReadLease(const Path& path);
  ReadLease(const ReadLease&) = delete;
  ReadLease& operator=(const ReadLease&) = delete;
  ~ReadLease();

  Descriptor file;  ///< It is not open if the file cannot be read.
  Writers writers = Writers::Unknown;
};

}  // namespace shardwright::serving
