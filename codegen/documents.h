// The JSON files of a compiled folder.
#pragma once

#include <string>

#include "codegen/compilation.h"

namespace shardwright {

/// plan.json: the decisions, and then the report.
std::string plan_document(const Compilation& compilation);
/// The report alone.
std::string report_document(const Compilation& compilation);
/// manifest.json: each program's arguments and results.
std::string manifest_document(const Compilation& compilation);
/// devices/N.json: what one device holds, sends and receives, and its constants.
std::string device_document(const Compilation& compilation, int64_t device);

/// The bytes of table elements on each device, without slots or padding.
Sizes table_bytes_by_device(const Compilation& compilation);

}  // namespace shardwright
