// A change to what a plan was made from, and what the search makes of it.
#pragma once

#include <optional>

#include "codegen/compilation.h"
#include "support/json.h"

namespace shardwright {

struct Proposal {
  std::string kind;
  std::string title;
  std::string caveat;  ///< What it costs, or assumes.
  std::string how;     ///< What to type or edit.
  // What is absent stays as it is.
  std::optional<Json> model;  ///< A merge patch (RFC 7386) of the model file.
  std::optional<Json> hints;
  std::optional<Cluster> cluster;
};

struct Forecast {
  double seconds;
  int64_t memory_bytes;
  double host_bytes;
  int64_t chips;
  bool has_host_tables;
  bool is_in_doubt;  ///< So near the capacity that the target's compiler may refuse it.
};

Forecast forecast_of(const Partitioned& plan);

/// What `compile` would predict, short of asking the target's compiler. It is absent where `compile` would refuse.
std::optional<Forecast> plan_proposal(const Compilation& compilation, const Proposal& proposal);

/// The plan as it is, for a model whose patch leaves its graph alone.
Forecast price_unmoved(const Compilation& compilation, const Proposal& proposal);

/// The hints file that a plan was made under, or else one that fixes nothing.
Json hints_file(const Compilation& compilation);

/// The merge patch that turns one object into the other.
Json merge_patch_between(const Json& before, const Json& after);

/// The names that a member of a model file's `inputs` or `tables` declares.
Names declared_names(const std::string& key, const Json& declaration);

/// A null counts as absent.
bool has_member(const Json& object, const std::string& key);

}  // namespace shardwright
