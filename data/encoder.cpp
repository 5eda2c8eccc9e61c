#include "data/encoder.h"

#include <cfloat>
#include <utility>

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr int64_t kPadding = -1;
constexpr int64_t kOutOfRange = -2;

/// A text of the model file, as it would be read from a cell. The result is a part of it.
std::string_view as_read(std::string_view text) {
  std::string unused;
  return as_text({Datum::Kind::Text, trimmed(text)}, '.', unused);
}

double label_of(std::string_view text, const Source& source) {
  if (const auto found = source.labels.find(lower_case(text)); found != source.labels.end()) return found->second;
  Names known;
  for (const auto& [label, value] : source.labels) {
    if (lower_case(as_read(label)) == lower_case(text)) return value;
    known.push_back(label);
  }
  bad_input("", R"({} is not one of the source's "labels"; add it, or correct it: {})", quote(text),
            suggest(text, known));
}

/// As Python's %.
int64_t remainder_of(Whole whole, std::uint64_t modulo) {
  const std::uint64_t rest = whole.magnitude % modulo;
  return static_cast<int64_t>(whole.is_negative && rest > 0 ? modulo - rest : rest);
}

bool is_binary_label(const Model& model, int64_t input) {
  return model.inputs[input].is_label && std::ranges::any_of(model.loss_nodes, [&](const LossNode& loss) {
           return loss.op == "bce_with_logits" && loss.operands.size() > 1 &&
                  loss.operands[1].node == model.inputs[input].node;
         });
}

void check_binary_label(double label) {
  if (label < 0 || label > 1)
    bad_input(
        "",
        R"(the label is {0}, and bce_with_logits takes 0 to 1; give the source "labels", as in {{"{0}": 0, "1": 1}})",
        label);
}

[[noreturn]] void refuse_too_wide(const Whole& whole, DType held, DType declared, bool only_looked_up) {
  Names ways = {"correct it"};
  if (declared == DType::Int32) ways.emplace_back("declare the input int64");
  if (only_looked_up)
    ways.insert(ways.end(), {R"(give its source a "modulo" or a "hash")", "pass --allow-out-of-range"});
  bad_input("", "the value {}{} is out of range for {}, {}; {}", whole.is_negative ? "-" : "", whole.magnitude,
            held == declared ? "the input's type" : "this chip's widest integer", to_string(held), list_words(ways));
}

}  // namespace

Encoder::Encoder(const Dataset& data, const Learned& learned, const Batch& shape, bool allow_out_of_range)
    : data_(data),
      model_(data.model()),
      learned_(learned),
      shape_(shape.with_rows(0)),
      batch_rows_(shape.rows()),
      allow_out_of_range_(allow_out_of_range),
      followers_(model_.inputs.size()) {
  learned.require(model_, shape.inputs());
  for (const int64_t input : shape.inputs()) {
    const Source& source = model_.sources->inputs[input];
    if (source.follows()) followers_[source.other].push_back(input);
    if (source.kind != Kind::Vocabulary || vocabularies_.contains(source.other)) continue;
    const Vocabulary& vocabulary = model_.sources->vocabularies[source.other];
    const Names& values = vocabulary.values ? *vocabulary.values : learned.vocabularies.at(vocabulary.name);
    auto& rows = vocabularies_[source.other];
    rows.reserve(values.size());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      rows.emplace(vocabulary.values ? as_read(values[i]) : values[i], i + 1);
  }
  find_partners();
}

void Encoder::find_partners() {
  const auto is_read = [&](std::optional<int64_t> input) {
    return input && shape_.has(*input) && !model_.sources->inputs[*input].follows();
  };
  for (size_t i = 0; i < model_.graph.size(); ++i) {
    const Node& node = model_.graph[static_cast<NodeId>(i)];
    const std::optional<int64_t> ids = node.op == Op::Lookup ? plain_input(model_, node.inputs[1]) : std::nullopt;
    for (size_t operand = 2; is_read(ids) && operand < node.inputs.size(); ++operand) {
      if (const std::optional<int64_t> other = plain_input(model_, node.inputs[operand]); is_read(other))
        partners_.push_back({*ids, *other, node.scope});
    }
  }
}

Samples Encoder::encode(Chunk& chunk) const {
  Samples samples = room(chunk.rows());
  samples.batch.samples = chunk.rows();
  for (const int64_t line : chunk.lines) samples.origins.push_back({chunk.file, line});
  if (chunk.columns.empty()) return samples;
  Lengths lengths;
  for (const Partners& pair : partners_) lengths[pair.ids] = lengths[pair.other] = {};
  for (const int64_t input : data_.leaders()) encode_input(input, chunk, samples.batch, lengths);

  // A weight that is missing would count as 0, and its id would vanish.
  for (const auto& [ids, other, lookup] : partners_) {
    const Sizes &own = lengths[ids], &theirs = lengths[other];
    for (size_t bag = 0; bag < own.size() && own.size() == theirs.size(); ++bag) {
      if (own[bag] == theirs[bag] || own[bag] < 0 || theirs[bag] < 0) continue;
      bad_input(data_.files()[chunk.file].place(chunk.lines[bag / (own.size() / chunk.rows())], ""),
                "a bag has the length {} in {} and {} in {}, which {} uses together; give them the same lengths",
                own[bag], quote(model_.inputs[ids].name), theirs[bag], quote(model_.inputs[other].name), quote(lookup));
    }
  }
  return samples;
}

template <typename T>
bool Encoder::copy_array(int64_t input, const Chunk& chunk, Batch& batch) const {
  const Source& source = model_.sources->inputs[input];
  if (source.kind != Kind::Plain || source.columns.size() != 1 || source.modulo > 0 || source.has_fallback() ||
      source.changes_numbers() || !source.weight_columns.empty() || !followers_[input].empty())
    return false;
  const Column& column = data_.column(chunk, source.columns[0]);
  const int64_t width = batch.width(input);
  const auto copy = [&](const auto& values) {
    if (!column.is_array || column.is_ragged || std::ssize(values) != chunk.rows() * width) return false;
    for (int64_t row = 0; row < chunk.rows(); ++row)
      std::transform(&values[row * width], &values[row * width] + width, batch.row<T>(input, row),
                     [](auto value) { return static_cast<T>(value); });
    return true;
  };
  if constexpr (std::is_floating_point_v<T>) {
    return copy(column.reals);
  } else {
    const auto fits = [](std::uint64_t bits) { return std::in_range<T>(static_cast<int64_t>(bits)); };
    return column.kind == Datum::Kind::Signed && std::ranges::all_of(column.integers, fits) && copy(column.integers);
  }
}

void Encoder::encode_input(int64_t input, Chunk& chunk, Batch& batch, Lengths& lengths) const {
  Entries entries(data_, input, chunk);
  if (!batch.has(input)) {
    entries.for_each([&](int64_t row, int64_t bag, std::span<const Entry> all) {
      follow(input, row, bag * entries.length(), all, batch);
    });
  } else if (batch.dtype(input) == DType::Float32) {
    if (!copy_array<float>(input, chunk, batch)) encode_floats(input, entries, batch, lengths);
  } else if (batch.dtype(input) == DType::Int32) {
    if (!copy_array<std::int32_t>(input, chunk, batch))
      encode_integers<std::int32_t>(input, entries, chunk, batch, lengths);
  } else if (!copy_array<int64_t>(input, chunk, batch)) {
    encode_integers<int64_t>(input, entries, chunk, batch, lengths);
  }
}

template <typename T, typename Convert>
void Encoder::fill(int64_t input, Entries& entries, Batch& batch, Lengths& lengths, Convert convert) const {
  constexpr T kEmpty = std::is_floating_point_v<T> ? 0 : kPadding;
  const int64_t length = entries.length();
  Sizes* own_lengths = lengths.contains(input) ? &lengths[input] : nullptr;
  entries.for_each([&](int64_t row, int64_t bag, std::span<const Entry> all) {
    T* out = batch.row<T>(input, row) + bag * length;
    for (int64_t i = 0; i < std::ssize(all); ++i)
      out[i] = all[i].value.is_missing() ? kEmpty : static_cast<T>(convert(all[i], bag * length + i));
    std::fill(out + all.size(), out + length, kEmpty);
    if (!followers_[input].empty()) follow(input, row, bag * length, all, batch);
    // A padded array suits bags of any length.
    if (own_lengths != nullptr) own_lengths->push_back(entries.is_padded() ? -1 : std::ssize(all));
  });
}

template <typename T>
void Encoder::encode_integers(int64_t input, Entries& entries, Chunk& chunk, Batch& batch, Lengths& lengths) const {
  const Source& source = model_.sources->inputs[input];
  const auto each = [&](auto convert) {
    fill<T>(input, entries, batch, lengths, [&](const Entry& entry, int64_t /*place*/) { return convert(entry); });
  };
  const auto modulo = static_cast<std::uint64_t>(source.modulo);
  if (source.kind == Kind::Hash)
    return each([&](const Entry& entry) { return hash_text(entries.text(entry)) % modulo; });
  if (source.kind == Kind::Labels)
    return each([&](const Entry& entry) { return label_of(entries.text(entry), source); });
  if (source.kind == Kind::Buckets) {
    const auto* learned = source.quantiles > 0 ? &learned_.inputs.at(model_.inputs[input].name).boundaries : nullptr;
    return each([&](const Entry& entry) {
      const int64_t column = source.per_column ? entry.column : 0;
      return column * source.buckets() +
             bucket_of(entries.number(entry), learned != nullptr ? (*learned)[column] : source.boundaries);
    });
  }
  if (source.kind == Kind::Vocabulary) {
    const auto& rows = vocabularies_.at(source.other);
    int64_t unknown = 0;
    each([&](const Entry& entry) {
      const auto found = rows.find(entries.text(entry));
      unknown += found == rows.end() ? 1 : 0;
      return found == rows.end() ? 0 : found->second;
    });
    return chunk.tally.add(Note::Unknown, model_.inputs[input].name, unknown);
  }

  const bool only_looked_up = data_.use(input).limit && !data_.use(input).enters_arithmetic;
  const bool is_label = is_binary_label(model_, input) && !entries.from_arrays();
  each([&](const Entry& entry) {
    const Whole whole = entries.whole(entry);
    if (modulo > 0) return remainder_of(whole, modulo);
    if (whole.magnitude - (whole.is_negative ? 1 : 0) > static_cast<std::uint64_t>(std::numeric_limits<T>::max())) {
      if (allow_out_of_range_ && only_looked_up) return kOutOfRange;
      refuse_too_wide(whole, batch.dtype(input), model_.graph[model_.inputs[input].node].type.dtype, only_looked_up);
    }
    const auto value = static_cast<int64_t>(whole.is_negative ? -whole.magnitude : whole.magnitude);
    if (is_label) check_binary_label(static_cast<double>(value));
    return value;
  });
}

void Encoder::encode_floats(int64_t input, Entries& entries, Batch& batch, Lengths& lengths) const {
  const Source& source = model_.sources->inputs[input];
  const std::vector<Moments> moments = source.learns_numbers()
                                           ? learned_.inputs.at(model_.inputs[input].name).moments
                                           : std::vector(batch.width(input), source.moments.value_or(Moments{}));
  const bool is_checked = !entries.from_arrays(), is_label = is_binary_label(model_, input);
  fill<float>(input, entries, batch, lengths, [&](const Entry& entry, int64_t place) {
    double x = source.kind == Kind::Labels ? label_of(entries.text(entry), source) : entries.number(entry);
    if (source.standardizes) x = (x - moments[place].mean) / moments[place].stddev;
    if (is_checked && is_label) check_binary_label(x);
    if (is_checked && std::abs(x) > FLT_MAX)
      bad_input("", R"({} is too large for float32; correct it, or give the source a "clamp" or a "log")", x);
    return x;
  });
}

void Encoder::follow(int64_t input, int64_t row, int64_t first, std::span<const Entry> entries, Batch& batch) const {
  const TensorType& type = model_.graph[model_.inputs[input].node].type;
  const int64_t bag_length = type.rank() > 1 ? type.dims.back().size : 1;
  // The batch starts as zeros, which is what padding gets.
  for (const int64_t follower : followers_[input]) {
    const Kind kind = model_.sources->inputs[follower].kind;
    for (int64_t i = 0; i < std::ssize(entries); ++i) {
      if (entries[i].value.is_missing()) continue;
      if (kind == Kind::LengthOf) {
        batch.set(follower, row, (first + i) / bag_length, batch.get(follower, row, (first + i) / bag_length) + 1);
      } else {
        batch.set(follower, row, first + i, kind == Kind::WeightsOf ? entries[i].weight : entries[i].cell);
      }
    }
  }
}

}  // namespace shardwright
