// The changes that are worth a search. Each is absent where it does not apply to the plan.
#pragma once

#include "driver/advice/proposal.h"

namespace shardwright {

/// Only in the places where it saves time, or memory that is short.
std::optional<Proposal> propose_bfloat16(const Compilation& compilation);

/// For the tables, with the mildest change first: lazy updates, row-wise Adagrad, and from that one SGD.
std::vector<Proposal> propose_optimizers(const Compilation& compilation);

/// Skewed ids, for the inputs that have no statistics.
std::optional<Proposal> propose_statistics(const Compilation& compilation);

/// Without any of the model's pins, and without hints.
std::optional<Proposal> propose_no_pins(const Compilation& compilation);

/// Where the model has pins too: without the hints alone.
std::optional<Proposal> propose_no_hints(const Compilation& compilation);

/// Where more than one thing is pinned: without the pin of the table that gains most by moving alone.
std::optional<Proposal> propose_one_pin_less(const Compilation& compilation);

/// The same chips, in the usual shape for that many devices.
std::optional<Proposal> propose_slice(const Compilation& compilation, int64_t devices);

}  // namespace shardwright
