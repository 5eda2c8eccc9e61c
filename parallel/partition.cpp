#include "parallel/partition.h"

#include "parallel/plan/legality.h"
#include "parallel/step/programs.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace shardwright {

Partitioned partition(const Model& model, const Step& step, Plan plan) {
  allow_interrupt();
  check_legality(model, plan.cluster.chip);
  Partitioned result{.plan = std::move(plan)};
  result.layout = make_layout(model, step, result.plan);
  if (!result.layout.addressable()) {
    fail(ErrorKind::NoFit, "",
         "a device would hold more than the limit of 2,080 million rows of one width, or lines of one arena");
  }
  result.cost = price_step(model, step, result.plan, result.layout);

  const LoweringContext context{model, step, result.plan, result.layout};
  result.programs.reserve(3);  // A growing list would copy them.
  result.programs.push_back({lower_init(context)});
  if (model.loss) result.programs.push_back({lower_train(context, result.cost.traffic)});
  result.programs.push_back({lower_predict(context, result.cost.traffic)});
  for (SizedProgram& sized : result.programs)
    sized.memory = predict_memory(sized.program, result.layout, result.plan.cluster.chip);
  return result;
}

void add_shared_memory_programs(const Model& model, const Step& step, Partitioned& partitioned) {
  if (!partitioned.plan.cluster.chip.shared_memory) return;
  const LoweringContext context{model, step, partitioned.plan, partitioned.layout, true};
  for (SizedProgram& sized : partitioned.programs) {
    for (const auto& [name, lower] : {std::pair("train", &lower_train), {"predict", &lower_predict}}) {
      if (sized.program.name == name)
        sized.in_shared_memory = std::make_shared<const Program>(lower(context, partitioned.cost.traffic));
    }
  }
}

}  // namespace shardwright
