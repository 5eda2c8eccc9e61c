// What follows from a plan and is needed in several places.

import { most, sum } from "./format.js";
import { migrate } from "./migrate.js";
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
 * @param {Plan} plan
 * @returns {View}
 */
export function prepare(plan) {
  const { report } = plan;
  migrate(plan);
  const caches = new Map(Object.entries(report.predicted.cache ?? {}));
  const placements = new Map(Object.entries(plan.tables));
  const tables = report.tables.map((table) => {
    const placement = placements.get(table.name)?.sharding;
    if (!placement) throw new Error(`the report has a table "${table.name}" that the plan lacks`);
    const length = table.capacity ?? table.host_rows ?? table.rows;
    const bytes = table.element_bytes * length * table.dim;
    return { ...table, placement, length, bytes, kind: kindOf(placement), cache: caches.get(table.name) };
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

/** Of one copy. For a table in host memory, they are those of its cache.
 * @param {Table} table
 */
export function bytesOnDevices({ element_bytes: element, rows, dim }) {
  return element * rows * dim;
}

/** The one that is shown while none is chosen.
 * @param {View} view
 * @returns {Table | undefined}
 */
export function largestTable({ tables }) {
  return tables.reduce((a, b) => (b.bytes > a.bytes ? b : a), tables[0]);
}

/**
 * @param {Table} table
 * @param {number} devices
 */
export function bytesByDevice(table, devices) {
  /** @type {number[]} */
  const held = new Array(devices).fill(table.placement === "replicated" ? bytesOnDevices(table) : 0);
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

/** What one device sends in a step, in whole buffers.
 * @param {PlanReport} report
 */
export function sentBytes(report) {
  return sum(report.collectives.map((use) => use.sent_bytes));
}

/**
 * What the plan does to need less memory: its micro-batches, their samples on a device, and the nodes computed again.
 * @param {View} view
 */
export function savingsOf({ plan, report, devices }) {
  const local = Math.ceil(report.model.batch / devices);
  const parts = Math.min(plan.micro_batches ?? 1, local);
  return { parts, samples: Math.ceil(local / parts), again: report.graph.filter((scope) => scope.recomputed).length };
}

/** Whether a step takes as long as it does because the host is slower than the devices.
 * @param {PlanReport} report
 */
export function waitsForHost({ predicted }) {
  return !!predicted.host_seconds && predicted.host_seconds >= predicted.step_seconds;
}

/**
 * @param {Plan} plan
 * @param {Parameter} parameter
 * @returns {Tensor}
 */
export function parameterTensor(plan, { name, shape }) {
  return { shape, sharding: plan.tensors[name] };
}
