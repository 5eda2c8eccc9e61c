// What follows from a plan and is needed in several places.

import { most, sum } from "./format.js";
import { kindOf } from "./words.js";

/**
 * The first device with the largest value, or null where all have the same.
 * @param {number[]} values
 */
function leader(values) {
  const largest = most(values);
  return values.every((value) => value === largest) ? null : values.indexOf(largest);
}

/**
 * Brings the report of a stored plan up to date. Before it gave them, each span began where the one before had ended,
 * and chips were numbered in the order of their places.
 * @param {PlanReport} report
 */
function migrate({ timeline, links }) {
  timeline.forEach((span, i) => (span.start ??= i === 0 ? 0 : timeline[i - 1].start + timeline[i - 1].seconds));
  links.chips ??= Array.from({ length: links.shape.reduce((all, size) => all * size, 1) }, (_, i) => i);
}

/**
 * @param {Plan} plan
 * @returns {View}
 */
export function prepare(plan) {
  const { report } = plan;
  migrate(report);
  const placements = new Map(Object.entries(plan.tables));
  const tables = report.tables.map((table) => {
    const placement = placements.get(table.name)?.sharding;
    if (!placement) throw new Error(`the report has a table "${table.name}" that the plan lacks`);
    const length = table.capacity ?? table.host_rows ?? table.rows;
    return { ...table, placement, length, bytes: table.element_bytes * length * table.dim, kind: kindOf(placement) };
  });
  return {
    plan,
    report,
    devices: report.memory.devices.length,
    tables,
    tableNamed: new Map(tables.map((table) => [table.name, table])),
    fullest: leader(report.memory.devices.map((parts) => parts.tables + parts.optimizer_state)),
    slowest: leader(report.owners.map((owner) => owner.busy_seconds)),
  };
}

/**
 * Row part p of R has the rows p::R, and earlier column parts take the remainder.
 * @param {Table} table
 * @returns {{ device: number, row: number, column: number, rows: number, firstColumn: number, columns: number }[]}
 */
export function cellsOf({ placement, rows, dim }) {
  if (placement === "replicated") return [];
  const { row_parts: rowParts, column_parts: columnParts } = placement;
  const narrow = Math.floor(dim / columnParts);
  const wider = dim % columnParts;
  return placement.devices.map((device, cell) => {
    const row = Math.floor(cell / columnParts);
    const column = cell % columnParts;
    return {
      device,
      row,
      column,
      rows: Math.ceil((rows - row) / rowParts),
      firstColumn: column * narrow + Math.min(column, wider),
      columns: narrow + (column < wider ? 1 : 0),
    };
  });
}

/**
 * @param {Table} table
 * @param {number} devices
 */
export function bytesByDevice(table, devices) {
  /** @type {number[]} */
  const held = new Array(devices).fill(table.placement === "replicated" ? table.bytes : 0);
  for (const cell of cellsOf(table)) held[cell.device] += table.element_bytes * cell.rows * cell.columns;
  return held;
}

/**
 * @param {Table} table
 * @param {number} device
 */
export function isOn({ placement }, device) {
  return placement === "replicated" || placement.devices.includes(device);
}

/**
 * The step's seconds by one key of its work, the largest first.
 * @param {PlanReport} report
 * @param {"cause" | "resource"} key
 */
export function secondsBy(report, key) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const work of report.work) totals.set(work[key], (totals.get(work[key]) ?? 0) + work.seconds);
  return new Map([...totals].sort((a, b) => b[1] - a[1]));
}

/** When the devices have finished a step.
 * @param {PlanReport} report
 */
export function endOfWork(report) {
  return most(report.timeline.map((span) => span.start + span.seconds));
}

/** What one device hands to collectives in a step.
 * @param {PlanReport} report
 */
export function collectiveBytes(report) {
  return sum(report.collectives.map((use) => use.bytes * use.predicted_times));
}

/**
 * @param {Plan} plan
 * @param {Parameter} parameter
 * @returns {Tensor}
 */
export function parameterTensor(plan, { name, shape }) {
  return { shape, sharding: plan.tensors[name] };
}
