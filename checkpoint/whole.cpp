#include "checkpoint/whole.h"

#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostUntouchedBytes = int64_t{4} << 30;

struct WholeArray {
  std::string name;
  std::string dtype;
  Sizes shape;
  std::function<void(const Append&)> write;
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
      touched[member.name] = {member.name, member.dtype, member.shape_with(count),
                              std::bind_front(&StoredTensor::read_layered, &store.tensors.at(member.name))};
    }
  }
  for (const std::string& name : names) {
    const StoredTensor& tensor = store.tensors.at(name);
    arrays.push_back(touched.contains(name) ? touched.at(name)
                                            : WholeArray{name, tensor.like.dtype, tensor.shape,
                                                         std::bind_front(&StoredTensor::read, &tensor)});
  }
  return arrays;
}

}  // namespace

bool stays_sparse(const Store& store, const std::string& name) {
  const StoredTensor& tensor = store.tensors.at(name);
  return tensor.initial && product({tensor.shape[0] - std::ssize(tensor.places->order()), tensor.row_elements(), 4}) >
                               kMostUntouchedBytes;
}

void write_whole_file(const Store& store, const Path& path, const Names& names, const std::optional<Path>& within,
                      const std::optional<Attachments>& attachments) {
  const Attachments own = attachments ? *attachments : Attachments{"", store.record()};
  std::vector<RowSet> sparse = store.row_sets();
  for (RowSet& set : sparse) {
    std::erase_if(set.members, [&](const RowSet::Member& member) {
      return !contains(names, member.name) || !store.tensors.at(member.name).initial;
    });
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
  const auto entry_of = [](const WholeArray& array) {
    return SafetensorsWriter::Entry(array.name, array.dtype, array.shape);
  };
  StagedFile file(within ? *within / path.filename() : path);
  write_arrays(file, collect(arrays, entry_of), metadata,
               [&](size_t i, const Append& append) { arrays[i].write(append); });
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
