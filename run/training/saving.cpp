#include "run/training/saving.h"

#include "run/common.h"
#include "run/rates.h"
#include "run/state/save.h"
#include "run/state/state_access.h"
#include "runtime/processes.h"

namespace shardwright {

RunState::RunState(const Model& model, const TrainOptions& options, const std::vector<Path>& read, Runtime& runtime)
    : options_(options) {
  const bool to_folder = options.save && !is_safetensors_name(*options.save);
  for (const auto& [flag, value] : {std::pair("--save-every", options.save_every),
                                    {"--keep", options.keep},
                                    {"--resume", options.resume ? std::optional<int64_t>(1) : std::nullopt}}) {
    if (value && !to_folder)
      bad_input(flag, "it is for a folder of checkpoints; give --save a name that does not end in .safetensors");
    if (value.value_or(1) < 1) bad_input(flag, "it is {}; give a number above 0", *value);
  }
  if (options.deltas && !options.save_every)
    bad_input("--deltas", "they come between whole checkpoints; give --save-every too");
  if (options.deltas.value_or(0) < 0) bad_input("--deltas", "it is {}; give 0 or more", *options.deltas);
  if (to_folder) {
    const std::string ending = lower_case(options.save->extension().string());
    if (ending == ".npy" || ending == ".npz" || ending == ".pt" || ending == ".pth" || ending == ".h5")
      bad_input(options.save->string(), "that format is not written; end the name in .safetensors, or name a folder");
  } else if (options.save) {
    check_one_process(runtime, *options.save);
    check_output_file(*options.save, read);
  }

  // Starting weights are checked before the folder is made.
  const Clock::time_point start = Clock::now();
  if (options.init && !(options.resume && newest_checkpoint(*options.save)))
    weights_.emplace(*options.init, model, Mode::Train);
  const Path last = in_all_processes(runtime, [&] {
    if (!to_folder || runtime.process() > 0) return std::string();
    return folder_.emplace(*options.save, options.resume).last().value_or("").string();
  })[0];
  if (!last.empty()) {
    weights_.emplace(WeightOptions{last}, model, Mode::Train).require_all();
    position = weights_->store().run().value_or(RunPosition{});
    saved_step_ = weights_->steps_done();
    is_resumed_ = true;
  } else {
    position.first_step = weights_ ? weights_->steps_done() : 0;
    if (options.resume)
      tell(options.on_message,
           fmt::format("{} has no checkpoint yet, so the run starts afresh.", options.save->string()));
  }
  if (weights_) learned = learned_of(*weights_, model, options.on_message);
  if (weights_ && (!options.data.empty() || options.save))
    check_may_learn(*weights_, model, learned, options.on_message);
  open_seconds_ = seconds_since(start);
}

const std::optional<Compilation>& RunState::other_programs(const Compilation& compilation) {
  if (weights_) adjusted_ = with_adam_starts(compilation, *weights_);
  return adjusted_;
}

void RunState::start(DeviceSession& session, TrainResult& result) {
  const Model& model = session.compilation().model;
  for (const Table& table : model.tables) {
    if (table.keyed && !table.learns() && !(weights_ && weights_->has(table.name))) {
      tell(options_.on_message,
           Remark::warning(fmt::format("the keyed table {} is frozen and has no keys, so all its lookups give zeros; "
                                       "give its rows and keys to --init",
                                       quote(table.name))));
    }
  }
  if (!weights_) return session.initialize();
  const Clock::time_point start = Clock::now();
  load_weights(session, *weights_);
  FtrlStart ftrl;
  ftrl.add(model, *weights_);
  if (ftrl.is_waiting() && options_.rates.size() == model.rates.size())
    session.set_rates(rates_at(model, options_.rates, session.steps_done));
  ftrl.apply(session);
  result.load_seconds = open_seconds_ + seconds_since(start);
  result.init = weights_->report();
  if (is_resumed_) result.saved = weights_->place();
  tell(options_.on_message, weights_->describe());
  // Its files may now be removed, and their space given back.
  weights_.reset();
}

std::unique_ptr<PeriodicSaves> RunState::checkpoints(DeviceSession& session, TrainResult& result) const {
  if (!options_.save || is_safetensors_name(*options_.save)) return nullptr;
  return std::make_unique<PeriodicSaves>(session, options_, folder_, result);
}

void RunState::save(DeviceSession& session, PeriodicSaves* checkpoints, bool goes_on, TrainResult& result) {
  if (checkpoints != nullptr && !goes_on) checkpoints->finish();
  if (!options_.save || saved_step_ == session.steps_done) return;
  // One file holds the best weights alone.
  if (checkpoints == nullptr && position.best && position.best->step != session.steps_done) return;
  const Attachments attachments = attachments_of(session.compilation().model, learned);
  if (checkpoints != nullptr) {
    checkpoints->save(attachments, position, goes_on);
  } else {
    const Clock::time_point start = Clock::now();
    save_file(session, *target_, attachments);
    result.saved = target_;
    result.save_seconds = seconds_since(start);
  }
  saved_step_ = session.steps_done;
}

void RunState::spare_earlier_file() {
  if (std::error_code ignored; is_safetensors_name(*target_) && std::filesystem::exists(*target_, ignored))
    target_->replace_extension(".diverged.safetensors");
}

void RunState::prune() const {
  if (options_.keep && folder_) folder_->keep_last(*options_.keep);
}

}  // namespace shardwright
