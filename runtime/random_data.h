// Seeded random batches, for training without data and for `verify`.
#pragma once

#include "arrays/batch.h"

namespace shardwright {

enum class RandomIds {
  AsDeclared,  ///< They follow each input's `stats`.
  Awkward,     ///< With padding, weights of zero, hot rows and each table's last rows.
};

/// A value depends on (the model's seed, the input's name, `first_sample` + its sample, its position) alone.
void fill_randomly(const Model& model, int64_t first_sample, int64_t samples, RandomIds ids, Batch& batch);

}  // namespace shardwright
