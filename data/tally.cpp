#include "data/tally.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace shardwright {
namespace {

constexpr size_t kMostNamed = 3;

struct Wording {
  Note note;
  const char* kind;
  const char* text;
};

/// In the order of a report.
constexpr std::array<Wording, 15> kWordings = {{
    {Note::TitleLines, "title_lines", "lines skipped above the data"},
    {Note::EmptyRows, "empty_rows", "empty rows skipped"},
    {Note::Comments, "comments", "comments skipped"},
    {Note::RepeatedHeaders, "repeated_headers", "repeated headers skipped"},
    {Note::LinesInCells, "lines_in_cells", "line breaks inside quoted cells"},
    {Note::UnusedFiles, "unused_files", "files not read, or without rows"},
    {Note::Defaults, "defaults", "missing values given their default"},
    {Note::Missing, "missing", "missing ids taken as padding"},
    {Note::Unknown, "unknown", "unknown values sent to row 0"},
    {Note::Clamped, "clamped", "values clamped"},
    {Note::Truncated, "truncated", "entries cut from long bags"},
    {Note::Rounded, "rounded", "whole numbers rounded to float32"},
    {Note::NoSuchIndex, "no_such_index", "indices out of range, which take zeros"},
    {Note::Formulas, "formulas", "cells written with a ' in front, as a spreadsheet would run them"},
    {Note::OutOfRange, "out_of_range", "ids out of range taken as padding"},
}};

}  // namespace

void Tally::merge(const Tally& other) {
  rows += other.rows;
  for (const auto& [key, count] : other.counts_) counts_[key] += count;
}

Tally Tally::only(Note note) const {
  Tally part;
  for (const auto& [key, count] : counts_) {
    if (key.first == note) part.counts_[key] = count;
  }
  return part;
}

DataReport Tally::report() const {
  DataReport report{.rows = rows};
  for (const Wording& wording : kWordings) {
    std::vector<DataCount> counts;
    int64_t total = 0;
    for (const auto& [key, count] : only(wording.note).counts_) {
      counts.push_back({wording.kind, key.second, count});
      total += count;
    }
    if (counts.empty()) continue;
    std::ranges::stable_sort(counts, std::greater(), &DataCount::count);
    Names shown;
    for (size_t i = 0; i < std::min(counts.size(), kMostNamed); ++i)
      shown.push_back(quote(counts[i].where) + (counts.size() > 1 ? " (" + format_count(counts[i].count) + ")" : ""));
    if (counts.size() > kMostNamed) shown.push_back(fmt::format("{} more", counts.size() - kMostNamed));
    report.text += fmt::format("  {}: {}, in {}\n", wording.text, format_count(total), list_words(shown, "and"));
    report.counts.insert(report.counts.end(), counts.begin(), counts.end());
  }
  return report;
}

}  // namespace shardwright
