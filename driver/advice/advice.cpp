#include "driver/advice/advice.h"

#include <cstdlib>

#include "codegen/report.h"
#include "driver/advice/limit.h"
#include "driver/advice/proposals.h"
#include "driver/wording.h"
#include "shardwright/interrupt.h"
#include "strategies/in_parallel.h"

namespace shardwright {
namespace {

constexpr size_t kMostChanges = 3;
/// The search is a heuristic, so less may be chance.
constexpr double kLeastGain = 0.01;
/// Memory that is short counts from this share on, and for this much of the same share of time.
constexpr double kLeastMemoryGain = 0.05;
constexpr double kWorthOfMemory = 0.25;
/// Twice the chips must gain this much. Unless they gain the second, fewer may be about as fast.
constexpr double kWorthTwiceTheChips = 0.1;
constexpr double kScalesWell = 0.25;
constexpr double kAboutAsFast = 1.1;
/// A milder change, such as one pin lifted and not all, is preferred if it brings this share of the gain.
constexpr double kMostOfTheGain = 0.8;
constexpr double kLargestSmallSearch = 1;

/// Roughly the seconds of one core that a search takes. It is a formula, so that no plan depends on the clock.
double size_of_search(const Compilation& compilation) {
  const Partitioned& plan = compilation.partitioned;
  const auto tables = static_cast<double>(compilation.model.tables.size());
  const auto devices = static_cast<double>(compilation.devices());
  const auto nodes = static_cast<double>(compilation.step.nodes.size());
  const double once = 0.1 + tables * (2e-3 + 1e-5 * devices) + 1e-3 * devices + 4e-4 * nodes;
  return once * (plan.has_host_tables || plan.plan.savings != Savings{} ? 4 : 1);
}

struct Offer {
  Proposal proposal;
  Forecast forecast;
  double worth = 0;  ///< 0 unless it gains enough.
  std::string gain;
};

double saved_share(double before, double after) { return before > 0 ? 1 - after / before : 0; }
double chip_seconds(const Forecast& forecast) { return forecast.seconds * static_cast<double>(forecast.chips); }

class Adviser {
 public:
  explicit Adviser(const Compilation& compilation) : compilation_(compilation) {}

  void add_changes(Json& advice, const std::function<void()>& check) && {
    const std::optional<Offer> search = is_searched() && plan_.compiler.empty() ? std::nullopt : searched_again();
    // What a search gains by itself is no merit of the change that comes with it.
    if (search && (search->forecast.seconds < base_.seconds || !plan_.fits())) base_ = search->forecast;

    using Way = std::function<std::optional<Offer>()>;
    const Choices<Way> ways = {{"bfloat16", [&] { return offer(propose_bfloat16); }},
                               {"another optimizer", [&] { return cheaper_optimizer(); }},
                               {"statistics", [&] { return with_statistics(); }},
                               {"lifting pins", [&] { return fewer_pins(); }},
                               {"another shape of the slice", [&] { return slice(compilation_.devices()); }},
                               {"another size of the slice", [&] { return resized(); }}};
    std::vector<std::optional<Offer>> found(ways.size());
    const auto go = [&](size_t way) {
      std::optional<InterruptScope> scope;
      if (check) scope.emplace(check);
      found[way] = ways[way].second();
    };
    if (size_of_search(compilation_) <= kLargestSmallSearch) {
      in_parallel(size_t{0}, ways.size(), go);
    } else {
      // Each search takes much memory, and is parallel in itself.
      for (size_t way = 0; way < ways.size(); ++way) go(way);
    }

    Names tried;
    std::vector<Offer> offers;
    if (search && !is_searched()) tried.emplace_back("the search");
    for (size_t way = 0; way < ways.size(); ++way) {
      if (found[way]) tried.push_back(ways[way].first);
      if (found[way] && found[way]->worth > 0) offers.push_back(std::move(*found[way]));
    }
    std::ranges::stable_sort(offers, std::greater(), &Offer::worth);
    if (search && !is_searched() && search->worth > 0) offers.insert(offers.begin(), *search);
    if (offers.size() > kMostChanges) offers.resize(kMostChanges);
    // That fewer chips are as fast may only be a symptom of what another change cures.
    std::ranges::stable_partition(offers, [&](const Offer& each) { return each.forecast.chips >= now_.chips; });
    for (const Offer& each : offers) advice["changes"].push_back(offer_json(each));
    advice["note"] = note_on(offers.size(), tried);
  }

 private:
  bool is_searched() const { return compilation_.provenance.origin == Provenance::kSearched; }
  /// A folder's plan also counts as given once it was edited, or is priced differently than when it was stored.
  std::string how_to_search() const {
    return compilation_.provenance.origin == Provenance::kGiven ? "Compile the model anew, and not from a stored plan."
                                                                : "Compile without --strategy.";
  }

  static std::string note_on(size_t offers, const Names& tried) {
    if (tried.empty()) return "None of the usual changes applies to this plan.";
    if (offers == 0)
      return fmt::format("No change gains enough to be worth making. These were planned: {}.",
                         list_words(tried, "and"));
    return fmt::format("{} planned by itself, with the rest as it is. The gains are predicted{}.",
                       offers == 1 ? "The change below was" : "Each change below was",
                       offers == 1 ? "" : ", and do not add up");
  }

  std::optional<Offer> searched_again() const {
    return priced(Proposal{.kind = "search",
                           .title = "Let the search choose the plan",
                           .caveat = "In float32 the results stay the same.",
                           .how = how_to_search(),
                           .hints = hints_file(compilation_)});
  }

  std::optional<Offer> offer(std::optional<Proposal> (*propose)(const Compilation&)) const {
    try {
      return priced(propose(compilation_));
    } catch (const Error& error) {
      // A plan that was given may have hints that no longer suit it.
      if (error.kind() != ErrorKind::BadInput && error.kind() != ErrorKind::NoFit) throw;
      return std::nullopt;
    }
  }

  std::optional<Offer> priced(std::optional<Proposal> proposal) const {
    const std::optional<Forecast> after = proposal ? plan_proposal(compilation_, *proposal) : std::nullopt;
    if (!after) return std::nullopt;
    Offer offer{std::move(*proposal), *after};
    const auto consider = [&](double worth, std::string gain) {
      if (worth <= offer.worth) return;
      offer.worth = worth;
      offer.gain = std::move(gain);
    };
    const double time = saved_share(base_.seconds, after->seconds);
    if (time >= kLeastGain && after->seconds < now_.seconds)
      consider(time, format_share(saved_share(now_.seconds, after->seconds)) + " less time for a step");
    if (!plan_.fits() && offer.proposal.kind == "search") consider(1, "a plan that fits");
    if (!is_short_of_memory(compilation_) || time < -kLeastGain || offer.worth > 0) return offer;
    const auto consider_memory = [&](double base, double now, double then, const char* where) {
      if (const double freed = saved_share(std::min(base, now), then); freed >= kLeastMemoryGain)
        consider(kWorthOfMemory * freed, fmt::format("{} less memory on {}", format_share(1 - then / now), where));
    };
    // Memory that moves to the host is not saved.
    if (after->host_bytes <= now_.host_bytes) {
      consider_memory(static_cast<double>(base_.memory_bytes), static_cast<double>(now_.memory_bytes),
                      static_cast<double>(after->memory_bytes), "a device");
    }
    if (now_.has_host_tables) consider_memory(base_.host_bytes, now_.host_bytes, after->host_bytes, "a host");
    return offer;
  }

  std::optional<Offer> cheaper_optimizer() const {
    std::optional<Offer> best;
    for (Proposal& proposal : propose_optimizers(compilation_)) {
      std::optional<Offer> bolder = priced(std::move(proposal));
      if (!best || (bolder && best->worth < kMostOfTheGain * bolder->worth)) best = std::move(bolder);
    }
    return best;
  }

  std::optional<Offer> fewer_pins() const {
    std::optional<Offer> all = offer(propose_no_pins);
    if (!all || all->worth == 0) return all;
    for (const auto propose : {propose_one_pin_less, propose_no_hints}) {
      if (std::optional<Offer> milder = offer(propose); milder && milder->worth >= kMostOfTheGain * all->worth)
        return milder;
    }
    return all;
  }

  /// Statistics size a program's messages. But caches, exchanges that the host prepares and our kernels do as much work
  /// as the ids ask for. There skewed ids are faster whether or not anybody has measured them, and only what a new plan
  /// adds is a gain.
  std::optional<Offer> with_statistics() const {
    const bool follows_ids =
        plan_.has_host_tables || plan_.layout.trial() != nullptr || plan_.plan.cluster.chip.is_cpu();
    if (follows_ids && !is_searched()) return std::nullopt;
    std::optional<Offer> found = offer(propose_statistics);
    if (!found || !follows_ids) return found;
    const double anyway = price_unmoved(compilation_, found->proposal).seconds;
    const double time = saved_share(std::min(anyway, base_.seconds), found->forecast.seconds);
    found->worth = time >= kLeastGain ? time : 0;
    found->gain = format_share(time) + " less time for a step";
    if (anyway < base_.seconds) {
      found->proposal.caveat += fmt::format(
          " With such ids the present plan takes {}, and the gain is counted from that.", format_seconds(anyway));
    }
    return found;
  }

  std::optional<Offer> slice(int64_t devices) const {
    std::optional<Offer> offer = priced(propose_slice(compilation_, devices));
    if (!offer) return offer;
    const Forecast& after = offer->forecast;
    const double saved = saved_share(chip_seconds(now_), chip_seconds(after));
    offer->proposal.caveat = after.chips == now_.chips
                                 ? "It has the same number of chips."
                                 : fmt::format("It takes {} in the place of {}, and a sample takes {} {} chip time.",
                                               counted(after.chips, "chip"), format_count(now_.chips),
                                               format_share(std::abs(saved)), saved > 0 ? "less" : "more");
    return offer;
  }

  /// The smallest slice that is about as fast, or else twice the devices.
  std::optional<Offer> resized() const {
    std::optional<Offer> best = slice(2 * compilation_.devices());
    const double time = best ? saved_share(base_.seconds, best->forecast.seconds) : 0;
    if (time >= kScalesWell) return best;
    if (best && time < kWorthTwiceTheChips && !is_short_of_memory(compilation_)) best->worth = 0;
    for (int64_t devices = compilation_.devices() / 2; !is_short_of_memory(compilation_); devices /= 2) {
      std::optional<Offer> smaller = slice(devices);
      if (!best && smaller) best.emplace(*smaller).worth = 0;
      if (!smaller || smaller->forecast.seconds > kAboutAsFast * base_.seconds) break;
      smaller->worth = saved_share(chip_seconds(base_), chip_seconds(smaller->forecast));
      smaller->gain =
          format_share(saved_share(chip_seconds(now_), chip_seconds(smaller->forecast))) + " less chip time";
      best = std::move(smaller);
    }
    return best;
  }

  Json offer_json(const Offer& offer) const {
    const auto& [proposal, after, worth, gain] = offer;
    std::string caveat = proposal.caveat, how = proposal.how;
    if (after.has_host_tables && !now_.has_host_tables) caveat += " It puts tables in host memory.";
    if (after.is_in_doubt)
      caveat += " It nearly fills the devices, so the target's compiler may ask for a slower plan.";
    if (!is_searched() && proposal.kind != "search") {
      caveat += " The gain includes that of the search.";
      how += " " + how_to_search();
    }
    Json change = Json::object();
    if (proposal.cluster) change["cluster"] = proposal.cluster->name();
    if (proposal.hints) change["hints"] = *proposal.hints;
    if (proposal.model) change["model"] = *proposal.model;
    return {{"kind", proposal.kind},
            {"title", proposal.title},
            {"gain", gain},
            {"step_seconds", rounded(after.seconds)},
            {"memory_bytes", after.memory_bytes},
            {"host_memory_bytes", std::llround(after.host_bytes)},
            {"chips", after.chips},
            {"caveat", caveat},
            {"how", how},
            {"try", change}};
  }

  const Compilation& compilation_;
  const Partitioned& plan_ = compilation_.partitioned;
  Forecast now_ = forecast_of(plan_);
  Forecast base_ = now_;  ///< What a change must beat.
};

/// Its dense layers are its caller's, so the search for a whole model does not apply.
bool is_of_engine(const Compilation& compilation) { return compilation.stablehlo.contains("update"); }

const char* why_not_planned(const Compilation& compilation) {
  if (is_of_engine(compilation)) return "Changes are planned for a whole model, and not for an embedding engine.";
  if (usual_patience() == Patience::None) return "No change was planned, since SHARDWRIGHT_ADVICE is never.";
  return "The changes that might help were not planned here, since each takes as long as this plan did. The command "
         "shardwright explain plans them, and so does view with SHARDWRIGHT_ADVICE=always.";
}

}  // namespace

Patience usual_patience() {
  const char* const name = "SHARDWRIGHT_ADVICE";
  const char* const word = std::getenv(name);
  if (word == nullptr || *word == '\0') return Patience::SmallModels;
  Json setting = {{"it", word}};
  return Field(setting, name)
      .required("it")
      .choice(Choices<Patience>{
          {"never", Patience::None}, {"auto", Patience::SmallModels}, {"always", Patience::AnyModel}});
}

Json advise(const Compilation& compilation, Patience patience, const std::function<void()>& check) {
  if (is_of_engine(compilation)) patience = Patience::None;
  const bool plans = patience == Patience::AnyModel ||
                     (patience == Patience::SmallModels && size_of_search(compilation) <= kLargestSmallSearch);
  Json advice = {{"limit", describe_limit(compilation)},
                 {"planned", plans},
                 {"note", why_not_planned(compilation)},
                 {"changes", Json::array()}};
  if (plans) Adviser(compilation).add_changes(advice, check);
  return advice;
}

}  // namespace shardwright
