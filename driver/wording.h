// Laying out reports for people.
#pragma once

#include "graph/model.h"
#include "parallel/plan/placement.h"
#include "parallel/plan/plan.h"
#include "parallel/plan/savings.h"

namespace shardwright {

/// Plain names as they are, and others in quotes.
std::string shown(const std::string& name);

/// A phrase that holds names, with its control characters escaped.
std::string printable(const std::string& phrase);

/// Columns two spaces apart. `alignment` has '<' or '>' for each.
std::string tabulate(const std::vector<Names>& rows, std::string_view alignment);

/// The same, cut short after a screenful.
std::string tabulate_some(std::vector<Names> rows, std::string_view alignment);

/// "+1.20 ms (+3.1%)", in the unit of `format`.
std::string describe_change(double before, double after, std::string (*format)(double));

/// With the cache, if the table is in host memory.
std::string describe(const Table& table, const Placement& placement, int64_t devices);

/// "the dense layers take 4 micro-batches, and the backward pass computes 12 nodes again"
std::string describe(const Savings& savings);

}  // namespace shardwright
