#include "parallel/partition.h"

#include "parallel/analysis/timeline.h"
#include "parallel/passes/legalize.h"
#include "parallel/passes/prepare.h"
#include "parallel/plan/host_bytes.h"
#include "parallel/plan/legality.h"
#include "parallel/step/programs.h"
#include "parallel/step/swap.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace shardwright {

Partitioned partition(const Model& model, const Step& step, Plan plan) {
  allow_interrupt();
  check_legality(model, plan.cluster.chip);
  plan.savings.micro_batches = std::min(plan.savings.micro_batches, ceil_div(model.batch, plan.mesh.devices()));
  if (!model.loss) plan.savings.recompute.clear();
  Partitioned result{.plan = std::move(plan)};
  result.layout = make_layout(model, step, result.plan);
  const auto is_too_long = [](const Table& table) {
    return table.is_indexed() && table.device_rows() >= kMostAddressed;
  };
  if (!result.layout.addressable() || std::ranges::any_of(model.tables, is_too_long)) {
    fail(ErrorKind::NoFit, "",
         "a device would hold more than the limit of 2,080 million rows of one width, or lines of one arena");
  }
  result.host_bytes = host_bytes(model, result.plan.cluster);
  result.has_host_tables = std::ranges::any_of(model.tables, &Table::is_on_host);
  result.cost = price_step(model, step, result.plan, result.layout);

  const Chip& chip = result.plan.cluster.chip;
  const LoweringContext context{model, step, result.plan, result.layout};
  const LoweringContext sharing{model, step, result.plan, result.layout, true};
  const auto add = [&](const auto& lower) {
    SizedProgram& sized = result.programs.emplace_back(lower(context, result.cost.traffic));
    if (chip.shared_memory)
      sized.in_shared_memory = std::make_shared<const Program>(lower(sharing, result.cost.traffic));
  };
  result.programs.reserve(5);  // A growing list would copy them.
  result.programs.push_back({lower_init(context)});
  if (model.loss) add(lower_train);
  add(lower_predict);
  if (result.layout.has_indexed()) {
    result.programs.push_back({lower_swap_out(context)});
    result.programs.push_back({lower_swap_in(context)});
  }
  for (SizedProgram& sized : result.programs) size_program(sized, result.layout, chip);
  // Rows on their way are on the devices while a step runs, with the next chunk queued.
  for (const SizedProgram& sized : result.programs) {
    if (sized.program.name == kSwapOut || sized.program.name == kSwapIn)
      result.programs[1].memory.inputs_and_outputs += 2 * sized.memory.inputs_and_outputs + sized.memory.temporaries;
  }
  result.cost.hidden_seconds = hidden_seconds(result);
  return result;
}

void size_program(SizedProgram& sized, const Layout& layout, const Chip& chip) {
  if (chip.dialect().for_cpu) {
    Target target = target_for(Platform::Cpu);
    target.shares_memory = chip.shared_memory;
    sized.for_chip = std::make_shared<const Program>(prepare_for(sized.on(target), target));
  } else if (needs_legalizing(sized.program.dialect)) {
    sized.for_chip = std::make_shared<const Program>(legalized(sized.program));
  }
  sized.memory = predict_memory(sized.prepared(), layout, chip);
}

}  // namespace shardwright
