#include "checkpoint/merge.h"

#include <random>
#include <set>

#include "checkpoint/whole.h"
#include "shardwright/checkpoint.h"
#include "support/json.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestName = 1024;

Path without_slash(const Path& name) {
  Path plain = name.has_filename() ? name : name.parent_path();
  if (plain.filename().empty() || plain.filename() == "." || plain.filename() == "..")
    bad_input(name.string(), "that is no name for a checkpoint; give one, such as out/pretrained");
  return plain;
}

/// Appends share it, and a merge has it alone.
Path lock_file(const Path& name) { return name.parent_path() / ("." + name.filename().string() + ".lock"); }

void check_entry(const ShardEntry& entry) {
  at_place("the tensor " + quote(entry.tensor), [&] {
    if (entry.tensor.empty() || entry.tensor.size() > kLongestName || entry.tensor == "__metadata__" ||
        *parse_json(one_line(entry.tensor), "") != entry.tensor)
      bad_input("", R"(a name is 1 to {} bytes of UTF-8, and is not "__metadata__"; choose another)", kLongestName);
    if (stored_width(entry.dtype) == 0)
      bad_input("", "its type is {}; give one such as F32, BF16 or I64", quote(entry.dtype));
    check_box(entry.slice, entry.shape);
  });
}

void append_entries(const Path& given, const std::vector<ShardEntry>& entries, std::optional<int64_t> step,
                    const std::function<void(size_t, const Append&)>& fill, const std::string& record = kEmptyRecord) {
  const Path name = without_slash(given);
  if (step && (*step < 0 || *step > kInt32Max)) bad_input("--step", "it is {}; give 0 to {}", *step, kInt32Max);
  if (entries.empty()) bad_input(name.string(), "there is nothing to append; give at least one tensor");
  std::set<std::string> keys;
  std::map<std::string, Sizes> shapes;
  for (const ShardEntry& entry : entries) {
    if (!keys.insert(entry.key()).second)
      bad_input("the tensor " + quote(entry.tensor), "{} is given twice; give it once", to_string(entry.slice));
    if (const Sizes& shape = shapes.emplace(entry.tensor, entry.shape).first->second; shape != entry.shape)
      bad_input("the tensor " + quote(entry.tensor),
                "it has the shapes {} and {}; give all its slices the whole tensor's", format_shape(shape),
                format_shape(entry.shape));
  }
  const FileLock lock(lock_file(name), FileLock::Kind::Shared);
  make_folder(waiting_folder(name));
  // The same tensor twice is an error that a merge must see, so equal files get different names.
  std::random_device random;
  write_shard_file(
      waiting_folder(name), entries, step, fill,
      [&](const std::string& checksum) {
        return fmt::format("{}-{:08x}{:08x}.safetensors", checksum, random(), random());
      },
      record);
}

int64_t agreed_step(const std::vector<ShardFile>& parts, const Path& folder) {
  const ShardFile* first = nullptr;
  for (const ShardFile& part : parts) {
    if (first == nullptr && part.step) first = &part;
    if (part.step && part.step != first->step)
      bad_input(folder.string(), "{} is of step {}, and {} of step {}; remove the stale one", first->file, *first->step,
                part.file, *part.step);
  }
  return first == nullptr ? 0 : *first->step;
}

bool is_inside(const Path& path, const Path& folder) {
  std::error_code ignored;
  const Path inner = fs::weakly_canonical(fs::absolute(path), ignored),
             outer = fs::weakly_canonical(fs::absolute(folder), ignored);
  return inner != outer && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

void check_replaceable(const Path& name) {
  std::error_code ignored;
  if (!fs::exists(name, ignored)) return;
  const auto belongs = [](const Path& file) { return file.filename() == kIndexName || is_safetensors_name(file); };
  if (!fs::is_directory(name, ignored) ||
      !(fs::is_empty(name, ignored) ||
        (fs::exists(name / kIndexName, ignored) && std::ranges::all_of(fs::directory_iterator(name), belongs))))
    bad_input(name.string(), "it exists, and is not just a checkpoint, so a merge would lose it; move it away");
}

/// The parts are linked, and not moved, so they stay as they are whatever happens.
void write_folder(const Path& name, Index index) {
  const Path waiting = waiting_folder(name);
  const StagedFolder staged(name, waiting);
  for (ShardFile& part : index.parts) {
    const Path from = waiting / std::exchange(part.file, part.checksum + ".safetensors");
    std::error_code error;
    fs::create_hard_link(from, staged.path() / part.file, error);
    if (error)
      fail(ErrorKind::WriteFailed, name.string(),
           "cannot link {} into it: {}; make room, or merge to a .safetensors name", from.string(), error.message());
  }
  write_index(staged.path(), index);
  staged.replace();
}

}  // namespace

Path waiting_folder(const Path& name) { return without_slash(name) += ".parts"; }

std::vector<ShardFile> waiting_parts(const Path& name) {
  std::set<Path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(waiting_folder(name), ignored)) {
    if (is_safetensors_name(entry)) files.insert(entry);
  }
  std::vector<ShardFile> parts;
  for (const Path& file : files) {
    const std::string checksum = checksum_of_file(file);
    if (!file.filename().string().starts_with(checksum) || fs::is_symlink(file, ignored))
      bad_input(file.string(),
                "it is damaged, or was not appended: its name is not its checksum; remove it, and append it again");
    parts.emplace_back(read_shard_file(SafetensorsFile(file), file.filename().string())).checksum = checksum;
  }
  return parts;
}

void append_checkpoint(const Path& name, const std::vector<TensorSlice>& tensors, std::optional<int64_t> step) {
  std::vector<ShardEntry> entries;
  for (const TensorSlice& tensor : tensors) {
    Box box = tensor.slice.empty() ? whole_box(tensor.shape) : Box{};
    for (const SliceRange& range : tensor.slice) box.push_back({range.start, range.stop, range.step});
    check_entry(entries.emplace_back(ShardEntry{tensor.name, tensor.dtype, tensor.shape, box}));
    if (const int64_t bytes = product(sizes_of(box)) * stored_width(tensor.dtype); bytes != std::ssize(tensor.data))
      bad_input("the tensor " + quote(tensor.name), "its slice {} has {} bytes, and {} are given; make the two agree",
                to_string(box), bytes, tensor.data.size());
  }
  append_entries(name, entries, step, [&](size_t i, const Append& append) {
    append({reinterpret_cast<const char*>(tensors[i].data.data()), tensors[i].data.size()});
  });
}

int64_t append_checkpoint_file(const Path& name, const Path& file, const AppendOptions& options) {
  const bool is_npy = lower_case(file.extension().string()) == ".npy";
  Store store = is_npy ? Store() : Store(file);
  if (is_npy) store.add_npy(options.tensor.value_or(file.stem().string()), file);
  if (options.tensor && !store.tensors.contains(*options.tensor))
    bad_input(file.string(), "it has no array {}; {}", quote(*options.tensor), suggest(*options.tensor, store.names()));
  for (const std::string& own : options.tensor ? Names{*options.tensor} : store.names()) {
    if (stays_sparse(store, own))
      bad_input(
          store.tensors.at(own).place,
          "most of its rows were never touched and are not stored, so it has no slices; give it to --init as it is");
  }
  const Names names = options.tensor ? Names{*options.tensor} : store.names();
  if (options.shape.empty() == options.slice.has_value() || (options.slice && names.size() != 1))
    bad_input("--slice",
              "a slice is of one tensor, whose whole shape is needed too; give --slice, --shape and --tensor together");

  std::vector<ShardEntry> entries;
  for (const std::string& own : names) {
    const StoredTensor& tensor = store.tensors.at(own);
    const Sizes& shape = options.slice ? options.shape : tensor.shape;
    const Box box = at_place("the tensor " + quote(own), [&] { return parse_box(options.slice.value_or(""), shape); });
    check_entry(entries.emplace_back(ShardEntry{own, tensor.like.dtype, shape, box}));
    if (sizes_of(box) != tensor.shape) {
      bad_input("the tensor " + quote(own),
                "its slice {} has the shape {}, and the array in {} has {}; make the two agree", to_string(box),
                format_shape(sizes_of(box)), file.string(), format_shape(tensor.shape));
    }
  }
  append_entries(
      name, entries, options.step || store.step() == 0 ? options.step : store.step(),
      [&](size_t i, const Append& append) { store.tensors.at(names[i]).read(append); }, store.record());
  return std::ssize(names);
}

void merge_checkpoint(const Path& given, const std::optional<Path>& also_as) {
  const Path name = without_slash(given), waiting = waiting_folder(name);
  if (also_as && !is_safetensors_name(*also_as))
    bad_input(also_as->string(), "it gets one file of whole tensors; end the name in .safetensors");
  std::error_code ignored;
  for (const Path& own : {name, waiting}) {
    if (also_as && is_inside(*also_as, own))
      bad_input(also_as->string(), "a merge replaces that folder, so it would be lost; choose another place");
  }
  std::optional<FileLock> lock;
  if (fs::exists(lock_file(name), ignored) || fs::exists(waiting, ignored))
    lock.emplace(lock_file(name), FileLock::Kind::Exclusive);
  Index index{.parts = lock ? waiting_parts(name) : std::vector<ShardFile>{}};
  if (index.parts.empty()) {
    if (!fs::exists(name, ignored))
      fail(ErrorKind::NotFound, name.string(),
           "it was not found: nothing was appended to that name; check it, or append first");
    const Store merged(name);
    if (lock && !fs::exists(waiting, ignored)) discard_folder(waiting);  // What a crash may have left of it.
    if (also_as) write_whole_file(merged, *also_as, merged.names());
    if (!also_as && merged.chain().size() > 1) make_chain_whole(merged);
    return;
  }

  check_complete(index.parts, waiting.string());
  index.step = agreed_step(index.parts, waiting);
  if (!is_safetensors_name(name)) check_replaceable(name);
  const Store store(waiting, index);
  if (also_as) write_whole_file(store, *also_as, store.names());
  if (is_safetensors_name(name)) {
    write_whole_file(store, name, store.names(), waiting);
  } else {
    write_folder(name, std::move(index));
  }
  // They go at once: some of them alone would be merged over the whole.
  discard_folder(waiting);
}

}  // namespace shardwright
