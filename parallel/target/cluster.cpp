#include "parallel/target/cluster.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "graph/pin.h"
#include "support/files.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr std::array kBuiltInProfiles = {
#include "chip_profiles.inc"
};

constexpr double kMostBytes = 0x1p56;
/// About what 16 lanes of PCIe 3 carry.
constexpr double kUsualHostLink = 12e9;

Chip read_chip(const Field& field) {
  field.check_format(kChipFormat);
  field.allow_keys({"format",
                    "name",
                    "aliases",
                    "base",
                    "shape",
                    "source",
                    "estimates",
                    "backend",
                    "topology",
                    "devices_per_chip",
                    "shared_host",
                    "shared_memory",
                    "memory_gib",
                    "memory_bandwidth",
                    "bfloat16_flops",
                    "tensorfloat32_flops",
                    "float32_flops",
                    "launch_seconds",
                    "overlap",
                    "host_id_seconds",
                    "network",
                    "axes",
                    "wraparound",
                    "most_devices",
                    "link_bandwidth",
                    "host_devices",
                    "host_bandwidth",
                    "devices_per_host",
                    "host_memory_gib",
                    "host_link_bandwidth",
                    "collective_seconds",
                    "gather_row_seconds",
                    "scatter_row_seconds",
                    "sort_key_seconds",
                    "kernel_entry_seconds",
                    "row_bandwidth",
                    "sparsecores",
                    "sparsecore_row_seconds",
                    "lanes",
                    "sublanes",
                    "round_bytes",
                    "refuses"});
  const auto positive = [&](const char* key) { return field.required(key).positive_number(); };
  Chip chip;
  chip.name = field.required("name").text();
  for (const Field& alias : field.or_default("aliases", Json::array()).items()) chip.aliases.push_back(alias.text());
  const Names backends = {"cpu", "tpu", "cuda"};
  if (const auto backend = field.optional("backend")) chip.backend = backends[backend->one_of(backends)];
  if (chip.backend == "tpu") chip.topology = field.required("topology").text();
  const Names gpus = {"a100", "h100"};
  if (chip.is_gpu()) chip.topology = gpus[field.required("topology").one_of(gpus)];
  chip.devices_per_chip = field.or_default("devices_per_chip", 1).integer(1, 64);
  chip.shared_host = field.or_default("shared_host", false).boolean();
  chip.memory_bytes = std::llround(field.required("memory_gib").number(1e-6, 1e6) * 0x1p30);
  chip.memory_bandwidth = positive("memory_bandwidth");
  chip.bfloat16_flops = positive("bfloat16_flops");
  chip.float32_flops = positive("float32_flops");
  chip.tensorfloat32_flops = field.or_default("tensorfloat32_flops", chip.float32_flops).positive_number();
  chip.launch_seconds = field.or_default("launch_seconds", 0).number(0, 1);
  chip.overlap = field.or_default("overlap", 0).number(0, 0.95);
  chip.network =
      field.required("network").choice(Choices<Network>{{"torus", Network::Torus}, {"switch", Network::Switch}});
  chip.axes = field.or_default("axes", 1).integer(1, 3);
  chip.wraparound = field.or_default("wraparound", 1).integer(1, kMostDevices);
  chip.most_devices = field.or_default("most_devices", static_cast<int>(kMostDevices)).integer(1, kMostDevices);
  chip.link_bandwidth = positive("link_bandwidth");
  chip.host_devices = field.or_default("host_devices", static_cast<int>(kMostDevices)).integer(1, kMostDevices);
  chip.host_bandwidth = field.or_default("host_bandwidth", chip.link_bandwidth).positive_number();
  chip.devices_per_host = field.optional("devices_per_host")
                              ? field.required("devices_per_host").integer(1, kMostDevices)
                              : chip.host_devices;
  if (const auto memory = field.optional("host_memory_gib"))
    chip.host_memory_bytes = std::llround(memory->number(0, 1e7) * 0x1p30);
  chip.host_link_bandwidth = field.optional("host_link_bandwidth") ? positive("host_link_bandwidth") : kUsualHostLink;
  chip.collective_seconds = positive("collective_seconds");
  chip.gather_row_seconds = positive("gather_row_seconds");
  chip.scatter_row_seconds = positive("scatter_row_seconds");
  chip.sort_key_seconds = positive("sort_key_seconds");
  chip.sparsecores = field.or_default("sparsecores", 0).integer(0, 16);
  if (chip.sparsecores > 0) chip.sparsecore_row_seconds = positive("sparsecore_row_seconds");
  chip.host_id_seconds = field.or_default("host_id_seconds", 0).number(0, 1);
  chip.lanes = field.required("lanes").integer(1, 4096);
  chip.sublanes = field.required("sublanes").integer(1, 64);
  chip.round_bytes = field.or_default("round_bytes", 32 << 20).integer(1, kInt32Max);
  Choices<bool Refusals::*> refusals;
  for (const auto& [word, flag] : kRefusalNames) refusals.emplace_back(word, flag);
  for (const Field& item : field.or_default("refuses", Json::array()).items())
    chip.refuses.*item.choice(refusals) = true;
  chip.shared_memory = field.or_default("shared_memory", false).boolean() && chip.dialect().for_cpu;
  if (chip.shared_memory) {
    chip.kernel_entry_seconds = positive("kernel_entry_seconds");
    chip.row_bandwidth = positive("row_bandwidth");
  }
  return chip;
}

std::shared_ptr<Json> built_in_profile(const std::string& name, const std::string& place) {
  Names known;
  for (const char* text : kBuiltInProfiles) {
    std::shared_ptr<Json> profile = parse_json(text, "a built-in profile");
    Names names = profile->value("aliases", Names{});
    names.push_back(known.emplace_back(profile->at("name").get<std::string>()));
    if (contains(names, lower_case(name))) return profile;
  }
  bad_input(place, "unknown chip {}; choose {}, or give a .json profile of your own", quote(name), list_words(known));
}

bool is_file(const std::string& name) { return lower_case(name).ends_with(".json"); }

/// The most nearly cubic shape, as slices are sold: 2x4, 4x4x8, 2x2x1.
Sizes usual_shape(int64_t chips, int64_t axes) {
  Sizes factors;
  for (int64_t prime = 2; chips > 1; ++prime) {
    for (; chips % prime == 0; chips /= prime) factors.push_back(prime);
  }
  Sizes shape(axes, 1);
  for (auto factor = factors.rbegin(); factor != factors.rend(); ++factor)
    *std::min_element(shape.begin(), shape.end()) *= *factor;
  std::sort(shape.begin(), shape.end());
  std::stable_partition(shape.begin(), shape.end(), [](int64_t size) { return size > 1; });
  return shape;
}

}  // namespace

int64_t Cluster::memory_bytes() const {
  return memory_override.value_or(chip.memory_bytes / (chip.shared_host ? devices() : 1));
}

int64_t Cluster::host_memory_bytes() const {
  const bool is_shared_out = !chip.shared_host && chip.devices_per_host < kMostDevices;
  const int64_t share = chip.host_memory_bytes / chip.devices_per_host * std::min(devices(), chip.devices_per_host);
  return host_memory_override.value_or(is_shared_out ? share : chip.host_memory_bytes);
}

Cluster Cluster::resized(int64_t devices) const {
  Cluster other = make_cluster(chip, std::to_string(devices), "");
  return {other.chip, other.shape, memory_override, requested, host_memory_override};
}

std::vector<DeviceDigit> Cluster::digits() const {
  std::vector<DeviceDigit> all;
  if (chip.backend != "tpu") {
    for (size_t axis = shape.size(); axis-- > 0;) all.push_back({axis, shape[axis], 1});
    return all;
  }
  const auto in_a_host = [&](size_t axis) -> int64_t { return axis < 2 && shape[axis] % 2 == 0 ? 2 : 1; };
  for (size_t axis = 0; axis < shape.size(); ++axis) all.push_back({axis, in_a_host(axis), 1});
  for (size_t axis = 0; axis < shape.size(); ++axis)
    all.push_back({axis, shape[axis] / in_a_host(axis), in_a_host(axis)});
  return all;
}

Sizes Cluster::coordinates(int64_t chip_number) const {
  Sizes place(shape.size());
  for (const auto& [axis, size, step] : digits()) {
    place[axis] += chip_number % size * step;
    chip_number /= size;
  }
  return place;
}

Sizes place_in_slice(Sizes coordinates, int64_t core) {
  coordinates.resize(3);
  const int64_t x = coordinates[0], y = coordinates[1];
  return {coordinates[2], y / 2, x / 2, y % 2, x % 2, core};
}

std::string Cluster::shape_name() const { return fmt::format("{}", fmt::join(shape, "x")); }

Chip built_in_chip(const std::string& name, const std::string& place) {
  return read_chip(Field(*built_in_profile(name, place), name));
}

std::vector<Chip> built_in_chips() {
  return collect(kBuiltInProfiles, [](const char* text) { return read_chip(Field(*parse_json(text, ""), "")); });
}

Chip find_chip(const std::string& name, const std::string& place) {
  return is_file(name) ? read_own_chip(Field(*parse_json(read_text(name), name), name)) : built_in_chip(name, place);
}

Chip read_own_chip(const Field& profile) {
  profile.check_format(kChipFormat);
  Json merged = Json::object();
  if (const auto base = profile.optional("base")) merged = *built_in_profile(base->text(), profile.place());
  merged.update(profile.json());
  merged.erase("base");
  Chip chip = read_chip(Field(merged, profile.place()));
  chip.own_profile = one_line(merged);
  return chip;
}

Cluster make_cluster(Chip chip, const std::string& shape, const std::string& place) {
  Sizes sizes;
  const std::string text = lower_case(shape);
  for (size_t start = 0; start <= text.size();) {
    const size_t stop = std::min(text.find('x', start), text.size());
    int64_t& size = sizes.emplace_back(0);
    if (std::from_chars(&text[start], &text[stop], size).ptr != &text[stop] || size < 1) {
      bad_input(place, "{} is not a shape; write a number of devices, as in {}:8, or sizes, as in v5e:2x4",
                quote(shape), chip.name);
    }
    start = stop + 1;
  }
  if (product({product(sizes), sizes.size() > 1 ? chip.devices_per_chip : 1}) > kMostDevices) {
    bad_input(place, "{} is more than the limit of {} devices; choose a smaller cluster", quote(shape),
              format_count(kMostDevices));
  }
  if (sizes.size() == 1) {
    // A TPU is handed out whole. Of another chip, a framework can take some of the cores.
    if (sizes[0] % chip.devices_per_chip != 0 && chip.backend != "tpu") {
      chip.devices_per_chip = 1;
      return {std::move(chip), sizes, std::nullopt};
    }
    if (sizes[0] % chip.devices_per_chip != 0) {
      bad_input(place, "a {} chip is {} devices, so {} is not possible; choose a multiple", chip.name,
                chip.devices_per_chip, sizes[0]);
    }
    if (chip.axes > 1 || chip.devices_per_chip > 1)
      sizes = usual_shape(sizes[0] / chip.devices_per_chip, std::max<int64_t>(chip.axes, 2));
  } else if (std::ssize(sizes) != chip.axes && chip.network == Network::Torus) {
    bad_input(place, "{} has {} axes, and a {} slice has {}; write, for example, {}:{}", quote(shape), sizes.size(),
              chip.name, chip.axes, chip.name, fmt::join(usual_shape(product(sizes), chip.axes), "x"));
  }
  return {std::move(chip), sizes, std::nullopt};
}

Cluster parse_cluster(const std::string& text, const std::string& place) {
  const size_t colon = is_file(text) ? std::string::npos : text.rfind(':');
  const std::string name = text.substr(0, colon);
  if (!is_file(name)) {
    Chip chip = built_in_chip(name, place);
    if (colon == std::string::npos) bad_input(place, "{} has no size; write, for example, {}:8", quote(text), name);
    return make_cluster(std::move(chip), text.substr(colon + 1), place);
  }
  const std::shared_ptr<Json> document = parse_json(read_text(name), name);
  const Field profile(*document, name);
  Chip chip = read_own_chip(profile);
  if (colon != std::string::npos) return make_cluster(std::move(chip), text.substr(colon + 1), place);
  const Field shape = profile.required("shape");
  return make_cluster(std::move(chip), shape.is_text() ? shape.text() : std::to_string(shape.integer(1, kMostDevices)),
                      name);
}

int64_t parse_bytes(const std::string& text, const std::string& place, int64_t least) {
  const Choices<double> units = {{"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
                                 {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double number = -1;
  std::string unit = lower_case(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  std::erase(unit, ' ');
  for (const auto& [word, scale] : units) {
    if (word == unit && number * scale >= static_cast<double>(least) && number * scale <= kMostBytes)
      return std::llround(number * scale);
  }
  bad_input(place, "{} is not a size from {} to 65536TiB; write a number and a unit, such as 40GiB or 512MB",
            quote(text), counted(least, "byte"));
}

}  // namespace shardwright
