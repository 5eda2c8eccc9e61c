#include "runtime/dataset.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <exception>
#include <limits>

namespace shardwright {
namespace {

constexpr int64_t kElementsOfATask = 1 << 18;
constexpr int64_t kOutOfRange = -2;

/// The array's number of samples. Each must have the shape `wanted`, except that [n] and [n, 1] are the same.
int64_t count_samples(const StoredArray& array, const Sizes& wanted) {
  const auto squeezed = [](const Sizes& shape) { return shape == Sizes{1} ? Sizes{} : shape; };
  if (array.shape.empty() || squeezed(Sizes(array.shape.begin() + 1, array.shape.end())) != squeezed(wanted)) {
    bad_input(array.place, "it has the shape {}, and the model needs [samples{}{}; reshape it, or pad bags with -1",
              format_shape(array.shape), wanted.empty() ? "" : ", ", format_shape(wanted).substr(1));
  }
  return array.shape[0];
}

void check_type(const StoredArray& array, DType dtype) {
  if (array.is_integer() || (array.is_float() && dtype == DType::Float32)) return;
  bad_input(array.place, "its type is {}, and the model needs {}; save it as {}", array.dtype, to_string(dtype),
            dtype == DType::Float32 ? "floats" : "integers");
}

Sizes find_bag_starts(const StoredArray& values, const StoredArray& lengths, int64_t longest) {
  check_type(lengths, DType::Int64);
  Sizes starts = {0};
  for (int64_t bag = 0; bag < product(lengths.shape); ++bag) {
    const int64_t length = lengths.integer(bag).value_or(kInt64Max);
    if (length < 0 || length > longest) {
      bad_input(lengths.place,
                "bag {} has the length {}, and the input holds from 0 to {}; shorten the bag, or make the input longer",
                bag, length, longest);
    }
    starts.push_back(starts.back() + length);
  }
  if (values.shape != Sizes{starts.back()}) {
    bad_input(values.place,
              "it has the shape {}, and the lengths add up to {}; save one flat array of that many values",
              format_shape(values.shape), starts.back());
  }
  return starts;
}

}  // namespace

Dataset::Dataset(const Model& model, const Sizes& inputs, const std::vector<Path>& files, bool allow_out_of_range)
    : model_(model), uses_(find_input_uses(model)), allow_out_of_range_(allow_out_of_range) {
  if (inputs.empty())
    bad_input("--data", "the model reads none of its inputs, so there are no samples; check its loss and outputs");
  for (const Path& path : files) {
    File file{SafetensorsFile(path), size_, -1, std::vector<Source>(model.inputs.size())};
    for (const int64_t input : inputs) file.sources[input] = open_source(file, input);
    check_bags_agree(file);
    size_ += file.samples;
    if (file.samples > 0) files_.push_back(std::move(file));
  }
}

Dataset::Source Dataset::open_source(File& file, int64_t input) const {
  const std::string& name = model_.inputs[input].name;
  const TensorType& type = model_.graph[model_.inputs[input].node].type;
  Sizes shape = type.shape();
  shape.erase(shape.begin());
  const StoredArray* whole = file.file.find(name);
  const StoredArray* values = file.file.find(name + ".values");
  const StoredArray* lengths = file.file.find(name + ".lengths");
  if (whole != nullptr && values != nullptr && lengths != nullptr) {
    bad_input(file.file.place(), "it has both {} and {}; keep one form", quote(name), quote(name + ".values"));
  }
  if (whole == nullptr && (values == nullptr || lengths == nullptr)) {
    const std::string missing =
        values == nullptr && lengths == nullptr ? name : name + (values == nullptr ? ".values" : ".lengths");
    Names present;
    for (const std::string& other : file.file.names()) present.push_back(present.size() < 12 ? quote(other) : "more");
    present.resize(std::min<size_t>(present.size(), 13));
    bad_input(file.file.place(), "the array {} is missing; add it, or rename one: the file has {}", quote(missing),
              present.empty() ? "none" : list_words(present, "and"));
  }

  Source source{whole != nullptr ? *whole : *values, {}};
  check_type(source.values, type.dtype);
  const int64_t longest = shape.empty() ? 1 : shape.back();
  if (whole == nullptr && !shape.empty()) shape.pop_back();
  const StoredArray& by_sample = whole != nullptr ? *whole : *lengths;
  const int64_t samples = count_samples(by_sample, shape);
  if (whole == nullptr) source.bag_starts = find_bag_starts(*values, *lengths, longest);
  if (file.samples >= 0 && samples != file.samples) {
    bad_input(by_sample.place, "it has {}, and the arrays before it have {}; give all the same number",
              counted(samples, "sample"), format_count(file.samples));
  }
  file.samples = samples;
  return source;
}

/// A weight that is missing would count as 0, and its id would vanish.
void Dataset::check_bags_agree(const File& file) const {
  for (size_t i = 0; i < model_.graph.size(); ++i) {
    const Node& node = model_.graph[static_cast<NodeId>(i)];
    const std::optional<int64_t> ids = node.op == Op::Lookup ? plain_input(model_, node.inputs[1]) : std::nullopt;
    for (size_t operand = 2; ids && operand < node.inputs.size(); ++operand) {
      const std::optional<int64_t> other = plain_input(model_, node.inputs[operand]);
      if (!other) continue;
      const Sizes& own = file.sources[*ids].bag_starts;
      const Sizes& theirs = file.sources[*other].bag_starts;
      if (own.size() != theirs.size() || own == theirs) continue;
      const auto [own_end, their_end] = std::mismatch(own.begin(), own.end(), theirs.begin());
      bad_input(file.file.place(),
                "bag {} has the length {} in {} and {} in {}, which {} uses together; give them the same lengths",
                own_end - own.begin() - 1, own_end[0] - own_end[-1], quote(model_.inputs[*ids].name),
                their_end[0] - their_end[-1], quote(model_.inputs[*other].name), quote(node.scope));
    }
  }
}

const Dataset::File& Dataset::file_of(int64_t sample) const {
  return *std::partition_point(files_.begin(), files_.end(),
                               [&](const File& file) { return file.first_sample + file.samples <= sample; });
}

std::string Dataset::place(int64_t input, int64_t sample) const {
  const File& file = file_of(sample);
  return fmt::format("{}: sample {}", file.sources[input].values.place, sample - file.first_sample);
}

void Dataset::copy(const File& file, int64_t input, int64_t sample, int64_t row, Batch& batch) const {
  const Source& source = file.sources[input];
  const DType dtype = batch.dtype(input);
  const int64_t width = batch.width(input);
  const int64_t bags = source.bag_starts.empty() ? 1 : (std::ssize(source.bag_starts) - 1) / file.samples;
  const int64_t length = width / bags;
  const bool only_looked_up = uses_[input].limit && !uses_[input].enters_arithmetic;

  const auto copy_integers = [&]<typename T>(T* out, int64_t start, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const std::optional<int64_t> value = source.values.integer(start + i);
      const bool fits = value && *value >= std::numeric_limits<T>::min() && *value <= std::numeric_limits<T>::max();
      if (!fits && !(allow_out_of_range_ && only_looked_up)) {
        bad_input(place(input, sample), "the value {} is out of range for the input's type, {}; correct it{}",
                  static_cast<bool>(value) ? std::to_string(*value) : "above 2^63", to_string(dtype),
                  only_looked_up ? ", declare the input int64, or pass --allow-out-of-range"
                                 : ", or declare the input int64");
      }
      out[i] = static_cast<T>(fits ? *value : kOutOfRange);
    }
    std::fill(out + count, out + length, -1);
  };
  for (int64_t bag = 0; bag < bags; ++bag) {
    const int64_t index = (sample - file.first_sample) * bags + bag;
    const int64_t start = source.bag_starts.empty() ? index * length : source.bag_starts[index];
    const int64_t count = source.bag_starts.empty() ? length : source.bag_starts[index + 1] - start;
    if (dtype == DType::Float32) {
      float* out = batch.row<float>(input, row) + bag * length;
      source.values.read_floats(start, count, out);
      std::fill(out + count, out + length, 0);
    } else if (dtype == DType::Int32) {
      copy_integers(batch.row<std::int32_t>(input, row) + bag * length, start, count);
    } else {
      copy_integers(batch.row<int64_t>(input, row) + bag * length, start, count);
    }
  }
}

void Dataset::read(int64_t first, Batch& batch) const {
  batch.samples = std::min(model_.batch, size_ - first);
  int64_t width = 0;
  for (const int64_t input : batch.inputs()) width += batch.width(input);
  const int64_t rows_of_a_task = ceil_div(kElementsOfATask, width);
  // Of several bad values, the first is reported, whichever thread finds one first.
  std::vector<std::exception_ptr> faults(ceil_div(batch.samples, rows_of_a_task));
  tbb::parallel_for(int64_t{0}, std::ssize(faults), [&](int64_t task) {
    try {
      for (int64_t row = task * rows_of_a_task; row < std::min(batch.samples, (task + 1) * rows_of_a_task); ++row) {
        const File& file = file_of(first + row);
        for (const int64_t input : batch.inputs()) copy(file, input, first + row, row, batch);
      }
    } catch (const Error&) {
      faults[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& fault : faults) {
    if (fault) std::rethrow_exception(fault);
  }
}

}  // namespace shardwright
