#include "data/transforms/encoder.h"

#include <cfloat>
#include <set>
#include <utility>

#include "data/transforms/plain_numbers.h"

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr int64_t kPadding = -1;
constexpr int64_t kOutOfRange = -2;

/// Labels mean numbers, and not rows, so they match in either spelling.
double label_of(Entries& entries, const Entry& entry, const Source& source) {
  for (const Spelling spelling : {Spelling::AsStored, Spelling::ByValue}) {
    const std::string text = lower_case(entries.text(entry, spelling));
    if (const auto found = source.labels.find(text); found != source.labels.end()) return found->second;
    for (const auto& [label, value] : source.labels) {
      if (lower_case(as_read(label, '.', spelling)) == text) return value;
    }
  }
  // libsvm files write the label 1 both with and without a plus.
  const auto without_plus = [](std::string_view label) {
    return as_read(label.substr(label.starts_with('+') && parse_number(label, '.') ? 1 : 0), '.', Spelling::ByValue);
  };
  const std::string plain = without_plus(entries.text(entry, Spelling::ByValue));
  for (const auto& [label, value] : source.labels) {
    if (without_plus(label) == plain) return value;
  }
  const std::string_view text = entries.text(entry, Spelling::AsStored);
  bad_input("", R"({} is not one of the source's "labels"; add it, or correct it: {})", quote(text),
            suggest(text, keys_of(source.labels)));
}

/// As Python's %.
int64_t remainder_of(Whole whole, std::uint64_t modulo) {
  const std::uint64_t rest = whole.magnitude % modulo;
  return static_cast<int64_t>(whole.is_negative && rest > 0 ? modulo - rest : rest);
}

[[noreturn]] void refuse_too_wide(const Whole& whole, DType held, DType declared, bool only_looked_up, bool has_keys) {
  Names ways = {"correct it"};
  if (declared == DType::Int32) ways.emplace_back("declare the input int64");
  if (has_keys) ways.emplace_back(R"(give its source "key": true)");
  if (only_looked_up)
    ways.insert(ways.end(), {R"(give its source a "modulo" or a "hash")", "pass --allow-out-of-range"});
  bad_input("", "the value {}{} is out of range for {}, {}; {}", whole.is_negative ? "-" : "", whole.magnitude,
            held == declared ? "the input's type" : "this chip's widest integer", to_string(held), list_words(ways));
}

}  // namespace

void Samples::append(const Samples& from, int64_t first, int64_t count) {
  batch.copy_rows(from.batch, first, count, batch.samples);
  batch.samples += count;
  origins.insert(origins.end(), from.origins.begin() + first, from.origins.begin() + first + count);
  for (const auto& [name, texts] : from.labels)
    labels[name].insert(labels[name].end(), texts.begin() + first, texts.begin() + first + count);
}

Encoder::Encoder(const Dataset& data, const Learned& learned, const Batch& shape, Purpose purpose,
                 bool allow_out_of_range)
    : data_(data),
      model_(data.model()),
      learned_(learned),
      shape_(shape.with_rows(0)),
      batch_rows_(shape.rows()),
      allow_out_of_range_(allow_out_of_range),
      checks_(data, shape, purpose, learned.spelling),
      marks_(learned.spelling == Spelling::ByValue ? data.wanted().text.missing : Names{}, data.wanted().text.decimal),
      followers_(model_.inputs.size()),
      order_(data.leaders()) {
  learned.require(model_, shape.inputs());
  for (const int64_t input : shape.inputs()) {
    const Source& source = model_.sources->inputs[input];
    if (source.follows()) followers_[source.other].push_back(input);
    if (source.kind == Kind::Vocabulary && !vocabularies_.contains(source.other)) index_vocabulary(source);
  }
  find_partners();
  const Sizes later = collect(partners_, &Partners::other);
  std::ranges::stable_partition(order_, [&](int64_t input) { return !contains(later, input); });
}

void Encoder::index_vocabulary(const Source& source) {
  const Vocabulary& vocabulary = model_.sources->vocabularies[source.other];
  const Names& values = vocabulary.values ? *vocabulary.values : learned_.vocabularies.at(vocabulary.name);
  Words& words = vocabularies_[source.other];
  words.rows.reserve(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!vocabulary.values) {
      words.rows.emplace(values[i], i + 1);
      continue;
    }
    std::string read = as_read(values[i], data_.wanted().text.decimal, learned_.spelling, source.per_column);
    std::string_view text = values[i];
    if (read != text) text = words.spelled.emplace_back(std::move(read));
    const auto [earlier, is_new] = words.rows.emplace(text, i + 1);
    if (!is_new) words.exact.insert({{values[earlier->second - 1], earlier->second}, {values[i], i + 1}});
  }
  if (learned_.spelling == Spelling::ByValue) add_booleans(values, source.per_column, words);
}

void Encoder::add_booleans(const Names& values, bool per_column, Words& words) {
  const auto column_of = [&](std::string_view value) { return value.substr(0, per_column ? value.find('=') + 1 : 0); };
  const auto is_bit = [&](std::string_view value) {
    value.remove_prefix(column_of(value).size());
    return value == "0" || value == "1";
  };
  if (std::ranges::none_of(values, is_bit)) return;
  std::set<std::string_view> have_others;
  for (const std::string& value : values) {
    if (!is_bit(value)) have_others.insert(column_of(value));
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const std::string_view column = column_of(values[i]);
    if (have_others.contains(column)) continue;
    words.rows.emplace(words.spelled.emplace_back(column).append(values[i].ends_with('1') ? "true" : "false"), i + 1);
  }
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

Names Encoder::labels_of(const Chunk& chunk, const std::string& name) const {
  const Column& column = data_.column(chunk, name);
  const auto start_of = [&](int64_t row) { return column.starts.empty() ? row : column.starts[row]; };
  Names labels;
  std::string room;
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    if (column.cells != 1 || start_of(row + 1) > start_of(row) + 1) {
      bad_input(data_.files()[chunk.file].place(chunk.lines[row], name),
                "it holds several values for a row, so it names no one thing; choose another column");
    }
    Datum value = start_of(row + 1) > start_of(row) ? column[start_of(row)] : Datum{};
    value.text = trimmed(value.text);
    at_place(data_.files()[chunk.file].path.string(), [&] {
      labels.emplace_back(value.is_missing() ? ""
                                             : as_text(value, data_.wanted().text.decimal, Spelling::ByValue, room));
    });
  }
  return labels;
}

Samples Encoder::encode(Chunk& chunk) const {
  Samples samples = room(chunk.rows());
  samples.batch.samples = chunk.rows();
  for (const int64_t line : chunk.lines) samples.origins.push_back({chunk.file, line});
  if (chunk.columns.empty()) return samples;
  for (const std::string& name : data_.label_columns()) samples.labels[name] = labels_of(chunk, name);
  Lengths lengths;
  for (const Partners& pair : partners_) lengths[pair.ids] = lengths[pair.other] = {};
  for (const int64_t input : order_) encode_input(input, chunk, samples.batch, lengths);
  for (const Partners& pair : partners_) check_partners(pair, lengths, chunk, samples.batch);
  checks_.check(samples.batch, chunk);
  return samples;
}

// A weight that is missing would count as 0, and its id would vanish.
void Encoder::check_partners(const Partners& pair, const Lengths& lengths, const Chunk& chunk,
                             const Batch& batch) const {
  const auto &own = lengths.at(pair.ids).lengths, &theirs = lengths.at(pair.other).lengths;
  for (size_t bag = 0; bag < own.size() && own.size() == theirs.size(); ++bag) {
    if (own[bag].first <= theirs[bag].second && theirs[bag].first <= own[bag].second) continue;
    bad_input(data_.files()[chunk.file].place(chunk.lines[bag / (own.size() / chunk.rows())], ""),
              "a bag has the length {} in {} and {} in {}, which {} uses together; give them the same lengths",
              own[bag].second, quote(model_.inputs[pair.ids].name), theirs[bag].second,
              quote(model_.inputs[pair.other].name), quote(pair.lookup));
  }
  const int64_t width = batch.width(pair.other);
  for (const int64_t hole : lengths.at(pair.other).holes) {
    if (batch.get(pair.ids, hole / width, hole % width) == kPadding) continue;
    bad_input(data_.place({chunk.file, chunk.lines[hole / width]}, pair.other, hole % width),
              R"(a value is missing beside an id; fill it in, or give the source of {} a "default")",
              quote(model_.inputs[pair.other].name));
  }
}

template <typename T>
bool Encoder::copy_array(int64_t input, const Chunk& chunk, Batch& batch) const {
  const Source& source = model_.sources->inputs[input];
  if (source.kind != Kind::Plain || source.columns.size() != 1 || source.modulo > 0 || source.has_fallback() ||
      source.changes_numbers() || !source.weight_columns.empty() || !followers_[input].empty())
    return false;
  const Column& column = data_.column(chunk, source.columns[0]);
  const int64_t width = batch.width(input);
  const int64_t count = chunk.rows() * width;
  const auto copy = [&](const auto& values, auto is_plain) {
    if (!column.is_array || column.is_ragged || std::ssize(values) != count) return false;
    for (int64_t i = 0; i < count && marks_.any(); ++i) {
      if (marks_.has(column[i], true)) return false;
    }
    // Without a branch, so that the loop is vectorized.
    int odd = 0;
    for (int64_t row = 0; row < chunk.rows(); ++row) {
      std::transform(&values[row * width], &values[row * width] + width, batch.row<T>(input, row), [&](auto value) {
        odd |= is_plain(value) ? 0 : 1;
        return static_cast<T>(value);
      });
    }
    return odd == 0;
  };
  if constexpr (std::is_floating_point_v<T>) {
    const float limit = column.precision < kDoublePrecision ? FLT_MAX : 0x1p24F - 1;
    return copy(column.reals, [limit](double x) { return std::abs(static_cast<float>(x)) <= limit; });
  } else {
    return column.kind == Datum::Kind::Signed &&
           copy(column.integers, [](std::uint64_t bits) { return std::in_range<T>(static_cast<int64_t>(bits)); });
  }
}

void Encoder::encode_input(int64_t input, Chunk& chunk, Batch& batch, Lengths& lengths) const {
  Entries entries(data_, input, chunk, learned_.spelling);
  if (lengths.contains(input)) {
    const auto pair = std::ranges::find(partners_, input, &Partners::other);
    pair == partners_.end() ? entries.note_cuts(lengths[input].cuts) : entries.go_with(lengths[pair->ids].cuts);
  }
  if (!batch.has(input)) {
    entries.for_each([&](int64_t row, int64_t bag, std::span<const Entry> all) {
      follow(input, row, bag * entries.length(), all, batch);
    });
  } else if (batch.dtype(input) == DType::Float32) {
    encode_floats(input, entries, chunk, batch, lengths);
  } else if (batch.dtype(input) == DType::Int32) {
    encode_integers<std::int32_t>(input, entries, chunk, batch, lengths);
  } else {
    encode_integers<int64_t>(input, entries, chunk, batch, lengths);
  }
}

template <typename T, typename Convert>
void Encoder::fill(int64_t input, Entries& entries, Batch& batch, Lengths& lengths, Convert convert) const {
  constexpr T kEmpty = std::is_floating_point_v<T> ? 0 : kPadding;
  const int64_t length = entries.length();
  Bags* bags = lengths.contains(input) ? &lengths[input] : nullptr;
  entries.for_each([&](int64_t row, int64_t bag, std::span<const Entry> all) {
    T* out = batch.row<T>(input, row) + bag * length;
    for (int64_t i = 0; i < std::ssize(all); ++i)
      out[i] = all[i].value.is_missing() ? kEmpty : static_cast<T>(convert(all[i], bag * length + i));
    std::fill(out + all.size(), out + length, kEmpty);
    if (!followers_[input].empty()) follow(input, row, bag * length, all, batch);
    if (bags == nullptr) return;
    bags->lengths.push_back(entries.is_padded() ? std::pair(int64_t{0}, length)
                                                : std::pair(extent_of(all), int64_t{std::ssize(all)}));
    for (int64_t i = 0; i < std::ssize(all) && std::is_floating_point_v<T>; ++i) {
      if (all[i].value.is_missing()) bags->holes.push_back((row * entries.bags() + bag) * length + i);
    }
  });
}

template <typename T>
void Encoder::encode_integers(int64_t input, Entries& entries, Chunk& chunk, Batch& batch, Lengths& lengths) const {
  if (copy_array<T>(input, chunk, batch)) return;
  if (followers_[input].empty() && !lengths.contains(input) && encode_plain_numbers(data_, input, {}, chunk, batch))
    return;
  const Source& source = model_.sources->inputs[input];
  const auto each = [&](auto convert) {
    fill<T>(input, entries, batch, lengths, [&](const Entry& entry, int64_t /*place*/) { return convert(entry); });
  };
  const auto modulo = static_cast<std::uint64_t>(source.modulo);
  if (source.makes_keys()) {
    return each([&](const Entry& entry) {
      const auto key = static_cast<int64_t>(hash_text(entries.text(entry)));
      return key == kPadding ? 0 : key;
    });
  }
  if (source.kind == Kind::Hash)
    return each([&](const Entry& entry) { return hash_text(entries.text(entry)) % modulo; });
  if (source.kind == Kind::Labels) return each([&](const Entry& entry) { return label_of(entries, entry, source); });
  if (source.kind == Kind::Time) return each([&](const Entry& entry) { return entries.time(entry); });
  if (source.kind == Kind::Buckets) {
    const auto* learned = source.quantiles > 0 ? &learned_.inputs.at(model_.inputs[input].name).boundaries : nullptr;
    return each([&](const Entry& entry) {
      const int64_t column = source.per_column ? entry.column : 0;
      return column * source.buckets() +
             entries.bucket(entry, learned != nullptr ? (*learned)[column] : source.boundaries);
    });
  }
  if (source.kind == Kind::Vocabulary) {
    const Rows &rows = vocabularies_.at(source.other).rows, &exact = vocabularies_.at(source.other).exact;
    int64_t unknown = 0;
    each([&](const Entry& entry) {
      if (!exact.empty()) {
        if (const auto own = exact.find(entries.text(entry, Spelling::AsStored)); own != exact.end())
          return own->second;
      }
      const auto found = rows.find(entries.text(entry));
      unknown += found == rows.end() ? 1 : 0;
      return found == rows.end() ? int64_t{0} : found->second;
    });
    return chunk.tally.add(Note::Unknown, model_.inputs[input].name, unknown);
  }

  const InputUse& use = data_.use(input);
  // To a keyed table, no value stands for one that is out of range.
  const bool has_keys = std::ranges::any_of(use.tables, [&](int64_t t) { return model_.tables[t].keyed.has_value(); });
  const bool only_looked_up = use.limit && !use.enters_arithmetic && !has_keys;
  each([&](const Entry& entry) {
    const Whole whole = entries.whole(entry);
    if (modulo > 0) return remainder_of(whole, modulo);
    if (whole.magnitude - (whole.is_negative ? 1 : 0) > static_cast<std::uint64_t>(std::numeric_limits<T>::max())) {
      if (allow_out_of_range_ && only_looked_up) return kOutOfRange;
      refuse_too_wide(whole, batch.dtype(input), model_.input_type(input).dtype, only_looked_up, has_keys);
    }
    return static_cast<int64_t>(whole.is_negative ? -whole.magnitude : whole.magnitude);
  });
}

void Encoder::encode_floats(int64_t input, Entries& entries, Chunk& chunk, Batch& batch, Lengths& lengths) const {
  if (copy_array<float>(input, chunk, batch)) return;
  const Source& source = model_.sources->inputs[input];
  const std::vector<Moments> moments = source.learns_numbers()
                                           ? learned_.inputs.at(model_.inputs[input].name).moments
                                           : std::vector(batch.width(input), source.moments.value_or(Moments{}));
  if (followers_[input].empty() && !lengths.contains(input) &&
      encode_plain_numbers(data_, input, moments, chunk, batch))
    return;
  int64_t rounded = 0;
  fill<float>(input, entries, batch, lengths, [&](const Entry& entry, int64_t place) {
    double x = source.kind == Kind::Labels ? label_of(entries, entry, source) : entries.number(entry);
    if (source.standardizes) x = (x - moments[place].mean) / moments[place].stddev;
    if (std::abs(x) > FLT_MAX)
      bad_input("", R"({} is too large for float32; correct it, or give the source a "clamp" or a "log")", x);
    rounded += is_rounded(x) ? 1 : 0;
    return x;
  });
  chunk.tally.add(Note::Rounded, model_.inputs[input].name, rounded);
}

void Encoder::follow(int64_t input, int64_t row, int64_t first, std::span<const Entry> entries, Batch& batch) const {
  const TensorType& type = model_.input_type(input);
  const int64_t bag_length = type.rank() > 1 ? type.dims.back().size : 1;
  // The batch starts as zeros, which is what padding gets.
  for (const int64_t follower : followers_[input]) {
    const Kind kind = model_.sources->inputs[follower].kind;
    // A mask must not hide the entries after a gap.
    const bool reaches_last = data_.use(follower).is_mask_length && learned_.spelling == Spelling::ByValue;
    for (int64_t i = 0; i < std::ssize(entries); ++i) {
      if (entries[i].value.is_missing()) continue;
      if (kind == Kind::LengthOf) {
        const int64_t bag = (first + i) / bag_length;
        batch.set(follower, row, bag,
                  reaches_last ? static_cast<double>((first + i) % bag_length + 1) : batch.get(follower, row, bag) + 1);
      } else {
        batch.set(follower, row, first + i, kind == Kind::WeightsOf ? entries[i].weight : entries[i].cell);
      }
    }
  }
}

}  // namespace shardwright
