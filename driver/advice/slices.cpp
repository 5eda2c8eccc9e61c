// Proposals of another slice.

#include "driver/advice/proposals.h"
#include "driver/wording.h"

namespace shardwright {

std::optional<Proposal> propose_slice(const Compilation& compilation, int64_t devices) {
  const Cluster& own = compilation.plan().cluster;
  const Chip& chip = own.chip;
  // CPU devices are parts of one host, however many there are.
  if (chip.shared_host || devices < 1 || devices > chip.most_devices || devices % chip.devices_per_chip != 0)
    return std::nullopt;
  // A slice of some of a chip's cores has no name that says so for another size.
  if (chip.own_profile.empty() && built_in_chip(chip.name, "").devices_per_chip != chip.devices_per_chip)
    return std::nullopt;
  Cluster cluster = own.resized(devices);
  if (std::ranges::is_permutation(cluster.shape, own.shape)) return std::nullopt;
  const std::string name = shown(cluster.name());
  const char* size = devices == own.devices() ? "squarer" : (devices > own.devices() ? "larger" : "smaller");
  Proposal proposal{.kind = "slice",
                    .title = fmt::format("Use the {} slice {}", size, name),
                    .how = chip.own_profile.empty()
                               ? fmt::format("Compile with --cluster {}.", name)
                               : fmt::format("Compile with --cluster PROFILE.json:{}.", cluster.shape_name()),
                    .cluster = std::move(cluster)};
  if (Json hints = hints_file(compilation); has_member(hints, "mesh") && devices != own.devices()) {
    Json& first = hints["mesh"][0][1];
    const int64_t second = own.devices() / first.get<int64_t>();
    if (devices % second != 0) return std::nullopt;
    first = devices / second;
    proposal.how += fmt::format(R"( In the hints, set "mesh": {}.)", one_line(hints["mesh"]));
    proposal.hints = hints;
  }
  return proposal;
}

}  // namespace shardwright
