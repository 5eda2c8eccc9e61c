// What is decided about the data, step by step, until a model can be written.
#pragma once

#include <unordered_map>

#include "drafting/survey.h"

namespace shardwright::drafting {

enum class Task { Binary, Classes, Number };

struct Label {
  Task task = Task::Binary;
  std::string reason;
  /// Each spelling's class, or -1 for none. It is empty where the values can be read as they are.
  std::vector<std::pair<std::string, int64_t>> spellings;
  int64_t classes = 2;
  bool has_gaps = false;  ///< Some rows have no label, or may have none.
  double mean = 0, stddev = 1;
  /// For each row of the sample: its class, or its number's rank from 0 to 1, or NaN.
  std::vector<double> targets;
};

enum class Role { Label, LeftOut, Number, Category, Id, Bag, Vector, Time, Weights, Fields };

struct Feature {
  std::string name;
  const Profile* profile = nullptr;  ///< Absent for a column that was not read.
  Role role = Role::LeftOut;
  std::string reason = {};
  Lists<std::string_view> entries = {};  ///< The sample, split as its source would split it.
  Names marks = {};                      ///< Texts that must count as missing.

  // Numbers.
  bool is_skewed = false;
  bool has_telling_values = false;  ///< Its exact values say more than their order, so it is a category too.
  double fallback = 0;

  // Bags and vectors.
  std::string split = {};
  int64_t length = 1;
  bool keeps_positions = false;
  bool is_multi_hot = false;
  bool has_inner_weights = false;  ///< As in "a:0.5|b:2".
  const Feature *weights = nullptr, *fields = nullptr;

  // Times.
  std::string time_unit = {};
  bool has_hours = false;

  const Census& census() const { return profile->census; }
  bool is_used() const { return role != Role::Label && role != Role::LeftOut; }
  void take_for(Role new_role, std::string why) {
    role = new_role;
    reason = std::move(why);
  }
};

/// The table of one or more columns of ids.
struct IdTable {
  std::vector<Feature*> features;
  int64_t rows = 0;
  bool is_hashed = false;  ///< If not, a vocabulary numbers it.
};

/// The model is told whether the id of `one` is among those of `other`.
struct Match {
  const Feature *one, *other;
};

struct Sizing {
  int64_t batch = 0;
  int64_t id_dim = 0, small_dim = 0;  ///< The second is for categories, ranges and times.
  int64_t min_count = 0;
  int64_t category_rows = 0;
  int64_t buckets = 0;  ///< With none, numbers are not looked up.
  Sizes widths;
};

/// It points into itself, and so stays where it was made.
struct Draft {
  Layout layout;
  Survey survey;
  Label label;
  std::vector<Feature> features;  ///< One for each column of the layout.
  std::vector<IdTable> tables;
  std::vector<Match> matches;
  Sizing sizing;
  Names warnings;
};

// The steps, in their order. Each has a file of its own.
void judge_label(const std::optional<std::string>& task, Draft& draft);
void judge_columns(Draft& draft);
void find_leaks(const Names& trusted, Draft& draft);
void share_tables(Draft& draft);
void find_leaking_matches(const Names& trusted, Draft& draft);
void choose_sizes(std::optional<int64_t> batch, Draft& draft);
Json model_of(const Draft& draft, const std::string& name);
DraftedModel report_of(const Draft& draft, const Json& model, const DraftOptions& options);

/// Takes a column of lists, or of texts that hold several values, for a bag or a vector. Returns whether it is one.
bool judge_list(Feature& feature, Draft& draft);

/// Such as "?" or "unknown".
bool is_usual_mark(std::string_view text);

using Counts = std::unordered_map<std::string_view, int64_t>;
Counts counts_of(const std::vector<std::string_view>& values);

/// How many values of a column come at least that often in all the data. An estimate errs on the high side.
double values_in_all(const Feature& feature, const Survey& survey, int64_t times = 1);
/// Such as "16 values" or "about 95,000 values".
std::string values_text(const Feature& feature, const Survey& survey);
/// To two digits.
int64_t roughly(double count);

}  // namespace shardwright::drafting
