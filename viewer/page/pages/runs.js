// Training runs, side by side: the loss, the held-out metrics and the speed.

import { h, redraw } from "../dom.js";
import { lineChart, lineKey } from "../figures/lines.js";
import { count, counted, most, seconds } from "../format.js";
import { card, grid, withCode } from "../widgets.js";
import { choose, chooseLines, part } from "./frame.js";
import { dotOfStretch, joined, reading, stepsOf } from "./stretches.js";

const SMOOTH_POINTS = 100;
const ROWS_OF_A_RUN = 40;
/** With a loss so far above the usual, a linear scale would show nothing else. */
const SPIKE = 20;

/** @typedef {TrainingRun & { look: number }} ShownRun */
/** @typedef {{ axis: ChartAxis, of: (stretch: RunStretch) => number }} Across */

/**
 * @param {number} value In seconds.
 * @returns {[number, string]}
 */
function timeUnit(value) {
  return value >= 7200 ? [3600, "hours"] : value >= 120 ? [60, "minutes"] : [1, "seconds"];
}

/** @param {number} value */
function duration(value) {
  const [unit, word] = timeUnit(value);
  return unit === 1 ? seconds(value) : `${(value / unit).toFixed(1)} ${word}`;
}

/** @param {ShownRun} run */
function nameOf({ name, look }) {
  return h("span", { class: "chart-run" }, lineKey(look), h("span", { class: "name" }, name));
}

/** What a reader should know before trusting the lines.
 * @param {TrainingRun} run
 */
function notesOn({ totals, resumed_after, replaced_steps, torn_lines }) {
  const some = (/** @type {number[]} */ numbers) =>
    numbers.slice(0, 5).map(count).join("; ") + (numbers.length > 5 ? ` and ${count(numbers.length - 5)} more` : "");
  const absent = totals ? totals.last_loss.step - totals.first_step + 1 - totals.steps : 0;
  return [
    !totals && "It has taken no step yet.",
    totals &&
      totals.first_step > 1 &&
      `The file begins at step ${count(totals.first_step)}, and its samples and time count from there.`,
    resumed_after.length > 0 && `It was resumed after step ${some(resumed_after)}.`,
    replaced_steps > 0 && `That took back ${counted(replaced_steps, "step")}, which the page leaves out.`,
    absent > 0 && `The file lacks ${counted(absent, "step")} between its first and its last.`,
    totals?.first_broken && `The loss is first not a number at step ${count(totals.first_broken)}.`,
    torn_lines.length > 0 &&
      `Line ${some(torn_lines)} is not whole, and is left out. The run may have been killed there, or still be writing.`,
  ].filter(Boolean);
}

/** @param {ShownRun[]} runs */
function overview(runs) {
  const rows = runs.map((run) => {
    const { model, ran_on, batches, totals } = run;
    const figures = totals
      ? [
          count(totals.last_loss.step),
          reading(totals.last_loss.value),
          totals.highest_loss ? `${reading(totals.highest_loss.value)} at step ${count(totals.highest_loss.step)}` : "",
          count(totals.samples),
          duration(totals.seconds),
        ]
      : ["", "", "", "", ""];
    const named = h("span", { class: "name" }, model);
    return { cells: [nameOf(run), ...figures, batches.map(count).join("; "), named, ran_on.join("; ")] };
  });
  const notes = runs.map((run) => {
    const own = notesOn(run);
    return own.length > 0 && h("li", {}, h("b", { class: "name" }, run.name), `: ${own.join(" ")}`);
  });
  return h(
    "div",
    { class: "card" },
    grid(
      "Runs",
      ["Run", ">Last step", ">Last loss", ">Highest loss", ">Samples", ">Time", ">Batch", "Model", "Ran on"],
      rows,
    ),
    notes.some(Boolean) && h("ul", { class: "facts note", "aria-label": "Notes" }, notes),
  );
}

/**
 * A chart, and its figures as a table, which is only made when it is unfolded.
 * @param {string} name
 * @param {Across} across
 * @param {ChartAxis} y
 * @param {[ShownRun, RunStretch[]][]} series
 */
function chartOf(name, across, y, series) {
  const lines = series.map(([run, stretches]) => ({
    name: run.name,
    look: run.look,
    dots: stretches.map((each) => dotOfStretch(each, across.of(each))),
  }));
  const rows = () =>
    series.flatMap(([run, stretches]) =>
      joined(stretches, ROWS_OF_A_RUN).map((each) => ({
        cells: [nameOf(run), stepsOf(each), ...[each.mean, each.low, each.high].map(reading), count(each.broken)],
      })),
    );
  const table = h("div");
  const headings = ["Run", ">Steps", ">Mean", ">Lowest", ">Highest", ">Not a number"];
  const ontoggle = () => table.hasChildNodes() || redraw(table, grid(name, headings, rows()));
  return [
    lineChart({ name, x: across.axis, y, lines, missing: "not a number" }),
    h(
      "details",
      { "data-key": `figures ${name}`, ontoggle },
      h("summary", { "data-key": `unfold ${name}` }, h("span", { class: "name" }, `${name}, as a table`)),
      table,
    ),
  ];
}

/**
 * @param {ChartContext} context
 * @param {ShownRun[]} runs
 * @param {Across} across
 */
function losses(context, runs, across) {
  const all = runs.flatMap(({ loss }) => loss);
  const means = all.flatMap(({ mean }) => mean ?? []).sort((a, b) => a - b);
  /** @type {["linear" | "log", string][]} */
  const kinds = [
    ["linear", "Linear"],
    ["log", "Log"],
  ];
  const isPositive = all.every(({ low }) => low === null || low > 0);
  const hasSpike = most(all.map(({ high }) => high ?? 0)) > SPIKE * means[means.length >> 1];
  const [kind, scales] = choose(context, "scale", "Scale", hasSpike ? kinds.toReversed() : kinds);
  const [detail, details] = choose(context, "detail", "Detail", [
    ["smooth", "Smooth"],
    ["fine", "Fine"],
  ]);
  const isLong = runs.some(({ loss }) => loss.length > SMOOTH_POINTS);
  return card(
    "The training loss, measured",
    isLong &&
      "A point is the mean of the steps up to it, and the stroke behind it spans their lowest and highest loss.",
    h("div", { class: "controls" }, isPositive && scales, isLong && details),
    chartOf(
      "Loss",
      across,
      { title: "loss", kind: isPositive ? kind : "linear" },
      runs.map((run) => [run, detail === "smooth" ? joined(run.loss, SMOOTH_POINTS) : run.loss]),
    ),
  );
}

/**
 * @param {ShownRun[]} runs
 * @param {Across} across
 */
function heldOut(runs, across) {
  const names = [...new Set(runs.flatMap(({ metrics }) => metrics.map(({ name }) => name)))];
  if (names.length === 0)
    return h(
      "p",
      { class: "card empty" },
      withCode("No evaluation is recorded. Train with `--eval` or `--holdout` to get some."),
    );
  const metricOf = (/** @type {ShownRun} */ run, /** @type {string} */ name) =>
    run.metrics.find((metric) => metric.name === name);
  const rows = runs.map((run) => {
    const step = most(run.metrics.map(({ last }) => last.step));
    const values = names.map((name) => {
      const last = metricOf(run, name)?.last;
      return last && `${reading(last.value)}${last.step === step ? "" : ` at step ${count(last.step)}`}`;
    });
    return { cells: [nameOf(run), run.metrics.length > 0 ? count(step) : "none", ...values] };
  });
  /** @type {[string, Child][]} */
  const headings = names.map((name) => [">", name]);
  const charts = names.map((name) =>
    h(
      "div",
      { class: "card" },
      h("h3", { class: "name" }, `Held-out ${name}, measured`),
      chartOf(
        `Held-out ${name}`,
        across,
        { title: name, kind: "linear" },
        runs.map((run) => [run, metricOf(run, name)?.points ?? []]),
      ),
    ),
  );
  return [
    card("The last evaluation, measured", null, grid("The last evaluation", ["Run", ">After step", ...headings], rows)),
    h("div", { class: names.length > 1 ? "two even" : "body" }, charts),
  ];
}

/**
 * @param {ShownRun[]} runs
 * @param {Across} across
 */
function speeds(runs, across) {
  const rows = runs.flatMap((run) => {
    if (!run.totals) return [];
    const { samples, seconds: time, median_seconds, longest } = run.totals;
    const slowest = `${duration(longest.value)} at step ${count(longest.step)}`;
    return { cells: [nameOf(run), time > 0 && reading(samples / time), seconds(median_seconds), slowest] };
  });
  return card(
    "Samples a second, measured",
    "By the clock, so evaluations and saves count. The time before a run's first step, or while it was stopped, does not.",
    chartOf(
      "Samples a second",
      across,
      { title: "samples a second", kind: "from zero" },
      runs.map((run) => [run, run.speed]),
    ),
    grid("Speed", ["Run", ">Samples a second, overall", ">Median step", ">Longest step"], rows),
  );
}

/**
 * @param {TrainingRun[]} given
 * @returns {ChartPage}
 */
export function runsPage(given) {
  const all = given.map((run, look) => ({ ...run, look }));
  const batchesDiffer = new Set(all.flatMap(({ batches }) => batches)).size > 1;
  const [unit, word] = timeUnit(most(all.map(({ totals }) => totals?.seconds ?? 0)));
  /** @type {Record<string, Across>} */
  const axes = {
    steps: { axis: { title: "steps", kind: "whole" }, of: ({ step }) => step },
    samples: { axis: { title: "samples", kind: "whole" }, of: ({ samples }) => samples },
    time: { axis: { title: word, kind: "linear" }, of: (stretch) => stretch.seconds / unit },
  };
  /** @type {[string, string][]} */
  const counts = [
    ["steps", "Steps"],
    ["samples", "Samples"],
  ];
  return {
    brand: all.length > 1 ? "Shardwright runs" : "Shardwright run",
    title: all.length > 1 ? counted(all.length, "run") : all[0].name,
    facts: ["All figures were run and measured: none is predicted."],
    draw(context) {
      const [runs, legend] = chooseLines(context, "Runs that are shown", all);
      const [x, xs] = choose(context, "x", "What the charts count along", [
        ...(batchesDiffer ? counts.toReversed() : counts),
        ["time", "Time"],
      ]);
      const caution = batchesDiffer && "The batches differ, so equal steps have seen different numbers of samples.";
      return [
        part("What was run?", overview(all)),
        h("div", { class: "controls chart-choices" }, xs, legend, caution && h("p", { class: "note" }, caution)),
        part("Does the loss fall?", losses(context, runs, axes[x])),
        part("How does it do on held-out data?", heldOut(runs, axes[x])),
        part("How fast did it run?", speeds(runs, axes[x])),
      ];
    },
  };
}
