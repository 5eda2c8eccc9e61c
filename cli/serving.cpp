// The `export` and `serve` commands: from trained weights to scores in production.

#include <fmt/format.h>

#include <chrono>
#include <thread>

#include "cli/commands.h"
#include "cli/signals.h"

namespace shardwright::cli {
namespace {

void add_evaluation(const ExportResult& result, Outcome& outcome) {
  outcome.text += fmt::format("On {}:\n  before: {}\n  after:  {}\n", plural(result.eval_data.rows, "held-out row"),
                              metrics_text(result.metrics_before), metrics_text(result.metrics_after));
  for (const auto& [name, value] : result.metrics_before) outcome.members["metrics_before"][name] = value;
  for (const auto& [name, value] : result.metrics_after) outcome.members["metrics_after"][name] = value;
}

}  // namespace

Outcome run_export(const std::filesystem::path& model, ExportOptions options) {
  options.on_message = remark;
  const ExportResult result = export_model(model, options);
  const std::string folder = options.output.string();
  Outcome outcome{fmt::format("Wrote {}, with {}{}.\n", folder, plural(std::ssize(result.parameters), "parameter"),
                              options.onnx ? " and model.onnx" : ""),
                  {{"output", folder},
                   {"outputs", result.outputs},
                   {"parameters", result.parameters},
                   {"table_bytes", result.table_bytes},
                   {"float32_table_bytes", result.float32_table_bytes}}};
  if (result.table_bytes < result.float32_table_bytes) {
    outcome.text += fmt::format(
        "Its tables take {}, which is {:.3f} of what they would in float32.\n", plural(result.table_bytes, "byte"),
        static_cast<double>(result.table_bytes) / static_cast<double>(result.float32_table_bytes));
  }
  if (!options.eval.empty()) add_evaluation(result, outcome);
  outcome.text +=
      fmt::format("To run it:\n  shardwright serve {0}\n  shardwright predict {0} --init {1} --data FILE -o OUT.csv\n",
                  folder, (options.output / "weights.safetensors").string());
  return outcome;
}

Outcome run_serve(const std::filesystem::path& folder, ServerOptions options) {
  options.on_message = remark;
  Server server(folder, options);
  was_asked_to_stop();
  remark(fmt::format("Serving \"{}\" at {} until Ctrl-C or SIGTERM.", server.model_name(), server.address()));
  while (!was_asked_to_stop()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  server.stop();
  return {.members = {{"address", server.address()}, {"model", server.model_name()}}, .ends_by_signal = true};
}

}  // namespace shardwright::cli
