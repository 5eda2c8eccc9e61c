// Learning vocabularies, quantiles and moments, in bounded memory, and the same with any number of threads.
#include <tbb/parallel_for_each.h>

#include <unordered_set>

#include "data/frequent.h"
#include "data/transforms/entries.h"
#include "data/transforms/learned.h"

namespace shardwright {
namespace {

constexpr int64_t kLeastCandidates = 1 << 16;
constexpr size_t kQuantileSample = 1 << 16;

/// Welford's running moments, and a uniform sample for quantiles.
class NumberSummary {
 public:
  void add(double x, bool samples) {
    ++count_;
    const double before = x - mean_;
    mean_ += before / static_cast<double>(count_);
    squares_ += before * (x - mean_);
    if (!samples) return;
    if (sample_.size() < kQuantileSample) {
      sample_.push_back(x);
    } else if (const std::uint64_t place = hash_text({reinterpret_cast<const char*>(&count_), sizeof(count_)}) % count_;
               place < kQuantileSample) {
      sample_[place] = x;
    }
  }

  Moments moments() const {
    const double stddev = count_ == 0 ? 0 : std::sqrt(squares_ / static_cast<double>(count_));
    return {mean_, stddev > 1e-30 ? stddev : 1};
  }

  /// Each bucket takes an equal share of what is left, so a value that most rows have uses up only one.
  std::vector<double> boundaries(int64_t buckets) {
    std::ranges::sort(sample_);
    std::vector<double> found;
    for (auto start = sample_.begin(); buckets > 1 && start != sample_.end(); --buckets) {
      const auto goal = start + ceil_div(sample_.end() - start, buckets);
      const auto [first, last] = std::equal_range(start, sample_.end(), goal[-1]);
      start = first > start && goal - first < last - goal ? first : last;
      if (start != sample_.end()) found.push_back(*start);
    }
    return found;
  }

 private:
  std::uint64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
  std::vector<double> sample_;
};

class Learner {
 public:
  Learner(const Dataset& data, Learned& learned) : data_(data), sources_(*data.model().sources), learned_(learned) {
    for (const int64_t input : data.leaders()) {
      const Source& source = sources_.inputs[input];
      if (source.kind == Source::Kind::Vocabulary) {
        texts_.try_emplace(source.other, std::max(2 * sources_.vocabularies[source.other].size, kLeastCandidates));
        const auto earlier = learned.vocabularies.find(sources_.vocabularies[source.other].name);
        std::unordered_set<std::string_view>& known = known_[source.other];
        if (earlier != learned.vocabularies.end()) known.insert(earlier->second.begin(), earlier->second.end());
      } else {
        numbers_[input].resize(source.quantiles > 0 ? source.columns.size() : data.model().input_width(input));
      }
    }
  }

  void learn(const MessageHandler& tell) && {
    const int64_t rows = pass(data_.leaders());
    Sizes again;
    for (const int64_t input : data_.leaders()) {
      const Source& source = sources_.inputs[input];
      if (source.kind == Source::Kind::Vocabulary && !texts_.at(source.other).is_exact()) again.push_back(input);
    }
    for (const int64_t input : again) texts_.at(sources_.inputs[input].other).recount();
    if (!again.empty()) pass(again);

    Names parts, crowded;
    for (const auto& [number, counts] : texts_) {
      const Vocabulary& vocabulary = sources_.vocabularies[number];
      Names& values = learned_.vocabularies[vocabulary.name];
      const int64_t before = std::ssize(values);
      for (auto& [text, count] : counts.ranked()) {
        if (count >= vocabulary.min_count) values.push_back(std::move(text));
      }
      if (!counts.is_exact() || std::ssize(values) >= vocabulary.size) crowded.push_back(quote(vocabulary.name));
      values.resize(std::min(std::ssize(values), vocabulary.size - 1));
      learned_.sizes[vocabulary.name] = vocabulary.size;
      if (before > 0)
        tell(fmt::format("The vocabulary {} has grown: it keeps its {}, and gets {} from the data.",
                         quote(vocabulary.name), counted(before, "value"), format_count(std::ssize(values) - before)));
    }
    for (auto& [input, summaries] : numbers_) {
      LearnedNumbers& numbers = learned_.inputs[data_.model().inputs[input].name];
      const int64_t quantiles = sources_.inputs[input].quantiles;
      for (NumberSummary& summary : summaries) {
        if (quantiles > 0) numbers.boundaries.push_back(summary.boundaries(quantiles));
        if (quantiles == 0) numbers.moments.push_back(summary.moments());
      }
    }
    if (!texts_.empty())
      parts.push_back(fmt::format("{} vocabular{}", texts_.size(), texts_.size() == 1 ? "y" : "ies"));
    if (!numbers_.empty()) parts.push_back("the buckets or moments of " + counted(std::ssize(numbers_), "input"));
    tell(fmt::format("Learned {} from {}.", list_words(parts, "and"), counted(rows, "row")));
    if (!crowded.empty())
      tell(fmt::format("There was no room for the rarer values of {}, which count as unknown.",
                       list_words(crowded, "and")));
  }

 private:
  /// One input's values in one chunk, each with the number of its summary.
  struct Seen {
    Names texts;
    std::vector<std::pair<int64_t, double>> numbers;
  };

  Seen look(int64_t input, Chunk& chunk) const {
    const Source& source = sources_.inputs[input];
    const auto* known = source.kind == Source::Kind::Vocabulary ? &known_.at(source.other) : nullptr;
    Seen seen;
    Entries entries(data_, input, chunk, learned_.spelling);
    entries.for_each([&](int64_t /*row*/, int64_t bag, std::span<const Entry> all) {
      for (int64_t i = 0; i < std::ssize(all); ++i) {
        if (all[i].value.is_missing()) continue;
        if (known != nullptr) {
          const std::string_view text = entries.text(all[i]);
          if (known->empty() || !known->contains(text)) seen.texts.emplace_back(text);
        } else {
          seen.numbers.emplace_back(
              source.quantiles == 0 ? bag * entries.length() + i : (source.per_column ? all[i].column : 0),
              source.quantiles == 0 ? entries.number(all[i]) : entries.number_as_written(all[i]));
        }
      }
    });
    return seen;
  }

  int64_t pass(const Sizes& inputs) {
    int64_t rows = 0;
    data_.scan([&](Chunk chunk) {
      std::vector<Seen> all;
      for (const int64_t input : inputs) all.push_back(look(input, chunk));
      return [&, all = std::move(all), count = chunk.rows()] {
        rows += count;
        tbb::parallel_for_each(groups(inputs), [&](const std::vector<size_t>& group) {
          for (const size_t i : group) take(inputs[i], all[i]);
        });
        return true;
      };
    });
    return rows;
  }

  /// The positions of the inputs that feed one summary or vocabulary.
  std::vector<std::vector<size_t>> groups(const Sizes& inputs) const {
    std::map<int64_t, std::vector<size_t>> by_target;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Source& source = sources_.inputs[inputs[i]];
      by_target[source.kind == Source::Kind::Vocabulary ? -1 - static_cast<int64_t>(source.other) : inputs[i]]
          .push_back(i);
    }
    return collect(by_target, [](const auto& group) { return group.second; });
  }

  void take(int64_t input, const Seen& seen) {
    const Source& source = sources_.inputs[input];
    for (const std::string& text : seen.texts) texts_.at(source.other).add(text, 1);
    for (const auto& [summary, number] : seen.numbers) numbers_.at(input)[summary].add(number, source.quantiles > 0);
  }

  const Dataset& data_;
  const Sources& sources_;
  Learned& learned_;
  std::map<size_t, std::unordered_set<std::string_view>> known_;  ///< The values that have their rows already.
  std::map<size_t, Frequent<std::string>> texts_;
  std::map<int64_t, std::vector<NumberSummary>> numbers_;
};

}  // namespace

void learn(const Model& model, const std::vector<Path>& paths, const TextOptions& text, const MessageHandler& tell,
           Learned& learned, const std::optional<Holdout>& holdout) {
  Sizes inputs = first_integers(std::ssize(model.inputs));
  std::erase_if(inputs,
                [&](int64_t input) { return !learned.lacks(model, input) && !learned.has_grown(model, input); });
  if (inputs.empty()) return;
  Dataset data(model, inputs, paths, text);
  data.holdout = holdout;
  Learner(data, learned).learn(tell ? tell : [](const std::string& /*message*/) {});
}

}  // namespace shardwright
