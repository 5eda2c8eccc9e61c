#include "parallel/tables/stacked_lowering.h"

#include <algorithm>

namespace shardwright {

std::map<NodeId, Columns> StackedLowering::look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of) {
  const Graph& graph = context_.step.step.graph;
  std::map<int64_t, std::map<Sizes, std::vector<NodeId>>> by_fusion;
  for (const NodeId id : lookups) {
    Sizes key = stacking_key(context_.step, graph[id]);
    std::ranges::copy(own_key(id), std::back_inserter(key));
    key.push_back(context_.fusions.of[id]);
    by_fusion[context_.group.traits().pools_at_owners ? key.back() : 0][key].push_back(id);
  }
  std::map<NodeId, Columns> results;
  for (const auto& [fusion, alike] : by_fusion) {
    Stacks stacks;
    for (const auto& [key, members] : alike) {
      const bool learns_weights = fusion_of(members[0]).learner.has_value();
      stacks.push_back(&stacks_.emplace_back(context_.step, members, columns_of, context_.real, learns_weights));
      context_.out_of_range = context_.out_of_range + stacks.back()->out_of_range();
    }
    const Values pooled = pool(context_.fusions.all[fusion], stacks);
    for (size_t s = 0; s < stacks.size(); ++s) {
      int64_t start = 0;
      for (const NodeId id : stacks[s]->lookups()) {
        const int64_t width = graph[id].type.sample_elements();
        results[id] = Columns(pooled[s]).slice(start, width);
        start += width;
      }
    }
  }
  return results;
}

Value StackedLowering::pool_locally(LookupStack& stack, Value source, Value index) const {
  return stack.pool(context_.group.format->decode(source), index, fusion_of(stack.lookups()[0]).keeps_rows());
}

Value StackedLowering::weight_gradient(NodeId lookup, Value cotangent) {
  const auto stack = std::ranges::find(stacks_, std::vector{lookup}, &LookupStack::lookups);
  ensure(stack != stacks_.end(), "a lookup with learned weights was stacked");
  return stack->weight_gradients(stack->gain_gradients(cotangent));
}

Value StackedLowering::take_cotangents(const CotangentOf& cotangent_of, Value magnitude) {
  for (const LookupStack& stack : stacks_) {
    if (fusion_of(stack.lookups()[0]).units > 0) continue;
    cotangents_[&stack] = cotangent_of(stack.lookups());
    magnitude = magnitude + stack.gradient_magnitude(cotangents_[&stack]);
  }
  return magnitude;
}

}  // namespace shardwright
