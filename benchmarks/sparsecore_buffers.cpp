// usage: shardwright_sparsecore_benchmark FOLDER BATCH BUFFERS REPEATS
//
// Prepares BATCH for the SparseCore calls of a compiled folder's step, and prints the seconds of each repeat. BATCH is
// a safetensors file with each input in its own dtype. BUFFERS gets the arguments by name, with a row for each device.
#include <chrono>
#include <cstring>

#include "arrays/safetensors.h"
#include "codegen/compilation.h"
#include "runtime/stages/host_stage.h"
#include "shardwright/compiler.h"

namespace shardwright {
namespace {

Batch read_batch(const Model& model, const Program& program, const SafetensorsFile& file) {
  Batch batch(model, program);
  batch.samples = model.batch;
  for (const int64_t input : batch.inputs()) {
    const StoredArray* array = file.find(model.inputs[input].name);
    const int64_t bytes = batch.width(input) * byte_width(batch.dtype(input));
    for (int64_t sample = 0; array != nullptr && sample < batch.samples; ++sample)
      std::memcpy(batch.row<char>(input, sample), array->data + sample * bytes, bytes);
  }
  return batch;
}

void prepare(const Compilation& compilation, const Path& from, const Path& to, int repeats) {
  const Program& program = compilation.partitioned.step().program;
  const Batch batch = read_batch(compilation.model, program, SafetensorsFile(from));
  std::vector<Port> ports = program.arguments;
  std::erase_if(ports, [](const Port& port) { return !port.staging; });
  std::map<std::shared_ptr<const Staging>, std::unique_ptr<HostStage>> stages;
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Port& port : ports) {
    if (!stages.contains(port.staging)) stages[port.staging] = make_stage(port.staging, {0, compilation.devices()});
    entries.emplace_back(port.name, port.type.dtype, Sizes{compilation.devices(), port.type.elements()});
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    for (const auto& [staging, stage] : stages) stage->feed(stage->prepare(batch));
    fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

  SafetensorsWriter file(to, entries, {});
  for (const Port& port : ports) {
    const auto bytes = static_cast<int64_t>(port.type.bytes());
    for (int64_t device = 0; device < compilation.devices(); ++device)
      std::memcpy(file.data(port.name) + device * bytes, stages.at(port.staging)->elements(port, device), bytes);
  }
  file.commit();
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  shardwright::prepare(shardwright::open_compiled(argv[1]).internals(), argv[2], argv[3], std::stoi(argv[4]));
}
