#include "graph/source.h"

#include <algorithm>
#include <regex>
#include <set>

#include "graph/analysis/input_uses.h"

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr int64_t kMostColumns = 100'000;
constexpr int64_t kMostBuckets = 10'000;
constexpr int64_t kLargestVocabulary = 200'000'000;
constexpr size_t kLongestColumn = 1024;
constexpr size_t kLongestSeparator = 32;

/// One name or a list of them, in which "C{1..26}" stands for 26.
Names read_columns(const Field& field) {
  static const std::regex kRange(R"(\{(\d{1,9})\.\.(\d{1,9})\})");
  Names names;
  for (const Field& item : field.is_list() ? field.items() : std::vector{field}) {
    if (!item.is_text())
      item.refuse(R"(give a column's name; for a file without a header, list the names in "data": {"columns": [...]})");
    const std::string text = item.text();
    if (text.size() > kLongestColumn) item.refuse(fmt::format("a column's name has at most {} bytes", kLongestColumn));
    std::smatch range;
    const bool is_range = text.find("..") != std::string::npos && std::regex_search(text, range, kRange);
    const int64_t first = is_range ? std::stoll(range[1]) : 0, last = is_range ? std::stoll(range[2]) : 0;
    if (last < first || std::ssize(names) + last - first >= kMostColumns)
      item.refuse(fmt::format("a range counts upwards, and there are at most {} columns", format_count(kMostColumns)));
    for (int64_t i = first; i <= last; ++i)
      names.push_back(is_range ? range.prefix().str() + std::to_string(i) + range.suffix().str() : text);
  }
  if (names.empty()) field.refuse("name at least one column");
  return names;
}

std::string read_mark(const std::optional<Field>& field) {
  if (field && field->text().empty()) field->refuse(R"(give the text that stands between, such as "|")");
  return field ? field->text() : "";
}

std::string read_separator(const Field& field) {
  static const std::map<std::string, std::string> kWords = {{"tab", "\t"},
                                                            {"\\t", "\t"},
                                                            {"space", " "},
                                                            {"\\s", " "},
                                                            {"spaces", "whitespace"},
                                                            {"whitespace", "whitespace"},
                                                            {"\\s+", "whitespace"},
                                                            {" +", "whitespace"}};
  std::string text = field.text();
  if (const auto word = kWords.find(lower_case(text)); word != kWords.end()) return word->second;
  if (text.empty() || text.size() > kLongestSeparator || text.find_first_of("\r\n\"") != std::string::npos) {
    field.refuse(fmt::format(R"(give 1 to {} bytes without a quote or a line break, or "tab", "space" or "whitespace")",
                             kLongestSeparator));
  }
  return text;
}

/// The one of `keys` that `field` has.
std::optional<std::string> at_most_one(const Field& field, const Names& keys) {
  std::optional<std::string> found;
  for (const std::string& key : keys) {
    if (!field.optional(key)) continue;
    if (found) field.required(key).refuse(fmt::format("it cannot be combined with {}; leave one out", quote(*found)));
    found = key;
  }
  return found;
}

void read_buckets(const Field& field, Source& source) {
  if (!field.is_list()) {
    source.quantiles = field.integer(2, kMostBuckets);
    return;
  }
  for (const Field& item : field.items()) {
    if (!source.boundaries.empty() && item.number() <= source.boundaries.back())
      item.refuse("list the boundaries in ascending order");
    source.boundaries.push_back(item.number());
  }
  if (source.boundaries.empty()) field.refuse("list the boundaries, or give a number of quantiles");
}

void read_labels(const Field& field, Source& source) {
  for (const auto& [text, value] : field.members()) {
    if (source.labels.emplace(lower_case(text), value.number()).first->second != value.number())
      value.refuse("letter case is ignored, and another label has this text; give both one value");
  }
  if (source.labels.empty()) field.refuse(R"(give each text its number, as in {"no": 0, "yes": 1})");
}

void read_number_steps(const Field& field, Source& source) {
  source.clamp = read_interval(field.optional("clamp"));
  if (const auto log = field.optional("log"); log && (!log->is_boolean() || log->boolean()))
    source.log_offset = log->is_boolean() ? 1 : log->number();
  if (const auto standardize = field.optional("standardize")) {
    source.standardizes = standardize->is_object() || standardize->boolean();
    if (!standardize->is_object()) return;
    standardize->allow_keys({"mean", "stddev"});
    source.moments = {standardize->required("mean").number(), standardize->required("stddev").positive_number()};
  }
}

/// What any source may say of its cells.
void read_cells(const Field& field, Source& source) {
  source.split = read_mark(field.optional("split"));
  source.weight_separator = read_mark(field.optional("weight_separator"));
  if (const auto fallback = field.optional("default")) {
    source.fallback = fallback->is_text() ? decltype(source.fallback)(fallback->text()) : fallback->number();
  }
  if (const auto truncate = field.optional("truncate")) {
    source.truncate = truncate->choice(Choices<Source::Truncate>{{"keep_first", Source::Truncate::KeepFirst},
                                                                 {"keep_last", Source::Truncate::KeepLast}});
  }
}

Source read_crossed(const Field& field) {
  if (!field.is_object()) return {.columns = read_columns(field)};
  field.allow_keys({"column", "split", "default", "buckets"});
  Source source{.columns = read_columns(field.required("column"))};
  read_cells(field, source);
  if (const auto buckets = field.optional("buckets")) {
    if (!buckets->is_list()) buckets->refuse("in a cross, list the boundaries");
    source.kind = Kind::Buckets;
    read_buckets(*buckets, source);
  }
  return source;
}

std::optional<BagBounds> read_bounds(const Field& field) {
  using enum BagBounds::Form;
  const std::optional<std::string> key = at_most_one(field, {"offsets", "lengths"});
  const std::optional<Field> has_end = field.optional("include_last_offset");
  if (has_end && key != "offsets") has_end->refuse(R"(it is for a source with "offsets"; leave it out)");
  if (!key) return std::nullopt;
  const Field name = field.required(*key);
  if (name.text().empty()) name.refuse("give the name of an array of the batch");
  return BagBounds{name.text(), key == "lengths" ? Lengths : (has_end && has_end->boolean() ? OffsetsAndEnd : Offsets)};
}

class SourceReader {
 public:
  SourceReader(const Field& root, const Namespace& values, const Namespace& tables, const Model& model)
      : values_(values), tables_(tables), model_(model), uses_(find_input_uses(model)) {
    if (const auto format = root.optional("data")) read_text_format(*format, sources_.text);
    if (const auto all = root.optional("vocabularies")) {
      for (const auto& [name, field] : all->members())
        vocabularies_.declare(name, field, root.place() + ": vocabularies");
    }
  }

  Sources read() && {
    for (size_t i = 0; i < model_.inputs.size(); ++i)
      sources_.inputs.push_back(field_of(i) ? read_source(*field_of(i), i)
                                            : Source{.columns = {model_.inputs[i].name}});
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      if (sources_.inputs[i].follows()) check_follower(i);
      if (field_of(i)) note_bounds(*field_of(i), sources_.inputs[i]);
    }
    read_vocabularies();
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      if (field_of(i)) check_range(i);
    }
    return std::move(sources_);
  }

 private:
  std::optional<Field> field_of(size_t input) const { return values_.all()[input].field.optional("source"); }
  const TensorType& type_of(size_t input) const { return model_.graph[model_.inputs[input].node].type; }

  Source read_follower(const Field& field, const std::string& key) const {
    field.allow_keys({key});
    const size_t other = values_.find(field.required(key));
    if (other >= model_.inputs.size()) field.required(key).refuse("that is a node; name an input");
    return {.kind = key == "weights_of" ? Kind::WeightsOf : (key == "fields_of" ? Kind::FieldsOf : Kind::LengthOf),
            .other = other};
  }

  void read_conversion(const Field& field, const std::string& key, Source& source) const {
    const Field value = field.required(key);
    if (key == "hash" || key == "modulo") source.modulo = value.integer(1, kMostElements);
    if (key == "key" && !value.boolean()) value.refuse("leave it out, or make it true");
    if (key == "vocabulary") source.other = vocabularies_.find(value);
    if (key == "buckets") read_buckets(value, source);
    if (key == "labels") read_labels(value, source);
    if (key == "time") source.time_part = value.choice(time_parts());
    static const std::map<std::string, Kind> kKinds = {
        {"hash", Kind::Hash},       {"key", Kind::Hash},      {"modulo", Kind::Plain}, {"vocabulary", Kind::Vocabulary},
        {"buckets", Kind::Buckets}, {"labels", Kind::Labels}, {"time", Kind::Time}};
    source.kind = kKinds.at(key);
  }

  Source read_source(const Field& field, size_t input) const {
    field.allow_keys({"column",
                      "columns",
                      "cross",
                      "weights_of",
                      "fields_of",
                      "length_of",
                      "split",
                      "weight_separator",
                      "weight_columns",
                      "default",
                      "truncate",
                      "hash",
                      "vocabulary",
                      "buckets",
                      "labels",
                      "modulo",
                      "hexadecimal",
                      "per_column",
                      "clamp",
                      "log",
                      "standardize",
                      "key",
                      "time",
                      "time_unit",
                      "offsets",
                      "lengths",
                      "include_last_offset"});
    const auto origin = at_most_one(field, {"column", "columns", "cross", "weights_of", "fields_of", "length_of"});
    if (origin && origin->ends_with("_of")) return read_follower(field, *origin);

    Source source;
    if (origin == "cross") {
      field.allow_keys({"cross", "hash", "key", "vocabulary", "truncate"});
      for (const Field& part : field.required("cross").items()) source.crossed.push_back(read_crossed(part));
      if (source.crossed.size() < 2 || !at_most_one(field, {"hash", "key", "vocabulary"}))
        field.refuse(R"(a cross needs two or more columns, and a "hash", a "key" or a "vocabulary")");
    } else {
      source.columns = origin ? read_columns(field.required(*origin)) : Names{model_.inputs[input].name};
    }
    read_cells(field, source);
    if (at_most_one(field, {"weight_separator", "weight_columns"}) == "weight_columns") {
      source.weight_columns = read_columns(field.required("weight_columns"));
      if (source.weight_columns.size() != source.columns.size())
        field.required("weight_columns")
            .refuse(fmt::format(R"(give one for each of the {}, or "" for weights of 1)",
                                counted(std::ssize(source.columns), "column")));
    }
    if (const auto key = at_most_one(field, {"hash", "key", "vocabulary", "buckets", "labels", "modulo", "time"}))
      read_conversion(field, *key, source);
    if (const auto unit = field.optional("time_unit")) {
      if (source.kind != Kind::Time) unit->refuse(R"(it is for a source with "time"; leave it out)");
      source.ticks_of_a_second =
          unit->choice(Choices<int64_t>{{"s", 1}, {"ms", 1'000}, {"us", 1'000'000}, {"ns", 1'000'000'000}});
    }
    if (const auto hexadecimal = field.optional("hexadecimal")) source.hexadecimal = hexadecimal->boolean();
    if (const auto per_column = field.optional("per_column")) source.per_column = per_column->boolean();
    read_number_steps(field, source);
    check_type(field, source, type_of(input).dtype == DType::Float32);
    return source;
  }

  void note_bounds(const Field& field, const Source& source) {
    const std::optional<BagBounds> bounds = read_bounds(field);
    if (!bounds) return;
    for (const Names* names : {&source.columns, &source.weight_columns}) {
      for (const std::string& name : *names) {
        if (name == bounds->column) field.refuse(quote(name) + " cannot cut itself into bags; name another array");
        if (!name.empty() && sources_.bounds.emplace(name, *bounds).first->second != *bounds)
          field.refuse(fmt::format("another input cuts the column {} in another way; make the two agree", quote(name)));
      }
    }
  }

  static void check_type(const Field& field, const Source& source, bool is_float) {
    if (is_float && (source.makes_ids() || source.kind == Kind::Time || source.modulo > 0 || source.hexadecimal))
      field.refuse("that gives ids, so declare the input int32 or int64");
    if (std::holds_alternative<std::string>(source.fallback) && !source.hexadecimal &&
        (source.kind == Kind::Plain || source.kind == Kind::Buckets))
      field.required("default").refuse("this source reads numbers, so give a number");
    if (source.hexadecimal && source.kind != Kind::Plain)
      field.refuse(R"("hexadecimal" is for ids that are used as they are, or with "modulo"; leave it out)");
    if (source.changes_numbers() &&
        !(is_float ? source.kind == Kind::Plain : source.kind == Kind::Buckets && !source.standardizes))
      field.refuse(
          "clamp, log and standardize are for float32 inputs, and the first two also for buckets; leave them out");
    if (source.per_column && (!source.makes_ids() || !source.crossed.empty()))
      field.refuse(R"("per_column" is for columns with a hash, a key, a vocabulary or buckets; leave it out)");
    for (const auto& [text, value] : source.labels) {
      if (!is_float && (value != std::floor(value) || std::abs(value) > kInt32Max))
        field.refuse(fmt::format("the label {} is {}, which an integer input cannot hold; declare it float32",
                                 quote(text), value));
    }
  }

  void check_follower(size_t input) {
    const Source& source = sources_.inputs[input];
    Source& leader = sources_.inputs[source.other];
    const Field field = *field_of(input);
    if (leader.follows() || type_of(source.other).dtype == DType::Float32)
      field.refuse("name an input of ids that reads columns");
    const int64_t entries = type_of(source.other).elements();
    const int64_t length = type_of(source.other).rank() > 1 ? type_of(source.other).dims.back().size : 1;
    if (type_of(input).elements() != (source.kind == Kind::LengthOf ? entries / length : entries)) {
      field.refuse(fmt::format("this input has the shape {} and that one {}; give it {}",
                               to_string(type_of(input).dims), to_string(type_of(source.other).dims),
                               source.kind == Kind::LengthOf ? "a place for each bag" : "the same"));
    }
    if (source.kind == Kind::WeightsOf && type_of(input).dtype != DType::Float32)
      field.refuse("weights are floats, so declare the input float32");
    // Fields keep their values apart, unless the model says otherwise.
    if (source.kind == Kind::FieldsOf && leader.makes_ids() && leader.crossed.empty())
      leader.per_column = field_of(source.other)->or_default("per_column", true).boolean();
  }

  /// The rows that all lookups of an input have, where that is known.
  std::optional<int64_t> rows_for(size_t input) const {
    return uses_[input].enters_arithmetic || uses_[input].keys ? std::nullopt : uses_[input].limit;
  }

  void read_vocabularies() {
    std::vector<std::optional<int64_t>> rows(vocabularies_.all().size());
    std::map<int64_t, size_t>& by_table = sources_.of_tables;
    for (int64_t t = 0; t < std::ssize(model_.tables); ++t) {
      const std::optional<Field> name = tables_.all()[t].field.optional("vocabulary");
      if (!name) continue;
      std::optional<int64_t>& most = rows[by_table[t] = vocabularies_.find(*name)];
      most = std::min(most.value_or(kLargestVocabulary), model_.tables[t].rows());
    }
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      if (sources_.inputs[i].kind != Kind::Vocabulary) continue;
      const size_t number = sources_.inputs[i].other;
      if (rows_for(i)) rows[number] = std::min(rows[number].value_or(kLargestVocabulary), *rows_for(i));
      for (const int64_t table : uses_[i].tables) {
        if (const size_t earlier = by_table.emplace(table, number).first->second; earlier != number) {
          field_of(i)
              ->required("vocabulary")
              .refuse(fmt::format("the table {} is also read with the vocabulary {}, and both would number its rows; "
                                  "name one vocabulary",
                                  quote(model_.tables[table].name), quote(vocabularies_.all()[earlier].name)));
        }
      }
    }
    for (size_t v = 0; v < rows.size(); ++v)
      sources_.vocabularies.push_back(read_vocabulary(vocabularies_.all()[v], rows[v]));
  }

  static Vocabulary read_vocabulary(const Declaration& declaration, std::optional<int64_t> rows) {
    const auto& [name, field] = declaration;
    field.allow_keys({"size", "min_count", "values", "count"});
    if (const auto list = field.optional("values")) {
      field.allow_keys({"values", "count"});
      Names values;
      std::set<std::string> seen;
      for (const Field& item : list->items()) {
        values.push_back(item.is_number() ? std::to_string(item.integer(-kInt64Max, kInt64Max)) : item.text());
        if (!seen.insert(values.back()).second) item.refuse("list each value once");
      }
      return {.name = name, .size = std::ssize(values) + 1, .values = values};
    }
    const auto min_count = field.optional("min_count");
    return {name, field.optional("size") || !rows ? field.required("size").integer(2, kLargestVocabulary) : *rows,
            min_count ? min_count->integer(1, kInt64Max) : 1};
  }

  void check_range(size_t input) const {
    const Source& source = sources_.inputs[input];
    const Field field = *field_of(input);
    const auto is_weighed = [&](const Source& other) { return other.kind == Kind::WeightsOf && other.other == input; };
    if ((!source.weight_separator.empty() || !source.weight_columns.empty()) &&
        std::ranges::none_of(sources_.inputs, is_weighed))
      field.refuse(fmt::format(R"(its weights would be lost; add an input with "source": {{"weights_of": {}}})",
                               quote(model_.inputs[input].name)));

    if (source.makes_keys() && uses_[input].limit && !uses_[input].keys)
      field.refuse(R"("key" gives any 64-bit number, so make the tables that read it "keyed", or use a "hash")");
    if (source.makes_keys() && type_of(input).dtype != DType::Int64)
      field.refuse("keys have 64 bits, so declare the input int64");

    const bool gives_seconds = source.kind == Kind::Time && source.time_part == Source::TimePart::Seconds;
    if (gives_seconds && type_of(input).dtype != DType::Int64)
      field.refuse("int32 cannot hold the seconds from 2038 on, so declare the input int64");

    int64_t count = source.modulo;
    if (source.kind == Kind::Time && !gives_seconds) count = source.time_part == Source::TimePart::Hour ? 24 : 7;
    if (source.kind == Kind::Vocabulary) count = sources_.vocabularies[source.other].size;
    if (source.kind == Kind::Buckets) count = source.buckets() * (source.per_column ? std::ssize(source.columns) : 1);
    if (source.kind == Kind::FieldsOf) count = std::ssize(sources_.inputs[source.other].columns);
    if (count > rows_for(input).value_or(kInt64Max)) {
      field.refuse(fmt::format("it gives ids below {}, and its lookup has {} {}; make the two agree",
                               format_count(count), format_count(*rows_for(input)),
                               uses_[input].is_id ? "rows" : "fields"));
    }
    if (count - 1 > kInt32Max && type_of(input).dtype == DType::Int32)
      field.refuse("its ids pass 2^31, so declare the input int64");
  }

  const Namespace& values_;
  const Namespace& tables_;
  const Model& model_;
  std::vector<InputUse> uses_;
  Namespace vocabularies_{"vocabulary"};
  Sources sources_;
};

}  // namespace

void read_text_format(const Field& field, TextFormat& format) {
  field.allow_keys({"format", "columns", "separator", "decimal", "quotes", "skip_rows", "comment", "missing",
                    "may_lack", "inner_marks"});
  if (const auto name = field.optional("format")) format.format = name->choice(file_formats());
  if (const auto columns = field.optional("columns")) format.columns = read_columns(*columns);
  if (const auto separator = field.optional("separator")) format.separator = read_separator(*separator);
  if (const auto decimal = field.optional("decimal")) format.decimal = ".,"[decimal->one_of({".", ","})];
  if (const auto quotes = field.optional("quotes")) format.quotes = format.trusts_quotes = quotes->boolean();
  if (const auto skip = field.optional("skip_rows")) format.skip_rows = skip->integer(0, 1000);
  if (field.optional("comment")) format.comment = read_mark(field.optional("comment"));
  if (const auto missing = field.optional("missing")) {
    for (const Field& item : missing->is_list() ? missing->items() : std::vector{*missing})
      format.missing.push_back(item.text());
  }
  if (const auto sets = field.optional("may_lack")) {
    for (const Field& set : sets->items()) format.may_lack.push_back(read_columns(set));
  }
  if (const auto marks = field.optional("inner_marks")) format.inner_marks = marks->text();
}

const Choices<FileFormat>& file_formats() {
  using enum FileFormat;
  static const Choices<FileFormat> kFormats = {{"csv", Text},
                                               {"parquet", Parquet},
                                               {"arrow", Arrow},
                                               {"jsonl", JsonLines},
                                               {"safetensors", Safetensors},
                                               {"npy", Npy},
                                               {"npz", Npz},
                                               {"tfrecord", TfRecord},
                                               {"libsvm", Libsvm},
                                               {"libffm", Libffm},
                                               {"tsv", Text},
                                               {"feather", Arrow},
                                               {"ndjson", JsonLines},
                                               {"tfrecords", TfRecord},
                                               {"svm", Libsvm},
                                               {"ffm", Libffm}};
  return kFormats;
}

const Choices<Source::TimePart>& time_parts() {
  using enum Source::TimePart;
  static const Choices<Source::TimePart> kParts = {{"hour", Hour}, {"weekday", Weekday}, {"seconds", Seconds}};
  return kParts;
}

Sources read_sources(const Field& root, const Namespace& values, const Namespace& tables, const Model& model) {
  return SourceReader(root, values, tables, model).read();
}

}  // namespace shardwright
