#include "run/state/warm_start.h"

#include <algorithm>

#include "data/transforms/source_record.h"
#include "driver/compile.h"
#include "graph/analysis/input_uses.h"
#include "graph/reference/evaluate.h"
#include "run/common.h"
#include "runtime/indexed/indexed_tables.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// What a record stores for each `Spelling`.
constexpr int64_t kAsStored = 1, kByValue = 2;

/// A weight file's record, which is empty where another program wrote the file.
class Record {
 public:
  explicit Record(const WeightFile& weights)
      : place_(weights.place() + ": " + kRecord), json_(parse_json(weights.store().record(), place_, kInt64Max)) {
    root().check_format(kRecordFormat);
    root().allow_keys({"format", "spelling", "inputs", "vocabulary_sizes", "adam_starts"});
  }

  Field root() const { return {*json_, place_}; }
  std::map<std::string, int64_t> counts(const std::string& key) const {
    std::map<std::string, int64_t> all;
    for (const auto& [name, field] : root().or_default(key, Json::object()).members())
      all[name] = field.integer(0, kInt32Max);
    return all;
  }

 private:
  std::string place_;
  std::shared_ptr<Json> json_;
};

/// Weights that do not say how large a vocabulary could be show it by the rows of its table.
void note_grown_tables(const WeightFile& weights, const Model& model, Learned& learned, const MessageHandler& handler) {
  const std::vector<InputUse> uses = find_input_uses(model);
  std::set<size_t> seen;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Source& source = model.sources->inputs[i];
    for (const int64_t number : source.kind == Source::Kind::Vocabulary ? uses[i].tables : Sizes{}) {
      const Table& table = model.tables[number];
      const Vocabulary& vocabulary = model.sources->vocabularies[source.other];
      if (!weights.has(table.name) || vocabulary.values || table.keyed) continue;
      const int64_t rows = weights.store().tensors.at(table.name).shape[0];
      if (rows >= table.rows() || !seen.insert(source.other).second) continue;
      if (vocabulary.size <= learned.sizes.try_emplace(vocabulary.name, rows).first->second) {
        tell(handler,
             fmt::format(R"(The table {} has grown, and its vocabulary {} has not; raise its "size", or leave )"
                         "that out, for new values to get the new rows.",
                         quote(table.name), quote(vocabulary.name)));
      }
    }
  }
}

std::string with_record_of_starts(Json record, const Model& model) {
  for (const Parameter* parameter : model.parameters()) {
    if (parameter->optimizer.first_step > 0) record["adam_starts"][parameter->name] = parameter->optimizer.first_step;
  }
  return one_line(record);
}

bool is_keyed(const Model& model, const Parameter& parameter) {
  return std::ranges::any_of(model.tables, [&](const Table& table) { return &table == &parameter && table.keyed; });
}

bool uses_ftrl(const Parameter& parameter) { return parameter.optimizer.kind == OptimizerKind::Ftrl; }

/// 0 where it is not known yet.
double rate_now(const Rate& rate, const DeviceSession& session) {
  if (!rate.input.empty()) return session.rates()[session.compilation().model.rate_number(rate)];
  if (!rate.varies()) return rate.constant;
  Graph graph;
  const NodeId id = scheduled_rate(rate, {&graph, graph.add(Op::StepCount, {})}).id;
  Evaluation evaluation(graph, {.steps_done = session.steps_done});
  evaluation.compute({id});
  return evaluation[id].values[0];
}

FtrlInverse inverse_at(const Optimizer& ftrl, double rate, double total) {
  return {(std::pow(total, ftrl.power) + ftrl.beta) / rate + 2 * ftrl.l2, ftrl.l1};
}

/// The z of rows that were never touched, from their weights and their totals, which are constants.
InitialRows initial_z(const InitialRows& weights, const InitialRows& totals, const Optimizer& ftrl, double rate) {
  InitialRows z = weights;
  z.inverse = inverse_at(ftrl, rate, static_cast<float>(totals.initializer.center));
  z.end = std::min(weights.end, totals.end);
  const auto rest = [&](const InitialRows& own) { return own.end == z.end ? *own.beyond : own; };
  if (z.end < kInt64Max)
    z.beyond = std::make_shared<const InitialRows>(initial_z(rest(weights), rest(totals), ftrl, rate));
  return z;
}

/// It touches no row of a table in host memory that was not touched before.
void solve_on_host(IndexedTable& table, double rate) {
  const Table& own = table.table();
  const Names names = collect(state_tensors(own), &StateTensor::name);
  const int64_t a = position_in(names, own.name + "/a"), z = position_in(names, own.name + "/z");
  table.empty_cache();
  table.format.initial[z] = initial_z(table.format.initial[0], table.format.initial[a], own.optimizer, rate);
  std::vector<float> values(own.width()), totals(own.width());
  for (int64_t place = 0; place < table.rows->size(); ++place) {
    std::byte* record = table.rows->records()[place];
    table.format.elements(record, 0).read(0, values);
    table.format.elements(record, a).read(0, totals);
    for (size_t i = 0; i < values.size(); ++i) values[i] = inverse_at(own.optimizer, rate, totals[i])(values[i]);
    table.format.elements(record, z).write(0, values);
  }
}

/// `slices` are one device's, by tensor. It may hold several parts of a table.
void solve_for_z(const Parameter& parameter, const std::string& name, const std::vector<float>& dense, double rate,
                 std::map<std::string, Slices>& slices) {
  const Optimizer& ftrl = parameter.optimizer;
  for (size_t part = 0; part < slices[name + "/z"].size(); ++part) {
    Slice &a = *slices[name + "/a"][part], &z = *slices[name + "/z"][part];
    ensure(a.box == z.box, "an optimizer's slots are split differently");
    for (const Box& window : windows_of(z.box, kWindowBytes / 16)) {
      std::vector<float> weights(product(sizes_of(window))), totals(weights.size());
      if (dense.empty()) {
        slices[name][part]->read(window, weights.data());
      } else {
        for_each_run(whole_box(z.shape), window,
                     [&](int64_t from, int64_t to, int64_t count) { std::copy_n(&dense[from], count, &weights[to]); });
      }
      a.read(window, totals.data());
      z.write(window, [&](int64_t first, int64_t size, float* to) {
        for (int64_t i = 0; i < size; ++i) to[i] = inverse_at(ftrl, rate, totals[first + i])(weights[first + i]);
      });
    }
  }
}

}  // namespace

Learned learned_of(const WeightFile& weights, const Model& model, const MessageHandler& on_message) {
  const Record record(weights);
  const std::optional<Field> spelling = record.root().optional("spelling");
  Learned learned = read_learned(weights.transforms(), weights.place());
  if (spelling)
    learned.spelling = spelling->integer(kAsStored, kByValue) == kAsStored ? Spelling::AsStored : Spelling::ByValue;
  if (!spelling || (weights.allows_other_ids() && learned.spelling != Spelling::ByValue)) learned.spell_by_value(model);

  if (const std::optional<Field> inputs = record.root().optional("inputs"); inputs && !weights.allows_other_ids()) {
    std::set<std::string> loaded;
    for (const Table& table : model.tables) {
      if (weights.has_from_file(table.name)) loaded.insert(table.name);
    }
    check_sources(*inputs, model, loaded, learned, weights.place());
  }
  learned.check_against(model, weights.place());

  learned.sizes = record.counts("vocabulary_sizes");
  note_grown_tables(weights, model, learned, on_message);
  for (const Vocabulary& vocabulary : model.sources->vocabularies)
    learned.sizes.emplace(vocabulary.name, vocabulary.size);
  return learned;
}

void check_may_learn(const WeightFile& weights, const Model& model, const Learned& learned,
                     const MessageHandler& on_message) {
  const Record record(weights);
  const std::vector<InputUse> uses = find_input_uses(model);
  Names unrecorded;
  for (int64_t i = 0; i < std::ssize(model.inputs); ++i) {
    if (!learned.lacks(model, i)) continue;
    for (const int64_t number : uses[i].tables) {
      const std::string& table = model.tables[number].name;
      const bool is_ours = weights.has_from_file(table) && record.root().optional("spelling");
      if (!weights.has(table) || is_ours || weights.allows_other_ids()) continue;
      bad_input(weights.store().tensors.at(table).place,
                R"(it does not say which value each row is for, and those of the input {} would be numbered anew; )"
                R"(list the vocabulary's "values" or the "buckets" in the model, or pass --allow-other-ids)",
                quote(model.inputs[i].name));
    }
    if (!record.root().optional("inputs") && !weights.store().tensors.empty())
      unrecorded.push_back(quote(model.inputs[i].name));
  }
  if (unrecorded.empty()) return;
  tell(on_message,
       fmt::format("{} has no vocabulary, buckets or moments for {}, so they are learned from the next data.",
                   weights.place(), list_words(unrecorded, "and")));
}

Attachments attachments_of(const Model& model, const Learned& learned) {
  Json record = {{"format", kRecordFormat},
                 {"spelling", learned.spelling == Spelling::AsStored ? kAsStored : kByValue},
                 {"inputs", record_sources(model)}};
  for (const auto& [name, size] : learned.sizes) {
    if (learned.vocabularies.contains(name)) record["vocabulary_sizes"][name] = size;
  }
  return {learned.json(), with_record_of_starts(std::move(record), model)};
}

Attachments attachments_of_tables(const Model& model) {
  return {"", with_record_of_starts({{"format", kRecordFormat}}, model)};
}

AdamStarts adam_starts_for(const Model& model, const WeightFile& weights) {
  AdamStarts starts;
  if (!model.loss || weights.steps_done() == 0) return starts;
  const AdamStarts recorded = Record(weights).counts("adam_starts");
  for (const Parameter* parameter : model.parameters()) {
    if (parameter->optimizer.kind != OptimizerKind::Adam || !parameter->optimizer.bias_correction) continue;
    if (!weights.has(parameter->name + "/v")) {
      starts[parameter->name] = weights.steps_done();
    } else if (const auto found = recorded.find(parameter->name); found != recorded.end()) {
      starts.insert(*found);
    }
  }
  return starts;
}

Model with_adam_starts(Model model, const AdamStarts& starts) {
  const auto set_start = [&](Parameter& parameter) {
    if (const auto found = starts.find(parameter.name); found != starts.end())
      parameter.optimizer.first_step = found->second;
  };
  std::ranges::for_each(model.tables, set_start);
  std::ranges::for_each(model.dense, set_start);
  return model;
}

std::optional<Compilation> with_adam_starts(const Compilation& compilation, const WeightFile& weights) {
  const AdamStarts starts = adam_starts_for(compilation.model, weights);
  if (starts.empty()) return std::nullopt;
  return compile_like(compilation, with_adam_starts(compilation.model, starts), compilation.plan().tables);
}

bool widen_coded_tables(Model& model, const WeightFile& weights) {
  bool has_changed = false;
  for (Table& table : model.tables) {
    if (weights.has(table.name) && weights.store().tensors.at(table.name).is_coded())
      has_changed = std::exchange(table.bfloat16, false) || has_changed;
  }
  return has_changed;
}

std::optional<Compilation> suited_to_weights(const Compilation& compilation, const WeightFile& weights) {
  if (weights.mode() == Mode::Train) return with_adam_starts(compilation, weights);
  if (std::ranges::none_of(compilation.model.tables, &Table::bfloat16)) return std::nullopt;
  Model model = compilation.model;
  if (!widen_coded_tables(model, weights)) return std::nullopt;
  return compile_like(compilation, std::move(model), compilation.plan().tables);
}

void FtrlStart::add(const Model& model, const WeightFile& weights) {
  const auto waits = [&](const Parameter& own) {
    return uses_ftrl(own) && weights.has(own.name) && !weights.has(own.name + "/z");
  };
  for (const Table& table : model.tables) {
    if (waits(table)) waiting_[&table] = {};
  }
  for (const Parameter& parameter : model.dense) {
    if (waits(parameter)) waiting_[&parameter] = weights.values(parameter.name);
  }
}

void FtrlStart::add(const Model& model, const std::string& tensor, const ArrayView& values) {
  const std::vector<const Parameter*> all = model.parameters();
  for (size_t i = 0; i < all.size(); ++i) {
    if (!model.loss || !uses_ftrl(*all[i])) continue;
    if (tensor == all[i]->name + "/z") {
      waiting_.erase(all[i]);
      given_.insert(all[i]->name);
    }
    if (tensor != all[i]->name || given_.contains(tensor)) continue;
    std::vector<float>& dense = waiting_[all[i]];
    dense.resize(i < model.tables.size() ? 0 : product(all[i]->shape));
    stored_array(values, tensor).read_floats(0, std::ssize(dense), dense.data());
  }
}

void FtrlStart::apply(DeviceSession& session) {
  std::map<const Parameter*, double> rates;
  for (const auto& own : waiting_) {
    if (const double rate = rate_now(own.first->optimizer.learning_rate, session); rate > 0) rates[own.first] = rate;
  }
  const std::vector<Table>& tables = session.compilation().model.tables;
  for (int64_t t = 0; t < std::ssize(tables); ++t) {
    if (!tables[t].is_on_host() || tables[t].keyed || !rates.contains(&tables[t])) continue;
    session.indexed()->write_back();
    solve_on_host(*session.indexed()->find(t), rates.extract(&tables[t]).mapped());
    waiting_.erase(&tables[t]);
  }
  for (int64_t device = session.devices().start; device < session.devices().stop && !rates.empty(); ++device) {
    const Slices all = session.storage()->slices_on(device);
    std::map<std::string, Slices> by_tensor;
    for (const auto& slice : all) by_tensor[slice->tensor].push_back(slice);
    for (const auto& [parameter, rate] : rates) {
      solve_for_z(*parameter, parameter->name, waiting_.at(parameter), rate, by_tensor);
      if (is_keyed(session.compilation().model, *parameter))
        solve_for_z(*parameter, parameter->name + "/unknown", {}, rate, by_tensor);
    }
    for (const auto& slice : all) slice->commit();
  }
  std::erase_if(waiting_, [&](const auto& own) { return rates.contains(own.first); });
}

}  // namespace shardwright
