// How StableHLO spells one type, and one op with its attributes.
#pragma once

#include <string>

#include "parallel/ir/program.h"

namespace shardwright {

/// "tensor<4x2xf32>"
std::string tensor_type(const ArrayType& type);

/// Without the braces. Only a collective has a `channel`, which no other in its module may share.
std::string attributes_of(const Program& program, const Instruction& instruction, int64_t channel = 0);

}  // namespace shardwright
