// What the label is: two classes, several, or a number.
#include "drafting/draft.h"
#include "drafting/names.h"

namespace shardwright::drafting {
namespace {

constexpr size_t kMostNumberedClasses = 20;

/// The spellings of one value.
struct LabelValue {
  std::string word;
  std::optional<double> number;
  Names spellings = {};
  int64_t rows = 0;
};

/// Neither letter case nor a full stop at the end makes another value. They are ordered by number, and then by word.
std::vector<LabelValue> label_values(const FewTexts& texts, char decimal) {
  std::map<std::pair<std::optional<double>, std::string>, LabelValue> values;
  for (const auto& [text, rows] : texts.counts) {
    std::string word = lower_case(text);
    if (word.size() > 1 && word.ends_with('.')) word.pop_back();
    const bool is_boolean = word == "true" || word == "false";
    const std::optional<double> number = is_boolean ? (word == "true" ? 1 : 0) : parse_number(word, decimal);
    LabelValue& value = values.try_emplace({number, number ? "" : word}, LabelValue{word, number}).first->second;
    value.spellings.push_back(text);
    value.rows += rows;
  }
  return collect(values, [](const auto& entry) { return entry.second; });
}

/// Whether the first of two words is the positive class: by their meaning, or else the rarer.
bool is_positive(const LabelValue& one, const LabelValue& other) {
  static const Names kYes = {"yes", "y", "t", "true", "1", "pos", "positive", "click", "clicked"};
  static const Names kNo = {"no", "n", "f", "false", "0", "neg", "negative", "none", "not", "non"};
  const auto meaning = [](const LabelValue& value) {
    const Names words = words_in(value.word);
    if (contains(kNo, value.word) || (words.size() > 1 && contains(kNo, words[0]))) return -1;
    return contains(kYes, value.word) ? 1 : 0;
  };
  return meaning(one) != meaning(other) ? meaning(one) > meaning(other) : one.rows < other.rows;
}

class LabelJudge {
 public:
  explicit LabelJudge(Draft& draft)
      : draft_(draft),
        label_(draft.label),
        name_(draft.layout.label),
        profile_(draft.survey.columns.at(name_)),
        census_(profile_.census),
        values_(label_values(*census_.all, draft.survey.decimal)) {}

  void judge(const std::optional<std::string>& task) {
    if (census_.longest > 1 || census_.lists != 1)
      bad_input("--label", "{} holds several values in a row; choose a column that has one", quote(name_));
    if (!census_.all->has_more) set_marks_aside();
    if (values_.size() < 2)
      bad_input("--label", "{} is {}, so there is nothing to learn; choose another column, or give more of the data",
                quote(name_), values_.empty() ? "always missing" : "always " + brief(values_[0].spellings[0]));
    if (!task && !census_.all->has_more) set_strays_aside();
    (task ? task == "number" : seems_a_number()) ? take_as_number() : take_as_classes();
    if (unlabelled_ > 0) label_.reason += fmt::format("; {} without a label count for nothing", rows_text(unlabelled_));
    label_.has_gaps = unlabelled_ > 0 || !draft_.survey.is_whole;
  }

 private:
  static std::string rows_text(int64_t rows) { return counted(rows, "row"); }
  bool has_only_numbers() const {
    return std::ranges::all_of(values_, [](const LabelValue& value) { return value.number.has_value(); });
  }

  void set_aside(const std::function<bool(const LabelValue&)>& is_none) {
    std::ranges::copy_if(values_, std::back_inserter(aside_), is_none);
    std::erase_if(values_, is_none);
  }

  /// Among several words, "none" or "unknown" may well be a class.
  void set_marks_aside() {
    const auto is_mark = [](const LabelValue& value) { return is_usual_mark(value.word); };
    const bool has_words =
        std::ranges::any_of(values_, [&](const LabelValue& value) { return !value.number && !is_mark(value); });
    const int64_t others = std::ranges::count_if(values_, std::not_fn(is_mark));
    set_aside([&](const LabelValue& value) {
      return has_words ? others >= 2 && contains(Names{"?", "nan", "n/a", "null", "\\n", "na"}, value.word)
                       : is_mark(value);
    });
  }

  /// A few rows of a third value do not make two classes three.
  void set_strays_aside() {
    if (values_.size() < 3) return;
    const Sizes order = descending_order(collect(values_, &LabelValue::rows));
    const int64_t second = values_[order[1]].rows;
    int64_t strays = 0;
    for (size_t i = 2; i < order.size(); ++i) strays += values_[order[i]].rows;
    if (strays * 100 > second && (strays > 1 || second < 10)) return;
    draft_.warnings.push_back(fmt::format(
        "the label {} has two common values, and others such as {} in {}, which will count for nothing; correct them, "
        "or pass --task classes or --task number",
        quote(name_), brief(values_[order[2]].spellings[0]), rows_text(strays)));
    set_aside([&](const LabelValue& value) { return value.rows < second; });
  }

  /// Classes are mostly numbered from 0, and ratings from 1.
  bool seems_a_number() const {
    if (census_.all->has_more) return 2 * census_.numbers > census_.values;
    if (values_.size() == 2) return false;
    if (!has_only_numbers())
      return values_.size() > kMostNumberedClasses && census_.others.total * 100 < census_.numbers;
    if (census_.has_fractions || name_says(name_, Hint::Quantity) || draft_.survey.columns.contains("qid")) return true;
    if (name_says(name_, Hint::Class)) return false;
    const auto count = static_cast<double>(values_.size());
    return values_.size() > kMostNumberedClasses || values_[0].number != 0 || values_.back().number != count - 1;
  }

  void take_as_number() {
    if (census_.others.has_more || census_.moments > 0 || census_.has_huge || census_.others.total > census_.numbers)
      bad_input("--label", "{} has values that are no numbers of float32{}; correct them, or pass --task classes",
                quote(name_), census_.first_other.empty() ? "" : ", such as " + census_.first_other);
    label_.task = Task::Number;
    unlabelled_ = census_.rows - census_.numbers;
    for (const auto& [text, rows] : census_.others.counts) {
      draft_.layout.format.missing.push_back(text);
      if (!is_usual_mark(text))
        draft_.warnings.push_back(fmt::format("the label {} is a number, so {} counts as missing, in {}", quote(name_),
                                              brief(text), rows_text(rows)));
    }
    std::vector<double> known;
    for (int64_t row = 0; row < profile_.sample.rows(); ++row) {
      const std::span own = profile_.sample[row];
      label_.targets.push_back(own.empty() ? NAN : parse_number(own[0], draft_.survey.decimal).value_or(NAN));
      if (!std::isnan(label_.targets.back())) known.push_back(label_.targets.back());
    }
    std::ranges::sort(known);
    const double count = std::max(static_cast<double>(known.size()), 1.0);
    double squares = 0;
    for (const double number : known) label_.mean += number / count;
    for (const double number : known) squares += (number - label_.mean) * (number - label_.mean) / count;
    label_.stddev = squares > 0 ? std::sqrt(squares) : 1;
    for (double& target : label_.targets) {
      if (!std::isnan(target))
        target = static_cast<double>(std::ranges::lower_bound(known, target) - known.begin()) / count;
    }
    label_.reason = fmt::format("a number from {:.7g} to {:.7g}", census_.lowest, census_.highest);
    if (!census_.has_fractions && values_.size() <= kMostNumberedClasses) label_.reason += " (or pass --task classes)";
  }

  void take_as_classes() {
    if (census_.all->has_more || census_.has_rounded || census_.has_durations || census_.has_bytes)
      bad_input("--label", "{} is neither a number nor one of at most {} classes; choose another column{}",
                quote(name_), format_count(static_cast<int64_t>(census_.all->most)),
                census_.all->has_more ? ", or rank its values with a catalog_softmax" : "");
    label_.classes = std::ssize(values_);
    label_.task = label_.classes == 2 ? Task::Binary : Task::Classes;
    if (label_.task == Task::Binary && !has_only_numbers() && is_positive(values_[0], values_[1]))
      std::swap(values_[0], values_[1]);
    unlabelled_ = census_.rows;
    for (int64_t number = 0; number < label_.classes; ++number) {
      unlabelled_ -= values_[number].rows;
      add_spellings(values_[number], number);
    }
    for (const LabelValue& value : aside_) add_spellings(value, -1);
    const std::map<std::string, int64_t> classes(label_.spellings.begin(), label_.spellings.end());
    for (int64_t row = 0; row < profile_.sample.rows(); ++row) {
      const int64_t own = profile_.sample[row].empty() ? -1 : classes.at(profile_.sample[row][0]);
      label_.targets.push_back(own < 0 ? NAN : static_cast<double>(own));
    }
    describe_classes();
  }

  void add_spellings(const LabelValue& value, int64_t number) {
    Names spellings = value.spellings;
    // The last word of a line has a full stop after it in some files, and not in others.
    if (!value.number && number >= 0 && draft_.layout.columns.back().name == name_) {
      const std::string bare = spellings[0].substr(0, value.word.size());
      spellings.insert(spellings.end(), {bare, bare + "."});
    }
    if (value.number == 1 && values_[0].number == -1) spellings.insert(spellings.end(), {"1", "+1"});
    sort_distinct(spellings);
    for (const std::string& text : spellings) label_.spellings.emplace_back(text, number);
  }

  void describe_classes() {
    const auto shown = [](const LabelValue& value) { return brief(value.spellings[0]); };
    if (label_.task == Task::Classes) {
      label_.reason = fmt::format("{} classes, from {} to {}{}", label_.classes, shown(values_[0]),
                                  shown(values_.back()), has_only_numbers() ? " (or pass --task number)" : "");
      return;
    }
    label_.mean = static_cast<double>(values_[1].rows) / static_cast<double>(values_[0].rows + values_[1].rows);
    label_.reason = fmt::format("{} in {:.3g}% of the rows, and otherwise {}", shown(values_[1]), 100 * label_.mean,
                                shown(values_[0]));
    const auto is_plain = [](const auto& spelling) {
      return contains(spelling.second == 0 ? Names{"0", "false"} : Names{"1", "true"}, lower_case(spelling.first)) &&
             spelling.second >= 0;
    };
    if (draft_.survey.is_whole && std::ranges::all_of(label_.spellings, is_plain)) label_.spellings.clear();
  }

  Draft& draft_;
  Label& label_;
  const std::string& name_;
  const Profile& profile_;
  const Census& census_;
  std::vector<LabelValue> values_, aside_;
  int64_t unlabelled_ = 0;
};

}  // namespace

void judge_label(const std::optional<std::string>& task, Draft& draft) { LabelJudge(draft).judge(task); }

}  // namespace shardwright::drafting
