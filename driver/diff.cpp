// What changed between two plans.

#include <algorithm>
#include <map>

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/no_fit.h"
#include "driver/report/sections.h"
#include "driver/wording.h"
#include "shardwright/reports.h"
#include "support/json.h"

namespace shardwright {
namespace {

struct Decision {
  Json value;
  std::string words;
};

/// By name: what the first plan says, and the second. A missing one has no words.
using Pairs = std::map<std::string, std::array<Decision, 2>>;

std::string detailed(const Table& table, const Placement& placement, int64_t devices) {
  std::string words = describe(table, placement, devices);
  if (placement.replicated() || placement.cells() == 1 || (placement.cells() < devices && placement.cells() <= 8))
    return words;
  return fmt::format("{}, from device {}", words, placement.device_of(0, devices));
}

double sample_seconds(const Compilation& compilation) {
  return rounded(compilation.partitioned.cost.seconds() / static_cast<double>(compilation.model.batch));
}

class Differ {
 public:
  Differ(const Compilation& before, const Compilation& after) : plans_{&before, &after} {}

  Report report() && {
    compare_totals();
    Pairs tables, tensors, ops;
    for (size_t side = 0; side < 2; ++side) {
      const Compilation& compilation = *plans_[side];
      for (size_t t = 0; t < compilation.model.tables.size(); ++t) {
        const Placement& placement = compilation.plan().tables[t];
        const Table& table = compilation.model.tables[t];
        tables[table.name][side] = {placement_json(table, placement, compilation.devices()),
                                    detailed(table, placement, compilation.devices())};
      }
      const auto note = [side](const Json& section, Pairs& pairs) {
        for (const auto& [name, value] : section.items()) pairs[name][side] = {value, one_line(value)};
      };
      note(tensors_json(compilation), tensors);
      note(ops_json(compilation), ops);
    }
    const size_t moved = list_moves("tables", "table", tables, "absent") +
                         list_moves("tensors", "tensor", tensors, "absent") + list_moves("ops", "op", ops, "as usual");
    if (moved == 0) text_ += "\n  No table, tensor or op moved.\n";
    compare_resources();
    return {text_, one_line(json_)};
  }

 private:
  bool same_batch() const { return plans_[0]->model.batch == plans_[1]->model.batch; }
  bool same_mode() const { return plans_[0]->model.mode() == plans_[1]->model.mode(); }

  void compare_totals() {
    std::vector<Names> rows = {{"", "before", "after", "change"}};
    const auto add = [&](const std::string& label, auto read) {
      rows.push_back({label, read(*plans_[0]), read(*plans_[1])});
    };
    const auto figure = [&](const std::string& label, const std::string& key, std::string (*format)(double),
                            auto read) {
      const auto before = read(plans_[0]->partitioned);
      const auto after = read(plans_[1]->partitioned);
      if (before == 0 && after == 0 && key.empty()) return;
      rows.push_back({label, format(before), format(after), describe_change(before, after, format)});
      if (key.empty()) return;
      json_["before"][key] = before;
      json_["after"][key] = after;
      json_["change"][key] = after - before;
    };
    add("model", [](const Compilation& c) { return printable(c.model.name); });
    if (!same_mode()) add("mode", [](const Compilation& c) { return word_for(modes(), c.model.mode()); });
    add("cluster", [](const Compilation& c) { return printable(c.plan().cluster.name()); });
    add("mesh", [](const Compilation& c) { return describe(c.plan().mesh); });
    add("global batch", [](const Compilation& c) { return format_count(c.model.batch); });
    add("fits", [](const Compilation& c) { return std::string(c.partitioned.fits() ? "yes" : "no"); });
    for (size_t side = 0; side < 2; ++side) {
      const Compilation& c = *plans_[side];
      Json& totals = json_[side == 0 ? "before" : "after"];
      totals = {{"model", c.model.name},
                {"cluster", c.plan().cluster.name()},
                {"mesh", mesh_json(c.plan().mesh)},
                {"mode", word_for(modes(), c.model.mode())},
                {"batch", c.model.batch},
                {"sample_seconds", sample_seconds(c)},
                {"micro_batches", c.plan().savings.micro_batches},
                {"recompute", c.plan().savings.recompute},
                {"fits", c.partitioned.fits()}};
      note_trial(c.layout().trial(), totals);
    }
    for (const Trial* trial : all_trials()) {
      const auto uses = [&](const Compilation& c) { return c.layout().trial() == trial; };
      if (!uses(*plans_[0]) && !uses(*plans_[1])) continue;
      add(fmt::format("{}, {}", trial->hardware, trial->caveat),
          [&](const Compilation& c) { return std::string(uses(c) ? "yes" : "no"); });
    }
    if (plans_[0]->plan().savings != Savings{} || plans_[1]->plan().savings != Savings{}) {
      add("micro-batches", [](const Compilation& c) { return format_count(c.plan().savings.micro_batches); });
      add("nodes computed again", [](const Compilation& c) { return format_count(std::ssize(recomputed_nodes(c))); });
    }
    using P = const Partitioned&;
    figure("step, predicted", "step_seconds", format_seconds, [](P p) { return rounded(p.cost.seconds()); });
    figure("  tables", "", format_seconds, [](P p) { return p.cost.table_seconds; });
    figure("  dense layers", "", format_seconds, [](P p) { return p.cost.dense_seconds; });
    if (plans_[0]->partitioned.cost.hidden_seconds + plans_[1]->partitioned.cost.hidden_seconds > 0)
      figure("  less what is hidden", "", format_seconds, [](P p) { return p.cost.hidden_seconds; });
    const double before = sample_seconds(*plans_[0]), after = sample_seconds(*plans_[1]);
    json_["change"]["sample_seconds"] = after - before;
    if (!same_batch()) {
      rows.push_back({"each sample, predicted", format_seconds(before), format_seconds(after),
                      describe_change(before, after, format_seconds)});
    }
    figure("peak memory, predicted", "memory_bytes", format_bytes, [](P p) { return p.peak().total(); });
    for (const auto& [name, part] : memory_parts())
      figure("  " + name, "", format_bytes, [part = part](P p) { return p.peak().*part; });
    if (plans_[0]->partitioned.host_bytes + plans_[1]->partitioned.host_bytes > 0)
      figure("host memory, predicted", "", format_bytes, [](P p) { return p.needed_host_bytes(); });
    text_ = tabulate(rows, "<>>>");
    if (!same_mode()) {
      text_ += "\n  One plan trains and the other only predicts, so their times are for different work.\n";
    } else if (!same_batch()) {
      text_ += "\n  The batches differ, so judge the speed by the time for each sample, and not by the step.\n";
    }
  }

  size_t list_moves(const std::string& section, const std::string& noun, const Pairs& pairs,
                    const std::string& missing) {
    std::vector<Names> rows = {{noun, "before", "after"}};
    Json& moves = json_[section] = Json::object();
    for (const auto& [name, pair] : pairs) {
      if (pair[0].value == pair[1].value) continue;
      Names& row = rows.emplace_back(Names{shown(name)});
      for (const Decision& decision : pair) row.push_back(decision.words.empty() ? missing : decision.words);
      if (row[1] == row[2]) row[2] += ", on other devices";
      append_member(moves, name, {{"before", pair[0].value}, {"after", pair[1].value}});
    }
    if (rows.size() > 1) text_ += "\n" + tabulate_some(rows, "<<<");
    return rows.size() - 1;
  }

  /// Tables are grouped differently from plan to plan, so time is compared by what it is spent on.
  void compare_resources() {
    std::map<Resource, std::array<double, 2>> seconds;
    for (size_t side = 0; side < 2; ++side) {
      const Prices prices(plans_[side]->plan().cluster);
      for (const Work& work : plans_[side]->partitioned.cost.work)
        seconds[work.resource][side] += prices.seconds(work.resource, work.amount);
    }
    std::vector<Names> rows = {
        {same_batch() ? "time, predicted, for" : "a sample's time, predicted, for", "before", "after", "change"}};
    for (const ResourceEntry& entry : resources()) {
      if (!seconds.contains(entry.resource)) continue;
      std::array<double, 2> pair = seconds.at(entry.resource);
      std::string name(entry.name);
      json_["change"]["seconds_by_resource"][name] = rounded(pair[1] - pair[0]);
      std::ranges::replace(name, '_', ' ');
      for (size_t side = 0; side < 2 && !same_batch(); ++side)
        pair[side] /= static_cast<double>(plans_[side]->model.batch);
      if (rounded(pair[0]) != rounded(pair[1]))
        rows.push_back({name, format_seconds(pair[0]), format_seconds(pair[1]),
                        describe_change(pair[0], pair[1], format_seconds)});
    }
    if (rows.size() > 1) text_ += "\n" + tabulate(rows, "<>>>");
  }

  std::array<const Compilation*, 2> plans_;
  std::string text_;
  Json json_;
};

}  // namespace

Report diff(const Compiled& before, const Compiled& after) {
  return Differ(before.internals(), after.internals()).report();
}

}  // namespace shardwright
