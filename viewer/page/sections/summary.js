// Does it fit, and how fast is a step?

import { h } from "../dom.js";
import { bytes, count, most, percent, seconds, share, sum } from "../format.js";
import { savingsOf, waitsForHost } from "../plan.js";
import { cachesCard, hostBar, hostWords, keysCard, scansCard } from "../storage.js";
import { bar, card, grid, tag, withCode } from "../widgets.js";
import { savingsWords, trialNote, verdictWords } from "../words.js";
import { advice } from "./advice.js";

/** Longer bars are cut off, so that one hopeless baseline does not flatten the rest. */
const LONGEST_BAR = 4;

/**
 * @param {string} label
 * @param {string} name
 * @param {string} figure
 * @param {Child[]} rest
 */
function headline(label, name, figure, ...rest) {
  return h(
    "div",
    { class: "card headline" },
    h("h3", {}, label),
    h("p", { class: "big", "data-figure": name }, figure),
    rest,
  );
}

/** @param {PlanReport} report */
function headlines(report) {
  const { fits, predicted, model, tables } = report;
  const work = sum(report.work.map((each) => each.seconds));
  const { memory_bytes: used, capacity_bytes: capacity, step_seconds: step, lower_bound_seconds: bound } = predicted;
  const hostIsShort = (predicted.host_memory_bytes ?? 0) > (predicted.host_capacity_bytes ?? 0);
  const note = (/** @type {Child[]} */ ...text) => h("p", { class: "note" }, text);
  const fit = headline(
    report.compiler ? "Memory, compiled" : "Memory, predicted",
    "fits",
    fits ? "Fits" : "Does not fit",
    bar(Math.min(used, capacity), capacity, fits || (hostIsShort && used <= capacity) ? "var(--good)" : "var(--bad)"),
    note(
      h("b", { "data-figure": "memory" }, bytes(used)),
      " of ",
      h("span", { "data-figure": "capacity" }, bytes(capacity)),
      " on each device",
      !!report.compiler && ", predicted",
      tables.length > 0 && `${report.compiler ? "" : ","} for full bags and any ids`,
      ". ",
      h("span", { "data-figure": "verdict" }, verdictWords(report)),
    ),
    !!predicted.host_memory_bytes && [
      hostBar(report),
      note(h("b", { "data-figure": "host" }, bytes(predicted.host_memory_bytes)), `${hostWords(report)}.`),
    ],
  );
  fit.classList.add(fits ? "good" : "bad");
  return [
    fit,
    headline(
      "A step, predicted",
      "step",
      seconds(step),
      bar(predicted.table_seconds, work, "var(--tables)"),
      step > 0 &&
        note(
          `${count(Number((model.batch / step).toPrecision(3)))} samples a second`,
          tables.length > 0 && `; ${percent(predicted.table_seconds / work)} of the work is for the tables`,
          ".",
          !!predicted.hidden_seconds &&
            ` ${seconds(predicted.hidden_seconds)} of the network's time is hidden behind other work.`,
          !!predicted.host_seconds &&
            ` The host prepares the next batch in ${seconds(predicted.host_seconds)}, ${waitsForHost(report) ? "and the devices wait for it" : "beside the step"}.`,
        ),
    ),
    bound
      ? headline(
          "Above the lower bound",
          "gap",
          percent(Math.max(step / bound - 1, 0)),
          bar(Math.min(bound, step), step, "var(--muted)"),
          note(
            "No plan that the search knows can beat ",
            h("b", { "data-figure": "bound" }, seconds(bound)),
            ". The bound ignores pins, and may be loose.",
          ),
        )
      : headline(
          "Above the lower bound",
          "gap",
          "Unknown",
          note(
            predicted.cache
              ? "There is no bound for plans with tables in host memory."
              : "The plan has changed since it was searched.",
          ),
        ),
  ];
}

/** @param {PlanReport} report */
function baselines({ predicted, baselines: all, tables }) {
  const { step_seconds: step, lower_bound_seconds: bound } = predicted;
  const others = Object.entries(all).sort(
    (a, b) => (a[1].step_seconds ?? Number.MAX_VALUE) - (b[1].step_seconds ?? Number.MAX_VALUE),
  );
  if (others.length === 0)
    return h("p", { class: "note" }, "This plan was not searched, so no baseline was priced beside it.");
  const longest = Math.min(most([step, ...others.map(([, other]) => other.step_seconds ?? 0)]), LONGEST_BAR * step);
  const row = (/** @type {Child} */ name, /** @type {number | null} */ time, /** @type {string} */ colour) => {
    if (time === null) return [name, tag("does not fit"), "", ""];
    const marks = [
      bound ? h("span", { class: "mark", style: `left:${share(bound, longest)}` }) : null,
      time > longest && h("span", { class: "cut" }),
    ];
    return [
      name,
      bar(Math.min(time, longest), longest, colour, marks),
      seconds(time),
      step > 0 ? `${(time / step).toFixed(2)}×` : "",
    ];
  };
  return card(
    "Beside the baselines",
    [
      "Each is priced by the same cost model",
      tables.some((table) => table.chosen_by === "pinned") && ", and keeps the tables' pins",
      ". Nothing here was run.",
      !!bound && " The dashed line is the lower bound.",
    ],
    h(
      "div",
      { class: "with-bars" },
      grid(
        "Baselines",
        ["Plan", "", ">Step, predicted", ">To this plan"],
        [
          { cells: row(h("b", {}, "This plan"), step, "var(--accent)") },
          ...others.map(([name, other]) => ({
            cells: row(
              name.split(/(?<=_)/).map((word) => [word, h("wbr")]),
              other.step_seconds,
              "var(--faint)",
            ),
          })),
        ],
      ),
    ),
  );
}

/** @param {Plan} plan */
function warnings(plan) {
  const trial = trialNote(plan);
  const item = (/** @type {string} */ text, /** @type {string | null} */ name = null) =>
    h("li", { "data-figure": name }, h("b", {}, "Warning: "), withCode(text));
  const items = [
    ...plan.report.warnings.map((text) => item(text)),
    ...(trial ? [item(trial.text, trial.exchange)] : []),
  ];
  return items.length > 0 && h("ul", { class: "card warnings", "aria-label": "Warnings" }, items);
}

/** @param {View} view */
function savings(view) {
  const text = savingsWords(savingsOf(view));
  return text && h("p", { class: "card", "data-figure": "savings" }, text);
}

/** @type {Section} */
export const summary = {
  id: "summary",
  label: "Summary",
  question: "Does it fit, and how fast is a step?",
  keys: ["table", "more"],
  draw: (context) => [
    advice(context),
    h("div", { class: "three" }, headlines(context.view.report)),
    warnings(context.view.plan),
    savings(context.view),
    cachesCard(context),
    keysCard(context),
    scansCard(context),
    baselines(context.view.report),
  ],
};
