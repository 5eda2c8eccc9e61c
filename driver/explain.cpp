// Why a plan is as it is.

#include <algorithm>

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/advice/advice.h"
#include "driver/compile.h"
#include "driver/host_report.h"
#include "driver/kernel_report.h"
#include "driver/reasons.h"
#include "driver/wording.h"
#include "shardwright/reports.h"
#include "strategies/alternatives.h"
#include "strategies/storage.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kRunnersUpTold = 4;

struct RunnerUp {
  std::string words;
  Json sharding;
  Plan plan;
  std::string ruled_out_by;
};

/// One table or tensor, as it is and as it might be.
struct Subject {
  std::string section;  ///< Of a hints file.
  std::string shape;
  std::string words;
  Json sharding;
  std::string pinned_at;
  std::vector<RunnerUp> others;
  std::vector<Illegal> illegal;
  std::vector<Cause> causes;
};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

class Explainer {
 public:
  explicit Explainer(const Compilation& compilation) : compilation_(compilation) {}

  Report overview() && {
    text_ = fmt::format("{} on {}: a step takes {}, predicted.\n", shown(model_.name), shown(plan_.cluster.name()),
                        format_seconds(seconds_));
    json_ = {{"origin", compilation_.provenance.origin}, {"step_seconds", rounded(seconds_)}};
    const Patience patience = usual_patience() == Patience::None ? Patience::None : Patience::AnyModel;
    text_ += advice_text(json_["advice"] = advise(compilation_, patience));
    list_tables();
    list_parameters();
    list_collectives(nullptr);
    text_ += report_kernels(compilation_, nullptr, json_);
    text_ += "\nGive the name of a table, a parameter or a node for its runners-up and a hint.\n";
    return {text_, one_line(json_)};
  }

  Report one(const std::string& name) && {
    const Subject subject = find_subject(name);
    const std::string chosen = chosen_by(compilation_.provenance, subject.pinned_at);
    text_ = fmt::format("{} {}: {}\n  {}{}\n", shown(name), subject.shape, subject.words, chosen,
                        subject.pinned_at.empty() ? "" : " at " + subject.pinned_at);
    json_ = {{"name", name},
             {"kind", subject.section == "tables" ? "table" : "tensor"},
             {"sharding", subject.sharding},
             {"chosen_by", chosen},
             {"pinned_at", text_or_null(subject.pinned_at)},
             {"step_seconds", rounded(seconds_)},
             {"memory_bytes", compilation_.partitioned.peak().total()}};
    list_runners_up(subject);
    list_illegal(subject);
    if (subject.section == "tables") {
      const int64_t table = std::ranges::find(model_.tables, name, &Table::name) - model_.tables.begin();
      text_ += report_storage(compilation_, why_on_devices(model_, hints_), table, json_);
    }
    list_collectives(&subject.causes);
    text_ += report_kernels(compilation_, &subject.causes, json_);
    Json& hint = json_["hint"] = {{"format", kHintsFormat}};
    if (subject.section == "tensors") hint["mesh"] = mesh_json(plan_.mesh);
    hint[subject.section][name] = subject.sharding;
    text_ += fmt::format("\nTo keep it so, give --hints a file with:\n  {}\n", one_line(hint));
    return {text_, one_line(json_)};
  }

 private:
  void list_tables() {
    json_["tables"] = Json::object();
    if (model_.tables.empty()) return;
    TableAlternatives alternatives(model_, step_, compilation_.partitioned, hints_, {});
    const int64_t devices = compilation_.devices();
    std::vector<Names> rows = {{"table", "chosen", "placement", "runner-up", "its step"}};
    for (int64_t t = 0; t < std::ssize(model_.tables); ++t) {
      const std::string& name = model_.tables[t].name;
      Names& row = rows.emplace_back(Names{shown(name), chosen_by(compilation_.provenance, table_pin(hints_, t)),
                                           describe(model_.tables[t], plan_.tables[t], devices)});
      Json& entry = append_member(json_["tables"], name,
                                  {{"sharding", placement_json(model_.tables[t], plan_.tables[t], devices)},
                                   {"chosen_by", row[1]},
                                   {"runner_up", nullptr}});
      const std::vector<OtherPlacement> others = alternatives.others(t);
      if (others.empty() || !others[0].seems_to_fit) continue;
      row.push_back(describe(others[0].placement, devices));
      row.push_back(describe_change(seconds_, others[0].seconds, format_seconds));
      entry["runner_up"] = {{"sharding", placement_json(model_.tables[t], others[0].placement, devices)},
                            {"step_seconds", rounded(others[0].seconds)}};
    }
    text_ += "\n" + tabulate_some(std::move(rows), "<<<<>");
    text_ += report_storage(compilation_, why_on_devices(model_, hints_), std::nullopt, json_);

    note_trial(compilation_.layout().trial(), json_);
    for (const Trial* trial : all_trials()) list_refused(*trial, alternatives);
  }

  void list_refused(const Trial& trial, const TableAlternatives& alternatives) {
    std::vector<Names> rows = {{"table", fmt::format("why {} cannot serve it", trial.hardware)}};
    for (int64_t t = 0; t < std::ssize(model_.tables); ++t) {
      const std::string reason = alternatives.refusal_of(trial, t);
      if (reason.empty()) continue;
      rows.push_back({shown(model_.tables[t].name), reason});
      json_["tables"][model_.tables[t].name]["not_on_" + trial.word()] = reason;
    }
    if (rows.size() > 1) text_ += "\n" + tabulate_some(std::move(rows), "<<");
  }

  void list_parameters() {
    Json& tensors = json_["tensors"] = Json::object();
    std::vector<Names> rows = {{"dense parameter", "chosen", "shape", "sharding on " + describe(plan_.mesh)}};
    for (const Parameter& parameter : model_.dense) {
      const Sharding sharding = sharding_in(step_, plan_, parameter.node);
      const std::string chosen = chosen_by(compilation_.provenance, tensor_pin(hints_, parameter.node));
      rows.push_back({shown(parameter.name), chosen, format_shape(parameter.shape), describe(sharding, plan_.mesh)});
      append_member(tensors, parameter.name,
                    {{"sharding", sharding_json(sharding, plan_.mesh)}, {"chosen_by", chosen}});
    }
    if (rows.size() > 1) text_ += "\n" + tabulate_some(std::move(rows), "<<<<");
  }

  /// All, or those with one of these causes.
  void list_collectives(const std::vector<Cause>* causes) {
    const Json described = collectives_json(compilation_);
    const std::vector<CollectiveUse> uses = shardwright::list_collectives(compilation_.partitioned.step().program);
    std::vector<Json> all;
    for (size_t i = 0; i < uses.size(); ++i) {
      if (causes == nullptr || contains(*causes, uses[i].cause)) all.push_back(described[i]);
    }
    json_["collectives"] = all;
    std::ranges::stable_sort(all, std::greater(), [](const Json& use) { return use.at("sent_bytes").get<double>(); });
    std::vector<Names> rows = {{"collective", "over", "a device sends in a step", "runs", "because of"}};
    for (const Json& use : all) {
      rows.push_back({use["op"], printable(joined(use["axes"].get<Names>())), format_bytes(use["sent_bytes"]),
                      format_count(use["predicted_times"]), printable(use["cause"])});
    }
    text_ += rows.size() > 1 ? "\n" + tabulate_some(rows, "<<>><")
                             : fmt::format("\n  {} no collective.\n", causes == nullptr ? "A step has" : "It causes");
  }

  Subject find_subject(const std::string& name) const {
    Names known;
    for (const Table& table : model_.tables) {
      if (table.name == name) return table_subject(std::ssize(known));
      known.push_back(table.name);
    }
    for (const NamedTensor& tensor : named_tensors(model_, step_)) {
      if (tensor.name == name) return tensor_subject(tensor);
      known.push_back(tensor.name);
    }
    bad_input("", "the model has no table, parameter or node {}; {}", quote(name), suggest(name, known));
  }

  Subject table_subject(int64_t t) const {
    const int64_t devices = compilation_.devices();
    const Layout& layout = compilation_.layout();
    TableAlternatives alternatives(model_, step_, compilation_.partitioned, hints_, {t});
    Subject subject{.section = "tables",
                    .shape = model_.tables[t].keyed
                                 ? fmt::format("[{}, {}]", counted(model_.tables[t].keyed->capacity, "key"),
                                               model_.tables[t].width())
                                 : format_shape(model_.tables[t].shape),
                    .words = describe(model_.tables[t], plan_.tables[t], devices),
                    .sharding = placement_json(model_.tables[t], plan_.tables[t], devices),
                    .pinned_at = table_pin(hints_, t),
                    .illegal = alternatives.illegal(t),
                    .causes = {cause_of(model_, layout.groups[layout.tables[t].group])}};
    for (const OtherPlacement& other : alternatives.others(t)) {
      if (subject.others.size() >= kRunnersUpTold && !alternatives.is_usual(t, other.placement)) continue;
      subject.others.push_back({describe(other.placement, devices),
                                placement_json(model_.tables[t], other.placement, devices), plan_, other.ruled_out_by});
      subject.others.back().plan.tables[t] = other.placement;
    }
    return subject;
  }

  Subject tensor_subject(const NamedTensor& tensor) const {
    const TensorType& type = step_.graph[tensor.node].type;
    const Sharding sharding = sharding_in(step_, plan_, tensor.node);
    const std::string& scope = step_.graph[tensor.node].scope;
    Subject subject{.section = "tensors",
                    .shape = format_shape(type.shape()),
                    .words = fmt::format("{} on {}", describe(sharding, plan_.mesh), describe(plan_.mesh)),
                    .sharding = sharding_json(sharding, plan_.mesh),
                    .pinned_at = tensor_pin(hints_, tensor.node),
                    .illegal = illegal_shardings(type, plan_.mesh),
                    .causes = {{scope}, Cause::gradient_of(scope), Cause::update_of(scope)}};
    for (OtherSharding& other : other_shardings(model_, step_, plan_, hints_, tensor)) {
      subject.others.push_back({describe(other.sharding, plan_.mesh), sharding_json(other.sharding, plan_.mesh),
                                std::move(other.plan), other.ruled_out_by});
    }
    return subject;
  }

  /// Each is lowered, so its figures are those that a compile would give.
  void list_runners_up(const Subject& subject) {
    std::multimap<std::pair<bool, double>, std::pair<Names, Json>> ranked;
    for (const RunnerUp& other : subject.others) {
      Names row = {other.words, "", "", ""};
      Json entry = {
          {"sharding", other.sharding}, {"step_seconds", nullptr}, {"memory_bytes", nullptr}, {"fits", false}};
      double seconds = INFINITY;
      Names remarks;
      try {
        Partitioned lowered = partition(model_, step_, other.plan);
        // As in the report, whose runners-up are not lowered.
        lowered.cost.hidden_seconds = compilation_.partitioned.cost.hidden_seconds;
        seconds = lowered.cost.seconds();
        row[1] = describe_change(seconds_, seconds, format_seconds);
        row[2] = format_bytes(lowered.peak().total());
        entry.update(
            {{"step_seconds", rounded(seconds)}, {"memory_bytes", lowered.peak().total()}, {"fits", lowered.fits()}});
        if (!lowered.fits()) remarks.emplace_back("does not fit");
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::NoFit) throw;
        remarks.emplace_back("too large for one device to address");
      }
      if (!other.ruled_out_by.empty()) remarks.push_back("ruled out by " + other.ruled_out_by);
      row[3] = joined(remarks, "; ");
      entry["ruled_out_by"] = text_or_null(other.ruled_out_by);
      ranked.emplace(std::pair(!entry["fits"].get<bool>(), seconds), std::pair(row, entry));
    }
    std::vector<Names> rows = {
        {"with the rest as it is", "step, predicted", "peak memory"},
        {subject.words, format_seconds(seconds_), format_bytes(compilation_.partitioned.peak().total()), "this plan"}};
    Json& list = json_["runners_up"] = Json::array();
    for (const auto& [rank, other] : ranked) {
      rows.push_back(other.first);
      list.push_back(other.second);
    }
    text_ += "\n" + tabulate(rows, "<>><");
  }

  void list_illegal(const Subject& subject) {
    std::vector<Names> rows = {{"not possible", "why"}};
    Json& list = json_["illegal"] = Json::array();
    for (const Illegal& illegal : subject.illegal) {
      rows.push_back({illegal.what, illegal.reason});
      list.push_back({{"what", illegal.what}, {"reason", illegal.reason}});
    }
    if (rows.size() > 1) text_ += "\n" + tabulate(rows, "<<");
  }

  const Compilation& compilation_;
  const Model& model_ = compilation_.model;
  const Step& step_ = compilation_.step;
  const Plan& plan_ = compilation_.plan();
  double seconds_ = compilation_.partitioned.cost.seconds();
  Hints hints_ = hints_of(compilation_);
  std::string text_;
  Json json_;
};

}  // namespace

Report explain(const Compiled& compiled, const std::string& name) {
  Explainer explainer(compiled.internals());
  return name.empty() ? std::move(explainer).overview() : std::move(explainer).one(name);
}

}  // namespace shardwright
