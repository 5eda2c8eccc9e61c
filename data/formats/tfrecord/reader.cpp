// TFRecord files of tf.train.Example. Each feature is a column of lists, and only the wanted ones are decoded.
#include <deque>
#include <numeric>
#include <unordered_map>

#include "data/formats/formats.h"
#include "data/formats/kept_lists.h"
#include "data/formats/tfrecord/example.h"
#include "data/formats/tfrecord/records.h"
#include "data/formats/tfrecord/survey.h"
#include "data/spelling.h"

namespace shardwright {
namespace tfrecord {
namespace {

/// How much of a file's start settles its features. Whether a kept one is a list takes more to tell.
constexpr int64_t kSurveyedBytes = 64 << 10, kSurveyedBytesToKeep = 4 << 20;

/// What is known of the feature behind a wanted or kept column.
struct Slot {
  std::optional<std::string> name = {};
  bool is_exact = false;  ///< The column spells it so, and other spellings are other features.
  int64_t position = -1;
  FeatureFacts facts = {};
};

struct Layout {
  const DataFile& file;
  const Wanted& wanted;
  Names columns = {};  ///< The wanted ones, and then the kept.
  std::multimap<std::string, size_t> by_name = {};
  std::vector<Slot> slots = {};  ///< As far as the file's start shows them.

  /// The columns that read a feature. Those that had none yet take it.
  std::vector<size_t> bind(std::string_view name, std::vector<Slot>& known) const {
    const std::string key = folded(name);
    std::vector<size_t> found;
    for (auto [next, end] = by_name.equal_range(key); next != end; ++next) {
      const std::string& column = columns[next->second];
      Slot& slot = known[next->second];
      if (!slot.name) slot = {std::string(name), false, key == folded(column) ? -1 : array_and_position(column).second};
      if (*slot.name == name) {
        found.push_back(next->second);
      } else if (!slot.is_exact) {
        bad_input("", "both the features {} and {} may be the column {}; rename one", quote(*slot.name), quote(name),
                  quote(column));
      }
    }
    return found;
  }
};

std::shared_ptr<const Layout> find_layout(const DataFile& file, const Wanted& wanted) {
  const Survey survey = survey_start(file, wanted.kept.empty() ? kSurveyedBytes : kSurveyedBytesToKeep);
  Layout layout{file, wanted, wanted.columns};
  layout.columns.insert(layout.columns.end(), wanted.kept.begin(), wanted.kept.end());
  for (const std::string& column : layout.columns) {
    const auto [name, position] = array_and_position(column);
    layout.by_name.emplace(folded(column), layout.slots.size());
    if (position >= 0) layout.by_name.emplace(folded(name), layout.slots.size());
    Slot& slot = layout.slots.emplace_back();
    if (survey.contains(name)) slot = {name, true, position};
    if (survey.contains(column)) slot = {column, true};
  }
  at_place(file.path.string(), [&] {
    for (const auto& [name, facts] : survey) {
      for (const size_t i : layout.bind(name, layout.slots)) layout.slots[i].facts = facts;
    }
  });
  return std::make_shared<const Layout>(std::move(layout));
}

/// One position of a list of integers stays a part of that list, in which -1 is padding.
void make_lists_of_one(Column& column) {
  std::vector<std::uint64_t> integers;
  for (size_t row = 0; row + 1 < column.starts.size(); ++row) {
    column.nulls.push_back(column.starts[row] == column.starts[row + 1]);
    integers.push_back(column.nulls.back() ? 0 : column.integers[column.starts[row]]);
  }
  column.integers = std::move(integers);
  std::iota(column.starts.begin(), column.starts.end(), 0);
  column.is_always_list = false;
}

class ExampleParser {
 public:
  ExampleParser(const Layout& layout, const Records& records)
      : layout_(layout),
        records_(records),
        slots_(layout.slots),
        storage_(std::make_shared<Storage>(Storage{records.bytes})),
        entries_(slots_.size()),
        columns_(slots_.size(), Column{.precision = kFloatPrecision, .starts = {0}, .is_always_list = true}) {
    for (Column& column : columns_) column.starts.reserve(records.count + 1);
  }

  Chunk parse() && {
    records_.for_each(layout_.file, [this](int64_t number, std::string_view example) { add_row(number, example); });
    Chunk chunk{.lines = Sizes(records_.count), .storage = storage_};
    std::iota(chunk.lines.begin(), chunk.lines.end(), records_.first);
    std::vector<KeptColumn> kept;
    for (size_t i = 0; i < slots_.size(); ++i) {
      Column& column = columns_[i];
      if (slots_[i].facts.kind != Datum::Kind::Missing) column.kind = slots_[i].facts.kind;
      if (is_kept(i)) {
        kept.push_back({layout_.columns[i], std::move(column), keeps_lists(i)});
        continue;
      }
      if (slots_[i].position >= 0 && column.kind == Datum::Kind::Signed) make_lists_of_one(column);
      chunk.columns.push_back(std::move(column));
    }
    chunk.kept = kept_lists(kept, layout_.file);
    return chunk;
  }

 private:
  struct Storage {
    std::shared_ptr<const std::string> records;
    std::deque<std::string> spelled = {};
  };
  using Readers = std::unordered_map<std::string_view, std::vector<size_t>>;

  bool is_kept(size_t slot) const { return slot >= layout_.wanted.columns.size(); }
  /// All chunks must agree on that, so only the file's start counts.
  bool keeps_lists(size_t slot) const { return slots_[slot].position < 0 && layout_.slots[slot].facts.longest > 1; }

  /// Records mostly list their features in the same order, so the last one's are tried first.
  const std::vector<size_t>& readers_of(size_t place) {
    const std::string_view name = features_[place].name;
    if (place == last_order_.size()) last_order_.push_back(nullptr);
    if (last_order_[place] == nullptr || last_order_[place]->first != name) {
      const auto [found, is_new] = readers_.try_emplace(name);
      if (is_new) found->second = layout_.bind(name, slots_);
      last_order_[place] = &*found;
    }
    return last_order_[place]->second;
  }

  void add_row(int64_t number, std::string_view example) {
    find_features(example, features_);
    std::ranges::fill(entries_, std::string_view());
    for (size_t place = 0; place < features_.size(); ++place) {
      for (const size_t slot : readers_of(place)) entries_[slot] = features_[place].entry;
    }
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slot == 0 || entries_[slot].data() != entries_[slot - 1].data()) values_.decode(entries_[slot]);
      add_values(number, slot);
    }
  }

  void add_values(int64_t number, size_t slot) {
    size_t first = 0, end = values_.size();
    if (end > 0 && values_.kind != slots_[slot].facts.kind) settle_kind(number, slot);
    if (const int64_t position = slots_[slot].position; position >= 0) {
      first = std::min(end, static_cast<size_t>(position));
      end = std::min(end, first + 1);
    }
    if (end - first > 1 && is_kept(slot) && !keeps_lists(slot)) {
      bad_input("",
                R"({0} has {1}, and at most one in the file's first {2}, so --keep took it for no list; keep {3}, )"
                "or move this record to the start",
                quote(layout_.columns[slot]), counted(static_cast<int64_t>(end), "value"),
                format_bytes(kSurveyedBytesToKeep), quote(layout_.columns[slot] + "[0]"));
    }
    Column& column = columns_[slot];
    for (size_t i = first; i < end; ++i) {
      if (values_.kind == Datum::Kind::Signed) {
        column.integers.push_back(values_.integers[i]);
      } else if (values_.kind == Datum::Kind::Real) {
        column.reals.push_back(values_.floats[i]);
      } else {
        column.texts.push_back(is_kept(slot) ? values_.bytes[i] : text_of(values_.bytes[i]));
      }
    }
    column.starts.push_back(column.starts.back() + static_cast<int64_t>(end - first));
  }

  void settle_kind(int64_t number, size_t slot) {
    FeatureFacts& facts = slots_[slot].facts;
    if (facts.kind != Datum::Kind::Missing)
      bad_input("", "the feature {} is {}, and in record {} {}; write it as the same kind in every record",
                quote(*slots_[slot].name), list_name(values_.kind), facts.first_record + 1, list_name(facts.kind));
    facts = {values_.kind, number};
  }

  std::string_view text_of(std::string_view bytes) {
    const auto is_plain = [](char letter) { return letter > ' ' && letter < 127; };
    std::string_view text = std::ranges::all_of(bytes, is_plain) ? bytes : text_of_bytes(bytes, room_);
    if (text.data() == room_.data()) text = storage_->spelled.emplace_back(room_);
    return contains(layout_.wanted.text.missing, text) ? "" : text;
  }

  const Layout& layout_;
  const Records& records_;
  std::vector<Slot> slots_;
  std::shared_ptr<Storage> storage_;
  Readers readers_;  ///< The slots that each feature fills.
  std::vector<const Readers::value_type*> last_order_;
  std::vector<Feature> features_;
  std::vector<std::string_view> entries_;  ///< By slot, and empty where the record lacks its feature.
  FeatureValues values_;
  std::vector<Column> columns_;
  std::string room_;
};

}  // namespace
}  // namespace tfrecord

Reader open_tfrecord(const DataFile& file, const Wanted& wanted) {
  const auto layout = tfrecord::find_layout(file, wanted);
  return [layout, stream = std::make_shared<tfrecord::RecordStream>(file)]() -> std::optional<Piece> {
    const std::optional<tfrecord::Records> records = stream->next(layout->wanted.chunk_rows);
    if (!records) return std::nullopt;
    return Piece{[layout, records] { return tfrecord::ExampleParser(*layout, *records).parse(); }, records->done,
                 records->count};
  };
}

}  // namespace shardwright
