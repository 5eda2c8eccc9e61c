#include "strategies/pins.h"

#include <algorithm>
#include <bit>
#include <set>

namespace shardwright {
namespace {

constexpr int64_t kCountedOneByOne = 16;

int64_t most_column_parts(const Table& table) { return table.needs_whole_rows() ? 1 : table.width(); }

void check_bounds(const Table& table, const Pin& pin, const Cluster& cluster, const std::string& place) {
  if (pin.row_parts > table.device_rows()) {
    bad_input(place, "row_parts is {}, and the table has {}; choose at most that many", *pin.row_parts,
              counted(table.device_rows(), "row"));
  }
  if (table.needs_whole_rows() && table.width() > 1 &&
      (pin.column_parts > 1 || (pin.kind == PinKind::Column && cluster.devices() > 1)))
    bad_input(place, "{}; split its rows instead", table.why_whole_rows());
  if (pin.column_parts > table.width()) {
    bad_input(place, "column_parts is {}, and the table has {}; choose at most that many", *pin.column_parts,
              counted(table.width(), "column"));
  }
  for (const int64_t device : pin.devices) {
    if (device >= cluster.devices()) {
      bad_input(place, "devices names device {}, and {} has devices 0 to {}; choose among those", device,
                cluster.name(), cluster.devices() - 1);
    }
  }
}

[[noreturn]] void refuse_pin(const Table& table, const Candidates& candidates, const Cluster& cluster,
                             const std::string& place) {
  Candidates any_exchange = candidates;
  any_exchange.exchange.reset();
  if (const auto forms = list_forms(table, any_exchange, cluster.devices()); !forms.empty()) {
    bad_input(place, "{}; choose the exchange \"fetch\", or other parts",
              rules_of(*candidates.exchange).refusal(table, candidates.limits, forms[0]));
  }
  if (candidates.devices.empty()) {
    bad_input(place,
              "the grid has {} cells, and {} has {}; choose fewer parts, or list a device for each cell in \"devices\"",
              candidates.row_parts.value_or(1) * candidates.column_parts.value_or(1), cluster.name(),
              counted(cluster.devices(), "device"));
  }
  const auto shown = [](std::optional<int64_t> parts) { return parts ? std::to_string(*parts) : "any"; };
  bad_input(place,
            "devices lists {}, and no grid of {} x {} parts of this {} table has that many cells; list row_parts x "
            "column_parts devices",
            counted(std::ssize(candidates.devices), "device"), shown(candidates.row_parts),
            shown(candidates.column_parts), format_shape(table.shape));
}

Candidates pinned_to_trial(const Trial& trial, const Table& table, const TableLimits& limits, const Pin& pin,
                           const Cluster& cluster, const std::string& place) {
  trial.require(cluster, place);
  const ExchangeRules& rules = rules_of(trial.exchange);
  const Placement form = *rules.form_on(cluster);
  if (const std::string reason = rules.refusal(table, limits, form); !reason.empty())
    bad_input(place, "{} cannot serve this table: {}; choose another exchange", trial.hardware, reason);
  if (pin.row_parts.value_or(form.row_parts) != form.row_parts || pin.column_parts > 1 ||
      (!pin.devices.empty() &&
       pin.devices != place_on(form, pin.devices, cluster.devices()).all_devices(cluster.devices()))) {
    bad_input(place,
              "under {}, a table has a row part on each of the {} cores in turn; leave out its parts and devices",
              trial.word(), form.row_parts);
  }
  return {.even_forms = {form}, .may_shard = false, .devices = pin.devices, .limits = limits};
}

/// The number of cells, where only one will do.
std::optional<int64_t> fixed_cells(const Candidates& candidates) {
  if (!candidates.devices.empty()) return std::ssize(candidates.devices);
  return candidates.fills ? std::optional(std::ssize(candidates.within)) : std::nullopt;
}

int64_t most_cells(const Candidates& candidates, int64_t devices) {
  return fixed_cells(candidates).value_or(candidates.within.empty() ? devices : std::ssize(candidates.within));
}

}  // namespace

Sizes column_counts(int64_t width, int64_t most) {
  Sizes counts = first_integers(std::min(width, most) + 1);
  std::erase_if(counts, [&](int64_t parts) {
    return parts == 0 || (parts > 1 && ceil_div(width, parts) == ceil_div(width, parts - 1));
  });
  return counts;
}

Sizes row_counts(int64_t most) {
  Sizes counts;
  for (int64_t count = 1; count < most - 1;) {
    counts.push_back(count);
    count += count < kCountedOneByOne ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count)) / 4);
  }
  // One device fewer gets round a device that another table fills.
  if (most > 1) counts.push_back(most - 1);
  if (most > 0) counts.push_back(most);
  return counts;
}

bool allows(const Table& table, const Candidates& candidates, const Placement& form, int64_t devices) {
  if (candidates.stays_split && !can_stay_split(table, form)) return false;
  if (form.is_even()) {
    return std::ranges::any_of(candidates.even_forms, [&](const Placement& own) { return same_form(own, form); }) &&
           (candidates.within.empty() || std::ssize(candidates.within) == devices);
  }
  return candidates.may_shard && form.row_parts <= table.device_rows() &&
         form.column_parts <= most_column_parts(table) &&
         candidates.row_parts.value_or(form.row_parts) == form.row_parts &&
         candidates.column_parts.value_or(form.column_parts) == form.column_parts &&
         candidates.exchange.value_or(form.exchange) == form.exchange &&
         form.cells() <= most_cells(candidates, devices) &&
         fixed_cells(candidates).value_or(form.cells()) == form.cells() &&
         rules_of(form.exchange).refusal(table, candidates.limits, form).empty();
}

bool same_form(const Placement& a, const Placement& b) {
  return a.row_parts == b.row_parts && a.column_parts == b.column_parts &&
         (a.exchange == b.exchange || (a.replicated() && b.replicated()));
}

std::vector<Placement> list_forms(const Table& table, const Candidates& candidates, int64_t devices) {
  std::vector<Placement> forms;
  const auto offer = [&](const Placement& form) {
    if (allows(table, candidates, form, devices)) forms.push_back(form);
  };
  std::ranges::for_each(candidates.even_forms, offer);
  const int64_t most = most_cells(candidates, devices);
  const bool fixed = fixed_cells(candidates).has_value();
  const Sizes useful = column_counts(table.width(), most);
  std::set<int64_t> columns(useful.begin(), useful.end());
  for (int64_t parts = 1; parts <= (fixed ? most : std::min(most, kCountedOneByOne)); ++parts) columns.insert(parts);
  columns.insert(candidates.column_parts.value_or(std::min(table.width(), most)));
  for (const int64_t column_parts : columns) {
    const Sizes rows = fixed || candidates.row_parts ? Sizes{candidates.row_parts.value_or(most / column_parts)}
                                                     : row_counts(std::min(table.device_rows(), most / column_parts));
    for (const int64_t row_parts : rows) {
      for (const Exchange exchange : grid_exchanges())
        offer({.row_parts = row_parts, .column_parts = column_parts, .exchange = exchange});
    }
  }
  return forms;
}

Placement place_on(const Placement& form, Sizes chosen, int64_t devices) {
  if (form.is_even())
    return {.row_parts = form.row_parts, .first_device = chosen[0], .exchange = form.exchange, .cores = form.cores};
  Placement placement = Placement::grid(form.row_parts, form.column_parts, std::move(chosen), devices);
  placement.exchange = form.exchange;
  return placement;
}

Candidates find_candidates(const Table& table, const TableLimits& limits, const Pin& pin, const Cluster& cluster,
                           const std::string& place) {
  if (pin.kind == PinKind::Auto) {
    Candidates open{.limits = limits};
    for (const ExchangeRules* rules : all_exchanges()) {
      const std::optional<Placement> form = rules->form_on(cluster);
      if (form && rules->refusal(table, limits, *form).empty()) open.even_forms.push_back(*form);
    }
    return open;
  }
  if (pin.kind == PinKind::Replicated)
    return {.even_forms = {{.exchange = Exchange::Replicated}}, .may_shard = false, .limits = limits};
  check_bounds(table, pin, cluster, place);
  if (const Trial* trial = pin.exchange ? traits_of(*pin.exchange).trial : nullptr)
    return pinned_to_trial(*trial, table, limits, pin, cluster, place);
  Candidates candidates{.row_parts = pin.row_parts,
                        .column_parts = pin.column_parts,
                        .exchange = pin.exchange,
                        .devices = pin.devices,
                        .limits = limits};
  if (pin.kind != PinKind::Grid) {
    candidates.row_parts = pin.kind == PinKind::Row ? std::min(table.device_rows(), cluster.devices()) : 1;
    candidates.column_parts = pin.kind == PinKind::Column ? std::min(table.width(), cluster.devices()) : 1;
  }
  if (list_forms(table, candidates, cluster.devices()).empty()) refuse_pin(table, candidates, cluster, place);
  return candidates;
}

std::vector<Candidates> find_candidates(const Model& model, const Hints& hints, const Cluster& cluster) {
  const std::vector<TableLimits> limits = find_table_limits(model);
  std::vector<Candidates> all;
  for (size_t t = 0; t < model.tables.size(); ++t)
    all.push_back(find_candidates(model.tables[t], limits[t], hints.tables[t].pin, cluster, hints.tables[t].place));
  return all;
}

std::vector<Candidates> unpinned_candidates(const Model& model, const Cluster& cluster) {
  return find_candidates(model, {.tables = std::vector<TableHint>(model.tables.size())}, cluster);
}

std::vector<Candidates> keep_split(std::vector<Candidates> candidates, const Graph& graph,
                                   const std::optional<FirstLayer>& at_owners) {
  if (!at_owners) return candidates;
  for (const FirstLayer::Part& part : at_owners->lookups)
    candidates[graph[part.node].get<attributes::Lookup>().table].stays_split = true;
  return candidates;
}

}  // namespace shardwright
