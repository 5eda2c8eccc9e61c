// Where does the time go?

import { download, h, svg } from "../dom.js";
import { timeAxis } from "../figures/axis.js";
import { count, counted, percent, seconds, share, sum } from "../format.js";
import { slider } from "../keyboard.js";
import { endOfWork, savingsOf, secondsBy, waitsForHost } from "../plan.js";
import { chromeTrace } from "../trace.js";
import { bar, card, grid, pointOf, some, swatch } from "../widgets.js";
import { causeWords, resourceWords } from "../words.js";

/** Of the step. Shorter spans are drawn, but have no label. */
const LEAST_LABELLED = 0.004;

/** The host may take longer than the devices.
 * @param {PlanReport} report
 */
function lengthOf(report) {
  return Math.max(endOfWork(report), report.predicted.host_seconds ?? 0);
}

/**
 * @param {{ start: number, seconds: number }} span
 * @param {number} step
 */
function outline({ start, seconds: length }, step) {
  return `M${start / step} 0h${length / step}v1h${-length / step}z`;
}

/**
 * @param {string} title
 * @param {string} name Of its figure.
 * @param {number} total
 * @param {Iterable<[string, string]>} paths Each with its colour first.
 * @param {Child} spans A lane without any is thin.
 */
function laneOf(title, name, total, paths, spans = null) {
  return [
    h("div", { class: "lane-name" }, h("b", {}, title), " ", h("span", { "data-figure": name }, seconds(total))),
    h(
      "div",
      { class: spans ? "lane" : "lane thin", "data-lane": name },
      svg(
        "svg",
        { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
        [...paths].map(([colour, d]) => svg("path", { d, style: `fill:${colour}` })),
      ),
      spans,
    ),
  ];
}

/** Where both of a device's lanes are busy.
 * @param {PlanReport} report
 */
function overlapLane(report) {
  const hidden = report.predicted.hidden_seconds;
  if (!hidden) return null;
  /** @type {Map<boolean, number>} */
  const ends = new Map();
  const both = report.timeline.map(({ lane, start, seconds: length }) => {
    ends.set(lane === "network", start + length);
    return { start, seconds: Math.min(length, (ends.get(lane !== "network") ?? 0) - start) };
  });
  const step = lengthOf(report);
  const path = both.map((span) => (span.seconds > 0 ? outline(span, step) : "")).join("");
  return laneOf("Both at once", "hidden", hidden, [["var(--network)", path]]);
}

/** @param {PlanReport} report */
function hostLane(report) {
  const host = report.predicted.host_seconds;
  if (!host) return null;
  const path = outline({ start: 0, seconds: host }, lengthOf(report));
  return laneOf("The host, for the next batch", "host-time", host, [["var(--padding)", path]]);
}

/**
 * Lets a click and the keys pick one of a lane's spans, and reads it out.
 * @param {string} title
 * @param {HTMLElement[]} labels
 * @param {number[]} starts As shares of the lane.
 */
function spanReader(title, labels, starts) {
  const readout = h("p", { class: "note name", "data-figure": `span of ${title}` });
  const place = { at: -1, text: "No span is chosen" };
  const moveTo = (/** @type {number} */ index) => {
    labels[place.at]?.classList.remove("read");
    labels[(place.at = index)].classList.add("read");
    readout.textContent = labels[index].title;
    spans.setAttribute("aria-valuenow", String(index));
    spans.setAttribute("aria-valuetext", labels[index].title);
  };
  const onclick = (/** @type {MouseEvent} */ event) =>
    moveTo(
      Math.max(
        starts.findLastIndex((start) => start <= pointOf(event)[0]),
        0,
      ),
    );
  const keys = labels.length > 0 && {
    onclick,
    ...slider(title, "Arrow keys read its spans.", labels.length, place, moveTo),
  };
  const spans = h("div", { class: "spans", ...keys }, labels);
  return [spans, readout];
}

/**
 * @param {Context} context
 * @param {string} lane
 * @param {(cause: string) => string} colourOf
 */
function drawLane({ view: { report }, cause }, lane, colourOf) {
  const step = lengthOf(report);
  const spans = report.timeline.filter((span) => span.lane === lane);
  /** @type {Map<string, string>} */
  const paths = new Map();
  for (const span of spans) {
    const colour = cause === null || span.cause === cause ? colourOf(span.cause) : "var(--line)";
    paths.set(colour, (paths.get(colour) ?? "") + outline(span, step));
  }
  const labelled = spans.filter((span) => span.seconds >= LEAST_LABELLED * step);
  const labels = labelled.map((span) =>
    h(
      "span",
      {
        class: cause === null || span.cause === cause ? "span" : "span faint",
        style: `left:${share(span.start, step)};width:${share(span.seconds, step)}`,
        title: `${causeWords(report, span)}: ${seconds(span.seconds)}`,
      },
      h("span", {}, causeWords(report, { ...span, cause: span.label ?? span.cause })),
    ),
  );
  const total = sum(spans.map((span) => span.seconds));
  const title = lane === "compute" ? "Compute" : "Network";
  const [reader, readout] = spanReader(
    title,
    labels,
    labelled.map((span) => span.start / step),
  );
  return [laneOf(title, lane, total, paths, reader), readout];
}

/** @param {Context} context */
function idleNote({ view: { report }, device }) {
  if (device === null || report.tables.length === 0) return null;
  const idle = report.predicted.step_seconds - report.owners[device].busy_seconds;
  return h(
    "span",
    {},
    idle > 0
      ? `Device ${device} spends ${seconds(idle)} of this on padding, since others have more ids to serve.`
      : `No device has more ids to serve than device ${device}.`,
  );
}

/** @param {View} view */
function stepNote(view) {
  const { report } = view;
  const { hidden_seconds: hidden, host_seconds: host } = report.predicted;
  const { parts } = savingsOf(view);
  return [
    hidden
      ? `Exchanges run beside other work, which hides ${seconds(hidden)} of them.`
      : "In the order of the program. Nothing overlaps on the devices.",
    !!host && ` Meanwhile the host prepares the next batch, in ${seconds(host)}`,
    !!host && (waitsForHost(report) ? ", and the devices wait for it." : "."),
    parts > 1 && ` A span of the dense layers is that of all ${count(parts)} micro-batches together.`,
  ];
}

/** @param {View} view */
function causeNote(view) {
  const { again } = savingsOf(view);
  const scanned = view.tables.filter((table) => table.scans?.some((scan) => scan.in_step)).map((table) => table.name);
  const notes = [
    !!view.report.predicted.hidden_seconds && "The shares are of all the work, with what is hidden.",
    again > 0 && `Computing ${counted(again, "node")} again counts among the gradients.`,
    scanned.length > 0 && `The time for ${scanned.join(", ")} includes scoring every row.`,
    view.report.predicted.cache && "A table's time includes bringing the rows that its cache misses.",
  ];
  return notes.filter(Boolean).join(" ");
}

/** @param {PlanReport} report */
function measuredCard({ measured, predicted }) {
  if (!measured) return null;
  const whole = { name: "A whole step", seconds: measured.step_seconds, predicted_seconds: predicted.step_seconds };
  const longest = Math.max(whole.seconds, whole.predicted_seconds, ...measured.parts.map((part) => part.seconds));
  return card(
    `Measured on ${measured.ran_on}`,
    "Each part was run alone, so they need not add up to the step.",
    grid(
      "Measured and predicted times",
      ["Part", "~", ">Measured", ">Predicted"],
      [whole, ...measured.parts].map((part) => ({
        cells: [
          h("span", { class: "name" }, part.name),
          h(
            "div",
            { style: "display:grid;gap:2px" },
            bar(part.seconds, longest, "var(--accent)"),
            bar(part.predicted_seconds, longest, "var(--faint)"),
          ),
          h("span", {}, swatch("var(--accent)"), seconds(part.seconds)),
          h("span", {}, swatch("var(--faint)"), seconds(part.predicted_seconds)),
        ],
      })),
    ),
  );
}

/** @type {Section} */
export const time = {
  id: "time",
  label: "Time",
  question: "Where does the time go?",
  keys: ["device", "table", "more"],
  draw(context) {
    const { report } = context.view;
    const all = sum(report.timeline.map((span) => span.seconds));
    if (report.timeline.length === 0) return h("p", { class: "card empty" }, "A step has no work that takes time.");
    const ofTables = new Set(report.groups.map((group) => group.cause));
    const colourOf = (/** @type {string} */ cause) => (ofTables.has(cause) ? "var(--tables)" : "var(--dense_weights)");
    const row = (/** @type {string} */ name, /** @type {number} */ spent, /** @type {string} */ colour) => [
      h("span", { class: "name" }, name),
      bar(spent, all, colour),
      seconds(spent),
      percent(spent / all),
    ];
    const [causes, more] = some(context, "causes", [...secondsBy(report, "cause")], 7);
    const legend =
      context.cause === null
        ? [
            ["tables", "Tables"],
            ["dense_weights", "Dense layers and the rest"],
          ]
        : [
            ["tables", context.cause],
            ["line", "All else"],
          ];
    const exportTrace = () => download("trace.json", chromeTrace(context.view));
    return [
      measuredCard(report),
      card(
        "One step on each device, predicted",
        stepNote(context.view),
        ["compute", "network"].map((lane) => drawLane(context, lane, colourOf)),
        overlapLane(report),
        hostLane(report),
        timeAxis(lengthOf(report)),
        h(
          "p",
          { class: "legend" },
          legend.map(([colour, label]) => h("span", { class: "name" }, swatch(`var(--${colour})`), label)),
          idleNote(context),
          h("button", { class: "push", "data-key": "export", onclick: exportTrace }, "Export for Perfetto"),
        ),
      ),
      h(
        "div",
        { class: "two even" },
        card(
          "By cause",
          causeNote(context.view),
          grid(
            "Time by cause",
            ["For", "~", ">Predicted", ">Share"],
            causes.map(([cause, spent]) => ({
              cells: row(cause, spent, colourOf(cause)),
              chosen: cause === context.cause,
            })),
          ),
          more,
        ),
        card(
          "By kind of work",
          null,
          grid(
            "Time by kind",
            ["Work", "~", ">Predicted", ">Share"],
            [...secondsBy(report, "resource")].map(([resource, spent]) => ({
              cells: row(resourceWords(resource), spent, "var(--faint)"),
            })),
          ),
        ),
      ),
    ];
  },
};
