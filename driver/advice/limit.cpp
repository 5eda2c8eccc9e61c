#include "driver/advice/limit.h"

#include <map>

#include "driver/advice/proposal.h"
#include "driver/judging.h"
#include "driver/wording.h"

namespace shardwright {
namespace {

constexpr double kNearlyFullDevice = 0.9;

double share_of_memory(const Partitioned& plan) {
  return static_cast<double>(plan.peak().total()) / static_cast<double>(plan.plan.cluster.memory_bytes());
}

bool needs_the_host(const Partitioned& plan) {
  const double all = static_cast<double>(plan.peak().total()) + plan.host_bytes;
  return plan.has_host_tables && all >= kNearlyFullDevice * static_cast<double>(plan.plan.cluster.memory_bytes());
}

bool needs_savings(const Compilation& compilation) {
  const Savings& savings = compilation.plan().savings;
  if (savings == Savings{}) return false;
  const Json hints = hints_file(compilation);
  return (savings.micro_batches > 1 && !has_member(hints, "micro_batches")) ||
         (!savings.recompute.empty() && !has_member(hints, "recompute"));
}

template <typename Key>
std::pair<Key, double> largest_entry(const std::map<Key, double>& amounts) {
  return *std::ranges::max_element(amounts, {}, [](const auto& entry) { return entry.second; });
}

std::string limit_on_time(const Partitioned& plan) {
  const StepCost& cost = plan.cost;
  if (cost.host_seconds > cost.device_seconds()) {
    return fmt::format("The host limits this plan: it takes {} to prepare a batch, and the devices need only {}.",
                       format_seconds(cost.host_seconds), format_seconds(cost.device_seconds()));
  }
  if (cost.work.empty() || cost.seconds() <= 0) return "A step has no work that takes time.";
  const Prices prices(plan.plan.cluster);
  const auto seconds_of = [&](const Work& work) { return prices.seconds(work.resource, work.amount); };
  double network = 0, latency = 0;
  for (const Work& work : cost.work) {
    if (is_network(work.resource)) network += seconds_of(work);
    if (work.resource == Resource::Collectives) latency += seconds_of(work);
  }
  // What runs beside other work holds nothing back.
  const double exposed = network > 0 ? std::max(0.0, 1 - cost.hidden_seconds / network) : 0;
  const std::string of_network = 2 * latency > network ? "the network, mostly by the latency of its collectives"
                                                       : "the network, mostly by its bandwidth";
  std::map<std::string, double> shares;
  std::map<std::string, std::map<Cause, double>> causes;
  for (const Work& work : cost.work) {
    std::string heading = is_network(work.resource) ? of_network : std::string(entry_of(work.resource).heading);
    if (work.resource == Resource::Launches) heading = "the launches of kernels";
    const double share = seconds_of(work) * (is_network(work.resource) ? exposed : 1) / cost.seconds();
    shares[heading] += share;
    causes[heading][work.cause] += share;
  }
  const auto [heading, share] = largest_entry(shares);
  const auto [cause, own] = largest_entry(causes[heading]);
  return fmt::format("This plan is limited by {}: {} of a step goes there. {} for {}.{}", heading, format_share(share),
                     causes[heading].size() == 1 ? "All of it is"
                                                 : fmt::format("The largest part, {} of a step, is", format_share(own)),
                     printable(cause.text),
                     cost.hidden_seconds > 0 ? " Time that is hidden behind other work is not counted." : "");
}

std::string limit_on_memory(const Compilation& compilation) {
  const Partitioned& plan = compilation.partitioned;
  if (!plan.fits())
    return fmt::format("It does not fit the memory of its {}.", plan.fits_devices() ? "hosts" : "devices");
  Names ways;
  if (const int64_t tables = std::ranges::count_if(compilation.model.tables, &Table::is_on_host); tables > 0)
    ways.push_back(fmt::format("{} {} on the host", counted(tables, "table"), tables == 1 ? "is" : "are"));
  if (plan.plan.savings != Savings{}) ways.push_back(describe(plan.plan.savings));
  if (!ways.empty()) return fmt::format("To save the devices' memory, {}.", joined(ways, ", and "));
  return fmt::format("Memory is short too: the plan fills {} of each device.", format_share(share_of_memory(plan)));
}

}  // namespace

bool is_short_of_memory(const Compilation& compilation) {
  const Partitioned& plan = compilation.partitioned;
  return !plan.fits() || needs_the_host(plan) || needs_savings(compilation) || is_in_doubt(plan) ||
         share_of_memory(plan) >= kNearlyFullDevice;
}

std::string describe_limit(const Compilation& compilation) {
  const std::string time = limit_on_time(compilation.partitioned);
  return is_short_of_memory(compilation) ? time + " " + limit_on_memory(compilation) : time;
}

std::string format_share(double share) {
  const bool is_whole = share >= 0.0995 && (share < 0.99 || share >= 0.9995);
  return fmt::format("{:.{}f}%", 100 * share, is_whole ? 0 : 1);
}

}  // namespace shardwright
