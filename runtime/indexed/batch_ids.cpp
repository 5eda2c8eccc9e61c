#include "runtime/indexed/batch_ids.h"

#include "kernels/lookup_rules.h"
#include "runtime/processes.h"

namespace shardwright {
namespace {

void read_column(const Batch& batch, const TableIds& column, Range samples, int64_t* to) {
  const int64_t width = batch.width(column.input);
  for (int64_t sample = samples.start; sample < samples.stop; ++sample, to += width) {
    if (batch.dtype(column.input) == DType::Int32) {
      std::copy_n(batch.row<std::int32_t>(column.input, sample), width, to);
    } else {
      std::copy_n(batch.row<int64_t>(column.input, sample), width, to);
    }
    for (int64_t i = 0; column.weights && i < width; ++i) {
      if (is_padding(0, static_cast<float>(batch.get(*column.weights, sample, i)))) to[i] = -1;
    }
    for (int64_t i = 0, seen = 0; column.length > column.most && i < width; ++i) {
      seen = (i % column.length == 0 ? 0 : seen) + (to[i] == -1 ? 0 : 1);
      if (seen > column.most) to[i] = -1;
    }
  }
}

}  // namespace

void BatchIds::read(const Batch& batch, const std::vector<TableIds>& columns, Range own, Runtime& runtime) {
  samples_ = batch.samples;
  own_ = own;
  runs_.clear();
  int64_t width = 0;
  for (const TableIds& column : columns)
    width += runs_.emplace_back(Run{column.table, batch.width(column.input), width * samples_}).width;
  const Range real{std::min(own.start, samples_), std::min(own.stop, samples_)};
  ids_.resize(width * real.size());
  for (size_t i = 0; i < columns.size() && real.size() > 0; ++i)
    read_column(batch, columns[i], real, &ids_[runs_[i].start / samples_ * real.size()]);
  if (runtime.processes() == 1) return;

  const std::vector<Sizes> all = share_numbers(runtime, ids_);
  ids_.clear();
  for (const Run& run : runs_) {
    for (const Sizes& theirs : all) {
      const int64_t samples = std::ssize(theirs) / width;
      if (samples > 0)
        std::copy_n(&theirs[run.start / samples_ * samples], run.width * samples, std::back_inserter(ids_));
    }
  }
}

std::span<int64_t> BatchIds::of(int64_t table) {
  const auto runs = std::ranges::equal_range(runs_, table, {}, &Run::table);
  if (runs.empty()) return {};
  return {ids_.data() + runs.front().start, ids_.data() + runs.back().start + runs.back().width * samples_};
}

void BatchIds::write_own(std::vector<std::int32_t>& to) const {
  int64_t width = 0;
  for (const Run& run : runs_) width += run.width;
  to.resize(own_.size() * width);
  std::int32_t* next = to.data();
  for (int64_t sample = own_.start; sample < std::min(own_.stop, samples_); ++sample) {
    for (const Run& run : runs_) {
      const int64_t* rows = &ids_[run.start + sample * run.width];
      for (int64_t i = 0; i < run.width; ++i) *next++ = static_cast<std::int32_t>(rows[i]);
    }
  }
  std::fill(next, to.data() + to.size(), -1);
}

}  // namespace shardwright
