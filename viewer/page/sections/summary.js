// Does it fit, and how fast is a step?

import { h } from "../dom.js";
import { bytes, count, counted, most, percent, seconds, share, sum } from "../format.js";
import { bar, card, grid, tag } from "../widgets.js";
import { trialNote } from "../words.js";

/** Longer bars are cut off, so that one hopeless baseline does not flatten the rest. */
const LONGEST_BAR = 4;
const LISTED_CACHES = 8;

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
function compilerWords({ compiler, programs, fits }) {
  if (!compiler) return null;
  const needed = most(Object.values(programs).map((program) => program.compiler_bytes ?? 0));
  return `. Compiled by ${compiler}, ${fits ? `it needs ${bytes(needed)}` : "it finds no room"}.`;
}

/** @param {PlanReport} report */
function headlines(report) {
  const { fits, predicted, model, tables } = report;
  const work = sum(report.work.map((each) => each.seconds));
  const { memory_bytes: used, capacity_bytes: capacity, step_seconds: step, lower_bound_seconds: bound } = predicted;
  const note = (/** @type {Child[]} */ ...text) => h("p", { class: "note" }, text);
  const fit = headline(
    report.compiler ? "Memory, predicted and compiled" : "Memory, predicted",
    "fits",
    fits ? "Fits" : "Does not fit",
    bar(Math.min(used, capacity), capacity, fits ? "var(--good)" : "var(--bad)"),
    note(
      h("b", { "data-figure": "memory" }, bytes(used)),
      " of ",
      h("span", { "data-figure": "capacity" }, bytes(capacity)),
      " on each device",
      tables.length > 0 && ", for full bags and any ids",
      compilerWords(report),
    ),
    !!predicted.host_memory_bytes &&
      note(
        h("b", { "data-figure": "host" }, bytes(predicted.host_memory_bytes)),
        !!predicted.host_capacity_bytes && ` of ${bytes(predicted.host_capacity_bytes)}`,
        ` on each host, once ${predicted.cache ? "every row has been touched" : "the keyed tables are full"}`,
      ),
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
          (predicted.host_seconds ?? 0) >= step && ". The devices wait for the host to prepare each batch.",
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

/** @param {View} view */
function caches({ report, tableNamed }) {
  const all = Object.entries(report.predicted.cache ?? {}).sort((a, b) => b[1].misses - a[1].misses);
  const rows = all.slice(0, LISTED_CACHES).map(([name, cache]) => ({
    cells: [
      h("span", { class: "name" }, name),
      bytes(cache.host_memory_bytes),
      count(cache.cache_rows),
      percent(cache.cache_rows / (tableNamed.get(name)?.host_rows ?? cache.cache_rows)),
      percent(cache.hit_rate),
      count(Math.round(cache.misses)),
    ],
  }));
  return (
    all.length > 0 &&
    card(
      "Tables in host memory",
      [
        "Hits and misses are predicted for a warm cache. No result depends on them.",
        all.length > rows.length && ` Of ${count(all.length)} tables, these miss most.`,
      ],
      grid("Caches", ["Table", ">Of a host", ">~Rows cached", ">~Share", ">Hit rate", ">~Misses a step"], rows),
    )
  );
}

/** @param {PlanReport} report */
function trial(report) {
  const note = trialNote(report);
  return note && h("p", { class: "note", "data-figure": note.exchange }, note.text);
}

/** @param {Plan} plan */
function savings({ micro_batches: parts, recompute }) {
  const taken = [
    parts && `the dense layers take ${count(parts)} micro-batches`,
    recompute && `the backward pass computes ${counted(recompute.length, "node")} again`,
  ].filter(Boolean);
  return (
    taken.length > 0 && h("p", { class: "note", "data-figure": "savings" }, `To save memory, ${taken.join(", and ")}.`)
  );
}

/** @type {Section} */
export const summary = {
  id: "summary",
  label: "Summary",
  question: "Does it fit, and how fast is a step?",
  keys: [],
  draw: ({ view }) => [
    h("div", { class: "three" }, headlines(view.report)),
    savings(view.plan),
    trial(view.report),
    caches(view),
    baselines(view.report),
  ],
};
