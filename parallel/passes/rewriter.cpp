#include "parallel/passes/rewriter.h"

#include <numeric>

#include "support/fail.h"

namespace shardwright {
namespace {

Program without_instructions(const Program& program) {
  return {program.name, program.mesh, program.types, {program.body.arguments}, program.arguments, {}, program.dialect};
}

}  // namespace

Rewriter::Rewriter(const Program& program)
    : old_(program),
      builder_(without_instructions(program)),
      names_(program.types.size()),
      makers_(program.types.size()),
      uses_(program.types.size()) {
  std::iota(names_.begin(), names_.end(), 0);
  survey(program.body);
}

void Rewriter::survey(const Region& region) {
  for (const Instruction& each : region.instructions) {
    for (const ValueId id : each.operands) ++uses_[id];
    for (const ValueId id : each.results) makers_[id] = &each;
    for (const Region& inner : each.regions) survey(inner);
  }
  for (const ValueId id : region.results) ++uses_[id];
}

bool Rewriter::is_zero(ValueId id) const {
  if (const Instruction* stretched = maker(id, Opcode::Broadcast)) return is_zero(stretched->operands[0]);
  const Instruction* constant = maker(id, Opcode::Constant);
  return constant != nullptr && constant->get<details::Literal>().elements == Sizes{0};
}

void Rewriter::rewrite(const Region& region, const std::function<Values(const Instruction&)>& replace) {
  const auto renamed = [&](const std::vector<ValueId>& ids) {
    return collect(ids, [&](ValueId id) { return names_[id]; });
  };
  for (const Instruction& each : region.instructions) {
    builder_.set_cause(each.cause);
    const Values others = replace(each);
    for (size_t i = 0; i < others.size(); ++i) {
      ensure(others[i].type() == type(each.results[i]), "a rewrite changes a type");
      names_[each.results[i]] = others[i].id;
    }
    if (!others.empty()) continue;
    Instruction kept{each.opcode, renamed(each.operands), each.results, each.details, {}, each.cause};
    for (const Region& inner : each.regions) {
      Region& own = kept.regions.emplace_back(builder_.build_region({}, [&](const Values&) {
        rewrite(inner, replace);
        return collect(inner.results, [&](ValueId id) { return value(id); });
      }));
      own.arguments = inner.arguments;
    }
    builder_.append(std::move(kept));
  }
}

Program Rewriter::run(const std::function<Values(const Instruction&)>& replace) && {
  rewrite(old_.body, replace);
  for (size_t i = 0; i < old_.results.size(); ++i) builder_.result(old_.results[i], value(old_.body.results[i]));
  return std::move(builder_).finish();
}

}  // namespace shardwright
