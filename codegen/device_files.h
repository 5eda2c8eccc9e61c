// devices/N.json: what one device holds, sends and receives, and its constants.
#pragma once

#include "codegen/compilation.h"
#include "parallel/plan/constants.h"

namespace shardwright {

/// Together the files can have millions of entries, so they are printed directly, and what they share only once.
class DeviceFiles {
 public:
  explicit DeviceFiles(const Compilation& compilation);

  /// Threads may call it at once.
  std::string document(int64_t device) const;

 private:
  std::string exchange(size_t group, int64_t device) const;

  const Compilation& compilation_;
  std::vector<ConstantType> constants_;
  // As JSON.
  Names table_names_;
  Names rows_by_owner_;  ///< For each group.
  Names collectives_;
};

}  // namespace shardwright
