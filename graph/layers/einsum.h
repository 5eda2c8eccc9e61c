// Products and sums of tensors, spelled as an equation.
#pragma once

#include "graph/expr.h"
#include "support/json_field.h"

namespace shardwright {

/// NumPy's einsum of one or two operands, by an equation such as "bse,ed->bsd".
///
/// Letters that only one operand has, and the result lacks, are summed first. What is left is a matmul if both
/// operands have a letter that the result lacks, and otherwise a product element by element.
Expr einsum_of(const Field& equation, const std::vector<Expr>& operands);

}  // namespace shardwright
