// Holds the text of a program against what a chip's compiler refuses. It is no compiler: it reads one op to a line,
// as they are printed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallel/target/dialect.h"
#include "support/lists.h"

namespace shardwright {

struct RefusedOp {
  int64_t line;
  std::string op;
  std::string_view refusal;  ///< The profile's word, or what no profile's chip takes.
};

/// Whether it returns, and closes its regions. The lint would find nothing in an empty file.
bool is_whole_program(std::string_view text);

/// A loop or a sort that is not written as the printer writes the accepted kind counts as refused.
std::vector<RefusedOp> lint_stablehlo(std::string_view text, const Refusals& refuses);

}  // namespace shardwright
