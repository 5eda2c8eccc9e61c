// Which arrays a file has, and which of them a model wants.
#include "data/formats/arrays/npz.h"
#include "data/formats/formats.h"

namespace shardwright {
namespace {

using ArrayShapes = std::vector<std::pair<std::string, Sizes>>;

void add_npz_shapes(const Path& path, const std::function<bool(const std::string&)>& is_read, ArrayShapes& shapes) {
  for (const auto& [name, member] : npz_members(path)) {
    if (!is_read(name)) continue;
    const std::string place = path.string() + ": " + quote(name);
    const std::string start = ZipStream(member, place).read(std::min(member.size, kNpyHeaderBytes));
    if (has_plain_numbers(start)) shapes.emplace_back(name, read_npy_header(start, member.size, place).array.shape);
  }
}

ArrayShapes array_shapes(const DataFile& file) {
  ArrayShapes shapes;
  if (file.format == FileFormat::Safetensors) {
    const SafetensorsFile arrays(file.path);
    for (const std::string& name : arrays.names()) shapes.emplace_back(name, arrays.find(name)->shape);
  }
  if (file.format == FileFormat::Npz)
    add_npz_shapes(file.path, [](const std::string& /*name*/) { return true; }, shapes);
  for (const auto& array : file.arrays) {
    const MappedFile mapped(array.second);
    if (mapped.bytes().starts_with("PK")) {
      add_npz_shapes(array.second, [&](const std::string& name) { return name == array.first; }, shapes);
    } else {
      shapes.emplace_back(array.first, read_npy(mapped.bytes(), array.second.string()).array.shape);
    }
  }
  return shapes;
}

}  // namespace

Names array_columns(const DataFile& file) {
  ArrayShapes shapes = array_shapes(file);
  const Names all = keys_of(shapes);
  const auto bag_of = [&](const std::string& name) {
    const std::string stem = name.substr(0, name.rfind('.'));
    const bool is_part = name == stem + ".values" || name == stem + ".lengths";
    return is_part && contains(all, stem + ".values") && contains(all, stem + ".lengths") ? stem : name;
  };
  std::erase_if(shapes, [&](const auto& array) {
    return array.second.empty() || (array.first.ends_with(".values") && bag_of(array.first) != array.first);
  });
  // Arrays of another length than most, such as the sizes of Criteo's tables, hold no samples.
  std::map<int64_t, int64_t> lengths;
  for (const auto& array : shapes) ++lengths[array.second[0]];
  const auto usual =
      std::ranges::max_element(lengths, {}, [](const auto& one) { return std::pair(one.second, one.first); });
  std::erase_if(shapes, [&](const auto& array) { return array.second[0] != usual->first; });
  return collect(keys_of(shapes), bag_of);
}

Names npz_arrays(const Path& path) { return keys_of(npz_members(path)); }

Names wanted_arrays(const Wanted& wanted) {
  Names arrays;
  for (const Names* list : {&wanted.columns, &wanted.kept}) {
    for (const std::string& column : *list) {
      arrays.push_back(column);
      for (const char* part : {"", ".values", ".lengths"}) arrays.push_back(array_and_position(column).first + part);
    }
  }
  sort_distinct(arrays);
  return arrays;
}

}  // namespace shardwright
