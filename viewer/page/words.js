// Placements, shardings and costs in words.

import { bytes, count, counted, most } from "./format.js";

/** @type {[Part, string, string][]} */
export const PARTS = [
  ["tables", "Tables", "the elements of the shards that it holds"],
  ["optimizer_state", "Optimizer state", "the slots of those shards and of the dense weights"],
  ["dense_weights", "Dense weights", "its part of the dense parameters"],
  ["activations", "Activations", "dense results and gradients that are live at the peak"],
  ["exchange_buffers", "Exchange buffers", "ids, rows and pooled results on their way, at the peak"],
  ["inputs_and_outputs", "Inputs and outputs", "its part of the batch"],
  ["padding", "Padding", "unused lanes, and room that only a fuller device needs"],
  ["margin", "Safety margin", "for the way in which XLA places its buffers"],
];

const RESOURCES = new Map([
  ["float32_flops", "Matmuls"],
  ["tensorfloat32_flops", "Matmuls in tensorfloat32"],
  ["bfloat16_flops", "Matmuls in bfloat16"],
  ["memory_bytes", "Memory traffic"],
  ["gathered_rows", "Gathering rows"],
  ["scattered_rows", "Scattering rows"],
  ["sorted_keys", "Sorting ids"],
  ["link_bytes", "Bytes on the links"],
  ["collectives", "Latency of collectives"],
  ["sparsecore_rows", "Rows on SparseCore"],
  ["kernel_entries", "Ids through the table kernels"],
  ["row_bytes", "Rows from memory"],
  ["host_link_bytes", "Rows to and from the host"],
  ["launches", "Launching kernels"],
]);

/** @param {string} resource */
export function resourceWords(resource) {
  return RESOURCES.get(resource) ?? resource;
}

/** @param {string} op */
export function opWords(op) {
  return op.replaceAll("_", "-");
}

/** @param {Reshard[]} steps */
export function reshardWords(steps) {
  return steps.map((step) => `${opWords(step.op)} over ${step.axes.join(", ")}`).join(", then ");
}

/** @param {"replicated" | Form} form */
export function kindOf(form) {
  if (form === "replicated") return form;
  if (form.column_parts === 1) return form.row_parts === 1 ? "whole" : "by row";
  return form.row_parts === 1 ? "by column" : "grid";
}

/** @param {"replicated" | (Form & { devices?: number[] })} form */
export function placementWords(form) {
  if (form === "replicated") return "replicated";
  if (form.cache_rows) return `on the host, with ${counted(form.cache_rows, "row")} cached: ${gridWords(form)}`;
  return `${form.storage === "host" ? "on the host, with a cache: " : ""}${gridWords(form)}`;
}

/**
 * Runs of consecutive devices, in their order: [4, 5, 6, 0] gives "4 to 6" and "0".
 * @param {number[]} devices
 */
export function deviceRuns(devices) {
  /** @type {number[][]} */
  const runs = [];
  for (const device of devices) {
    const last = runs.at(-1);
    if (last?.at(-1) === device - 1) last.push(device);
    else runs.push([device]);
  }
  return runs.flatMap((run) => (run.length > 2 ? `${run[0]} to ${run.at(-1)}` : run.map(String)));
}

/** @param {Form & { devices?: number[] }} form */
function gridWords(form) {
  const { row_parts: rows, column_parts: columns, devices } = form;
  if (rows * columns === 1) return `whole${devices ? ` on device ${devices[0]}` : ""}, ${form.exchange}`;
  const parts =
    columns === 1
      ? `${count(rows)} row`
      : rows === 1
        ? `${count(columns)} column`
        : `${count(rows)} row × ${count(columns)} column`;
  return `${parts} parts, ${form.exchange}${form.exchange === "sparsecore" ? " (not yet run on hardware)" : ""}`;
}

/**
 * @param {string} exchange
 * @param {string} mode
 */
export function exchangeWords(exchange, mode) {
  if (exchange === "fetch") return "Each device sends its distinct ids to their owners, and rows come back.";
  if (exchange === "pool") return "All ids go to the table's owners, and pooled results come back.";
  if (exchange === "sparsecore") return "The host sorts the ids, and the SparseCores fetch, pool and update the rows.";
  if (mode !== "train") return "Lookups are local.";
  if (exchange === "all_reduce") return "Lookups are local. The gradient is made dense, and summed over all devices.";
  return "Lookups are local. Every copy receives every device's ids and gradient rows.";
}

/** @param {(number | string)[]} shape */
export function shapeWords(shape) {
  return shape.length === 0
    ? "scalar"
    : shape.map((size) => (typeof size === "number" ? count(size) : size)).join(" × ");
}

/** As in a hints file.
 * @param {Dims} dims
 */
export function notation(dims) {
  return `[${dims.map((axes) => JSON.stringify(axes)).join(", ")}]`;
}

/**
 * @param {Tensor} tensor
 * @param {Plan["mesh"]} mesh
 */
export function shardingWords(tensor, mesh) {
  const sizes = new Map(mesh);
  const ways = (/** @type {string[]} */ axes) => axes.reduce((total, axis) => total * (sizes.get(axis) ?? 1), 1);
  const names = tensor.shape.length === 2 ? ["rows", "columns"] : tensor.shape.length === 1 ? ["elements"] : [];
  const phrases = tensor.sharding.flatMap((axes, i) => {
    const parts = axes === null ? 1 : ways([axes].flat());
    const name = tensor.shape[i] === "batch" ? "samples" : (names[i] ?? `axis ${i}`);
    return parts > 1 ? [`${name} split ${count(parts)} ways`] : [];
  });
  const terms = ways(tensor.pending ?? []);
  if (terms > 1) phrases.push(`a sum of ${counted(terms, "term")}, still to be added`);
  if (tensor.at_owners) phrases.push("computed at the tables' owners");
  return phrases.join(", ") || "a copy on every device";
}

/** @param {string} chosenBy */
export function chosenWords(chosenBy) {
  if (chosenBy === "pinned") return "Pinned: the model or a hint narrowed the choice.";
  if (chosenBy === "searched") return "Searched: no pin applies to it.";
  return chosenBy === "given"
    ? "Given: it was read from a plan file, without a search."
    : `Placed by the baseline ${chosenBy}.`;
}

/**
 * A cause, and for a group of tables the half of the step that it is in.
 * @param {PlanReport} report
 * @param {{ cause: string, backward: boolean }} work
 */
export function causeWords(report, { cause, backward }) {
  if (!report.groups.some((group) => group.cause === cause)) return cause;
  return `${backward ? "updating" : "looking up"} ${cause}`;
}

/**
 * The exchanges that a plan's sharded tables may have.
 * @param {PlanReport} report
 */
export function shardedExchanges(report) {
  return ["fetch", "pool", ...(report.sparsecore ? ["sparsecore"] : [])];
}

/**
 * What a plan's summary must say of an exchange that is on trial, if one was asked for.
 * @param {Plan} plan
 */
export function trialNote({ report, sparsecore: isAsked }) {
  const text = report.sparsecore
    ? `This plan uses SparseCore, which has ${report.sparsecore}. Its time and memory are estimates, and \`verify --backend tpu\` tests it on yours.`
    : isAsked && "No table is on SparseCore. `explain` names those that it cannot serve, and prices it for the others.";
  return text && { exchange: "sparsecore", text };
}

/**
 * Whether the devices were found to have room by a compiler, or by the prediction alone.
 * @param {PlanReport} report
 */
export function verdictWords({ compiler, programs, predicted }) {
  if (!compiler) return "Predicted; no compiler was asked.";
  const needed = most(Object.values(programs).map((program) => program.compiler_bytes ?? 0));
  // A compiler that finds no room may not say how much it lacks.
  if (needed > Number.MAX_SAFE_INTEGER) return `Compiled by ${compiler}, which finds no room.`;
  return `Compiled by ${compiler}, which needs ${bytes(needed)}${needed > predicted.capacity_bytes ? " and finds no room" : ""}.`;
}

/** @param {{ parts: number, samples: number, again: number }} savings */
export function savingsWords({ parts, samples, again }) {
  const taken = [
    parts > 1 && `the dense layers take ${count(parts)} micro-batches of ${counted(samples, "sample")} on a device`,
    again > 0 && `the backward pass computes ${counted(again, "node")} again`,
  ].filter(Boolean);
  return taken.length > 0 && `To save memory, ${taken.join(", and ")}.`;
}

/** @param {Table} table */
export function keyWords({ capacity = 0, min_count: least = 1, expire_after: steps }) {
  const admitted = least > 1 ? `once it has been seen ${count(least)} times` : "when it is first seen";
  const expires = steps ? `, and loses it after ${counted(steps, "step")} unseen` : "";
  return `It has room for ${counted(capacity, "key")}. A key gets a row ${admitted}${expires}.`;
}

/**
 * @param {Table} table
 * @param {Scan} scan
 */
export function scanWords({ swept }, { op, in_step: inStep }) {
  if (!inStep) return "scores every row in a prediction, which is no part of the step that is priced here";
  return `scores every row in each step${swept && op !== "top_k" ? ", and the update changes them all" : ""}`;
}
