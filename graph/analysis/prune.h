// Cutting a model down to what some outputs need.
#pragma once

#include "graph/model.h"

namespace shardwright {

/// The text of a model that only predicts the outputs of `model`, for one device: without the loss, the optimizers and
/// the pins, and without the inputs, tables and nodes that those do not need. An entry with `count` stays or goes as a
/// whole.
std::string prune_model(const Model& model);

/// The sets of columns that a file without a header may lack, where only those of `read` are needed: the labels', then
/// all that only losses take, and then the model's own `may_lack`. The first that suits a file counts.
std::vector<Names> columns_to_spare(const Model& model, const Names& read);

}  // namespace shardwright
