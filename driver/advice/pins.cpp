// Proposals that lift pins and hints.

#include <set>

#include "driver/advice/proposals.h"
#include "driver/wording.h"
#include "strategies/alternatives.h"

namespace shardwright {
namespace {

constexpr const char* kPinCaveat = "In float32 the results stay the same, but you may have pinned for another reason.";

bool is_pinned_by_model(const Table& table) { return !table.pin.is_open(); }

Sizes pinned_tables(const Hints& hints) {
  Sizes tables = first_integers(std::ssize(hints.tables));
  std::erase_if(tables, [&](int64_t t) { return hints.tables[t].pin.is_open(); });
  return tables;
}

bool fixes_more_than_pins(const Hints& hints) {
  return hints.mesh || !hints.tensors.empty() || !hints.together.empty() || !hints.apart.empty() ||
         hints.micro_batches || hints.recompute;
}

Proposal without_pin_of(const Compilation& compilation, const Table& table) {
  Proposal proposal{"pins", "Lift the pin on " + shown(table.name), kPinCaveat};
  Json hints = hints_file(compilation);
  Json pins = has_member(hints, "tables") ? hints["tables"] : Json::object();
  const bool is_named = pins.erase(table.name) > 0;
  const auto matches = [&](const auto& pin) { return matches_pattern(pin.first, table.name); };
  const bool shares_its_pin =
      std::ranges::any_of(pins.get_ref<const Json::object_t&>(), matches) ||
      (is_pinned_by_model(table) && !Json::parse(compilation.model.text).at("tables").contains(table.name));
  Names edits;
  if (shares_its_pin) {
    pins[table.name] = "auto";
    edits.push_back(fmt::format(R"(In the "tables" of the hints, set {}: "auto".)", quote(table.name)));
  } else {
    if (is_named) edits.push_back(fmt::format(R"(Remove {} from the "tables" of the hints.)", quote(table.name)));
    if (is_pinned_by_model(table)) {
      proposal.model.emplace()["tables"][table.name]["sharding"] = nullptr;
      edits.push_back(fmt::format(R"(In the model, remove the "sharding" of the table {}.)", quote(table.name)));
    }
  }
  if (shares_its_pin || is_named) {
    hints["tables"] = pins;
    if (pins.empty()) hints.erase("tables");
    proposal.hints = hints;
  }
  proposal.how = joined(edits, " ");
  return proposal;
}

/// A plan that was given is under none, but the search that any change needs would be.
Hints hints_in_force(const Compilation& compilation) {
  return reread_hints(compilation.provenance.hints, compilation.model, compilation.step, compilation.plan().cluster);
}

}  // namespace

std::optional<Proposal> propose_no_pins(const Compilation& compilation) {
  const Model& model = compilation.model;
  const Hints hints = hints_in_force(compilation);
  const Sizes pinned = pinned_tables(hints);
  if (!fixes_more_than_pins(hints) && pinned.size() <= 1)
    return pinned.empty() ? std::nullopt : std::optional(without_pin_of(compilation, model.tables[pinned[0]]));
  Proposal proposal{"pins", "", kPinCaveat};
  Names lifted, edits, keys;
  const Json file = Json::parse(model.text);
  std::set<std::string> own;
  for (const Table& table : model.tables) {
    if (is_pinned_by_model(table)) own.insert(table.name);
  }
  for (const auto& [key, declaration] : file.at("tables").items()) {
    if (own.contains(declared_names(key, declaration)[0])) keys.push_back(key);
  }
  if (!keys.empty()) {
    Json& tables = proposal.model.emplace()["tables"] = Json::object();
    for (const std::string& key : keys) append_member(tables, key, {{"sharding", nullptr}});
    lifted.emplace_back("the model's pins");
    edits.push_back(fmt::format(R"(In the model, remove the "sharding" of {}.)", some_of("table", "tables", keys)));
  }
  if (!hints.text.empty()) {
    proposal.hints = Json{{"format", kHintsFormat}};
    lifted.emplace_back("the hints");
    edits.emplace_back("Leave out --hints.");
  }
  proposal.title = "Lift " + list_words(lifted, "and");
  proposal.how = joined(edits, " ");
  return proposal;
}

std::optional<Proposal> propose_no_hints(const Compilation& compilation) {
  if (compilation.provenance.hints.empty() || std::ranges::none_of(compilation.model.tables, is_pinned_by_model))
    return std::nullopt;
  return Proposal{
      "pins", "Lift the hints", kPinCaveat, "Leave out --hints.", std::nullopt, Json{{"format", kHintsFormat}}};
}

std::optional<Proposal> propose_one_pin_less(const Compilation& compilation) {
  const Hints hints = hints_in_force(compilation);
  const Sizes pinned = pinned_tables(hints);
  if (pinned.size() < (fixes_more_than_pins(hints) ? 1 : 2)) return std::nullopt;
  TableAlternatives alternatives(compilation.model, compilation.step, compilation.partitioned, hints, {});
  const std::vector<double> gains = collect(pinned, [&](int64_t t) {
    const std::vector<OtherPlacement> others = alternatives.others(t);
    return others.empty() || !others[0].seems_to_fit ? 0 : compilation.partitioned.cost.seconds() - others[0].seconds;
  });
  const int64_t best = descending_order(gains)[0];
  if (gains[best] <= 0) return std::nullopt;
  return without_pin_of(compilation, compilation.model.tables[pinned[best]]);
}

}  // namespace shardwright
