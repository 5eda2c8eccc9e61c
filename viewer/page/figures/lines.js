// A line chart, with a cursor that reads its values. It is laid out in shares of its box, so it fits any width.

import { h, svg } from "../dom.js";
import { share } from "../format.js";
import { makeScale } from "./scale.js";

const COLOURS = 8;
const SHAPES = [
  "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  "M-3.5-3.5h7v7h-7z",
  "M0-4.5l4.5 8h-9z",
  "M0-5l5 5-5 5-5-5z",
  "M0 4.5l4.5-8h-9z",
];
const DASHES = ["none", "7 3", "2 3"];
const CROSS = "M-3-3l6 6m0-6l-6 6";
const MOST_MARKED = 40;
const MOST_MARKERS = 400;
const MOST_READ = 12;

/** @typedef {ReturnType<typeof makeScale>} Scale */

/** @param {number} look */
function styleOf(look) {
  return `color:var(--line-${look % COLOURS});--dashes:${DASHES[Math.floor(look / COLOURS) % DASHES.length]}`;
}

/**
 * @param {number} look
 * @param {{ hollow?: boolean, ringed?: boolean }} kind
 */
function marker(look, { hollow, ringed }) {
  return [
    ringed && svg("circle", { class: "ring", r: 9 }),
    svg("path", { class: `marker ${hollow ? "hollow" : ""}`, d: SHAPES[look % SHAPES.length] }),
  ];
}

/**
 * @param {string | null} style
 * @param {Child} content
 */
function symbol(style, content) {
  return svg("svg", { class: "chart-key", viewBox: "-12 -10 24 20", style, "aria-hidden": true }, content);
}

/** For a legend.
 * @param {number} look
 */
export function lineKey(look) {
  return symbol(styleOf(look), [svg("path", { class: "curve", d: "M-12 0H12" }), marker(look, {})]);
}

/** @param {{ hollow?: boolean, ringed?: boolean }} kind */
export function markerKey(kind) {
  return symbol(null, marker(0, kind));
}

/**
 * @param {ChartLine} line
 * @param {Scale} across
 * @param {Scale} up
 * @param {boolean} isMarked Otherwise only a dot without neighbours gets a marker.
 */
function drawLine({ name, look, dots }, across, up, isMarked) {
  const at = (/** @type {number} */ x, /** @type {number} */ y) =>
    `${(1000 * across.place(x)).toFixed(1)} ${(1000 * (1 - up.place(y))).toFixed(1)}`;
  const has = (/** @type {number} */ i) => (dots[i]?.y ?? null) !== null;
  const curve = dots.map(({ x, y }, i) => (y === null ? "" : `${has(i - 1) ? "L" : "M"}${at(x, y)}`));
  const ranges = dots.map(({ x, range }) => (range ? `M${at(x, range[0])}L${at(x, range[1])}` : ""));
  const stretched = (/** @type {string} */ kind, /** @type {string[]} */ parts) =>
    svg(
      "svg",
      { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" },
      svg("path", { class: kind, d: parts.join("") }),
    );
  const markers = dots.map(
    (dot, i) =>
      dot.y !== null &&
      (isMarked || !(has(i - 1) || has(i + 1))) &&
      svg("svg", { x: share(across.place(dot.x), 1), y: share(1 - up.place(dot.y), 1) }, marker(look, dot)),
  );
  return {
    back: svg("g", { style: styleOf(look), "data-range": name }, stretched("extremes", ranges)),
    front: svg("g", { style: styleOf(look), "data-line": name }, stretched("curve", curve), markers),
  };
}

/**
 * A row of crosses for each line that lacks values.
 * @param {LineChart} chart
 * @param {Scale} across
 */
function crosses({ lines, missing }, across) {
  const lacking = lines.filter(({ dots }) => dots.some((dot) => dot.missing));
  const cross = (/** @type {ChartDot} */ dot) =>
    dot.missing &&
    svg("svg", { x: share(across.place(dot.x), 1), y: "50%" }, svg("path", { class: "cross", d: CROSS }));
  return (
    lacking.length > 0 && [
      h("p", { class: "chart-title" }, `× ${missing}`),
      lacking.map(({ name, look, dots }) => [
        h("span", { class: "chart-lane-name name" }, name),
        svg("svg", { class: "chart-lane", style: styleOf(look), "data-missing": name }, dots.map(cross)),
      ]),
    ]
  );
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} distance
 */
function nearest(items, distance) {
  return items.reduce((best, item) => (Math.abs(distance(item)) < Math.abs(distance(best)) ? item : best));
}

/**
 * Lets the pointer and the keyboard read the values at an x.
 * @param {HTMLElement} figure
 * @param {HTMLElement} area
 * @param {ChartLine[]} lines
 * @param {Scale} across
 */
function addCursor(figure, area, lines, across) {
  const stops = [...new Set(lines.flatMap(({ dots }) => dots.map(({ x }) => x)))].sort((a, b) => a - b);
  const rule = h("div", { class: "chart-rule" });
  const readout = h("div", { class: "chart-readout" });
  let index = stops.length - 1;

  /** @param {number} next */
  function moveTo(next) {
    index = Math.min(Math.max(next, 0), stops.length - 1);
    const x = stops[index];
    const read = lines
      .filter(({ dots }) => dots[0].x <= x && x <= dots[dots.length - 1].x)
      .map((line) => ({ line, text: nearest(line.dots, (dot) => dot.x - x).describe() }));
    const rows = read
      .slice(0, MOST_READ)
      .map(({ line, text }) => h("p", {}, lineKey(line.look), h("b", { class: "name" }, line.name), ` ${text}`));
    readout.replaceChildren(...rows, read.length > MOST_READ ? `and ${read.length - MOST_READ} more` : "");
    readout.classList.toggle("left", across.place(x) > 0.5);
    rule.style.left = share(across.place(x), 1);
    figure.setAttribute("aria-valuenow", String(index));
    figure.setAttribute("aria-valuetext", read.map(({ line, text }) => `${line.name} ${text}`).join("; "));
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    const box = area.getBoundingClientRect();
    moveTo(stops.indexOf(nearest(stops, (x) => across.place(x) - (event.clientX - box.left) / box.width)));
  }

  figure.setAttribute("aria-valuemax", String(index));
  figure.addEventListener("pointermove", follow);
  figure.addEventListener("pointerdown", follow);
  figure.addEventListener("keydown", (event) => {
    const leap = Math.ceil(stops.length / 10);
    const moves = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1, PageUp: leap, PageDown: -leap };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    readout.hidden = event.key === "Escape";
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveTo(index + move);
  });
  figure.addEventListener("pointerenter", () => (readout.hidden = false));
  area.append(rule, readout);
  moveTo(index);
}

/** @param {LineChart} chart */
export function lineChart(chart) {
  const lines = chart.lines.filter(({ dots }) => dots.length > 0);
  if (lines.length === 0) return h("p", { class: "empty" }, "There is nothing to draw.");
  const dots = lines.flatMap((line) => line.dots);
  const across = makeScale(
    chart.x,
    dots.map(({ x }) => x),
  );
  const up = makeScale(
    chart.y,
    dots.flatMap(({ y, range }) => range ?? y ?? []),
  );
  const mostMarked = Math.min(MOST_MARKED, MOST_MARKERS / lines.length);
  const drawn = lines.map((line) => drawLine(line, across, up, line.dots.length <= mostMarked));
  const rules = up.ticks.map(({ at }) => svg("line", { x2: "100%", y1: share(1 - at, 1), y2: share(1 - at, 1) }));
  const area = h(
    "div",
    { class: "chart-area" },
    svg(
      "svg",
      {},
      rules,
      drawn.map(({ back }) => back),
      drawn.map(({ front }) => front),
    ),
  );
  const yTitle = chart.y.kind === "log" ? `${chart.y.title} (log scale)` : chart.y.title;
  const figure = h(
    "div",
    {
      class: "chart",
      tabindex: 0,
      role: "slider",
      "aria-label": `${chart.name}. A chart of ${yTitle} against ${chart.x.title}. Arrow keys read its values.`,
      "aria-valuemin": 0,
      "data-key": `chart ${chart.name}`,
    },
    h("p", { class: "chart-title" }, yTitle),
    h(
      "div",
      { class: "chart-y" },
      up.ticks.map(({ at, label }) => h("span", { style: `top:${share(1 - at, 1)}` }, label)),
    ),
    area,
    h(
      "div",
      { class: "chart-x" },
      across.ticks.map(({ at, label }, i, all) =>
        h("span", { class: all.length > 8 && i % 2 === 1 && "wide-only", style: `left:${share(at, 1)}` }, label),
      ),
    ),
    h("p", { class: "chart-title across" }, chart.x.title),
    crosses(chart, across),
  );
  addCursor(figure, area, lines, across);
  return figure;
}
