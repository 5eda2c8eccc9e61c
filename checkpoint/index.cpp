#include "checkpoint/index.h"

#include <tbb/parallel_for.h>

#include <cmath>
#include "support/json.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;
constexpr int64_t kLargestIndex = int64_t{1} << 30;
constexpr const char* kRestore = "copy the checkpoint again, or remove its folder to go back to an earlier one";

using Slices = std::vector<std::pair<const ShardFile*, const ShardEntry*>>;

std::map<std::string, Slices> by_tensor(const std::vector<ShardFile>& parts) {
  std::map<std::string, Slices> tensors;
  for (const ShardFile& part : parts) {
    for (const ShardEntry& entry : part.entries) tensors[entry.tensor].emplace_back(&part, &entry);
  }
  for (auto& tensor : tensors) {
    std::ranges::sort(tensor.second, {}, [](const auto& slice) {
      return std::pair(slice.second->slice.empty() ? 0 : slice.second->slice[0].start, to_string(slice.second->slice));
    });
  }
  return tensors;
}

void check_disjoint(const Slices& slices, const std::string& place) {
  for (auto one = slices.begin(); one != slices.end(); ++one) {
    const Box& box = one->second->slice;
    for (auto other = one + 1; other != slices.end(); ++other) {
      const Box& next = other->second->slice;
      if (box != next) {
        if (next[0].start >= box[0].stop) break;
        // Row parts of one table, of which there may be thousands.
        if (box[0].step == next[0].step && (next[0].start - box[0].start) % box[0].step != 0) continue;
        if (!intersect(box, next)) continue;
      }
      bad_input(place, "{}, in {} and {}; remove one of those files, and append what is missing",
                box == next ? fmt::format("{} is given twice", to_string(box))
                            : fmt::format("the slices {} and {} overlap", to_string(box), to_string(next)),
                one->first->file, other->first->file);
    }
  }
}

void check_file(const Path& path, const ShardFile& part) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(path, error)))
    bad_input(path.string(), "it is missing, or is not a plain file; {}", kRestore);
  if (const auto size = static_cast<int64_t>(fs::file_size(path, error)); size != part.bytes)
    bad_input(path.string(), "it is truncated or damaged: it has {} bytes, and had {}; {}", format_count(size),
              format_count(part.bytes), kRestore);
  if (checksum_of_file(path) != part.checksum)
    bad_input(path.string(), "it is damaged: its checksum is not the one that was saved; {}", kRestore);
}

void read_tensors(const Field& root, Index& index) {
  std::map<std::string, size_t> numbers;
  for (const auto& [name, field] : root.required("files").members()) {
    if (name.find_first_of(std::string("/\\\0", 3)) != std::string::npos || !name.ends_with(".safetensors"))
      bad_input(root.place(), "it lists the file {}, and a checkpoint has only safetensors files in its own folder; {}",
                quote(name), kRestore);
    numbers[name] = index.parts.size();
    index.parts.push_back({name, field.required("bytes").integer(0, kInt64Max), field.required("xxh3").text()});
  }
  for (const auto& [name, field] : root.required("tensors").members()) {
    ShardEntry entry{name, field.required("dtype").text(), field.required("shape").integers(0, kMostElements)};
    if (field.required("slices").items().empty()) field.required("slices").refuse("a tensor has at least one");
    for (const Field& slice : field.required("slices").items()) {
      entry.slice.clear();
      for (const Field& range : slice.required("slice").items()) {
        const Sizes three = range.integers(0, kMostElements);
        if (three.size() != 3) range.refuse("it must be [start, stop, step]");
        entry.slice.push_back({three[0], three[1], three[2]});
      }
      at_place(fmt::format("{}: the tensor {}", root.place(), quote(name)),
               [&] { check_box(entry.slice, entry.shape); });
      const auto number = numbers.find(slice.required("file").text());
      if (number == numbers.end()) slice.required("file").refuse(R"(that is not one of "files")");
      index.parts[number->second].entries.push_back(entry);
    }
  }
}

Json best_json(const BestSoFar& best) {
  Json metrics = Json::object();
  for (const auto& [name, value] : best.metrics) metrics[name] = std::isfinite(value) ? Json(value) : Json();
  return {{"goal", best.goal},
          {"step", best.step},
          {"metrics", metrics},
          {"misses", best.misses},
          {"last_step", best.last_step}};
}

BestSoFar read_best(const Field& field) {
  const auto count = [&](const char* key) { return field.required(key).integer(0, kInt32Max); };
  BestSoFar best{field.required("goal").text(), count("step"), {}, count("misses"), count("last_step")};
  for (const auto& [name, value] : field.required("metrics").json().items())
    best.metrics.emplace_back(name, value.is_number() ? value.get<double>() : NAN);
  return best;
}

}  // namespace

void check_complete(const std::vector<ShardFile>& parts, const std::string& place) {
  for (const auto& [name, slices] : by_tensor(parts)) {
    const std::string own = fmt::format("{}: the tensor {}", place, quote(name));
    const ShardEntry& first = *slices[0].second;
    int64_t covered = 0;
    for (const auto& [part, entry] : slices) {
      if (entry->shape != first.shape || entry->dtype != first.dtype) {
        bad_input(own,
                  "it has the type and shape {} {} in {}, and {} {} in {}; remove the wrong file, and append it again",
                  first.dtype, format_shape(first.shape), slices[0].first->file, entry->dtype,
                  format_shape(entry->shape), part->file);
      }
      covered = std::min(covered + product(sizes_of(entry->slice)), 2 * kMostElements);
    }
    check_disjoint(slices, own);
    if (covered < product(first.shape)) {
      bad_input(own, "there is a gap: its {} {} of its {} elements, of the shape {}; append the rest",
                slices.size() == 1 ? fmt::format("slice {} has", to_string(first.slice))
                                   : fmt::format("{} slices have", slices.size()),
                format_count(covered), format_count(product(first.shape)), format_shape(first.shape));
    }
  }
}

std::string write_index(const Path& folder, const Index& index) {
  Json json = {{"format", index.parent || !index.row_sets.empty() ? kRowSetFormat : kFormat}, {"step", index.step}};
  if (index.parent) json["parent"] = {{"name", index.parent->name}, {"xxh3", index.parent->checksum}};
  if (!index.checksum.empty()) json["merged_from"] = index.checksum;
  if (!index.row_sets.empty()) json["row_sets"] = row_sets_json(index.row_sets);
  if (index.run)
    json["run"] = {{"first_step", index.run->first_step}, {"epoch", index.run->epoch},
                   {"sample", index.run->sample},         {"order", index.run->order.text()},
                   {"files", index.run->files},           {"digest", fmt::format("{:016x}", index.run->digest)}};
  if (index.run && index.run->best) json["run"]["best"] = best_json(*index.run->best);
  Json files = Json::object(), tensors = Json::object();
  for (const ShardFile& part : index.parts)
    append_member(files, part.file, {{"bytes", part.bytes}, {"xxh3", part.checksum}});
  for (const auto& [name, slices] : by_tensor(index.parts)) {
    Json& tensor = append_member(
        tensors, name,
        {{"dtype", slices[0].second->dtype}, {"shape", slices[0].second->shape}, {"slices", Json::array()}});
    for (const auto& [part, entry] : slices) {
      Json ranges = Json::array();
      for (const Range& range : entry->slice) ranges.push_back({range.start, range.stop, range.step});
      tensor["slices"].push_back({{"file", part->file}, {"slice", ranges}});
    }
  }
  json["files"] = std::move(files);
  json["tensors"] = std::move(tensors);
  const std::string checksum = checksum_of(one_line(json));
  json["xxh3"] = checksum;
  write_text(folder / kIndexName, pretty(json));
  return index.checksum.empty() ? checksum : index.checksum;
}

Index read_index_alone(const Path& folder) {
  const Path path = folder / kIndexName;
  const std::shared_ptr<Json> json = parse_json(read_text(path, kLargestIndex), path.string(), kLargestIndex);
  const Field root(*json, path.string());
  root.check_format(kRowSetFormat);
  const std::string checksum = root.required("xxh3").text();
  json->erase("xxh3");
  if (checksum != checksum_of(one_line(*json)))
    bad_input(path.string(), "it is damaged or was edited: its checksum is not the one that was saved; {}", kRestore);

  Index index{root.required("step").integer(0, kInt32Max)};
  if (const auto run = root.optional("run")) {
    index.run = {run->required("first_step").integer(0, index.step), run->required("epoch").integer(0, kInt32Max),
                 run->required("sample").integer(0, kInt64Max)};
    const std::string order = run->required("order").text();
    const size_t comma = order.find(", ");
    index.run->order = {order.substr(0, comma), comma == std::string::npos ? "" : order.substr(comma + 2)};
    if (const auto files = run->optional("files")) index.run->files = files->text();
    if (const auto best = run->optional("best")) index.run->best = read_best(*best);
    if (const auto digest = run->optional("digest"))
      index.run->digest = std::strtoull(digest->text().c_str(), nullptr, 16);
  }
  index.checksum = root.optional("merged_from") ? root.required("merged_from").text() : checksum;
  if (const auto sets = root.optional("row_sets")) index.row_sets = read_row_sets(*sets);
  if (const auto parent = root.optional("parent")) {
    index.parent = {parent->required("name").text(), parent->required("xxh3").text()};
    if (const Path name = index.parent->name; name != name.filename() || name == "." || name == ".." || name.empty())
      parent->required("name").refuse("a parent is a folder beside this one");
  }
  read_tensors(root, index);
  check_complete(index.parts, path.string());
  return index;
}

std::vector<Link> read_chain(const Path& folder) {
  constexpr const char* kWayOut =
      "put the right one there, or remove the deltas that follow it to go back to an earlier checkpoint";
  std::vector<Link> chain = {{folder, read_index(folder)}};
  while (const std::optional<Parent> parent = chain.back().index.parent) {
    const Path delta = chain.back().folder;
    std::error_code ignored;
    const Path beside = (delta / "").parent_path().parent_path(),
               resolved = fs::canonical(delta, ignored).parent_path();
    const Path path = (fs::equivalent(beside, resolved, ignored) ? beside : resolved) / parent->name;
    if (!fs::exists(path / kIndexName, ignored))
      bad_input(path.string(), "it is missing, and {} has only what has changed since it; {}", delta.string(), kWayOut);
    Index index = read_index(path);
    if (index.checksum != parent->checksum || index.step >= chain.back().index.step)
      bad_input(path.string(), "it is another checkpoint than the one that the delta {} was saved after; {}",
                delta.string(), kWayOut);
    chain.push_back({path, std::move(index)});
  }
  std::ranges::reverse(chain);
  return chain;
}

Index read_index(const Path& folder) {
  Index index = read_index_alone(folder);
  // Of several faults, the first is reported.
  std::vector<std::exception_ptr> faults(index.parts.size());
  tbb::parallel_for(size_t{0}, faults.size(), [&](size_t i) {
    try {
      check_file(folder / index.parts[i].file, index.parts[i]);
    } catch (const Error&) {
      faults[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& fault : faults) {
    if (fault) std::rethrow_exception(fault);
  }
  return index;
}

}  // namespace shardwright
