#include "parallel/analysis/buffers/assignment.h"

#include <ranges>

#include "parallel/analysis/buffers/fused.h"

namespace shardwright {
namespace {

/// For the alignment of its buffer, and for the tuples in which XLA lists results.
constexpr double kBytesOfAnOp = 128;
/// For what is not modelled, such as layouts and the rewrites of algebra.
constexpr double kUnmodelledOnCpu = 0.07;
constexpr double kUnmodelledOnGpu = 0.16;
/// A small block has few buffers, so one copy more or less is a larger share of it.
constexpr double kUnmodelledIfSmall = 0.18;
constexpr double kMostBytesIfSmall = 24 << 20;

/// The stored ops in the order in which they run, and for each op its wave. Those of one wave may run in any order.
struct Schedule {
  std::vector<FlowId> order;
  Sizes waves;
};

Schedule in_program_order(const FusedReads& reads) {
  Schedule schedule{{}, first_integers(std::ssize(reads))};
  for (size_t id = 0; id < reads.size(); ++id) {
    if (reads[id]) schedule.order.push_back(static_cast<FlowId>(id));
  }
  return schedule;
}

/// The CPU compiler runs each op as early as it can, so that many can run at once.
Schedule earliest_first(const FusedReads& reads, const Dataflow& flow) {
  Schedule schedule{in_program_order(reads).order, Sizes(reads.size())};
  for (const FlowId id : schedule.order) {
    for (const FusedRead& read : *reads[id]) {
      const int64_t after = schedule.waves[read.op] + (flow.ops[id].kind == FlowKind::Part ? 0 : 1);
      schedule.waves[id] = std::max(schedule.waves[id], after);
    }
  }
  std::ranges::stable_sort(schedule.order, {}, [&](FlowId id) { return schedule.waves[id]; });
  return schedule;
}

/// The GPU compiler may also run each op as late as it can, to have work left beside the last collectives.
Schedule latest_first(const FusedReads& reads, const Dataflow& flow) {
  Schedule schedule = in_program_order(reads);
  Sizes to_the_end(reads.size());
  for (const FlowId id : std::views::reverse(schedule.order)) {
    for (const FusedRead& read : *reads[id]) to_the_end[read.op] = std::max(to_the_end[read.op], to_the_end[id] + 1);
  }
  const auto distance = [&](FlowId id) {
    return to_the_end[flow.ops[id].kind == FlowKind::Part ? flow.ops[id].inputs[0] : id];
  };
  std::ranges::stable_sort(schedule.order, std::greater(), distance);
  for (int64_t time = 0; time < std::ssize(schedule.order); ++time) schedule.waves[schedule.order[time]] = time;
  return schedule;
}

class LifeFinder {
 public:
  LifeFinder(const Dataflow& flow, const FusedReads& reads, const std::vector<FlowId>& order, bool for_gpu)
      : ops_(flow.ops),
        for_gpu_(for_gpu),
        reads_(reads),
        named_(ops_.size()),
        last_read_(ops_.size()),
        is_outside_(ops_.size()),
        life_of_(ops_.size()) {
    std::vector<size_t> times(ops_.size());
    for (size_t time = 0; time < order.size(); ++time) {
      const FlowId id = order[time];
      const bool renames =
          ops_[id].kind == FlowKind::Reshape && reads[id]->size() == 1 && reads[id]->front().op == ops_[id].inputs[0];
      named_[id] = renames ? named_[ops_[id].inputs[0]] : id;
      times[id] = last_read_[id] = ops_[id].kind == FlowKind::Part ? times[ops_[id].inputs[0]] : time;
      if (ops_[id].kind == FlowKind::Part || renames) continue;
      for (const FusedRead& read : *reads[id]) last_read_[named_[read.op]] = time;
    }
    // What ends in a result is computed in the result's memory.
    for (const FlowId result : flow.results) {
      last_read_[named_[result]] = order.size();
      for (FlowId id = named_[result];; id = named_[*ops_[id].overwrites]) {
        is_outside_[id] = true;
        if (!ops_[id].overwrites || last_read_[named_[*ops_[id].overwrites]] != times[id]) break;
      }
    }
    for (const FlowId id : order) {
      if (named_[id] == id) add_life(id, times[id]);
    }
  }

  std::vector<BufferLife> lives() && { return std::move(lives_); }

 private:
  /// The operand whose memory an op's result can have.
  std::optional<FlowId> reused_by(FlowId id, size_t time) const {
    const FlowOp& op = ops_[id];
    if (op.overwrites) {
      const FlowId old = named_[*op.overwrites];
      const bool is_own = is_outside_[old] || (life_of_[old] && lives_[*life_of_[old]].end == time + 1);
      // XLA orders all reads of the state before its update.
      return is_own && (last_read_[old] == time || is_outside_[old]) ? std::optional(old) : std::nullopt;
    }
    // A GPU computes several results in one kernel, and none of those overwrites an operand.
    if (for_gpu_) return std::nullopt;
    for (const auto& [operand, is_in_step] : *reads_[id]) {
      const FlowId old = named_[operand];
      // Nor does anything take over one of a kernel's several results.
      const auto next = static_cast<size_t>(old) + 1;
      if (next < ops_.size() && ops_[next].kind == FlowKind::Part && !ops_[old].overwrites) continue;
      if (is_in_step && life_of_[old] && last_read_[old] == time && ops_[old].bytes == op.bytes &&
          op.kind != FlowKind::Reshape)
        return old;
    }
    return std::nullopt;
  }

  void add_life(FlowId id, size_t time) {
    const FlowOp& op = ops_[id];
    if (op.scratch > 0) lives_.push_back({time, time + 1, op.scratch, op.position});
    if (op.kind == FlowKind::Given) is_outside_[id] = op.is_writable;
    if (op.kind == FlowKind::Given || op.kind == FlowKind::Literal || is_outside_[id]) return;
    const std::optional<FlowId> old = reused_by(id, time);
    if (old && is_outside_[*old]) {
      is_outside_[id] = true;
    } else if (old) {
      life_of_[id] = std::exchange(life_of_[*old], std::nullopt);
      lives_[*life_of_[id]].end = last_read_[id] + 1;
    } else {
      life_of_[id] = lives_.size();
      lives_.push_back({time, last_read_[id] + 1, op.bytes, op.position});
    }
  }

  const std::vector<FlowOp>& ops_;
  bool for_gpu_;
  const FusedReads& reads_;
  std::vector<FlowId> named_;  ///< The op whose memory each is another name for.
  std::vector<size_t> last_read_;
  std::vector<bool> is_outside_;
  std::vector<std::optional<size_t>> life_of_;
  std::vector<BufferLife> lives_;
};

BufferAssignment assign_in_order(const Dataflow& flow, const FusedReads& reads, const Schedule& schedule,
                                 bool for_gpu) {
  const auto& [order, waves] = schedule;
  std::vector<BufferLife> lives = LifeFinder(flow, reads, order, for_gpu).lives();
  // A buffer is surely free only when the wave of its last reader is over.
  for (BufferLife& life : lives) {
    const int64_t wave = waves[order[std::min(life.end, order.size()) - 1]];
    life.end = std::ranges::upper_bound(order, wave, {}, [&](FlowId id) { return schedule.waves[id]; }) - order.begin();
  }
  const double bytes = pack_buffers(lives, order.size()) + kBytesOfAnOp * static_cast<double>(order.size());
  return {std::move(lives), collect(order, [&](FlowId id) { return flow.ops[id].position; }), bytes};
}

/// Where the compiler has a choice that cannot be foreseen, this takes the one that needs more.
BufferAssignment assign_region(const Program& program, const Region& region) {
  const bool for_gpu = program.dialect.for_gpu;
  const Dataflow flow =
      make_dataflow(program, region, [&](const Region& body) { return assign_region(program, body).block_bytes; });
  BufferAssignment most;
  for (const bool copies_freely : {true, false}) {
    const FusedReads reads = fuse_as_xla(flow, for_gpu, copies_freely);
    for (const Schedule& schedule : for_gpu ? std::vector{in_program_order(reads), latest_first(reads, flow)}
                                            : std::vector{earliest_first(reads, flow)}) {
      BufferAssignment own = assign_in_order(flow, reads, schedule, for_gpu);
      if (own.block_bytes >= most.block_bytes) most = std::move(own);
    }
  }
  return most;
}

}  // namespace

BufferAssignment assign_buffers(const Program& program) {
  BufferAssignment found = assign_region(program, program.body);
  found.block_bytes += std::max(found.block_bytes * (program.dialect.for_gpu ? kUnmodelledOnGpu : kUnmodelledOnCpu),
                                std::min(found.block_bytes * kUnmodelledIfSmall, kMostBytesIfSmall));
  return found;
}

}  // namespace shardwright
