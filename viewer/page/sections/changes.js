// What changed between two plans?

import { h } from "../dom.js";
import { thumbnail } from "../figures/shards.js";
import { bytes, change, count, counted, seconds } from "../format.js";
import { collectiveBytes, secondsBy } from "../plan.js";
import { card, grid, some, tableButton } from "../widgets.js";
import { PARTS, notation, placementWords, resourceWords } from "../words.js";

/**
 * @param {Child} label
 * @param {number[]} pair
 * @param {(value: number) => string} format
 */
function figureRow(label, [before, after], format) {
  const verdict = h(
    "span",
    { class: after < before ? "better" : after > before ? "worse" : "note" },
    change(before, after, format),
  );
  return { cells: [label, format(before), format(after), verdict] };
}

/** @param {View[]} pair */
function totals(pair) {
  const words = (/** @type {string} */ label, /** @type {(view: View) => string} */ read) => {
    const [before, after] = pair.map(read);
    return before === after ? [] : [{ cells: [label, before, after, ""] }];
  };
  const reports = pair.map((view) => view.report);
  /** @type {(label: string, read: (report: PlanReport) => number, format: typeof bytes) => { cells: Child[] }} */
  const total = (label, read, format) => figureRow(h("b", {}, label), reports.map(read), format);
  const fullest = pair.map((view) => view.report.memory.devices[view.fullest ?? 0]);
  const parts = PARTS.filter(([part]) => fullest[0][part] !== fullest[1][part]);
  return grid(
    "Totals",
    ["", ">Before", ">After", ">Change"],
    [
      ...words("Model", (view) => view.report.model.name),
      ...words("Mode", (view) => view.plan.mode),
      ...words("Cluster", (view) => view.plan.cluster),
      ...words("Mesh", (view) => view.plan.mesh.map(([, size]) => size).join(" × ")),
      ...words("Global batch", (view) => count(view.report.model.batch)),
      ...words("Capacity", (view) => bytes(view.report.predicted.capacity_bytes)),
      ...words("Fits", (view) => (view.report.fits ? "yes" : "no")),
      total("Step", (report) => report.predicted.step_seconds, seconds),
      ...(pair[0].report.model.batch === pair[1].report.model.batch
        ? []
        : [total("For each sample", (report) => report.predicted.step_seconds / report.model.batch, seconds)]),
      total("Handed to collectives", collectiveBytes, bytes),
      total("Peak memory", (report) => report.predicted.memory_bytes, bytes),
      ...parts.map(([part, label]) =>
        figureRow(
          h("span", { class: "indented" }, label),
          fullest.map((device) => device[part]),
          bytes,
        ),
      ),
    ],
  );
}

/** @param {View[]} pair */
function timeByKind(pair) {
  const spent = pair.map((view) => secondsBy(view.report, "resource"));
  const rows = [...new Set(spent.flatMap((each) => [...each.keys()]))].map((resource) =>
    figureRow(
      resourceWords(resource),
      spent.map((each) => each.get(resource) ?? 0),
      seconds,
    ),
  );
  return grid("Change by kind", ["Work", ">Before", ">After", ">Change"], rows);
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
  const names =
    movedTables.get(pair[1]) ??
    differences(pair.map((view) => view.plan.tables))
      .map(({ name }) => name)
      .sort((a, b) => size(b) - size(a));
  movedTables.set(pair[1], names);
  if (names.length === 0) return null;
  const chosen = context.table?.name;
  const [shown, more] = some(context, "moves", names, 8);
  if (chosen !== undefined && names.includes(chosen) && !shown.includes(chosen)) shown.unshift(chosen);
  const side = (/** @type {View} */ view, /** @type {string} */ name) => {
    const table = view.tableNamed.get(name);
    return table
      ? h("span", { class: "beside" }, thumbnail(table, { ...context, view }), placementWords(table.placement))
      : "absent";
  };
  const rows = shown.map((name) => ({
    cells: [tableButton(context, name), bytes(size(name)), side(pair[0], name), side(pair[1], name)],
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
      h(
        "div",
        { class: "two even" },
        card("In all, predicted", "The parts of memory are those of each plan's fullest device.", totals(pair)),
        card("Time by kind of work, predicted", null, timeByKind(pair)),
      ),
      moves.some(Boolean) ? moves : h("p", { class: "card empty" }, "No table, tensor or op moved."),
    ];
  },
};
