// How much one column says about the label. Each row is predicted from the other rows, so ids cannot learn it by heart.
#pragma once

#include "drafting/draft.h"

namespace shardwright::drafting {

/// For each row of the sample. Rows with equal keys get one prediction.
using Keys = std::vector<std::uint64_t>;

Keys keys_by_value(const Lists<std::string_view>& entries);
/// The quantile of each row's number or date at that position.
Keys keys_by_range(const Lists<std::string_view>& entries, char decimal, int64_t ranges, size_t position = 0);

struct Signal {
  double skill = 0;  ///< The share of a blind guess's error that goes away.
  double auc = 0;    ///< Only for two classes.
};

/// A prediction starts from `prior` rows that have the mean label.
Signal signal_of(const Keys& keys, const Label& label, double prior);

}  // namespace shardwright::drafting
