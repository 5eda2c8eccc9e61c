// How a model that serves keeps its tables, so that those that are small in their file are small in memory too.
#pragma once

#include "checkpoint/weights.h"
#include "codegen/compilation.h"

namespace shardwright {

/// In the place of the pins of `trained`, which were for training. A table goes to host memory, behind a small cache,
/// if it was pinned there, or if it is large and the devices would hold much more of it than its file does. With
/// `maps_all_large`, any large one does. A table that the host cannot serve, or that is pinned to the devices, stays.
void pin_for_serving(Model& model, const Model& trained, const WeightFile& weights, bool maps_all_large = false);

/// The text of a pruned model, with those pins, and with each table in the precision that holds its values.
std::string with_table_settings(Model model, const Model& trained, const WeightFile& weights);

/// For a CPU device, under the model's pins. Whether it fits is for the machine that runs it to find.
Compilation compile_for_one_device(const Model& model);

}  // namespace shardwright
