// manifest.json: each program's arguments and results.
#pragma once

#include "codegen/compilation.h"

namespace shardwright {

std::string manifest_document(const Compilation& compilation);

}  // namespace shardwright
