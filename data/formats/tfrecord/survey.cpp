#include "data/formats/tfrecord/survey.h"

#include <bitset>
#include <cstring>

#include "data/formats/formats.h"
#include "data/formats/tfrecord/example.h"
#include "data/formats/tfrecord/records.h"
#include "support/interrupt.h"

namespace shardwright {
namespace tfrecord {
namespace {

constexpr int64_t kRecordsAtOnce = 256;
constexpr int64_t kBytesForNames = 4 << 20;

/// Looks for columns, record by record, until each has been seen.
class FeatureSearch {
 public:
  void add(const std::string& column) {
    const auto [name, position] = array_and_position(column);
    sought_.push_back({column});
    for (const std::string& own : {column, name}) {
      by_name_.emplace(folded(own), Lead{sought_.size() - 1, own == column ? -1 : position});
      sizes_.set(trimmed(own).size() % sizes_.size());
    }
    ++left_;
  }

  void read(const DataFile& file) {
    if (left_ == 0) return;
    RecordStream stream(file);
    for (std::optional<Records> records; left_ > 0 && (records = stream.next(kRecordsAtOnce));) {
      allow_interrupt();
      if (first_ == nullptr) first_ = &file;
      records_ += records->count;
      records->for_each(file, [this](int64_t /*number*/, std::string_view example) { look_at(example); });
    }
  }

  void refuse_absent(int64_t files) const {
    if (left_ == 0 || first_ == nullptr) return;
    const Sought& absent = *std::ranges::find(sought_, false, &Sought::is_found);
    const std::string place = first_->path.string();
    const std::string where =
        files == 1 ? counted(records_, "record")
                   : fmt::format("{} in this and {}", counted(records_, "record"), counted(files - 1, "other file"));
    const std::string name = array_and_position(absent.column).first;
    if (absent.longest)
      bad_input(place, "{} has at most {} in the {}, so there is no {}; positions count from 0", quote(name),
                counted(*absent.longest, "value"), where, quote(absent.column));
    bad_input(
        place,
        R"(none of the {} has the feature {}; add it to one, if only as an empty list, or name another as the source's "column": {})",
        where, quote(name), suggest(name, tfrecord_columns(*first_)));
  }

 private:
  struct Sought {
    std::string column;
    bool is_found = false;
    std::optional<int64_t> longest = {};  ///< Of the lists that are too short for its position.
  };
  struct Lead {
    size_t sought;
    int64_t position;
  };

  void look_at(std::string_view example) {
    find_features(example, features_);
    for (const Feature& feature : features_) {
      if (!sizes_[trimmed(feature.name).size() % sizes_.size()]) continue;
      auto [next, end] = by_name_.equal_range(folded(feature.name));
      if (next != end) values_.decode(feature.entry);
      const auto size = static_cast<int64_t>(values_.size());
      while (next != end) {
        Sought& sought = sought_[next->second.sought];
        if (next->second.position >= size) {
          sought.longest = std::max(sought.longest.value_or(0), size);
          ++next;
          continue;
        }
        if (!std::exchange(sought.is_found, true)) --left_;
        next = by_name_.erase(next);
      }
    }
  }

  std::vector<Sought> sought_;
  std::multimap<std::string, Lead> by_name_;
  std::bitset<64> sizes_;  ///< Of the names, which spares most features the search.
  int64_t left_ = 0, records_ = 0;
  const DataFile* first_ = nullptr;  ///< With records.
  std::vector<Feature> features_;
  FeatureValues values_;
};

}  // namespace

Survey survey_start(const DataFile& file, int64_t bytes) {
  Survey survey;
  RecordStream stream(file);
  std::vector<Feature> features;
  FeatureValues values;
  for (std::optional<Records> records; bytes > 0 && (records = stream.next(kRecordsAtOnce));) {
    bytes -= std::ssize(*records->bytes);
    records->for_each(file, [&](int64_t number, std::string_view example) {
      find_features(example, features);
      std::ranges::stable_sort(features, {}, &Feature::name);
      for (size_t i = 0; i < features.size(); ++i) {
        if (i + 1 < features.size() && features[i + 1].name == features[i].name) continue;
        values.decode(features[i].entry);
        FeatureFacts& facts = survey[std::string(features[i].name)];
        if (facts.longest == 0 && values.size() > 0) facts = {values.kind, number};
        facts.longest = std::max(facts.longest, values.size());
      }
    });
  }
  return survey;
}

}  // namespace tfrecord

// A map keeps no order, so they are given with C2 before C10.
Names tfrecord_columns(const DataFile& file) {
  Names names = keys_of(tfrecord::survey_start(file, tfrecord::kBytesForNames));
  std::ranges::stable_sort(
      names, [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return names;
}

void require_tfrecord_features(const std::vector<DataFile>& files, const Wanted& wanted) {
  const auto is_tfrecord = [](const DataFile& file) { return file.format == FileFormat::TfRecord; };
  const int64_t count = std::ranges::count_if(files, is_tfrecord);
  if (count == 0) return;
  Names of_folders;
  for (const DataFile& file : files) {
    for (const auto& partition : file.partitions) {
      if (is_tfrecord(file)) of_folders.push_back(tfrecord::folded(partition.first));
    }
  }
  sort_distinct(of_folders);
  tfrecord::FeatureSearch search;
  for (const Names* columns : {&wanted.columns, &wanted.kept}) {
    for (const std::string& column : *columns) {
      if (!contains(of_folders, tfrecord::folded(column))) search.add(column);
    }
  }
  for (const DataFile& file : files) {
    if (is_tfrecord(file)) search.read(file);
  }
  search.refuse_absent(count);
}

}  // namespace shardwright
