#include "drafting/survey.h"

#include <tbb/parallel_for.h>

#include <set>

#include "support/interrupt.h"

namespace shardwright::drafting {
namespace {

constexpr int64_t kMostFilesSampled = 1024;
constexpr size_t kPiecesAtOnce = 8;
constexpr size_t kMostLabels = 1000;
/// No reader can seek, but passing a piece is several times as fast as looking at it.
constexpr double kPassedForEachRead = 8;

class Surveyor {
 public:
  explicit Surveyor(const Layout& layout)
      : layout_(layout),
        wanted_(layout.wanted()),
        censuses_(wanted_.columns.size()),
        sample_(wanted_.columns.size(), layout.format.decimal) {
    censuses_[position_in(wanted_.columns, layout.label)].all = FewTexts{kMostLabels};
  }

  /// It passes over at most `reach` times `max_bytes`.
  Survey read(int64_t max_bytes, double reach) && {
    const std::vector<DataFile>& files = layout_.files;
    const auto bytes_of = [&](const Sizes& numbers) {
      double bytes = 0;
      for (const int64_t number : numbers) bytes += static_cast<double>(files[number].bytes);
      return bytes;
    };
    Sizes chosen = first_integers(std::ssize(files));
    const double all_bytes = bytes_of(chosen), limit = static_cast<double>(max_bytes);
    if (all_bytes > limit) chosen = spread_over(std::ssize(files), kMostFilesSampled);
    survey_.is_whole = chosen.size() == files.size();
    const double share = limit / bytes_of(chosen), passed = std::min(share * reach, 1.0);
    for (const int64_t number : chosen) read_file(files[number], share / passed, passed);

    survey_.rows_read = censuses_[0].rows;
    if (survey_.rows_read == 0) bad_input(files[0].path.string(), "there are no samples; give data that has some");
    const double scale = survey_.is_whole ? 1 : std::max(all_bytes / std::max(bytes_read_, 1.0), 1.0);
    survey_.rows = std::llround(static_cast<double>(survey_.rows_read) * scale);
    survey_.decimal = layout_.format.decimal;
    std::vector<Lists<std::string>> samples = std::move(sample_).columns();
    for (size_t i = 0; i < samples.size(); ++i)
      survey_.columns[wanted_.columns[i]] = {std::move(censuses_[i]), std::move(samples[i])};
    return std::move(survey_);
  }

 private:
  /// Looks at the share `density` of the pieces, up to the share `end` of the file.
  void read_file(const DataFile& file, double density, double end) {
    const Reader reader = open_file(file, wanted_);
    std::vector<Piece> pieces;
    double done = 0, taken = 0;
    while (std::optional<Piece> piece = reader()) {
      allow_interrupt();
      const double before = std::exchange(done, std::max(done, piece->done));
      const bool is_past = end < 1 && before >= end;
      if (is_past || (density < 1 && taken > density * before && done < 1)) {
        survey_.is_whole = false;
        if (is_past) break;
        continue;
      }
      taken += done - before;
      pieces.push_back(std::move(*piece));
      if (pieces.size() == kPiecesAtOnce) look_at(file, std::exchange(pieces, {}));
    }
    look_at(file, pieces);
    bytes_read_ += taken * static_cast<double>(file.bytes);
  }

  void look_at(const DataFile& file, const std::vector<Piece>& pieces) {
    std::vector<Chunk> chunks(pieces.size());
    std::vector<std::exception_ptr> faults(pieces.size());
    tbb::parallel_for(size_t{0}, pieces.size(), [&](size_t i) {
      try {
        chunks[i] = pieces[i].parse();
      } catch (...) {
        faults[i] = std::current_exception();
      }
    });
    for (const std::exception_ptr& fault : faults) {
      if (fault) std::rethrow_exception(fault);
    }
    std::erase_if(chunks, [](const Chunk& chunk) { return chunk.rows() == 0; });
    tbb::parallel_for(size_t{0}, censuses_.size(), [&](size_t column) {
      for (const Chunk& chunk : chunks) censuses_[column].add(chunk, column, file, layout_.format.decimal);
    });
    for (const Chunk& chunk : chunks) sample_.add(chunk);
  }

  const Layout& layout_;
  Wanted wanted_;
  std::vector<Census> censuses_;
  RowSample sample_;
  Survey survey_;
  double bytes_read_ = 0;
};

/// Whether each file has its labels in one run for each, so that its start says nothing of its end.
bool is_sorted_by_label(const Names& labels, size_t files) {
  size_t runs = 1;
  for (size_t i = 1; i < labels.size(); ++i) runs += labels[i] == labels[i - 1] ? 0 : 1;
  return runs <= std::set(labels.begin(), labels.end()).size() * std::min<size_t>(files, kMostFilesSampled);
}

/// Some column has them beyond doubt, and none has decimal points. "1,234" could also be a thousand.
bool has_decimal_commas(const Survey& survey) {
  bool found = false;
  for (const auto& [name, profile] : survey.columns) {
    int64_t plain = 0, doubtful = 0, others = 0, points = 0;
    for (const std::string& text : profile.sample.values) {
      const size_t comma = text.find(',');
      if (comma == std::string::npos) {
        points += text.find('.') != std::string::npos && parse_number(text, '.') ? 1 : 0;
      } else if (!parse_number(text, ',')) {
        ++others;
      } else {
        ++(text.size() - comma == 4 && !text.starts_with("0,") ? doubtful : plain);
      }
    }
    const Census& census = profile.census;
    if (points > 0 && 2 * census.numbers > census.values) return false;
    found = found || (plain > 0 && 100 * others < plain + doubtful && !census.is_list);
  }
  return found;
}

}  // namespace

Survey survey_data(Layout& layout, int64_t max_bytes) {
  double reach = kPassedForEachRead;
  Survey survey = Surveyor(layout).read(max_bytes, reach);
  const bool reads_on =
      !survey.is_whole && is_sorted_by_label(survey.columns.at(layout.label).sample.values, layout.files.size());
  const bool has_commas = !layout.data.contains("decimal") && has_decimal_commas(survey);
  if (!reads_on && !has_commas) return survey;
  if (reads_on) reach = HUGE_VAL;
  if (has_commas) {
    layout.format.decimal = ',';
    layout.data["decimal"] = ",";
  }
  survey = {};
  return Surveyor(layout).read(max_bytes, reach);
}

}  // namespace shardwright::drafting
