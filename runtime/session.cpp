#include "runtime/session.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "arrays/safetensors.h"
#include "codegen/manifest.h"
#include "parallel/plan/constants.h"
#include "runtime/plugin_memory.h"
#include "runtime/processes.h"
#include "runtime/storage/arenas.h"
#include "runtime/storage/indexed.h"

namespace shardwright {
namespace {

/// CPU devices share this machine's memory. Refusing is kinder than being killed for it.
void check_room(const Compilation& compilation) {
  const MemoryUse& memory = compilation.partitioned.peak();
  const double need =
      static_cast<double>(memory.total() - memory.temporaries) * static_cast<double>(compilation.devices());
  const double have = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  if (need > have) {
    fail(ErrorKind::NoFit, "",
         "{} need {} for their state alone, and this machine has {}; use a smaller model, or `verify`, which cuts the "
         "tables down",
         counted(compilation.devices(), "CPU device"), format_bytes(need), format_bytes(have));
  }
}

}  // namespace

DeviceSession::DeviceSession(const Compilation& compilation, std::shared_ptr<Runtime> runtime)
    : compilation_(&compilation), runtime_(std::move(runtime)), rates_(compilation.model.rates.size()) {
  if (runtime_->traits().is_on_host) check_room(compilation);
  description_ = runtime_->open(compilation.devices());
  target_ = target_of(runtime_->traits());
  if (runtime_->traits().is_on_host) kept_blocks_ = keep_freed_blocks();
  // Kernels round differently, so the copies of a replicated table would drift apart.
  if (runtime_->processes() > 1)
    check_same(*runtime_, target_.takes_shortcuts ? "kernels for CPU devices" : "none of the kernels for CPU devices");
  description_ += remark_on(compilation, target_);
  const int64_t count = compilation.devices() / runtime_->processes();
  devices_ = {runtime_->process() * count, (runtime_->process() + 1) * count};
  state_.assign(compilation.layout().buffers.size(), Handles(count));

  const std::vector<ConstantType> types = constant_types(compilation.plan(), compilation.layout());
  constants_.resize(types.size());
  for (int64_t device = devices_.start; device < devices_.stop; ++device) {
    const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), compilation.layout(), device);
    const std::vector<Sizes> values = device_constants(types, compilation.layout(), shards, device);
    for (size_t i = 0; i < types.size(); ++i) {
      const std::vector<std::int32_t> narrow(values[i].begin(), values[i].end());
      constants_[i].push_back(runtime_->upload({narrow, types[i].shape}, device));
    }
  }
}

void DeviceSession::alternate(const Compilation& compilation) {
  ensure(std::ranges::equal(compilation.layout().buffers, compilation_->layout().buffers, {}, &StateBuffer::shape,
                            &StateBuffer::shape),
         "the layout of the state has changed");
  compilation_ = &compilation;
}

void DeviceSession::switch_to(const Compilation& compilation) {
  alternate(compilation);
  executables_.clear();
  stages_.clear();
}

const Runtime::Handle& DeviceSession::executable(const std::string& program, int64_t room) {
  Runtime::Handle& executable = executables_[{compilation_, program, room}];
  if (executable) return executable;
  try {
    const std::string signature = signature_document(*compilation_, this->program(program));
    return executable = runtime_->compile(text_for(*compilation_, program, target_, room), signature);
  } catch (const Error& error) {
    throw Error(error.kind(), program + ".mlir", error.message());
  }
}

Handles DeviceSession::upload(const ArrayType& type, const std::function<const void*(int64_t)>& elements) const {
  Handles handles;
  const auto bytes = static_cast<size_t>(type.elements() * byte_width(type.dtype));
  for (int64_t device = devices_.start; device < devices_.stop; ++device) {
    const std::span own(static_cast<const std::byte*>(elements(device)), bytes);
    handles.push_back(runtime_->upload({stored_name(type.dtype), type.shape, own}, device));
  }
  return handles;
}

Handles DeviceSession::argument(const Port& port) const {
  if (port.role == Role::Constant) return constants_[port.index];
  if (port.role == Role::State) {
    ensure(state_[port.index].back() != nullptr, "the state has no values yet");
    return state_[port.index];
  }
  if (port.role == Role::Step && unfinished_ > 0) return next_step_;
  const auto step = static_cast<std::int32_t>(std::min(steps_done, kInt32Max));
  const std::int32_t allows = allow_out_of_range ? 1 : 0;
  std::vector<std::int32_t> live;
  if (port.role == Role::LiveRows) {
    for (const auto& [table, least_rows] : tables_of_items(compilation_->model)) {
      const auto [first, stop] = live_rows(compilation_->model, table, filled_rows);
      live.insert(live.end(), {static_cast<std::int32_t>(first), static_cast<std::int32_t>(stop)});
    }
  }
  return upload(port.type, [&](int64_t /*device*/) -> const void* {
    if (port.role == Role::LiveRows) return live.data();
    if (port.role == Role::Step) return &step;
    if (port.role == Role::AllowOutOfRange) return &allows;
    if (port.role == Role::Seed) return &compilation_->model.seed;  // Little-endian, so the low half is first.
    return rates_.data();
  });
}

int64_t DeviceSession::stage(const Program& program, const Batch* batch) {
  std::vector<const Staging*> stagings;
  Sizes needs, starts = {0};  // All stages' in one message, and where each one's begin.
  for (const Port& port : program.arguments) {
    if (!port.staging || std::ranges::count(stagings, port.staging.get()) > 0) continue;
    std::unique_ptr<HostStage>& stage = stages_[stagings.emplace_back(port.staging.get())];
    if (!stage) stage = make_stage(port.staging, devices_);
    std::ranges::copy(stage->prepare(*batch), std::back_inserter(needs));
    starts.push_back(std::ssize(needs));
  }
  if (!needs.empty()) needs = greatest_of_all(*runtime_, needs);
  int64_t room = 1;
  for (size_t i = 0; i < stagings.size(); ++i) {
    room = std::max(room, stages_[stagings[i]]->feed({needs.begin() + starts[i], needs.begin() + starts[i + 1]}));
    if (room > 1 && !overflow_remark_) overflow_remark_ = stagings[i]->overflow_warning();
  }
  return room;
}

Range DeviceSession::batch_rows() const {
  const int64_t each = ceil_div(compilation_->model.batch, compilation_->devices());
  return {devices_.start * each, devices_.stop * each};
}

void DeviceSession::announce_changes(const Batch& batch) {
  const Model& model = compilation_->model;
  if (!changed_by_) {
    const Names hidden = why_hidden_from_host(model);
    std::erase_if(changed_by_.emplace(host_ids(model, model.forward_nodes())), [&](const TableIds& ids) {
      const Table& table = model.tables[ids.table];
      return table.is_indexed() || !table.learns() || !hidden[ids.table].empty();
    });
  }
  if (changed_by_->empty()) return;
  BatchIds ids;
  ids.read(batch, *changed_by_, batch_rows(), *runtime_);
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) on_change(t, ids.of(t));
}

UploadedBatch DeviceSession::upload_batch(const Program& program, const Batch* batch, const OtherArguments& other) {
  const int64_t room = stage(program, batch);
  const auto samples = static_cast<std::int32_t>(batch == nullptr ? 0 : batch->samples);
  if (on_change && program.name == "train") announce_changes(*batch);
  UploadedBatch uploaded{&program, room};
  const auto of_port = [&](const Port& port) -> Handles {
    if (port.role == Role::Gradient || port.role == Role::Route || port.role == Role::Swapped) return other(port);
    if (port.role == Role::DeviceRows) {
      auto [rows, step] = indexed_->prepare(port, *batch);
      uploaded.step = std::move(step);
      return rows;
    }
    if (!port.staging && port.role != Role::Input && port.role != Role::SampleCount) return {};
    return upload(port.type, [&](int64_t device) -> const void* {
      if (port.staging) return stages_.at(port.staging.get())->elements(port, device);
      return port.role == Role::Input ? batch->device_rows(port.type.dtype, device) : &samples;
    });
  };
  uploaded.arguments = collect(program.arguments, of_port);
  return uploaded;
}

std::vector<Handles> DeviceSession::run(const Program& program, const Batch* batch, const OtherArguments& other) {
  UploadedBatch uploaded = upload_batch(program, batch, other);
  return call(uploaded, &Runtime::execute);
}

std::vector<Handles> DeviceSession::call(UploadedBatch& batch, decltype(&Runtime::execute) how) {
  const Program& program = *batch.program;
  if (indexed_) indexed_->move_rows();
  for (size_t i = 0; i < program.arguments.size(); ++i) {
    if (batch.arguments[i].empty()) batch.arguments[i] = argument(program.arguments[i]);
  }
  std::vector<Handles> results = (*runtime_.*how)(executable(program.name, batch.room), batch.arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    if (program.results[i].role == Role::State) state_[program.results[i].index] = std::move(results[i]);
  }
  return results;
}

Counters DeviceSession::read_counters(const Program& program, const std::vector<Handles>& results) const {
  // The ids out of range, and then two counts of rounds for each group.
  Sizes own(1 + 2 * compilation_->layout().groups.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::OutOfRange && port.role != Role::Rounds) continue;
    std::vector<std::int32_t> values(port.type.elements());
    for (const Runtime::Handle& handle : results[i]) {
      runtime_->download(handle, std::as_writable_bytes(std::span(values)));
      if (port.role == Role::OutOfRange) own[0] += values[0];
      for (size_t k = 0; k < values.size() && port.role == Role::Rounds; ++k)
        own[1 + k] = std::max<int64_t>(own[1 + k], values[k]);
    }
  }
  Counters counters{0, Sizes(own.size() / 2), Sizes(own.size() / 2)};
  for (const Sizes& counts : share_numbers(*runtime_, own)) {
    counters.out_of_range += counts[0];
    for (size_t g = 0; g < counters.lookup_rounds.size(); ++g) {
      counters.lookup_rounds[g] = std::max(counters.lookup_rounds[g], counts[1 + 2 * g]);
      counters.update_rounds[g] = std::max(counters.update_rounds[g], counts[2 + 2 * g]);
    }
  }
  return counters;
}

void DeviceSession::initialize() {
  steps_done = 0;
  if (state_.empty()) return;
  // The old state goes first: there may be no room for two.
  for (Handles& handles : state_) std::fill(handles.begin(), handles.end(), nullptr);
  indexed_ = nullptr;
  run(program("init"), nullptr);
  if (compilation_->layout().has_indexed()) indexed_ = std::make_shared<IndexedTables>(*this);
}

std::unique_ptr<Storage> DeviceSession::arenas() {
  if (indexed_) indexed_->write_back();
  return open_arenas(*compilation_, *runtime_, devices_, state_, holds_state_in_place());
}

std::unique_ptr<Storage> DeviceSession::storage() {
  return indexed_ ? open_indexed(compilation_->model, *indexed_, devices_, arenas()) : arenas();
}

void DeviceSession::set_rates(std::vector<float> rates) {
  if (runtime_->processes() > 1 && !rates.empty())
    check_same(*runtime_, fmt::format("the learning rates {}", fmt::join(rates, ", ")));
  rates_ = std::move(rates);
}

bool DeviceSession::can_queue() const {
  const SizedProgram& step = compilation_->partitioned.step();
  auto needed = static_cast<double>(step.memory.total());
  for (const Port& port : step.program.arguments)
    needed += port.role == Role::Input || port.role == Role::DeviceRows || port.staging ? port.type.bytes() : 0;
  return runtime_->processes() == 1 && needed <= static_cast<double>(compilation_->plan().cluster.memory_bytes());
}

PendingStep DeviceSession::start(UploadedBatch batch) {
  const Program& own = *batch.program;
  is_launching_ = true;
  std::vector<Handles> results = call(batch, &Runtime::launch);
  PendingStep step{*this, own, std::move(results), std::move(batch)};
  is_launching_ = false;
  ++unfinished_;
  for (size_t i = 0; i < own.results.size(); ++i) {
    if (own.results[i].role == Role::NextStep) next_step_ = step.results[i];
  }
  return step;
}

void PendingStep::trust() const {
  if (batch.step) batch.step->commit();
  --session.unfinished_;
  ++session.steps_done;
}

StepResult PendingStep::outcome() const {
  float loss = 0;
  std::int32_t applied = -1;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto read = [&](auto& to) {
      session.runtime().download(results[i][0], std::as_writable_bytes(std::span(&to, 1)));
    };
    if (program.results[i].role == Role::Loss) read(loss);
    if (program.results[i].role == Role::Applied) read(applied);
  }
  ensure(applied >= 0, "a program does not say whether it was applied");
  StepResult result{loss, session.read_counters(program, results), applied != 0, session.is_chain_broken_};
  // Only from here on does anything change, so a wait that was interrupted can be repeated.
  if (result.applied) ++session.steps_done;
  if (result.applied && batch.step) batch.step->commit();
  if (result.applied && session.overflow_remark_) result.remark.swap(*session.overflow_remark_);
  session.is_chain_broken_ = --session.unfinished_ > 0 && !result.applied;
  return result;
}

StepResult PendingStep::wait(const Blame& blame) const {
  StepResult result = outcome();
  if (result.applied) return result;
  if (result.was_behind_refusal) {
    fail(ErrorKind::OutOfOrder, "",
         "it was queued behind step {}, which was refused, so it changed nothing; give its batch again",
         session.steps_done + 1);
  }
  session.check_ids(result.counters, blame);
  const char* of_loss = std::isnan(result.loss) ? "the loss is NaN" : "the loss is infinite";
  const char* cause = std::isfinite(result.loss) ? "a gradient is NaN or too large for float32" : of_loss;
  if (blame.numbers) blame.numbers(cause);
  fail(ErrorKind::Diverged, fmt::format("step {}", session.steps_done + 1),
       "{}, so nothing was changed; lower the learning rate, or look for very large values in the batch or a division "
       "by zero",
       cause);
}

void DeviceSession::check_ids(const Counters& counters, const Blame& blame) const {
  if (counters.out_of_range == 0 || allow_out_of_range) return;
  if (blame.ids) blame.ids(counters.out_of_range);
  bad_input("the batch", "the model computes {} out of range from it; {}", counted(counters.out_of_range, "id"),
            kOutOfRangeAdvice);
}

Prediction DeviceSession::predict(const Batch& batch) {
  const Program& program = this->program("predict");
  return read_outputs(program, launch(upload_batch(program, &batch)));
}

Prediction DeviceSession::read_outputs(const Program& program, const std::vector<Handles>& results) const {
  Prediction prediction{{}, read_counters(program, results)};
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::Output) continue;
    const int64_t parts = port.sharding.dims.empty() ? 1 : program.mesh.size(port.sharding.dims[0]);
    const int64_t bytes = port.type.elements() * byte_width(port.type.dtype);
    const auto output = std::as_writable_bytes(std::span(prediction.outputs.emplace_back(parts * bytes)));
    for (int64_t own = 0; own < std::min(parts, devices_.size()) && bytes > 0; ++own)
      runtime_->download(results[i][own], output.subspan(parts > 1 ? (devices_.start + own) * bytes : 0, bytes));
  }
  return prediction;
}

}  // namespace shardwright
