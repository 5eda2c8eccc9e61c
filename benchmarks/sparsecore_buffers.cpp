// usage: shardwright_sparsecore_benchmark FOLDER BATCH BUFFERS REPEATS
//
// Prepares BATCH for the SparseCore calls of a compiled folder's step, and prints the seconds of each repeat. BATCH is
// a safetensors file with each input in its own dtype. BUFFERS gets the arguments by name, with a row for each device.
#include "runtime/stages/sparsecore/buffers.h"

#include <chrono>
#include <cstring>

#include "codegen/compilation.h"
#include "arrays/safetensors.h"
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
  std::erase_if(ports, [](const Port& port) { return !port.stack; });
  std::map<const SparseCoreStack*, SparseCoreBuffers> stacks;
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Port& port : ports) {
    stacks.try_emplace(port.stack.get(), port.stack, Range{0, compilation.devices()});
    entries.emplace_back(port.name, port.type.dtype, Sizes{compilation.devices(), port.type.elements()});
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    for (auto& [stack, buffers] : stacks) buffers.write(buffers.sort(batch).minibatches);
    fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

  SafetensorsWriter file(to, entries, {});
  for (const Port& port : ports) {
    const auto bytes = static_cast<int64_t>(port.type.bytes());
    for (int64_t device = 0; device < compilation.devices(); ++device) {
      std::memcpy(file.data(port.name) + device * bytes,
                  stacks.at(port.stack.get()).elements(static_cast<SparseCoreBuffer>(port.index), device), bytes);
    }
  }
  file.commit();
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  shardwright::prepare(shardwright::open_compiled(argv[1]).internals(), argv[2], argv[3], std::stoi(argv[4]));
}
