// What changed between two plans?

import { deviceSeconds, differencesOf, sampleSeconds } from "../comparison.js";
import { h } from "../dom.js";
import { thumbnail } from "../figures/shards.js";
import { bytes, change, count, counted, percent, seconds } from "../format.js";
import { savingsOf, secondsBy, sentBytes } from "../plan.js";
import { card, grid, some, tableButton } from "../widgets.js";
import { PARTS, deviceRuns, notation, placementWords, resourceWords } from "../words.js";

/** More runs of devices than this do not fit a row. */
const MOST_RUNS = 8;

/**
 * @param {Child} label
 * @param {number[]} pair
 * @param {(value: number) => string} format
 * @param {boolean} judges Whether less is better.
 */
function figureRow(label, [before, after], format, judges = true) {
  const verdict = h(
    "span",
    { class: `change ${!judges || after === before ? "note" : after < before ? "better" : "worse"}` },
    // On a narrow screen, the share goes under the amount.
    change(before, after, format)
      .split(/(?= \()/)
      .map((piece) => h("span", {}, piece)),
  );
  return { cells: [label, format(before), format(after), verdict] };
}

/** @param {View[]} pair */
function totals(pair) {
  const differ = differencesOf(pair);
  const sameStep = !differ.batch && !differ.mode;
  const words = (/** @type {string} */ label, /** @type {(view: View) => string} */ read) => {
    const [before, after] = pair.map(read);
    return before !== after && { cells: [label, before, after, ""] };
  };
  const tablesWith = (/** @type {string} */ label, /** @type {(table: Table) => unknown} */ has) =>
    words(label, (view) => count(view.tables.filter(has).length));
  /** @type {(label: string, read: (view: View) => number, format: typeof bytes, judges?: boolean) => { cells: Child[] }} */
  const total = (label, read, format, judges) => figureRow(h("b", {}, label), pair.map(read), format, judges);
  const besideStep = (/** @type {string} */ label, /** @type {"hidden_seconds" | "host_seconds"} */ key) => {
    const spent = pair.map((view) => view.report.predicted[key] ?? 0);
    return spent.some(Boolean) && figureRow(h("span", { class: "indented" }, label), spent, seconds, false);
  };
  const onHost = (/** @type {View} */ view) => view.report.predicted.host_memory_bytes ?? 0;
  const fullest = pair.map((view) => view.report.memory.devices[view.fullest ?? 0]);
  const parts = PARTS.filter(([part]) => fullest[0][part] !== fullest[1][part]);
  const rows = [
    words("Model", (view) => view.report.model.name),
    words("Mode", (view) => view.plan.mode),
    words("Cluster", (view) => view.plan.cluster),
    words("Mesh", (view) => view.plan.mesh.map(([, size]) => size).join(" × ")),
    words("Global batch", (view) => count(view.report.model.batch)),
    words("Capacity", (view) => bytes(view.report.predicted.capacity_bytes)),
    words("Fits", ({ report }) => `${report.fits ? "yes" : "no"}, ${report.compiler ? "compiled" : "predicted"}`),
    words("Micro-batches", (view) => count(savingsOf(view).parts)),
    words("Nodes computed again", (view) => count(savingsOf(view).again)),
    tablesWith("Tables in host memory", (table) => table.cache),
    tablesWith("Keyed tables", (table) => table.capacity),
    tablesWith("Tables read whole in a step", (table) => table.scans?.some((scan) => scan.in_step)),
    differ.batch && total("For each sample", sampleSeconds, seconds, !differ.mode),
    differ.devices && total("For each sample, on all devices together", deviceSeconds, seconds, !differ.mode),
    total("Step", (view) => view.report.predicted.step_seconds, seconds, sameStep),
    besideStep("Hidden by overlap", "hidden_seconds"),
    besideStep("The host, beside it", "host_seconds"),
    total("A device sends in a step", (view) => sentBytes(view.report), bytes, sameStep),
    total("Peak memory", (view) => view.report.predicted.memory_bytes, bytes),
    ...parts.map(([part, label]) =>
      figureRow(
        h("span", { class: "indented" }, label),
        fullest.map((device) => device[part]),
        bytes,
      ),
    ),
    pair.some(onHost) && total("Host memory", onHost, bytes),
  ];
  return grid(
    "Totals",
    ["", ">Before", ">After", ">Change"],
    rows.flatMap((row) => row || []),
  );
}

/** @param {View[]} pair */
function totalsNote(pair) {
  const { batch, mode } = differencesOf(pair);
  return [
    mode
      ? "One plan trains and the other only predicts, so their times are for different work. "
      : batch && "The batches differ, so judge the speed by the time for each sample. ",
    "The parts of memory are those of each plan's fullest device.",
  ];
}

/** @param {View[]} pair */
function timeByKind(pair) {
  const differ = differencesOf(pair);
  const spent = pair.map((view) => secondsBy(view.report, "resource"));
  const rows = [...new Set(spent.flatMap((each) => [...each.keys()]))].map((resource) =>
    figureRow(
      resourceWords(resource),
      spent.map((each, side) => (each.get(resource) ?? 0) / (differ.batch ? pair[side].report.model.batch : 1)),
      seconds,
      !differ.mode,
    ),
  );
  return card(
    "Time by kind of work, predicted",
    differ.batch ? "For each sample, since the batches differ." : "In a step.",
    grid("Change by kind", ["Work", ">Before", ">After", ">Change"], rows),
  );
}

/**
 * @param {Context} context
 * @param {View[]} pair
 */
function hitRates(context, pair) {
  const rate = (/** @type {View} */ view, /** @type {string} */ name) => {
    const table = view.tableNamed.get(name);
    return table?.cache ? percent(table.cache.hit_rate) : table ? "on the devices" : "absent";
  };
  const cached = new Set(pair.flatMap((view) => Object.keys(view.report.predicted.cache ?? {})));
  const names = [...cached].filter((name) => rate(pair[0], name) !== rate(pair[1], name));
  const [shown, more] = some(context, "hits", names, 8);
  const rows = shown.map((name) => ({
    cells: [h("span", { class: "name" }, name), ...pair.map((view) => rate(view, name))],
    chosen: name === context.table?.name,
  }));
  return (
    rows.length > 0 &&
    card("Hit rates that changed, predicted", null, grid("Hit rates", ["Table", ">Before", ">After"], rows), more)
  );
}

/**
 * Two placements of a table, in words that are the same only if it has not moved.
 * @param {(Placement | undefined)[]} pair
 */
function moveWords(pair) {
  const words = pair.map((placement) => (placement ? placementWords(placement) : "absent"));
  const lists = pair.map((placement) => (typeof placement === "object" ? placement.devices : []));
  const shard = lists[0].findIndex((device, i) => device !== lists[1][i]);
  if (words[0] !== words[1] || shard < 0) return words;
  const runs = lists.map(deviceRuns);
  if (runs.every((each) => each.length <= MOST_RUNS))
    return runs.map((each) => `${words[0]}, on devices ${each.join(", ")}`);
  const moved = lists[0].filter((device, i) => device !== lists[1][i]).length;
  return lists.map(
    (devices) =>
      `${words[0]}, with shard ${shard} on device ${devices[shard]} (the first of ${count(moved)} that moved)`,
  );
}

/**
 * The names whose values differ, each with both.
 * @template T
 * @param {Record<string, T>[]} pair
 */
function differences(pair) {
  const sides = pair.map((side) => new Map(Object.entries(side)));
  const names = [...new Set(sides.flatMap((side) => [...side.keys()]))];
  return names
    .map((name) => ({ name, values: sides.map((side) => side.get(name)) }))
    .filter(({ values }) => JSON.stringify(values[0]) !== JSON.stringify(values[1]));
}

/** @type {WeakMap<View, string[]>} By the second plan. */
const movedTables = new WeakMap();

/**
 * @param {Context} context
 * @param {View[]} pair
 */
function tableMoves(context, pair) {
  const size = (/** @type {string} */ name) =>
    (pair[1].tableNamed.get(name) ?? pair[0].tableNamed.get(name))?.bytes ?? 0;
  const words = (/** @type {string} */ name) => moveWords(pair.map((view) => view.tableNamed.get(name)?.placement));
  const names =
    movedTables.get(pair[1]) ??
    [...new Set(pair.flatMap((view) => [...view.tableNamed.keys()]))]
      .filter((name) => new Set(words(name)).size > 1)
      .sort((a, b) => size(b) - size(a));
  movedTables.set(pair[1], names);
  if (names.length === 0) return null;
  const chosen = context.table?.name;
  const [shown, more] = some(context, "moves", names, 8);
  if (chosen !== undefined && names.includes(chosen) && !shown.includes(chosen)) shown.unshift(chosen);
  const sides = (/** @type {string} */ name) =>
    words(name).map((text, side) => {
      const table = pair[side].tableNamed.get(name);
      return h("span", { class: "beside" }, table && thumbnail(table, { ...context, view: pair[side] }), text);
    });
  const rows = shown.map((name) => ({
    cells: [tableButton(context, name), bytes(size(name)), ...sides(name)],
    chosen: name === chosen,
  }));
  return card(
    `${counted(names.length, "table")} moved`,
    null,
    grid("Moved tables", ["Table", ">~Size", "Before", "After"], rows),
    more,
  );
}

/**
 * @param {Context} context
 * @param {View[]} pair
 */
function denseMoves(context, pair) {
  const code = (/** @type {Dims | string | undefined} */ value, /** @type {string} */ absent) =>
    value ? h("code", {}, typeof value === "string" ? value : notation(value)) : absent;
  const rows = [
    ...differences(pair.map((view) => view.plan.tensors)).map(({ name, values }) => ({
      cells: [h("span", { class: "name" }, name), ...values.map((value) => code(value, "absent"))],
    })),
    ...differences(pair.map((view) => view.plan.ops)).map(({ name, values }) => ({
      cells: [h("span", { class: "name" }, name), ...values.map((value) => code(value, "data-parallel"))],
    })),
  ];
  const [shown, more] = some(context, "dense", rows, 8);
  return rows.length > 0
    ? card(
        "Dense tensors and ops that moved",
        null,
        grid("Moved tensors", ["Tensor or op", "Before", "After"], shown),
        more,
      )
    : null;
}

/** @type {Section} */
export const changes = {
  id: "changes",
  label: "Changes",
  question: "What changed between two plans?",
  keys: ["device", "table", "more"],
  draw(context) {
    const { pair, served } = context;
    if (!pair && served)
      return h("p", { class: "card empty" }, "Change something above, and the difference shows here.");
    if (!pair) {
      const commands = [
        h("code", {}, "shardwright view A B"),
        " compares two, and ",
        h("code", {}, "shardwright view MODEL --serve"),
        " plans again as you change pins.",
      ];
      return h("p", { class: "card empty" }, "This page has one plan. ", commands);
    }
    const moves = [tableMoves(context, pair), denseMoves(context, pair)];
    return [
      h("div", { class: "two even" }, card("In all, predicted", totalsNote(pair), totals(pair)), timeByKind(pair)),
      hitRates(context, pair),
      moves.some(Boolean) ? moves : h("p", { class: "card empty" }, "No table, tensor or op moved."),
    ];
  },
};
