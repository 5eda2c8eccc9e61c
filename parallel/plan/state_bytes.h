// The bytes that are kept from step to step. Whatever sizes a table or its optimizer's slots asks here.
#pragma once

#include "parallel/plan/layout.h"

namespace shardwright {

struct StateBytes {
  double weights = 0;
  double slots = 0;

  double total() const { return weights + slots; }
};

/// Of `rows` rows of a parameter, which take up `elements` together.
///
/// 10 rows of 8 in bfloat16 have 160 bytes of weights. Their slots are 320 under Adagrad, and 40 if it is row-wise.
StateBytes state_bytes(const Parameter& parameter, int64_t rows, int64_t elements);
/// Of all of it, without padding.
StateBytes state_bytes(const Parameter& parameter);

/// What one cell takes with its slots, padding included. Where a device has a cell on each core, all of those.
double cell_bytes(const Table& table, const Placement& placement, int64_t lanes);
/// What one device holds: the weights of its shards of the tables, and all its slots. The arenas' padding is left out.
StateBytes held_bytes(const Model& model, const Plan& plan, const Layout& layout, int64_t device);

/// Of all the buffers of one device. No program of the plan fits in less.
double state_bytes(const Layout& layout);

}  // namespace shardwright
