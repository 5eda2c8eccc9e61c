// One pass over the data, or over pieces from all parts of it.
#pragma once

#include "drafting/census.h"
#include "drafting/layout.h"
#include "drafting/sample.h"

namespace shardwright::drafting {

struct Profile {
  Census census;
  Lists<std::string> sample;
};

struct Survey {
  std::map<std::string, Profile> columns;
  int64_t rows_read = 0;
  int64_t rows = 0;  ///< In all the data. It is an estimate unless that was read whole.
  bool is_whole = true;
  char decimal = '.';
};

/// If the numbers turn out to have decimal commas, `layout` then says so.
Survey survey_data(Layout& layout, int64_t max_bytes);

}  // namespace shardwright::drafting
