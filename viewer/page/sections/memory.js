// What fills each device?

import { h, svg } from "../dom.js";
import { timeAxis } from "../figures/axis.js";
import { deviceBars, deviceTags, memoryScale } from "../figures/device_bars.js";
import { bytes, most, percent, seconds, share, sum } from "../format.js";
import { bytesByDevice, endOfWork, largestTable, savingsOf } from "../plan.js";
import { hostCard } from "../storage.js";
import { card, deviceBadge, folded, grid, swatch } from "../widgets.js";
import { PARTS, savingsWords, verdictWords } from "../words.js";

/** @param {Context} context */
function breakdown({ view, device: chosen, table: chosenTable }) {
  const device = chosen ?? view.fullest ?? 0;
  const parts = view.report.memory.devices[device];
  const total = view.report.predicted.memory_bytes;
  const rows = PARTS.map(([part, label, meaning]) => ({
    cells: [
      h("span", { title: meaning }, swatch(`var(--${part})`), label),
      bytes(parts[part]),
      percent(parts[part] / total),
    ],
    chosen: false,
  }));
  // The row is always there, so that a choice does not move all that is below it.
  const table = chosenTable ?? largestTable(view);
  if (table) {
    const held = bytesByDevice(table, view.devices)[device];
    rows.splice(1, 0, {
      cells: [
        h(
          "span",
          { class: "name" },
          swatch(chosenTable ? "var(--ink)" : "none"),
          `of them ${table.cache ? "the cache of " : ""}${table.name}`,
        ),
        bytes(held),
        percent(held / total),
      ],
      chosen: table === chosenTable,
    });
  }
  return h(
    "div",
    { class: "card" },
    h("h3", {}, "Device ", deviceBadge(device, view.devices), " ", deviceTags(view, device)),
    grid(
      "Memory of one device",
      ["Part", ">Size", ">Share"],
      [...rows, { cells: [h("b", {}, "Peak"), h("b", {}, bytes(total)), ""] }],
    ),
    view.slowest !== null &&
      h(
        "p",
        { class: "note" },
        `It is busy for ${seconds(view.report.owners[device].busy_seconds)} of the step's ${seconds(view.report.predicted.step_seconds)}, predicted.`,
      ),
    folded(
      "What the parts are",
      h(
        "ul",
        { class: "facts note" },
        PARTS.map(([, label, meaning]) => h("li", {}, h("b", {}, label), `: ${meaning}`)),
      ),
    ),
  );
}

/** @param {Context} context */
function overTheStep({ view: { report }, cause }) {
  const spans = report.timeline;
  const step = endOfWork(report);
  const totals = spans.map((span) => span.activations + span.exchange_buffers);
  const peak = most(totals);
  if (peak === 0) return h("p", { class: "note" }, "The step stores nothing but its results.");
  const ends = spans.map((_, i) => spans[i + 1]?.start ?? step);
  const area = (/** @type {number[]} */ heights) =>
    `M0 1${heights.map((height, i) => `V${1 - height / peak}H${ends[i] / step}`).join("")}V1z`;
  const at = totals.indexOf(peak);
  const middle = (spans[at].start + ends[at]) / 2;
  return [
    h(
      "div",
      { class: "pointers one" },
      h(
        "span",
        { class: `pointer low ${middle > step / 2 ? "flipped" : ""}`, style: `left:${share(middle, step)}` },
        h("span", { "data-figure": "peak" }, `peak ${bytes(peak)}`),
      ),
    ),
    h(
      "div",
      { class: "plot" },
      svg(
        "svg",
        {
          viewBox: "0 0 1 1",
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": `Temporaries over the step, with a peak of ${bytes(peak)}`,
        },
        svg("path", { d: area(totals), style: "fill:var(--exchange_buffers)" }),
        svg("path", { d: area(spans.map((span) => span.activations)), style: "fill:var(--activations)" }),
        cause !== null &&
          svg("path", { class: "held", d: area(spans.map((span) => (span.cause === cause ? peak / 30 : 0))) }),
      ),
    ),
    timeAxis(step),
    h(
      "p",
      { class: "legend" },
      h("span", {}, swatch("var(--activations)"), "Activations"),
      h("span", {}, swatch("var(--exchange_buffers)"), "Exchange buffers"),
      cause !== null && h("span", { class: "name" }, swatch("var(--ink)"), `Work on ${cause}`),
    ),
  ];
}

/** @param {Context} context */
function liveAtPeak({ view: { report }, cause }) {
  const live = report.memory.live_at_peak.slice(0, 6);
  const rest =
    most(report.timeline.map((span) => span.activations + span.exchange_buffers)) - sum(live.map((each) => each.bytes));
  const rows = live.map((each) => ({
    cells: [h("span", { class: "name" }, swatch(`var(--${each.part})`), each.cause), bytes(each.bytes)],
    chosen: each.cause === cause,
  }));
  return grid(
    "Live at the peak",
    ["For", ">Size"],
    rest > live.length ? [...rows, { cells: ["all others", bytes(rest)], faint: true }] : rows,
  );
}

/** @param {PlanReport} report */
function note(report) {
  const { memory_bytes: used, capacity_bytes: capacity } = report.predicted;
  return [
    report.memory.devices.length > 1 &&
      "All devices run one program, so all have the same peak: one that holds less has more padding. ",
    memoryScale(report) < capacity
      ? `The capacity of ${bytes(capacity)} is off the scale: this is ${percent(used / capacity)} of it.`
      : "The dashed line is the capacity.",
    report.memory.program === "init" && " The peak is that of making the initial values, which takes more than a step.",
    ` Whether it fits: ${verdictWords(report).replace(/^./, (first) => first.toLowerCase())}`,
  ];
}

/** @type {Section} */
export const memory = {
  id: "memory",
  label: "Memory",
  question: "What fills each device?",
  keys: ["device", "table", "more"],
  draw: (context) => [
    h(
      "div",
      { class: "two" },
      card("Peak memory, predicted", note(context.view.report), deviceBars(context)),
      breakdown(context),
    ),
    hostCard(context),
    h(
      "div",
      { class: "two" },
      card(
        "Over the step, predicted",
        ["What comes and goes, on top of the weights and their state. ", savingsWords(savingsOf(context.view))],
        overTheStep(context),
      ),
      card("Live at the peak", null, liveAtPeak(context)),
    ),
  ],
};
