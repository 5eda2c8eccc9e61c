#include "data/entries.h"

#include <cfloat>

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr size_t kMostCrossed = 1 << 20;

Datum text_value(std::string_view text) { return text.empty() ? Datum{} : Datum{Datum::Kind::Text, text}; }

bool is_minus_one(const Datum& value, char decimal) {
  if (value.kind == Datum::Kind::Signed) return static_cast<int64_t>(value.bits) == -1;
  std::string room;
  return value.real == -1 || (value.text.starts_with("-1") && as_text(value, decimal, room) == "-1");
}

double as_weight(const Datum& value, char decimal) {
  const double weight = as_number(value, decimal);
  if (!(std::abs(weight) <= FLT_MAX)) bad_input("", "the weight {} is no finite float32; correct it", weight);
  return weight;
}

bool is_between(std::string_view text, char open, char close) {
  return text.size() > 1 && text.front() == open && text.back() == close;
}

}  // namespace

Entries::Entries(const Dataset& data, int64_t input, Chunk& chunk)
    : Entries(data, input, data.model().sources->inputs[input], chunk) {
  const TensorType& type = data.model().graph[data.model().inputs[input].node].type;
  length_ = type.elements() / data.model().batch;
  const int64_t bags = type.rank() > 2 ? length_ / type.dims.back().size : 1;
  if (bags == std::ssize(cells_) || (cells_.empty() && source_.crossed.empty())) {
    bags_ = bags;
    length_ /= bags;
  }
  // Values that are not told apart by their cells can only be told apart by their number.
  must_be_full_ = bags != bags_;
  if (must_be_full_ && chunk.rows() > 0 &&
      std::ranges::any_of(columns_, [](const Columns& own) { return own.values->is_nested; })) {
    bad_input(data.files()[chunk.file].place(chunk.lines[0], *at_),
              "a sample has {}, and the input {} has {}; make the two agree", counted(std::ssize(cells_), "list"),
              quote(name_), counted(bags, "bag"));
  }
  for (const Source& part : source_.crossed) crossed_.push_back(Entries(data, input, part, chunk));
}

Entries::Entries(const Dataset& data, int64_t input, const Source& source, Chunk& chunk)
    : data_(data),
      source_(source),
      chunk_(chunk),
      name_(data.model().inputs[input].name),
      decimal_(data.wanted().text.decimal),
      is_numeric_(source.kind == Kind::Buckets ||
                  (source.kind == Kind::Plain && &source == &data.model().sources->inputs[input])),
      length_(kInt64Max),
      at_(source.columns.empty() ? source.crossed[0].columns.data() : source.columns.data()) {
  const Model& model = data.model();
  const bool is_integer = model.graph[model.inputs[input].node].type.dtype != DType::Float32;
  is_ids_ = is_integer && (model.sources->inputs[input].makes_ids() || source.modulo > 0 || data.use(input).limit);
  is_bag_ = is_ids_ || data.use(input).is_weight;
  if (const auto* number = std::get_if<double>(&source.fallback))
    fallback_ = {.kind = Datum::Kind::Real, .real = *number};
  if (const auto* text = std::get_if<std::string>(&source.fallback)) fallback_ = {Datum::Kind::Text, *text};
  for (size_t i = 0; i < source.columns.size(); ++i) {
    const bool is_weighed = !source.weight_columns.empty() && !source.weight_columns[i].empty();
    columns_.push_back(
        {&data.column(chunk, source.columns[i]), is_weighed ? &data.column(chunk, source.weight_columns[i]) : nullptr});
    for (int64_t cell = 0; cell < columns_[i].values->cells; ++cell) cells_.emplace_back(i, cell);
  }
}

double Entries::number(const Entry& entry) {
  double x = as_number(blame(entry), decimal_);
  if (x < source_.clamp.low || x > source_.clamp.high) {
    x = std::clamp(x, source_.clamp.low, source_.clamp.high);
    ++clamped_;
  }
  if (!source_.log_offset) return x;
  if (x + *source_.log_offset <= 0)
    bad_input("", R"(log({} + {}) is not a number; give the source a "clamp", such as [0, null])", x,
              *source_.log_offset);
  return std::log(x + *source_.log_offset);
}

std::string_view Entries::text(const Entry& entry) {
  const std::string_view own = as_text(blame(entry), decimal_, room_);
  return source_.per_column ? key_.assign(*at_).append(1, '=').append(own) : own;
}

std::span<const Entry> Entries::gather(int64_t row, int64_t bag) {
  entries_.clear();
  if (bags_ > 1 && !cells_.empty()) {
    add_cell(row, bag);
  } else if (crossed_.empty()) {
    add_cells(row);
  } else {
    add_crossed(row);
  }
  if (std::ssize(entries_) != length_) fit_to_length();
  return entries_;
}

void Entries::add_cells(int64_t row) {
  for (int64_t cell = 0; cell < std::ssize(cells_); ++cell) add_cell(row, cell);
}

void Entries::add_cell(int64_t row, int64_t cell) {
  const auto [number, own] = cells_[cell];
  const auto [values, weights] = columns_[number];
  at_ = &source_.columns[number];
  const size_t first = entries_.size();
  add_values(*values, row * values->cells + own, entries_);
  if (entries_.size() == first && source_.has_fallback() && is_ids_) entries_.emplace_back();
  const std::span added = std::span(entries_).subspan(first);
  for (Entry& entry : added) {
    entry.column = number;
    entry.cell = static_cast<std::int32_t>(cell);
    if (const size_t mark =
            source_.weight_separator.empty() ? std::string::npos : entry.value.text.rfind(source_.weight_separator);
        mark != std::string::npos) {
      entry.weight = as_weight(
          {Datum::Kind::Text, trimmed(entry.value.text.substr(mark + source_.weight_separator.size()))}, decimal_);
      const std::string_view text = trimmed(entry.value.text.substr(0, mark));
      entry.value = std::ranges::count(data_.wanted().text.missing, text) > 0 ? Datum{} : text_value(text);
    }
    if (is_numeric_ && entry.value.kind == Datum::Kind::Text && says_no_number(entry.value.text)) entry.value = {};
  }
  if (weights != nullptr) {
    at_ = &source_.weight_columns[number];
    if (weights->cells != values->cells)
      bad_input("", "it has {}, and its ids have {}; give both one shape", counted(weights->cells, "list"),
                values->cells);
    add_weights(*weights, row * weights->cells + own, added);
    at_ = &source_.columns[number];
  }
  for (Entry& entry : added) fill_in(entry, values->is_array);
}

void Entries::add_values(const Column& column, int64_t cell, std::vector<Entry>& to) const {
  if (!column.starts.empty()) {
    for (int64_t i = column.starts[cell]; i < column.starts[cell + 1]; ++i) to.push_back({column[i]});
  } else if (column.kind == Datum::Kind::Text && !source_.split.empty()) {
    add_split(column.texts[cell], to);
  } else if (const Datum value = column[cell]; source_.split.empty() || !value.is_missing()) {
    to.push_back({value});
  }
}

void Entries::add_split(std::string_view text, std::vector<Entry>& to) const {
  // A list as Python prints it: ['a', 'b'].
  const bool is_printed = is_between(text, '[', ']') && (source_.split.starts_with(',') || source_.split == " ");
  if (is_printed) text = trimmed(text.substr(1, text.size() - 2));
  const Names& missing = data_.wanted().text.missing;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t first = std::min(text.find_first_not_of(' ', start), text.size() - 1);
    const size_t closed =
        is_printed && (text[first] == '\'' || text[first] == '"') ? text.find(text[first], first + 1) : start;
    const size_t end = std::min(text.find(source_.split, std::max(start, closed)), text.size());
    std::string_view part = trimmed(text.substr(start, end - start));
    start = end + source_.split.size();
    if (is_printed && (is_between(part, '\'', '\'') || is_between(part, '"', '"')))
      part = part.substr(1, part.size() - 2);
    if (part.empty() && (is_bag_ || source_.split == " ")) continue;
    to.push_back({std::ranges::count(missing, part) > 0 ? Datum{} : text_value(part)});
  }
}

void Entries::add_weights(const Column& column, int64_t cell, std::span<Entry> entries) {
  weights_.clear();
  add_values(column, cell, weights_);
  const bool has_no_ids = entries.size() == 1 && entries[0].value.is_missing();
  if (weights_.size() != entries.size() && !(has_no_ids && weights_.empty()))
    bad_input("", "it has {} for {}; give each id its weight", counted(std::ssize(weights_), "weight"),
              counted(std::ssize(entries), "id"));
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].value.is_missing()) {
      // Beside an array's padding there may be anything.
      const bool is_padding = column.is_array && is_minus_one(entries[i].value, decimal_);
      if (!is_padding) entries[i].weight = as_weight(weights_[i].value, decimal_);
    } else if (!entries[i].value.is_missing()) {
      bad_input("", "an id has no weight; give it one");
    }
  }
}

void Entries::fill_in(Entry& entry, bool is_array) {
  Datum& value = entry.value;
  // In a column, -1 may be a value to hash like any other.
  if (is_ids_ && source_.kind != Kind::Buckets && (is_array || is_numeric_) && is_minus_one(value, decimal_)) {
    value = {};
    return;
  }
  const bool nan_passes =
      source_.kind == Kind::Plain && !source_.has_fallback() && !source_.changes_numbers() && is_numeric_;
  if (!value.is_missing() && (!std::isnan(value.real) || nan_passes)) return;
  if (!source_.has_fallback() && !is_ids_)
    bad_input("", R"(a value is missing; fill it in, or give the source of {} a "default")", quote(name_));
  ++(source_.has_fallback() ? defaults_ : missing_);
  value = fallback_;
}

void Entries::add_crossed(int64_t row) {
  texts_ = {""};
  for (Entries& part : crossed_) {
    Names longer;
    part.entries_.clear();
    try {
      part.add_cells(row);
      for (const Entry& entry : part.entries_) {
        if (entry.value.is_missing()) continue;
        const std::string own = part.source_.kind == Kind::Buckets
                                    ? std::to_string(bucket_of(part.number(entry), part.source_.boundaries))
                                    : std::string(part.text(entry));
        if (longer.size() + texts_.size() > kMostCrossed)
          bad_input("", "its cross has more than {} entries; shorten the cells", format_count(kMostCrossed));
        for (const std::string& start : texts_) longer.push_back(&part == crossed_.data() ? own : start + '\x1f' + own);
      }
    } catch (const Error&) {
      at_ = part.at_;
      throw;
    }
    texts_ = std::move(longer);
  }
  for (const std::string& text : texts_) entries_.push_back({{Datum::Kind::Text, text}});
}

void Entries::fit_to_length() {
  if (std::ssize(entries_) > length_ && !must_be_full_)
    std::erase_if(entries_, [](const Entry& entry) { return entry.value.is_missing(); });
  const int64_t count = std::ssize(entries_);
  if (count > length_) {
    if (source_.truncate == Source::Truncate::Refuse) {
      bad_input(
          "",
          R"(there are {}, and the input {} holds {}; make it longer, or give its source "truncate": "keep_first" or "keep_last")",
          counted(count, "value"), quote(name_), length_);
    }
    truncated_ += count - length_;
    entries_.erase(entries_.begin(),
                   entries_.begin() + (source_.truncate == Source::Truncate::KeepLast ? count - length_ : 0));
    entries_.resize(length_);
  } else if (count < length_ && (must_be_full_ || !is_bag_)) {
    // With several cells, there is no telling whose places are empty.
    if (source_.has_fallback() && !must_be_full_ && std::ssize(cells_) <= bags_) {
      defaults_ += length_ - count;
      entries_.resize(length_, {fallback_});
    } else if (must_be_full_ || !from_arrays() || std::ssize(cells_) > bags_) {
      bad_input("", R"(there {} {}, and the input {} needs {}; correct its shape, or give its source {})",
                count == 1 ? "is" : "are", counted(count, "value"), quote(name_), length_,
                must_be_full_ ? "a column for each bag"
                              : (std::ssize(cells_) > bags_ ? "columns whose lists are all full"
                                                            : R"(a "split" or a "default")"));
    }
  }
}

void Entries::count_notes() {
  for (Entries& part : crossed_) part.count_notes();
  chunk_.tally.add(Note::Defaults, name_, defaults_);
  chunk_.tally.add(Note::Missing, name_, missing_);
  chunk_.tally.add(Note::Clamped, name_, clamped_);
  chunk_.tally.add(Note::Truncated, name_, truncated_);
}

}  // namespace shardwright
