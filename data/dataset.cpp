#include "data/dataset.h"

#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <atomic>
#include <set>

#include "data/formats/formats.h"
#include "graph/analysis/prune.h"
#include "support/interrupt.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kValuesOfAChunk = 1 << 17;
constexpr int64_t kMostChunkRows = 8192;
constexpr int kMostChunksAtOnce = 32;

/// Runs `work`, or gives something that throws what it threw.
template <typename Result, typename Work>
std::function<Result()> or_failure(Work work) {
  try {
    return work();
  } catch (...) {
    return [fault = std::current_exception()]() -> Result { std::rethrow_exception(fault); };
  }
}

}  // namespace

TextFormat with_options(TextFormat format, const TextOptions& options) {
  const auto apply = [&](const char* flag, const char* key, const auto& value) {
    Json keys = Json::object();
    if (value) keys[key] = *value;
    read_text_format(Field(keys, flag), format);
  };
  apply("--format", "format", options.format);
  apply("--separator", "separator", options.separator);
  apply("--decimal", "decimal", options.decimal);
  apply("--skip-rows", "skip_rows", options.skip_rows);
  return format;
}

Dataset::Dataset(const Model& model, const Sizes& inputs, const std::vector<Path>& paths, const TextOptions& text,
                 Names kept, Names label_columns)
    : Dataset(model, inputs) {
  if (paths.empty()) bad_input("--data", "no file was given; name at least one");
  wanted_.kept = std::move(kept);
  label_columns_ = std::move(label_columns);
  if (!label_columns_.empty()) {
    want({.columns = label_columns_}, std::nullopt);
    wanted_.text.may_lack = columns_to_spare(model, wanted_.columns);
  }
  wanted_.text = with_options(wanted_.text, text);
  wanted_.inner_marks[0] = wanted_.text.decimal;
  files_ = find_files(paths, wanted_, unused_);
  for (const DataFile& file : files_) open(file, wanted_);
  require_tfrecord_features(files_, wanted_);
}

Dataset::Dataset(const Model& model, const Sizes& inputs, DataFile origin)
    : model_(model),
      uses_(find_input_uses(model)),
      wanted_{.text = model.sources->text, .bounds = model.sources->bounds},
      files_{std::move(origin)} {
  if (inputs.empty())
    bad_input("--data", "the model reads none of its inputs, so there are no samples; check its loss and outputs");
  const std::vector<Source>& sources = model.sources->inputs;
  std::set<int64_t> leaders;
  for (const int64_t input : inputs)
    leaders.insert(sources[input].follows() ? static_cast<int64_t>(sources[input].other) : input);
  leaders_.assign(leaders.begin(), leaders.end());

  int64_t values = 0;
  for (const int64_t input : leaders_) {
    const Source& source = sources[input];
    const TensorType& type = model.input_type(input);
    const Sizes shape = type.shape();
    const bool as_it_is = source.kind == Source::Kind::Plain && source.columns.size() == 1 &&
                          source.truncate == Source::Truncate::Refuse && !source.has_fallback();
    want(source, as_it_is ? std::optional(Expected{type.dtype, {shape.begin() + 1, shape.end()}}) : std::nullopt);
    values += model.input_width(input);
  }
  wanted_.chunk_rows = std::clamp<int64_t>(kValuesOfAChunk / values, 16, kMostChunkRows);
  wanted_.inner_marks = wanted_.text.decimal + wanted_.text.inner_marks;
  for (const Source& source : sources) wanted_.inner_marks += source.split;
  wanted_.text.may_lack = columns_to_spare(model, wanted_.columns);
}

void Dataset::want(const Source& source, const std::optional<Expected>& expected) {
  for (const Source& part : source.crossed) want(part, std::nullopt);
  for (const Names* names : {&source.columns, &source.weight_columns}) {
    for (const std::string& name : *names) {
      if (!source.split.empty()) wanted_.split.push_back(name);
      if ((names == &source.weight_columns && name.empty()) || !numbers_.emplace(name, wanted_.columns.size()).second)
        continue;
      wanted_.columns.push_back(name);
      wanted_.expected.push_back(names == &source.columns ? expected : std::nullopt);
    }
  }
}

int64_t Dataset::bytes() const {
  int64_t all = 0;
  for (const DataFile& file : files_) all += file.bytes;
  return all;
}

Reader Dataset::open(const DataFile& file, const Wanted& wanted) const {
  return file.format == DataFile::Format::Memory ? in_memory(file, wanted) : open_file(file, wanted);
}

void Dataset::peek(int64_t file, int64_t rows, const std::function<void(Chunk)>& look) const {
  Wanted few = wanted_;
  few.chunk_rows = std::min(few.chunk_rows, rows);
  const Reader reader = open(files_[file], few);
  if (const std::optional<Piece> piece = reader()) {
    Chunk chunk = piece->parse();
    chunk.file = file;
    look(std::move(chunk));
  }
}

std::string Dataset::place(Origin origin, int64_t input, int64_t position) const {
  const Source& source = model_.sources->inputs[input];
  if (source.follows()) return place(origin, static_cast<int64_t>(source.other), position);
  const DataFile& file = files_[origin.file];
  const int64_t width = model_.input_width(input);
  if (std::ssize(source.columns) == width && width > 1 && source.split.empty())
    return file.place(origin.line, source.columns[position]);
  if (source.columns.size() == 1)
    return fmt::format("{}, position {}", file.place(origin.line, source.columns[0]), position);
  return fmt::format("{}, input {}, position {}", place(origin), quote(model_.inputs[input].name), position);
}

void Dataset::scan(const std::function<Finish(Chunk)>& work, const RowFilter& is_needed) const {
  using Parse = std::function<Chunk()>;
  const auto all_bytes = static_cast<double>(bytes());
  double bytes_before = 0;
  std::atomic<bool> stopped = false;
  bool unreadable = false;
  std::exception_ptr fault;
  int64_t file = 0;
  Reader reader;
  std::optional<int64_t> rows_before = 0;

  const auto next_piece = [&]() -> Parse {
    for (; file < std::ssize(files_); ++file) {
      if (!reader) reader = open(files_[file], wanted_);
      const auto bytes = static_cast<double>(files_[file].bytes);
      if (std::optional<Piece> piece = reader()) {
        if (!piece->rows) rows_before.reset();
        if (is_needed && !holdout && rows_before &&
            !is_needed(std::exchange(*rows_before, *rows_before + *piece->rows), *piece->rows))
          piece->parse = [rows = *piece->rows] { return Chunk{.lines = Sizes(rows)}; };
        return
            [parse = std::move(piece->parse), number = file, done = (bytes_before + piece->done * bytes) / all_bytes] {
              Chunk chunk = parse();
              chunk.file = number;
              chunk.done = done;
              chunk.tally.rows = chunk.rows();
              return chunk;
            };
      }
      reader = nullptr;
      bytes_before += bytes;
    }
    return nullptr;
  };
  const int at_once = std::min(2 * tbb::this_task_arena::max_concurrency(), kMostChunksAtOnce);
  int begun = 0;
  std::vector<Finish> made;
  const auto keep = [&](Finish rest) { made.push_back(std::move(rest)); };
  const auto read = [&](tbb::flow_control& flow) {
    Parse parse;
    if (!stopped && !unreadable && begun < at_once) {
      unreadable = true;
      parse = or_failure<Chunk>([&] {
        Parse next = next_piece();
        unreadable = false;
        return next;
      });
    }
    if (!parse) flow.stop();
    begun += parse ? 1 : 0;
    return parse;
  };
  // The files before this one that have given no rows have none. A chunk without rows counts them.
  int64_t first_unseen = 0;
  const auto pass_to = [&](int64_t number) {
    const int64_t first = std::exchange(first_unseen, number + 1);
    if (first >= number || in_memory) return true;
    Chunk nothing{.file = first, .columns = std::vector<Column>(wanted_.columns.size())};
    for (int64_t i = first; i < number; ++i) nothing.tally.add(Note::UnusedFiles, files_[i].path.string(), 1);
    return work(std::move(nothing))();
  };
  struct Parsed {
    Chunk chunk = {};
    std::exception_ptr fault = {};
    int64_t first_row = 0;
  };
  const auto parse_piece = [](const Parse& parse) {
    try {
      allow_interrupt();
      return Parsed{parse()};
    } catch (...) {
      return Parsed{.fault = std::current_exception()};
    }
  };
  int64_t rows_parsed = 0;
  const auto count_rows = [&](Parsed parsed) {
    parsed.first_row = std::exchange(rows_parsed, rows_parsed + parsed.chunk.rows());
    return parsed;
  };
  const auto convert = [&](Parsed parsed) {
    return or_failure<bool>([&] {
      if (parsed.fault) std::rethrow_exception(parsed.fault);
      Chunk& chunk = parsed.chunk;
      const int64_t number = chunk.file, rows = chunk.rows();
      if (holdout) holdout->filter(chunk, parsed.first_row);
      return Finish(
          [&, number, rows, rest = work(std::move(chunk))] { return (rows == 0 || pass_to(number)) && rest(); });
    });
  };
  const auto finish = [&](const Finish& rest) {
    try {
      if (!stopped) stopped = !rest();
    } catch (...) {
      fault = std::current_exception();
      stopped = true;
    }
  };
  // A `Finish` may wait for long, which would take one of TBB's threads from all other work. So this thread calls them,
  // while the next few chunks are made.
  std::vector<Finish> ready;
  do {
    tbb::task_group ahead;
    ahead.run([&] {
      const auto in_order = tbb::filter_mode::serial_in_order, parallel = tbb::filter_mode::parallel;
      // Only a holdout needs the rows' numbers. Without one, a chunk stays in the cache of the core that parsed it.
      const auto middle = holdout ? tbb::make_filter<Parse, Parsed>(parallel, parse_piece) &
                                        tbb::make_filter<Parsed, Parsed>(in_order, count_rows) &
                                        tbb::make_filter<Parsed, Finish>(parallel, convert)
                                  : tbb::make_filter<Parse, Finish>(
                                        parallel, [&](const Parse& parse) { return convert(parse_piece(parse)); });
      tbb::parallel_pipeline(at_once, tbb::make_filter<void, Parse>(in_order, read) & middle &
                                          tbb::make_filter<Finish, void>(in_order, keep));
    });
    std::ranges::for_each(ready, finish);
    ahead.wait();
    ready = std::exchange(made, {});
  } while (std::exchange(begun, 0) > 0);
  if (fault) std::rethrow_exception(fault);
  if (!stopped) pass_to(std::ssize(files_));
}

}  // namespace shardwright
