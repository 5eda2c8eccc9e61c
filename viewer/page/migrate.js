// Brings the report of a plan that an earlier release stored up to date.

/**
 * As in codegen/report.cpp.
 * @param {Collective} use
 * @param {Plan["mesh"]} mesh
 */
function sentBytes({ op, axes, bytes, predicted_times: times }, mesh) {
  const members = mesh.reduce((all, [axis, size]) => all * (axes.includes(axis) ? size : 1), 1);
  return bytes * times * (members - 1) * (op === "all_gather" ? 1 : (op === "all_reduce" ? 2 : 1) / members);
}

/**
 * As in driver/report/memory.cpp. Those about the model cannot be told from its plan.
 * @param {PlanReport} report
 */
function warningsOf({ fits, compiler, programs, predicted }) {
  const isNear = Object.values(programs).some(
    (program) => predicted.capacity_bytes - program.memory_bytes <= program.memory.temporaries / 4,
  );
  const text =
    "Little memory is left, and the temporaries are an estimate. `check` asks the target's own compiler, and a lower --memory leaves more room.";
  return fits && !compiler && isNear ? [text] : [];
}

/**
 * The sum of several losses was drawn as the last op of each loss but the first, with an edge from the one before.
 * @param {Scope[]} graph
 */
function separateLosses(graph) {
  const isScalar = (/** @type {{ from: number }} */ edge) => graph[edge.from].shape.length === 0;
  for (const scope of graph) {
    const { shape, inputs = [], inside } = scope;
    if (shape.length === 0 && inside?.at(-1)?.op === "add" && inputs.some(isScalar) && !inputs.every(isScalar)) {
      scope.inputs = inputs.filter((edge) => !isScalar(edge));
      inside.pop();
    }
  }
}

/** @param {Plan} plan */
export function migrate({ report, mesh }) {
  const { timeline, links } = report;
  // Each span began where the one before had ended, and chips were numbered in the order of their places.
  timeline.forEach((span, i) => (span.start ??= i === 0 ? 0 : timeline[i - 1].start + timeline[i - 1].seconds));
  links.chips ??= Array.from({ length: links.shape.reduce((all, size) => all * size, 1) }, (_, i) => i);
  for (const use of report.collectives) use.sent_bytes ??= sentBytes(use, mesh);
  if (report.warnings) return;
  report.warnings = warningsOf(report);
  separateLosses(report.graph);
}
