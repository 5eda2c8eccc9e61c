// Where is each table?

import { RAMP_GRADIENT } from "../colours.js";
import { h } from "../dom.js";
import { shardList, shardPicture, thumbnail } from "../figures/shards.js";
import { bytes, count, counted, percent } from "../format.js";
import { isOn } from "../plan.js";
import { storageTags } from "../storage.js";
import { deviceBadge, grid, tableButton, tag } from "../widgets.js";
import { exchangeWords, keyWords, placementWords, scanWords, shardedExchanges } from "../words.js";

const PAGE_ROWS = 12;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const shards = (/** @type {Table} */ { placement }) => (placement === "replicated" ? 0 : placement.devices.length);

/** Each in the direction that a first click gives.
 * @type {Map<string, (a: Table, b: Table) => number>} */
const ORDERS = new Map([
  ["size", (a, b) => b.bytes - a.bytes],
  ["name", (a, b) => byName(a.name, b.name)],
  ["rows", (a, b) => b.length - a.length],
  ["dim", (a, b) => b.dim - a.dim],
  ["placement", (a, b) => shards(b) - shards(a)],
]);

/** @param {Context} context */
function filters({ view, device }) {
  /** @type {Map<string, [string, (table: Table) => boolean]>} */
  const all = new Map();
  for (const kind of new Set(view.tables.map((table) => table.kind).sort()))
    all.set(kind, [kind, (table) => table.kind === kind]);
  for (const exchange of shardedExchanges(view.report))
    all.set(exchange, [exchange, ({ placement }) => placement !== "replicated" && placement.exchange === exchange]);
  all.set("pinned", ["pinned", (table) => table.chosen_by === "pinned"]);
  all.set("host", ["on the host", (table) => !!table.host_rows]);
  all.set("keyed", ["keyed", (table) => !!table.capacity]);
  all.set("scanned", ["read whole", (table) => !!table.scans]);
  if (device !== null) all.set("device", [`on device ${device}`, (table) => isOn(table, device)]);
  return all;
}

/** @param {Context} context */
function listed(context) {
  const { find = "", kind = "", sort = "size" } = context.state;
  const passes = filters(context).get(kind)?.[1] ?? (() => true);
  const order = ORDERS.get(sort.replace("-", "")) ?? (() => 0);
  const text = find.trim().toLowerCase();
  const found = context.view.tables.filter((table) => table.name.toLowerCase().includes(text) && passes(table));
  return found.sort(sort.startsWith("-") ? (a, b) => order(b, a) : order);
}

/** @param {Context} context */
function controls(context) {
  const { view, state, set } = context;
  const typed = (/** @type {StateKey} */ key) => (/** @type {InputEvent & { target: HTMLInputElement }} */ event) => {
    if (!event.isComposing) set({ [key]: event.target.value || undefined, page: "1" });
  };
  const options = [...filters(context)].map(([value, [label, passes]]) => {
    const matches = view.tables.filter(passes).length;
    return (
      (matches > 0 || state.kind === value) &&
      h("option", { value, selected: state.kind === value }, `${label} (${count(matches)})`)
    );
  });
  return h(
    "div",
    { class: "controls" },
    h("input", {
      type: "search",
      placeholder: "Find a table",
      "aria-label": "Find a table",
      "data-key": "find",
      value: state.find,
      oninput: typed("find"),
      oncompositionend: typed("find"),
    }),
    h(
      "select",
      { "aria-label": "Show only", "data-key": "kind", onchange: typed("kind") },
      h("option", { value: "" }, `all (${count(view.tables.length)})`),
      options,
    ),
  );
}

/**
 * @param {Context} context
 * @param {string} key
 * @param {string} label
 */
function sorter({ state: { sort = "size" }, set }, key, label) {
  const arrow = sort.replace("-", "") !== key ? "" : (sort === key) === (key === "name") ? " ↑" : " ↓";
  return h(
    "button",
    {
      class: "sorter",
      "data-key": `sort ${key}`,
      onclick: () => set({ sort: sort === key ? `-${key}` : key, page: "1" }),
    },
    label,
    arrow,
  );
}

/**
 * @param {Context} context
 * @param {Table[]} tables
 */
function list(context, tables) {
  const { state, set, table: chosen, device } = context;
  if (tables.length === 0) return h("p", { class: "empty" }, "No table matches.");
  const pages = Math.ceil(tables.length / PAGE_ROWS);
  const ownPage = Math.floor(Math.max(chosen ? tables.indexOf(chosen) : 0, 0) / PAGE_ROWS) + 1;
  const page = Math.min(Math.max(Math.floor(Number(state.page)) || ownPage, 1), pages);
  const first = (page - 1) * PAGE_ROWS;
  const rows = tables.slice(first, first + PAGE_ROWS).map((table) => ({
    cells: [
      [tableButton(context, table.name, String(page)), table.chosen_by === "pinned" && [" ", tag("pinned")]],
      table.capacity ? counted(table.length, "key") : count(table.length),
      count(table.dim),
      bytes(table.bytes),
      h("span", { class: "beside" }, thumbnail(table, context), h("span", { class: "marks" }, storageTags(table))),
      placementWords(table.placement),
    ],
    chosen: table === chosen,
    faint: device !== null && !isOn(table, device),
  }));
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    h(
      "button",
      {
        "data-key": label,
        "aria-disabled": to < 1 || to > pages,
        onclick: () => set({ page: String(Math.min(Math.max(to, 1), pages)) }),
      },
      label,
    );
  return [
    grid(
      "Tables",
      [
        ["", sorter(context, "name", "Table")],
        [">~", sorter(context, "rows", "Rows")],
        [">~", sorter(context, "dim", "Dim")],
        [">", sorter(context, "size", "Size")],
        "Shards",
        ["~", sorter(context, "placement", "Placement")],
      ],
      rows,
    ),
    pages > 1 &&
      h(
        "div",
        { class: "controls pager" },
        h("span", { class: "note" }, `${count(first + 1)} to ${count(first + rows.length)} of ${count(tables.length)}`),
        turn("Previous", page - 1),
        turn("Next", page + 1),
      ),
  ];
}

/** @param {number} devices */
function legend(devices) {
  const few = () => Array.from({ length: devices }, (_, device) => deviceBadge(device, devices));
  const many = () => ["0", h("span", { class: "ramp", style: `background:${RAMP_GRADIENT}` }), String(devices - 1)];
  return h("p", { class: "legend tight" }, "Device ", devices <= 16 ? few() : many());
}

/** @param {Table} table */
function storageNotes(table) {
  const { cache, capacity, host_bytes: onHost, scans = [] } = table;
  return [
    cache &&
      `It is in host memory, where it takes ${bytes(cache.host_memory_bytes)} of a host. The picture shows its cache, which is predicted to have ${percent(cache.hit_rate)} of the ids, and to miss ${counted(Math.round(cache.misses), "row")} in a step.`,
    capacity && keyWords(table),
    capacity &&
      !cache &&
      `${onHost ? `Its keys take ${bytes(onHost)} of a host. ` : ""}The picture has ${counted(table.rows, "row")}: one for each key, and some that are spare.`,
    ...scans.map((scan) => `${scan.node} (${scan.op}) ${scanWords(table, scan)}.`),
  ].flatMap((text) => text || []);
}

/**
 * @param {Context} context
 * @param {Table} table
 */
function detail(context, table) {
  const { plan, report, devices } = context.view;
  const sharers = context.view.tables.filter((other) => other.group === table.group).length - 1;
  return h(
    "div",
    { class: "card detail" },
    h("h3", { class: "name" }, table.name),
    h(
      "p",
      { class: "note" },
      `${counted(table.length, table.capacity ? "key" : "row")} × ${count(table.dim)}: ${bytes(table.bytes)}`,
      table.state_bytes > 0 && `, and ${bytes((table.state_bytes * table.length) / table.rows)} of optimizer state`,
    ),
    storageNotes(table).map((text) => h("p", { class: "note" }, text)),
    shardPicture(table, context),
    table.placement !== "replicated" && legend(devices),
    shardList(table, context),
    h(
      "p",
      {},
      h("b", {}, `${placementWords(table.placement)}. `),
      exchangeWords(report.groups[table.group].exchange, plan.mode),
      sharers > 0 && ` It shares that exchange with ${counted(sharers, "other table")}.`,
    ),
    h(
      "button",
      {
        class: "link",
        "data-key": "why",
        onclick: () => context.set({ table: table.name, tensor: undefined, at: "why" }),
      },
      "Why there?",
    ),
  );
}

/** @type {Section} */
export const tables = {
  id: "tables",
  label: "Tables",
  question: "Where is each table?",
  keys: ["device", "table", "find", "kind", "sort", "page", "more"],
  draw(context) {
    if (context.view.tables.length === 0) return h("p", { class: "card empty" }, "This model has no tables.");
    const found = listed(context);
    return h(
      "div",
      { class: "two" },
      h("div", { class: "card" }, controls(context), list(context, found)),
      detail(context, context.table ?? found[0] ?? context.view.tables[0]),
    );
  },
};
