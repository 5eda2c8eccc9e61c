#include "checkpoint/whole.h"

#include <set>

#include "checkpoint/rounded_tables.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostUntouchedBytes = int64_t{4} << 30;

struct WholeArray {
  std::string name;
  std::string dtype;
  Sizes shape;
  std::function<void(const Append&)> write;
  /// If so, the file has other arrays in its place.
  const StoredTensor* converted = nullptr;
  bool is_sparse = false;

  std::vector<SafetensorsWriter::Entry> entries() const {
    if (converted != nullptr) return arrays_of_table(name, *converted->precision, shape[0], shape[1]);
    return {SafetensorsWriter::Entry(name, dtype, shape)};
  }
};

/// The tensors with these names. Of the members of `sparse`, it has the touched rows, and their numbers.
std::vector<WholeArray> list_arrays(const Store& store, const Names& names, const std::vector<RowSet>& sparse) {
  std::map<std::string, WholeArray> touched;
  std::vector<WholeArray> arrays;
  for (const RowSet& set : sparse) {
    if (!set.rows) continue;
    const RowPlaces* places = store.tensors.at(set.members[0].name).places.get();
    const int64_t count = std::ssize(places->order());
    arrays.push_back({set.keys, "I64", {count}, [places](const Append& append) {
                        const Sizes ids = collect(places->order(), [&](int64_t i) { return places->targets[i]; });
                        append({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t)});
                      }});
    for (const RowSet::Member& member : set.members) {
      touched[member.name] = {member.name,
                              member.dtype,
                              member.shape_with(count),
                              std::bind_front(&StoredTensor::read_layered, &store.tensors.at(member.name)),
                              nullptr,
                              true};
    }
  }
  for (const std::string& name : names) {
    const StoredTensor& tensor = store.tensors.at(name);
    arrays.push_back(touched.contains(name) ? touched.at(name)
                                            : WholeArray{name, tensor.like.dtype, tensor.shape,
                                                         std::bind_front(&StoredTensor::read, &tensor)});
    if (tensor.precision && (tensor.precision != TablePrecision::Float32 || tensor.like.dtype != "F32"))
      arrays.back().converted = &tensor;
  }
  return arrays;
}

std::vector<SafetensorsWriter::Entry> entries_of(const std::vector<WholeArray>& arrays) {
  std::vector<SafetensorsWriter::Entry> entries;
  std::set<std::string> names;
  for (const WholeArray& array : arrays) std::ranges::copy(array.entries(), std::back_inserter(entries));
  for (const SafetensorsWriter::Entry& entry : entries) {
    if (!names.insert(entry.name).second)
      bad_input("the parameter " + quote(entry.name), "a rounded table needs that name for an array; rename it");
  }
  return entries;
}

Json list_rounded(const std::vector<WholeArray>& arrays) {
  Json list = Json::object();
  for (const WholeArray& array : arrays) {
    if (array.converted == nullptr || array.converted->precision == TablePrecision::Float32) continue;
    append_member(list, array.name,
                  {{"precision", word_for(table_precisions(), *array.converted->precision)}, {"dim", array.shape[1]}});
  }
  return list;
}

}  // namespace

bool stays_sparse(const Store& store, const std::string& name) {
  const StoredTensor& tensor = store.tensors.at(name);
  return tensor.initial && product({tensor.shape[0] - std::ssize(tensor.places->order()), tensor.row_elements(), 4}) >
                               kMostUntouchedBytes;
}

int64_t rows_in_whole_file(const Store& store, const std::string& name) {
  const StoredTensor& tensor = store.tensors.at(name);
  return stays_sparse(store, name) ? std::ssize(tensor.places->order()) : tensor.shape[0];
}

void write_whole_file(const Store& store, const Path& path, const Names& names, const std::optional<Path>& within,
                      const std::optional<Attachments>& attachments) {
  const Attachments own = attachments ? *attachments : Attachments{"", store.record()};
  std::vector<RowSet> sparse = store.row_sets();
  for (RowSet& set : sparse) {
    std::erase_if(set.members, [&](const RowSet::Member& member) {
      return !contains(names, member.name) || !store.tensors.at(member.name).initial;
    });
    for (RowSet::Member& member : set.members) member.initial = store.tensors.at(member.name).initial;
  }
  std::erase_if(sparse,
                [&](const RowSet& set) { return set.members.empty() || !stays_sparse(store, set.members[0].name); });
  std::vector<WholeArray> arrays = list_arrays(store, names, sparse);
  if (!own.transforms.empty())
    arrays.push_back(
        {kTransforms, "U8", {std::ssize(own.transforms)}, [&](const Append& append) { append(own.transforms); }});

  std::map<std::string, std::string> metadata = {{"step", std::to_string(store.step())}, {kRecord, own.record}};
  if (!sparse.empty())
    metadata.insert(
        {{kRowSets, one_line(row_sets_json(sparse))}, {"shardwright_format", std::to_string(kRowSetFormat)}});
  if (const Json rounded = list_rounded(arrays); !rounded.empty()) {
    metadata[kRoundedTables] = one_line(rounded);
    metadata["shardwright_format"] = std::to_string(kRoundedFormat);
  }
  const Path place = within ? *within / path.filename() : path;
  StagedFile file(place);
  ArrayFile content(file, place, entries_of(arrays), metadata);
  for (const WholeArray& array : arrays) {
    if (array.converted != nullptr) {
      write_table(*array.converted, collect(array.entries(), &SafetensorsWriter::Entry::name), array.is_sparse,
                  content);
    } else {
      array.write([&](std::string_view bytes) { content.append(array.name, bytes); });
    }
  }
  within ? file.commit_as(path) : file.commit();
}

void make_chain_whole(const Store& store) {
  const Link& last = store.chain().back();
  std::vector<WholeArray> arrays = list_arrays(store, store.names(), store.row_sets());
  std::erase_if(arrays, [](const WholeArray& array) { return product(array.shape) == 0; });
  const Path target = std::filesystem::canonical(last.folder);
  const StagedFolder staged(target, target.parent_path());
  const auto entry_of = [](const WholeArray& array) {
    return ShardEntry{array.name, array.dtype, array.shape, whole_box(array.shape)};
  };
  const ShardFile part = write_shard_file(
      staged.path(), collect(arrays, entry_of), std::nullopt,
      [&](size_t i, const Append& append) { arrays[i].write(append); },
      [](const std::string& /*checksum*/) { return "whole.safetensors"; }, store.record());
  write_index(staged.path(),
              {last.index.step, last.index.run, {part}, store.row_sets(), std::nullopt, last.index.checksum});
  staged.replace();
}

}  // namespace shardwright
