#include "parallel/passes/shared_collectives.h"

#include "parallel/blocks/kernel_calls.h"
#include "parallel/passes/rewriter.h"
#include "support/fail.h"

namespace shardwright {

Program with_shared_collectives(const Program& program) {
  constexpr int64_t kWhole = -1;
  Rewriter rewriter(program);
  Builder& builder = rewriter.builder();
  const auto as_kernel = [&](const Instruction& each) -> Values {
    if (!is_collective(each.opcode)) return {};
    const auto& how = each.get<details::Collective>();
    const Value x = rewriter.value(each.operands[0]);
    const bool reduces = each.opcode == Opcode::AllReduce || each.opcode == Opcode::ReduceScatter;
    const bool splits = each.opcode == Opcode::AllToAll || each.opcode == Opcode::ReduceScatter;
    ensure(!reduces || contains(std::vector{DType::Float32, DType::Int32, DType::Int64}, x.dtype()),
           "no kernel reduces that type");
    Sizes members;
    for (const Sizes& group : program.mesh.groups(how.mesh_axes))
      members.insert(members.end(), group.begin(), group.end());
    const Value groups = reshape(builder.integers(members), {-1, program.mesh.size(how.mesh_axes)});
    return builder.emit(Opcode::Kernel, {x, groups}, {rewriter.type(each.results[0])},
                        details::Kernel{reduces ? kernel_names::kReduce : kernel_names::kExchange,
                                        each.opcode == Opcode::AllReduce ? 1U : 0U,
                                        {{"split", splits ? how.split : kWhole},
                                         {"joined", how.joined},
                                         {"reduction", static_cast<int64_t>(how.reduction)},
                                         {"floats", x.dtype() == DType::Float32}},
                                        /*together=*/true});
  };
  return std::move(rewriter).run(as_kernel);
}

}  // namespace shardwright
