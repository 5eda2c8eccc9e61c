#include "checkpoint/store.h"

#include <sys/stat.h>
#include <tbb/parallel_sort.h>

#include <ranges>
#include <set>

#include "arrays/npy.h"
#include "checkpoint/opening.h"
#include "checkpoint/rounded_tables.h"
#include "checkpoint/run_folder.h"
#include "support/json.h"

namespace shardwright {

namespace {

using Tensors = std::map<std::string, StoredTensor>;

StoredArray array_like(const std::string& dtype, const std::string& place) {
  return stored_array({dtype, {0}, {}}, place);
}

/// Lays the links of a chain over each other.
class Layering {
 public:
  /// `own` are the tensors as the link's files have them.
  void add(Tensors own, const std::vector<RowSet>& sets, const std::string& place) {
    std::map<std::string, Stack> stacks;
    Tensors layered;
    for (const RowSet& set : sets) {
      Stack& stack = stacks[set.keys] = std::move(stacks_[set.keys]);
      stack.set = set;
      const auto take = [&](const std::string& name, const RowSet::Member& member, int64_t rows) {
        auto node = own.extract(name);
        StoredTensor layer =
            node ? std::move(node.mapped())
                 : StoredTensor(place + ": " + quote(name), member.shape_with(0), array_like(member.dtype, place));
        if (layer.shape.empty() || layer.like.dtype != member.dtype ||
            layer.shape != member.shape_with(rows < 0 ? layer.shape[0] : rows))
          bad_input(layer.place, "its type or shape does not suit its keys; copy the checkpoint again");
        return layer;
      };
      const RowSet::Member of_keys{set.keys, "I64", {}};
      for (const int64_t key : take(set.removed, of_keys, -1).integers())
        stack.entries.push_back({key, -1, stack.rows});
      StoredTensor keys = take(set.keys, of_keys, -1);
      for (const int64_t key : keys.integers()) {
        if (set.rows && (key < 0 || key >= *set.rows))
          bad_input(keys.place, "it has the row {}, of a table of {}; copy the checkpoint again", key,
                    counted(*set.rows, "row"));
        stack.entries.push_back({key, stack.rows, stack.rows});
        ++stack.rows;
      }
      for (const RowSet::Member& member : set.members)
        lay(take(member.name, member, keys.shape[0]), member, set, stack.rows, layered[member.name]);
      if (!set.rows) lay(std::move(keys), of_keys, set, stack.rows, layered[set.keys]);
    }
    own.merge(layered);
    tensors_ = std::move(own);
    stacks_ = std::move(stacks);
  }

  /// Returns the sets that are left.
  std::vector<RowSet> finish(Tensors& to) && {
    std::vector<RowSet> left;
    for (auto& [name, stack] : stacks_) {
      RowSet& set = stack.set;
      const auto [places, count] = place_rows(std::move(stack.entries), stack.rows, !set.rows);
      for (RowSet::Member& member : set.members) {
        StoredTensor& tensor = tensors_.at(member.name);
        tensor.places = places;
        tensor.shape[0] = set.rows.value_or(count);
        member.initial = tensor.initial;
      }
      if (!set.rows) std::tie(tensors_.at(name).places, tensors_.at(name).shape[0]) = std::pair(places, count);
      set.removed.clear();
      if (!set.rows || (!set.members.empty() && set.members[0].initial)) left.push_back(std::move(set));
    }
    to = std::move(tensors_);
    return left;
  }

  struct Entry {
    int64_t key;
    int64_t position;  ///< -1 for a removal.
    int64_t time;
  };

  /// The last entry of each key counts. Returns how many do, too.
  static std::pair<std::shared_ptr<const RowPlaces>, int64_t> place_rows(std::vector<Entry> entries, int64_t rows,
                                                                         bool by_rank) {
    tbb::parallel_sort(entries, [](const Entry& a, const Entry& b) {
      return std::tie(a.key, a.time, a.position) < std::tie(b.key, b.time, b.position);
    });
    Sizes targets(rows, -1);
    int64_t count = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].position < 0 || (i + 1 < entries.size() && entries[i + 1].key == entries[i].key)) continue;
      targets[entries[i].position] = by_rank ? count : entries[i].key;
      ++count;
    }
    return {std::make_shared<const RowPlaces>(std::move(targets)), count};
  }

 private:
  struct Stack {
    RowSet set;
    std::vector<Entry> entries;
    int64_t rows = 0;
  };

  /// `rows` are those of all layers with this one.
  void lay(StoredTensor layer, const RowSet::Member& member, const RowSet& set, int64_t rows, StoredTensor& whole) {
    const Sizes shape = member.shape_with(set.rows.value_or(0));
    const auto under = tensors_.find(member.name);
    whole = under != tensors_.end() && !member.initial ? std::move(under->second)
                                                       : StoredTensor(layer.place, shape, layer.like);
    if (member.initial && member.dtype == "F32") whole.initial = member.initial;
    whole.place = layer.place;
    whole.precision = layer.precision;
    const bool has_same_type = whole.like.dtype == member.dtype;
    whole.layers.push_back(std::move(layer));
    for (const StoredTensor& each : whole.layers) rows -= each.shape[0];
    if (rows != 0 || whole.shape != shape || !has_same_type || (set.rows && !whole.initial && whole.slices.empty()))
      bad_input(whole.place,
                "it has only some rows, and nothing that it lies over has the others; copy the checkpoint again");
  }

  Tensors tensors_;
  std::map<std::string, Stack> stacks_;  ///< By the name of their keys.
};

}  // namespace

Store::Store(const Path& path) : place(path.string()) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    const std::optional<Path> folder =
        std::filesystem::exists(path / kIndexName, ignored) ? path : chosen_checkpoint(path);
    if (!folder)
      fail(ErrorKind::NotFound, place,
           "it has no {}, and no checkpoint that train --save wrote; check the path, or if it is a damaged checkpoint, "
           "remove its folder to go back to an earlier one",
           kIndexName);
    add_chain(read_chain(*folder));
    return;
  }
  OpenedFile opened = open_stored(path);
  if (!opened.is_private) watch(path);
  const SafetensorsFile& file = files_.emplace_back(std::move(opened.file));
  check_format(file);
  Tensors own;
  for (const std::string& name : file.names()) own[name] = StoredTensor(*file.find(name));
  join_rounded_tables(file, own);
  const std::shared_ptr<Json> sets = parse_json(file.metadata(kRowSets).value_or("[]"), place);
  Layering layering;
  layering.add(std::move(own), read_row_sets(Field(*sets, place)), place);
  row_sets_ = std::move(layering).finish(tensors);
}

void Store::add_chain(std::vector<Link> chain) {
  chain_ = std::move(chain);
  Layering layering;
  for (const auto& [folder, index] : chain_) {
    place = folder.string();
    first_of_last_link_ = files_.size();
    Tensors own;
    for (const ShardFile& part : index.parts) {
      const SafetensorsFile& file = files_.emplace_back(open_stored(folder / part.file).file);
      check_format(file);
      for (const ShardEntry& entry : part.entries) {
        const StoredArray* array = file.find(entry.key());
        if (array == nullptr || array->shape != sizes_of(entry.slice) || array->dtype != entry.dtype)
          bad_input(file.place(), "it has no {} array {} of the shape {}; copy the checkpoint again", entry.dtype,
                    quote(entry.key()), format_shape(sizes_of(entry.slice)));
        own.try_emplace(entry.tensor, place + ": " + quote(entry.tensor), entry.shape, *array)
            .first->second.slices.push_back({*array, entry.slice});
      }
    }
    layering.add(std::move(own), index.row_sets, place);
  }
  row_sets_ = std::move(layering).finish(tensors);
}

void Store::add_npy(const std::string& name, const Path& path) {
  const auto [array, is_column_major] = read_npy(mapped_.emplace_back(path).bytes(), path.string());
  Sizes axes = is_column_major ? first_integers(std::ssize(array.shape)) : Sizes{};
  std::ranges::reverse(axes);
  tensors[name] = StoredTensor(array, axes);
  place += (place.empty() ? "" : " and ") + path.string();
  watch(path);
}

void Store::replace_values(const std::string& name, std::vector<float> values) {
  StoredTensor& tensor = tensors.at(name);
  const auto bytes = std::as_bytes(std::span(replaced_.emplace_back(std::move(values))));
  tensor = StoredTensor(stored_array({"F32", tensor.shape, bytes}, tensor.place));
  tensor.slices[0].is_in_file = false;
}

void Store::add_all(const std::shared_ptr<const Store>& other) {
  for (const auto& [name, tensor] : others_.emplace_back(other)->tensors) tensors[name] = tensor;
}

std::optional<Store::FileState> Store::state_of(const Path& path) {
  struct stat found{};
  if (stat(path.c_str(), &found) != 0) return std::nullopt;
  return FileState{{found.st_dev, found.st_ino}, {found.st_size, found.st_mtim.tv_sec, found.st_mtim.tv_nsec}};
}

void Store::watch(const Path& path) {
  std::error_code ignored;
  if (const std::optional<FileState> state = state_of(path))
    watched_.emplace_back(std::filesystem::absolute(path, ignored), *state);
}

void Store::check_unchanged() const {
  for (const auto& [path, before] : watched_) {
    const std::optional<FileState> now = state_of(path);
    if (!now || now->identity != before.identity || now->size_and_time == before.size_and_time) continue;
    fail(ErrorKind::Backend, path.string(),
         "it has been written over, and the tables in host memory are read from it; load the weights again, and next "
         "time write a new file and rename it");
  }
}

void Store::sort_by_keys(const std::string& keys, const Names& names) {
  const Sizes given = tensors.at(keys).integers();
  if (std::ranges::adjacent_find(given, std::greater_equal()) == given.end()) return;
  std::vector<Layering::Entry> entries;
  for (int64_t i = 0; i < std::ssize(given); ++i) entries.push_back({given[i], i, i});
  const auto [places, count] = Layering::place_rows(std::move(entries), std::ssize(given), true);
  if (count < std::ssize(given))
    bad_input(tensors.at(keys).place, "it has the key {} more than once; give each key one row",
              given[position_in(places->targets, -1)]);
  Names all = names;
  all.push_back(keys);
  for (const std::string& name : all) {
    StoredTensor& tensor = tensors.at(name);
    if (tensor.places)
      bad_input(tensor.place, "its rows have other keys than {}; give the rows with their keys",
                tensors.at(keys).place);
    StoredTensor sorted(tensor.place, tensor.shape, tensor.like);
    sorted.precision = tensor.precision;
    sorted.layers = {std::move(tensor)};
    sorted.places = places;
    tensor = std::move(sorted);
  }
}

int64_t Store::step() const {
  if (!chain_.empty()) return chain_.back().index.step;
  return files_.empty() ? 0 : read_step(files_[0]).value_or(0);
}

std::string Store::record() const {
  std::set<std::string> records;
  bool is_older = false;
  for (const SafetensorsFile& file : files_ | std::views::drop(first_of_last_link_)) {
    const std::optional<std::string> own = file.metadata(kRecord);
    if (own && *own != kEmptyRecord) records.insert(*own);
    is_older = is_older || (!own && file.metadata("shardwright_format"));
  }
  if (is_older) records.insert(R"({"format":1,"spelling":1})");
  if (records.size() <= 1) return records.empty() ? kEmptyRecord : *records.begin();
  // Parts of several origins have been merged. The oldest spelling is first.
  Json all = Json::object();
  for (const std::string& text : records | std::views::reverse) all.merge_patch(*parse_json(text, place, kInt64Max));
  return one_line(all);
}

bool is_safetensors_name(const Path& path) { return lower_case(path.extension().string()) == ".safetensors"; }

}  // namespace shardwright
