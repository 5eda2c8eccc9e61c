#include "checkpoint/store.h"

#include <cstring>
#include <ranges>
#include <set>

#include "arrays/npy.h"
#include "checkpoint/run_folder.h"
#include "support/interrupt.h"
#include "support/json.h"

namespace shardwright {

int64_t StoredSlice::stored_at(int64_t element) const {
  std::array<int64_t, kMostAxes> index{};
  for (size_t axis = box.size(); axis-- > 0; element /= box[axis].size()) index[axis] = element % box[axis].size();
  int64_t offset = 0;
  for (const int64_t axis : axes) offset = offset * box[axis].size() + index[axis];
  return offset;
}

void StoredSlice::read_floats(int64_t element, int64_t count, float* to) const {
  if (axes.empty()) return array.read_floats(element, count, to);
  for (int64_t i = 0; i < count; ++i) array.read_floats(stored_at(element + i), 1, to + i);
}

int64_t StoredSlice::start_of(const Box& window) const {
  return box.empty() ? 0 : (window[0].start - box[0].start) / box[0].step * (product(array.shape) / box[0].size());
}

void StoredSlice::release(const Box& part) const {
  if (box.empty() || !axes.empty()) return;
  const int64_t rows = ceil_div(part[0].stop - part[0].start, box[0].step);
  release_pages({array.data + start_of(part) * array.width,
                 static_cast<size_t>(rows * (product(array.shape) / box[0].size()) * array.width)});
}

void StoredTensor::read(const Append& append) const {
  const int64_t width = sample().width;
  if (width == 0) bad_input(place, "its type, {}, is not known; save it as F32", sample().dtype);
  std::string bytes;
  for (const Box& window : windows_of(whole_box(shape), kWindowBytes / width)) {
    allow_interrupt();
    bytes.resize(product(sizes_of(window)) * width);
    for (const StoredSlice& slice : slices) {
      for_each_run(slice.box, window, [&](int64_t from, int64_t to, int64_t count) {
        if (slice.axes.empty()) std::memcpy(&bytes[to * width], slice.array.data + from * width, count * width);
        for (int64_t i = 0; i < count && !slice.axes.empty(); ++i)
          std::memcpy(&bytes[(to + i) * width], slice.array.data + slice.stored_at(from + i) * width, width);
      });
      if (const std::optional<Box> part = intersect(slice.box, window)) slice.release(*part);
    }
    append(bytes);
  }
}

Store::Store(const Path& path) : place(path.string()) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    const std::optional<Path> folder =
        std::filesystem::exists(path / kIndexName, ignored) ? path : newest_checkpoint(path);
    if (!folder)
      fail(ErrorKind::NotFound, place,
           "it has no {}, and no checkpoint that train --save wrote; check the path, or if it is a damaged checkpoint, "
           "remove its folder to go back to an earlier one",
           kIndexName);
    add_parts(*folder, read_index(*folder));
    return;
  }
  const SafetensorsFile& file = files_.emplace_back(path);
  check_format(file);
  for (const std::string& name : file.names()) {
    const StoredArray& array = *file.find(name);
    tensors[name] = {array.place, array.shape, {{array, whole_box(array.shape)}}};
  }
}

void Store::add_parts(const Path& folder, const Index& index) {
  place = folder.string();
  step_ = index.step;
  run_ = index.run;
  for (const ShardFile& part : index.parts) {
    const SafetensorsFile& file = files_.emplace_back(folder / part.file);
    check_format(file);
    for (const ShardEntry& entry : part.entries) {
      const StoredArray* array = file.find(entry.key());
      if (array == nullptr || array->shape != sizes_of(entry.slice) || array->dtype != entry.dtype)
        bad_input(file.place(), "it has no {} array {} of the shape {}; copy the checkpoint again", entry.dtype,
                  quote(entry.key()), format_shape(sizes_of(entry.slice)));
      tensors.try_emplace(entry.tensor, StoredTensor{place + ": " + quote(entry.tensor), entry.shape})
          .first->second.slices.push_back({*array, entry.slice});
    }
  }
}

void Store::add_npy(const std::string& name, const Path& path) {
  const auto [array, is_column_major] = read_npy(mapped_.emplace_back(path).bytes(), path.string());
  Sizes axes = is_column_major ? first_integers(std::ssize(array.shape)) : Sizes{};
  std::ranges::reverse(axes);
  tensors[name] = {array.place, array.shape, {{array, whole_box(array.shape), axes}}};
  place += (place.empty() ? "" : " and ") + path.string();
}

int64_t Store::step() const { return step_ ? *step_ : (files_.empty() ? 0 : read_step(files_[0]).value_or(0)); }

std::string Store::record() const {
  std::set<std::string> records;
  bool is_older = false;
  for (const SafetensorsFile& file : files_) {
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

void Store::write_whole(const Path& path, const Names& names, const std::optional<Path>& within,
                        const std::optional<Attachments>& attachments) const {
  const Attachments own = attachments ? *attachments : Attachments{"", record()};
  std::vector<SafetensorsWriter::Entry> entries;
  for (const std::string& name : names)
    entries.emplace_back(name, tensors.at(name).sample().dtype, tensors.at(name).shape);
  if (!own.transforms.empty()) entries.emplace_back(kTransforms, "U8", Sizes{std::ssize(own.transforms)});
  StagedFile file(within ? *within / path.filename() : path);
  write_arrays(file, entries, {{"step", std::to_string(step())}, {kRecord, own.record}},
               [&](size_t i, const Append& append) {
                 i < names.size() ? tensors.at(names[i]).read(append) : append(own.transforms);
               });
  within ? file.commit_as(path) : file.commit();
}

bool is_safetensors_name(const Path& path) { return lower_case(path.extension().string()) == ".safetensors"; }

}  // namespace shardwright
