#include "data/transforms/entries.h"

#include <algorithm>
#include <cfloat>

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr size_t kMostCrossed = 1 << 20;

Datum text_value(std::string_view text) { return text.empty() ? Datum{} : Datum{Datum::Kind::Text, text}; }

bool is_minus_one(const Datum& value, char decimal) {
  if (value.kind == Datum::Kind::Signed) return static_cast<int64_t>(value.bits) == -1;
  return value.real == -1 ||
         (value.text.starts_with("-1") && without_zero_fraction(value.text, value.decimal_mark(decimal)) == "-1");
}

/// How a column of floats has a missing value in CSV.
bool is_nan(std::string_view text) { return text == "nan" || text == "NaN"; }

double as_weight(const Datum& value, char decimal) {
  const double weight = as_number(value, decimal);
  if (!(std::abs(weight) <= FLT_MAX)) bad_input("", "the weight {} is no finite float32; correct it", weight);
  return weight;
}

/// The value is built in its place. A copy of one that was just written field by field stalls the processor.
void add_entry(const Column& column, int64_t i, std::vector<Entry>& to) {
  new (&to.emplace_back().value) Datum(column[i]);
}

bool is_between(std::string_view text, char open, char close) {
  return text.size() > 1 && text.front() == open && text.back() == close;
}

}  // namespace

Entries::Entries(const Dataset& data, int64_t input, Chunk& chunk, Spelling spelling)
    : Entries(data, input, data.model().sources->inputs[input], chunk, spelling) {
  const TensorType& type = data.model().input_type(input);
  length_ = data.model().input_width(input);
  const int64_t bags = type.rank() > 2 ? length_ / type.dims.back().size : 1;
  if (bags == std::ssize(cells_) || (cells_.empty() && source_.crossed.empty())) {
    bags_ = bags;
    length_ /= bags;
  }
  // Values that are not told apart by their cells can only be told apart by their number.
  must_be_full_ = bags != bags_;
  has_bag_for_a_cell_ = std::ssize(cells_) <= bags_ && length_ > 1;
  if (must_be_full_ && chunk.rows() > 0 &&
      std::ranges::any_of(columns_, [](const Columns& own) { return own.values->is_nested; })) {
    bad_input(data.files()[chunk.file].place(chunk.lines[0], *at_),
              "a sample has {}, and the input {} has {}; make the two agree", counted(std::ssize(cells_), "list"),
              quote(name_), counted(bags, "bag"));
  }
  for (const Source& part : source_.crossed) crossed_.push_back(Entries(data, input, part, chunk, spelling));
}

Entries::Entries(const Dataset& data, int64_t input, const Source& source, Chunk& chunk, Spelling spelling)
    : data_(data),
      source_(source),
      chunk_(chunk),
      name_(data.model().inputs[input].name),
      decimal_(data.wanted().text.decimal),
      spelling_(spelling),
      marks_(data.wanted().text.missing, decimal_),
      is_numeric_(source.kind == Kind::Buckets || source.kind == Kind::Time ||
                  (source.kind == Kind::Plain && &source == &data.model().sources->inputs[input])),
      closes_gaps_(spelling == Spelling::AsStored || data.use(input).is_only_pooled),
      length_(kInt64Max),
      at_(source.columns.empty() ? source.crossed[0].columns.data() : source.columns.data()) {
  const Model& model = data.model();
  const bool is_integer = model.input_type(input).dtype != DType::Float32;
  is_ids_ = is_integer && (model.sources->inputs[input].makes_ids() || source.modulo > 0 || source.kind == Kind::Time ||
                           data.use(input).limit);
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

double Entries::transformed(double x) {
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

double Entries::number_as_written(const Entry& entry) {
  const double x = as_number(blame(entry), decimal_);
  return transformed(by_value() ? as_written(x, entry.value.precision) : x);
}

int64_t Entries::bucket(const Entry& entry, const std::vector<double>& boundaries) {
  const auto above = [&](double x) { return std::ranges::upper_bound(boundaries, x); };
  if (source_.changes_numbers() || entry.value.precision < kFloatPrecision)
    return above(number_as_written(entry)) - boundaries.begin();
  // Finding the digits takes long, and matters only next to a boundary.
  const double x = number(entry);
  const auto next = above(x);
  const bool is_near = (next != boundaries.end() && static_cast<float>(*next) == x) ||
                       (next != boundaries.begin() && static_cast<float>(next[-1]) == x);
  return (is_near && by_value() ? above(as_written(x, entry.value.precision)) : next) - boundaries.begin();
}

int64_t Entries::time(const Entry& entry) {
  using namespace std::chrono;
  const sys_seconds moment = as_moment(blame(entry), decimal_, source_.ticks_of_a_second);
  const sys_days day = floor<days>(moment);
  if (source_.time_part == Source::TimePart::Hour) return floor<hours>(moment - day).count();
  return source_.time_part == Source::TimePart::Weekday ? weekday(day).iso_encoding() - 1
                                                        : moment.time_since_epoch().count();
}

std::string_view Entries::text(const Entry& entry, Spelling spelling) {
  const std::string_view own = as_text(blame(entry), decimal_, spelling, room_);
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
  if (std::ssize(entries_) > length_) cut(row * bags_ + bag);
  if (std::ssize(entries_) < length_ && (must_be_full_ || !is_bag_)) fill_up();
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
  const bool is_list = add_values(*values, row * values->cells + own, entries_);
  if (entries_.size() == first && source_.has_fallback() && is_ids_) entries_.emplace_back();
  const std::span added = std::span(entries_).subspan(first);
  for (Entry& entry : added) {
    entry.column = number;
    entry.cell = static_cast<std::int32_t>(cell);
    if (!source_.weight_separator.empty()) take_weight(entry);
  }
  // Alone in a cell, -1 may be a value to hash like any other. An array has no other way to say that there is none.
  const bool may_be_padded = is_numeric_ || values->is_array || (by_value() && is_list);
  // Where -1 is also a mark, it is padding in a list and missing elsewhere.
  const bool pads_first = is_list && by_value();
  if (!pads_first) find_missing(*values, added, is_numeric_);
  if (is_ids_ && source_.kind != Kind::Buckets && may_be_padded) find_padding(added);
  if (pads_first) find_missing(*values, added, is_numeric_);
  if (weights != nullptr) {
    at_ = &source_.weight_columns[number];
    if (weights->cells != values->cells)
      bad_input("", "it has {}, and its ids have {}; give both one shape", counted(weights->cells, "list"),
                values->cells);
    add_weights(*weights, row * weights->cells + own, added);
    at_ = &source_.columns[number];
  }
  // Separators at the end of a text need not mean that anything is missing.
  const bool was_split = values->starts.empty() || (values->is_always_list && !source_.split.empty());
  const int64_t counted_places = is_list && was_split ? extent_of(entries_) - static_cast<int64_t>(first) : kInt64Max;
  for (int64_t i = 0; i < std::ssize(added); ++i) {
    if (added[i].value.is_missing()) fill_in(added[i], i < counted_places);
  }
}

bool Entries::add_values(const Column& column, int64_t cell, std::vector<Entry>& to) const {
  const int64_t first = column.starts.empty() ? cell : column.starts[cell];
  const int64_t count = column.starts.empty() ? 1 : column.starts[cell + 1] - first;
  const bool splits = column.kind == Datum::Kind::Text && !source_.split.empty();
  // Where the format does not say, a list of one or none is a plain cell, unless the model plainly expects a list.
  const bool is_plain_cell =
      column.starts.empty() || (column.is_always_list && count <= 1 && !(has_bag_for_a_cell_ && source_.split.empty()));
  if (!is_plain_cell) {
    for (int64_t i = first; i < first + count; ++i) {
      const size_t before = to.size();
      if (splits && column.is_always_list) add_split(text_to_split(column.texts[i]), to);
      if (to.size() == before) add_entry(column, i, to);
    }
    // A list of one text is what a split cell with that text is.
    return column.kind != Datum::Kind::Text || count > 1;
  }
  if (splits && count > 0) return add_split(text_to_split(column.texts[first]), to);
  count > 0 ? add_entry(column, first, to) : to.push_back({});
  const Datum& value = to.back().value;
  const bool is_empty =
      !source_.split.empty() && (value.is_missing() || (marks_apply(column) && marks_.has(value, is_numeric_)));
  if (is_empty) to.pop_back();
  return false;
}

bool Entries::add_split(std::string_view text, std::vector<Entry>& to) const {
  // A list as Python prints it: ['a', 'b'].
  const bool is_printed = is_between(text, '[', ']') && (source_.split.starts_with(',') || source_.split == " ");
  if (is_printed) text = trimmed(text.substr(1, text.size() - 2));
  const Names& missing = data_.wanted().text.missing;
  const size_t before = to.size();
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t first = std::min(text.find_first_not_of(' ', start), text.size() - 1);
    const size_t closed =
        is_printed && (text[first] == '\'' || text[first] == '"') ? text.find(text[first], first + 1) : start;
    const size_t end = std::min(text.find(source_.split, std::max(start, closed)), text.size());
    std::string_view part = trimmed(text.substr(start, end - start));
    start = end + source_.split.size();
    const bool is_null = is_printed && by_value() && (part == "None" || part == "null");
    if (is_printed && (is_between(part, '\'', '\'') || is_between(part, '"', '"')))
      part = part.substr(1, part.size() - 2);
    if (part.empty() && ((is_bag_ && !by_value()) || source_.split == " ")) continue;
    const bool is_mark = contains(missing, part) && !(by_value() && part == "-1");
    to.push_back({is_null || is_mark ? Datum{} : text_value(part)});
  }
  return is_printed || to.size() - before > 1;
}

void Entries::take_weight(Entry& entry) const {
  const size_t mark = entry.value.text.rfind(source_.weight_separator);
  if (mark == std::string::npos) return;
  entry.weight = as_weight(
      {Datum::Kind::Text, trimmed(entry.value.text.substr(mark + source_.weight_separator.size()))}, decimal_);
  const std::string_view text = trimmed(entry.value.text.substr(0, mark));
  entry.value = std::ranges::count(data_.wanted().text.missing, text) > 0 ? Datum{} : text_value(text);
}

void Entries::find_padding(std::span<Entry> cell) const {
  for (Entry& entry : cell) {
    if (!is_minus_one(entry.value, decimal_)) continue;
    entry.value = {};
    entry.hole = Entry::Hole::Padding;
  }
}

bool Entries::lists_nan() {
  if (!lists_nan_) {
    const std::optional<Names> none;
    const std::optional<Names>& values =
        source_.kind == Kind::Vocabulary ? data_.model().sources->vocabularies[source_.other].values : none;
    lists_nan_ = source_.labels.contains("nan") || (values && std::ranges::any_of(*values, is_nan));
  }
  return *lists_nan_;
}

void Entries::find_missing(const Column& column, std::span<Entry> cell, bool reads_numbers) {
  if (column.kind == Datum::Kind::Text && (reads_numbers || by_value())) {
    for (Entry& entry : cell) {
      const std::string_view text = entry.value.text;
      if (reads_numbers ? !text.empty() && says_no_number(text) : is_nan(text) && !lists_nan()) entry.value = {};
    }
  }
  if (!marks_apply(column)) return;
  for (Entry& entry : cell) {
    if (marks_.has(entry.value, reads_numbers)) entry.value = {};
  }
}

void Entries::add_weights(const Column& column, int64_t cell, std::span<Entry> entries) {
  weights_.clear();
  add_values(column, cell, weights_);
  find_missing(column, weights_, true);
  const auto is_hole = [](const Entry& entry) { return entry.value.is_missing(); };
  const size_t common = std::min(weights_.size(), entries.size());
  if (!std::ranges::all_of(entries.subspan(common), is_hole) || extent_of(weights_) > std::ssize(entries))
    bad_input("", "it has {} for {}; give each id its weight", counted(std::ssize(weights_), "weight"),
              counted(std::ssize(entries), "id"));
  for (size_t i = 0; i < common; ++i) {
    if (is_hole(weights_[i]) && !is_hole(entries[i])) bad_input("", "an id has no weight; give it one");
    // Beside padding there may be anything.
    if (!is_hole(weights_[i]) && !entries[i].is_padding()) entries[i].weight = as_weight(weights_[i].value, decimal_);
  }
}

void Entries::fill_in(Entry& entry, bool counts) {
  if (entry.hole == Entry::Hole::Padding) return;
  if (source_.has_fallback()) {
    ++defaults_;
    entry.value = fallback_;
  } else if (is_ids_) {
    missing_ += counts ? 1 : 0;
  } else if (given_cuts_ == nullptr) {
    bad_input("", R"(a value is missing; fill it in, or give the source of {} a "default")", quote(name_));
  }
}

void Entries::add_crossed(int64_t row) {
  crosses_.assign(1, "");
  for (Entries& part : crossed_) {
    std::vector<std::optional<std::string>> longer;
    part.entries_.clear();
    try {
      part.add_cells(row);
      mark_inner_padding(part.entries_);
      for (const Entry& entry : part.entries_) {
        if (closes_gaps_ ? entry.value.is_missing() : entry.is_padding()) continue;
        if (longer.size() + crosses_.size() > kMostCrossed)
          bad_input("", "its cross has more than {} entries; shorten the cells", format_count(kMostCrossed));
        if (entry.value.is_missing()) {
          longer.resize(longer.size() + crosses_.size());
          continue;
        }
        const std::string own = part.source_.kind == Kind::Buckets
                                    ? std::to_string(part.bucket(entry, part.source_.boundaries))
                                    : std::string(part.text(entry));
        for (const std::optional<std::string>& start : crosses_)
          longer.push_back(!start ? start : (&part == crossed_.data() ? own : *start + '\x1f' + own));
      }
    } catch (const Error&) {
      at_ = part.at_;
      throw;
    }
    crosses_ = std::move(longer);
  }
  for (const std::optional<std::string>& text : crosses_)
    entries_.push_back({text ? Datum{Datum::Kind::Text, *text} : Datum{}});
}

void Entries::cut(int64_t bag) {
  const int64_t count = std::ssize(entries_);
  Sizes places;
  if (const auto given = given_cuts_ != nullptr ? given_cuts_->find(bag) : Cuts::const_iterator();
      by_value() && given_cuts_ != nullptr && given != given_cuts_->end() && given->second.first == count) {
    places = given->second.second;
  } else if (must_be_full_) {
    places = places_that_stay(std::vector(count, Entry{{Datum::Kind::Signed}}), length_, source_.truncate, false);
  } else {
    mark_inner_padding(entries_);
    places = places_that_stay(entries_, length_, source_.truncate, closes_gaps_);
  }
  if (std::ssize(places) > length_) {
    bad_input(
        "",
        R"(there are {}, and the input {} holds {}; make it longer, or give its source "truncate": "keep_first" or "keep_last")",
        counted(std::ssize(places), "value"), quote(name_), length_);
  }
  const auto is_real = [](const Entry& entry) { return !entry.value.is_missing(); };
  truncated_ += std::ranges::count_if(entries_, is_real);
  for (size_t i = 0; i < places.size(); ++i) entries_[i] = entries_[places[i]];
  entries_.resize(places.size());
  truncated_ -= std::ranges::count_if(entries_, is_real);
  if (noted_cuts_ != nullptr) (*noted_cuts_)[bag] = {count, std::move(places)};
}

void Entries::fill_up() {
  const int64_t count = std::ssize(entries_);
  // With several cells, there is no telling whose places are empty.
  if (source_.has_fallback() && !must_be_full_ && std::ssize(cells_) <= bags_) {
    defaults_ += length_ - count;
    entries_.resize(length_, {fallback_});
  } else if (must_be_full_ || !from_arrays() || std::ssize(cells_) > bags_) {
    std::string_view remedy = source_.split.empty() ? R"(a "split" or a "default")" : R"(a "default" to fill it up)";
    if (std::ssize(cells_) > bags_) remedy = "columns whose lists are all full";
    bad_input("", R"(there {} {}, and the input {} needs {}; correct its shape, or give its source {})",
              count == 1 ? "is" : "are", counted(count, "value"), quote(name_), length_,
              must_be_full_ ? "a column for each bag" : remedy);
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
