// Putting our kernels for CPU devices in the place of the dense layers' slowest ops.
#pragma once

#include "parallel/ir/program.h"

namespace shardwright {

/// Every matmul of floats becomes a kernel, which also does what follows it in a layer or its gradient:
///
///   select(real, maximum(dot(x, w) + bias, 0), 0)   →   matmul(x, w, bias, real), which rectifies
///
/// So do sums over the samples, such as a bias's gradient. The program's shortcuts must have been taken.
Program with_matmul_kernels(const Program& program);

/// Gathers of fixed columns, with the slices, joins and transposes around them, become one copy for each sample.
Program with_column_kernels(const Program& program);

}  // namespace shardwright
