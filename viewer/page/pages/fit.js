// What `fit` found: the predicted step on slices of each kind of chip.

import { h } from "../dom.js";
import { lineChart, lineKey, markerKey } from "../figures/lines.js";
import { bytes, count, counted, percent, seconds } from "../format.js";
import { card, grid, tag } from "../widgets.js";
import { choose, chooseLines, part } from "./frame.js";

/** @typedef {{ slice: FitSlice, onHost: boolean, smallest: boolean, speed: number, perChip: number }} Held */
/** @typedef {TriedSlice & { held?: Held, reason?: string }} Tried */

/**
 * Every slice that was planned, from the smallest on.
 * @param {FitSizing} sizing
 * @param {number} batch
 * @returns {Tried[]}
 */
function triedSlices({ slices, slices_with_host, unfit }, batch) {
  const holding = [...slices, ...slices_with_host].map((slice, i) => {
    const speed = slice.step_seconds > 0 ? batch / slice.step_seconds : 0;
    const onHost = i >= slices.length;
    return { ...slice, held: { slice, onHost, smallest: i === 0 && !onHost, speed, perChip: speed / slice.chips } };
  });
  const others = unfit.filter(({ chips }) => !holding.some((each) => each.chips === chips));
  return [...holding, ...others].sort((a, b) => a.chips - b.chips);
}

/** @param {number} value */
function whole(value) {
  return value > 0 ? count(value < 100 ? Number(value.toPrecision(3)) : Math.round(value)) : "";
}

/** @param {Tried} tried */
function remarksOn({ held, reason }) {
  if (!held) return `does not fit: ${reason}`;
  const { slice, onHost } = held;
  return [onHost && `with tables in host memory, at a hit rate of ${percent(slice.hit_rate ?? 0)}`, slice.remarks]
    .filter(Boolean)
    .join("; ");
}

const MEASURES = {
  step: { title: "step time", of: (/** @type {Held} */ held) => held.slice.step_seconds, format: seconds },
  speed: { title: "samples a second", of: (/** @type {Held} */ held) => held.speed, format: whole },
  cost: { title: "samples a second for each chip", of: (/** @type {Held} */ held) => held.perChip, format: whole },
};

/** @param {Held[]} all */
function headlines(all) {
  /**
   * @param {string} label
   * @param {string} name
   * @param {(a: Held, b: Held) => number} order
   */
  function best(label, name, order) {
    const { slice, perChip, onHost } = all.toSorted(order)[0];
    const facts = [
      `${counted(slice.chips, "chip")}, ${seconds(slice.step_seconds)} a step`,
      perChip > 0 && `${whole(perChip)} samples a second for each chip`,
      onHost && "with tables in host memory",
      slice.remarks,
    ];
    return h(
      "div",
      { class: "card headline" },
      h("h3", {}, `${label}, predicted`),
      h("p", { class: "big name", "data-figure": name }, slice.cluster),
      h("p", { class: "note" }, facts.filter(Boolean).join(", ")),
    );
  }
  return (
    all.length > 0 &&
    h(
      "div",
      { class: "three" },
      best(
        "The fewest chips",
        "fewest",
        (a, b) => Number(a.onHost) - Number(b.onHost) || a.slice.chips - b.slice.chips || b.speed - a.speed,
      ),
      best("The fastest of these", "fastest", (a, b) => a.slice.step_seconds - b.slice.step_seconds),
      best("The most from each chip", "cheapest", (a, b) => b.perChip - a.perChip),
    )
  );
}

/**
 * @param {ChartContext} context
 * @param {{ name: string, look: number, tried: Tried[] }[]} chips
 * @param {Child} legend
 */
function chart(context, chips, legend) {
  const [chosen, measures] = choose(context, "show", "What the chart shows", [
    ["step", "Step time"],
    ["speed", "Samples a second"],
    ["cost", "For each chip"],
  ]);
  const { title, of, format } = MEASURES[chosen];
  /** @returns {ChartDot} */
  const dotOf = (/** @type {Tried} */ tried) => {
    const { cluster, chips, held } = tried;
    const facts = [held && format(of(held)), held?.smallest && "the smallest", remarksOn(tried)];
    return {
      x: chips,
      y: (held && of(held)) || null,
      missing: !held,
      hollow: held?.onHost,
      ringed: held?.smallest,
      describe: () => `× ${count(chips)} (${cluster}): ${facts.filter(Boolean).join(", ")}`,
    };
  };
  const note =
    chosen === "cost"
      ? "Higher is cheaper for one kind of chip. To compare two kinds, divide by their prices."
      : "Each point is a plan that was searched for that slice, with the same global batch.";
  return card(
    `Predicted ${title}`,
    note,
    h("div", { class: "controls" }, measures),
    legend,
    lineChart({
      name: "Slices",
      x: { title: "chips", kind: "doubling", format: count },
      y: {
        title,
        kind: chosen === "cost" ? "from zero" : "log",
        format: chosen === "step" ? (value) => seconds(value).replace(/\.0+ |(?<=\.\d)0 /, " ") : undefined,
      },
      lines: chips.map(({ name, look, tried }) => ({ name, look, dots: tried.map(dotOf) })),
      missing: "does not fit on the devices",
    }),
    h(
      "p",
      { class: "legend" },
      h("span", {}, markerKey({ ringed: true }), "the smallest that holds the model, which fit recommends"),
      chips.some(({ tried }) => tried.some(({ held }) => held?.onHost)) &&
        h("span", {}, markerKey({ hollow: true }), "only with tables in host memory"),
    ),
  );
}

/** @param {{ name: string, look: number, sizing: FitSizing, tried: Tried[] }} chip */
function figures({ name, look, sizing, tried }) {
  const rows = tried.map((each) => {
    const { cluster, chips, held } = each;
    const cells = held
      ? [
          seconds(held.slice.step_seconds),
          whole(held.speed),
          whole(held.perChip),
          `${bytes(held.slice.memory_bytes)} of ${bytes(held.slice.capacity_bytes)}`,
        ]
      : ["", "", "", ""];
    const remarks = [held?.smallest && tag("the smallest", "strong"), remarksOn(each)];
    return { cells: [cluster, count(chips), ...cells, remarks], faint: !held };
  });
  const notes = [
    sizing.reason && `No slice holds the model on its devices: ${sizing.reason}.`,
    sizing.smallest_in_bfloat16 && `With the tables in bfloat16, it fits ${sizing.smallest_in_bfloat16}.`,
  ];
  const headings = ["Slice", ">Chips", ">Step", ">Samples a second", ">For each chip", ">Peak memory", "Remarks"];
  return h(
    "div",
    { class: "card chart-slices" },
    h("h3", { class: "name" }, lineKey(look), name),
    notes.map((note) => note && h("p", { class: "note name" }, note)),
    grid(`Slices of ${name}`, headings, rows),
  );
}

/**
 * @param {FitReport} report
 * @returns {ChartPage}
 */
export function fitPage({ model, mode, batch, warnings, chips }) {
  const all = Object.entries(chips).map(([name, sizing], look) => ({
    name,
    look,
    sizing,
    tried: triedSlices(sizing, batch),
  }));
  return {
    brand: "Shardwright fit",
    title: model,
    facts: [
      `global batch ${count(batch)}`,
      mode === "train" ? "training" : "prediction",
      "All figures are predicted: nothing was compiled or run.",
    ],
    draw(context) {
      const [shown, legend] = chooseLines(context, "Chips that are shown", all);
      return [
        part(
          "How many chips does it need?",
          warnings.map((warning) => h("p", { class: "status failed" }, `Warning: ${warning}`)),
          headlines(shown.flatMap(({ tried }) => tried.flatMap(({ held }) => held ?? []))),
          chart(context, shown, legend),
        ),
        part("What is predicted for each slice?", shown.map(figures)),
      ];
    },
  };
}
