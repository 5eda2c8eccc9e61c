// The cards and marks for tables that are more than rows on the devices: those in host memory, with keys, or read whole.

import { h } from "./dom.js";
import { bytes, count, percent, sum } from "./format.js";
import { bytesOnDevices } from "./plan.js";
import { bar, card, grid, some, tableButton, tag } from "./widgets.js";
import { scanWords } from "./words.js";

const FEW = 8;

/** @param {Table} table */
export function storageTags({ cache, capacity, scans }) {
  return [cache && tag(`${percent(cache.hit_rate)} hits`), !!capacity && tag("keyed"), scans && tag("read whole")];
}

/** @param {PlanReport} report */
export function hostWords({ predicted, memory: { hosts } }) {
  const where = hosts === 1 ? "the host" : hosts ? `each of ${count(hosts)} hosts` : "each host";
  const when = predicted.cache ? "every row has been touched" : "the keyed tables are full";
  return `${predicted.host_capacity_bytes ? ` of ${bytes(predicted.host_capacity_bytes)}` : ""} on ${where}, predicted for when ${when}`;
}

/** @param {PlanReport} report */
export function hostBar({ predicted: { host_memory_bytes: used = 0, host_capacity_bytes: capacity } }) {
  return !!capacity && bar(Math.min(used, capacity), capacity, used <= capacity ? "var(--good)" : "var(--bad)");
}

/**
 * A card with a row for each of these tables, unless there is none.
 * @template {{ name: string }} T
 * @param {Context} context
 * @param {{ name: string, title: string, note: Child, headings: string[] }} labels
 * @param {T[]} tables
 * @param {(table: T) => Child[]} cells
 */
function tableCard(context, { name, title, note, headings }, tables, cells) {
  if (tables.length === 0) return null;
  const [shown, more] = some(context, name, tables, FEW);
  const rows = shown.map((table) => ({
    cells: [h("span", { class: "name" }, table.name), ...cells(table)],
    chosen: table.name === context.table?.name,
  }));
  return card(title, note, grid(name, ["Table", ...headings], rows), more);
}

/** @param {Context} context */
export function cachesCard(context) {
  const caches = context.view.tables.flatMap(({ name, cache, host_rows: rows = 1 }) =>
    cache ? { name, rows, ...cache } : [],
  );
  return tableCard(
    context,
    {
      name: "Caches",
      title: "Tables in host memory",
      note: "Hits and misses are predicted for a warm cache, from the inputs' stats. No result depends on them.",
      headings: [">Of a host", ">~Rows cached", ">~Share", ">Hit rate", ">~Misses a step"],
    },
    caches.sort((a, b) => b.misses - a.misses),
    (cache) => [
      bytes(cache.host_memory_bytes),
      count(cache.cache_rows),
      percent(cache.cache_rows / cache.rows),
      percent(cache.hit_rate),
      count(Math.round(cache.misses)),
    ],
  );
}

/** @param {Context} context */
export function keysCard(context) {
  return tableCard(
    context,
    {
      name: "Keyed tables",
      title: "Keyed tables",
      note: "The host gives each key a row of its own. Memory is predicted for full tables.",
      headings: [">Most keys", ">~Sightings for a row", ">~Steps until it expires", ">Of a host"],
    },
    context.view.tables.filter((table) => table.capacity).sort((a, b) => b.length - a.length),
    (table) => [
      count(table.length),
      count(table.min_count ?? 1),
      table.expire_after ? count(table.expire_after) : "never",
      bytes(table.host_bytes ?? 0),
    ],
  );
}

/** @param {Context} context */
export function scansCard(context) {
  return tableCard(
    context,
    {
      name: "Scans",
      title: "Tables that are read whole",
      note: "The queries go to the devices that hold the rows, so the time grows with the table, and the memory does not.",
      headings: [">~Rows", "Read by"],
    },
    context.view.tables.flatMap((table) => (table.scans ?? []).map((scan) => ({ ...table, scan }))),
    (table) => [
      count(table.length),
      [h("b", { class: "name" }, table.scan.node), ` (${table.scan.op}) ${scanWords(table, table.scan)}`],
    ],
  );
}

/** What fills a host.
 * @param {Context} context
 */
export function hostCard(context) {
  const { report, tables } = context.view;
  const used = report.predicted.host_memory_bytes;
  if (!used) return null;
  const size = (/** @type {Table} */ table) => table.host_bytes ?? table.cache?.host_memory_bytes ?? 0;
  const indexed = tables.filter(size).sort((a, b) => size(b) - size(a));
  const [shown, more] = some(context, "hosts", indexed, FEW);
  const rows = shown.map((table) => ({
    cells: [
      tableButton(context, table.name),
      table.cache ? `its rows, their optimizer state and ${table.capacity ? "its keys" : "an index"}` : "its keys",
      bytes(size(table)),
      table.cache ? bytes(bytesOnDevices(table)) : "",
      table.cache ? percent(table.cache.hit_rate) : "",
    ],
    chosen: table === context.table,
  }));
  const rest = used - sum(indexed.map(size));
  return card(
    "Host memory, predicted",
    [h("b", { "data-figure": "host-memory" }, bytes(used)), `${hostWords(report)}.`],
    h("div", { class: "gauge" }, hostBar(report)),
    grid(
      "Memory of one host",
      ["Table", "~The host keeps", ">Of a host", ">~Its cache, on all devices", ">Hit rate"],
      // CPU devices take their memory from the host too.
      rest > indexed.length && report.memory.hosts
        ? [...rows, { cells: ["the CPU devices", "all that is above", bytes(rest), "", ""], faint: true }]
        : rows,
    ),
    more,
  );
}
