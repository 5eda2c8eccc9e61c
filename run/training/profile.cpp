#include "run/training/profile.h"

#include "codegen/stablehlo.h"
#include "parallel/analysis/profile_regions.h"
#include "run/common.h"

namespace shardwright {

Measurement time_parts(DeviceSession& session, const Batch& batch) {
  constexpr int kRepeats = 7;
  const Compilation& whole = session.compilation();
  const std::vector<ProfileRegion> parts = list_regions(whole.model, whole.partitioned);
  const std::vector<std::pair<size_t, Program>> pieces =
      cut_into_pieces(whole.model, whole.partitioned, session.target());
  Compilation cut = whole;
  for (const auto& [part, program] : pieces) {
    cut.partitioned.programs.push_back({program});
    cut.stablehlo[program.name] = print_stablehlo(program);
  }
  session.switch_to(cut);
  for (const auto& [part, program] : pieces) session.prepare(program.name);

  std::vector<std::vector<double>> seconds(parts.size(), std::vector<double>(kRepeats));
  std::vector<double> whole_seconds;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    session.prepare("train");
    const Clock::time_point step_start = Clock::now();
    session.start(batch).outcome();
    whole_seconds.push_back(seconds_since(step_start));
    std::map<int64_t, Handles> routes;
    for (const auto& [part, program] : pieces) {
      const Clock::time_point start = Clock::now();
      const std::vector<Handles> results =
          session.run(program, &batch, [&](const Port& port) { return routes.at(port.index); });
      seconds[part][repeat] += seconds_since(start);
      for (size_t i = 0; i < results.size(); ++i) {
        if (program.results[i].role == Role::Route) routes[program.results[i].index] = results[i];
      }
    }
  }
  session.switch_to(whole);

  Measurement measured{session.description(), median(whole_seconds)};
  for (size_t part = 0; part < parts.size(); ++part) measured.parts[parts[part].name] = median(seconds[part]);
  return measured;
}

}  // namespace shardwright
