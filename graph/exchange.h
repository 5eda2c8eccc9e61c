// The names of the ways in which a table's rows reach the samples, and its gradients the rows.
// Each has its rules in a folder of parallel/tables/exchanges/.
#pragma once

#include "support/json_field.h"

namespace shardwright {

enum class Exchange {
  Fetch,       ///< Distinct ids go to their owners, and rows come back.
  Pool,        ///< All ids go to the table's owners, and pooled results come back.
  Replicated,  ///< Every device has a copy. The table's size decides which of the next two updates it.
  AllGather,   ///< Every copy receives every device's (ids, rows).
  AllReduce,   ///< The gradient is made dense and summed.
  SparseCore,  ///< The host sorts the ids, and a TPU's SparseCores do the rest.
};

/// Those that the key `exchange` of a pin may name.
inline Choices<Exchange> pinnable_exchanges() {
  return {{"fetch", Exchange::Fetch}, {"pool", Exchange::Pool}, {"sparsecore", Exchange::SparseCore}};
}

inline std::string to_string(Exchange exchange) {
  Choices<Exchange> words = pinnable_exchanges();
  words.insert(
      words.end(),
      {{"replicated", Exchange::Replicated}, {"all_gather", Exchange::AllGather}, {"all_reduce", Exchange::AllReduce}});
  return word_for(words, exchange);
}

}  // namespace shardwright
