// Exact results where integers meet whole numbers that are floats.
//
// `time - 1.7e9` and `floor(time / 3600)` are floats, but are computed on integers, and only their results are
// converted. Each function first adds the op as it is written, which checks the shapes and is what a stored plan may
// name.
#pragma once

#include "graph/expr.h"

namespace shardwright {

/// A sum, difference, maximum, minimum or comparison. An integer constant that it has to round is a doubt.
Expr exact_binary(Op op, Expr a, Expr b);
Expr exact_floor(Expr x);
Expr exact_cast(Expr x, DType dtype);

/// As Python's // and % on integers. Both are 0 where the divisor is.
Expr floor_quotient(Expr a, Expr b);
Expr floor_remainder(Expr a, Expr b);

}  // namespace shardwright
