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
  result.programs.push_back({lower_init(context)});
  if (model.loss) result.programs.push_back({lower_train(context, result.cost.traffic)});
  result.programs.push_back({lower_predict(context, result.cost.traffic)});
  for (SizedProgram& sized : result.programs)
    sized.memory = predict_memory(sized.program, result.layout, result.plan.cluster.chip);
  return result;
}

}  // namespace shardwright
