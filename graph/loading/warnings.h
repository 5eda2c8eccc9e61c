// What a model declares to no effect. Such a model computes what it says, but is seldom what was meant.
#pragma once

#include "graph/model.h"

namespace shardwright {

/// Refuses the first of the model's doubts, and a table that is to learn and that no node reads. A model is held to
/// this when it is compiled. One in a compiled folder may be older than the rule, and only gets the warnings.
void refuse_doubts(const Model& model, const std::string& source);

/// The doubts, and one line for each kind, with the names that it concerns: tables, inputs and vocabularies that
/// nothing reads, parameters that the loss cannot change, a loss that can change nothing, and integer constants that
/// are rounded.
Names find_warnings(const Model& model);

}  // namespace shardwright
