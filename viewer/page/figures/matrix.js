// The bytes that each device sends to each other one in a step.

import { h } from "../dom.js";
import { bytes, most, share } from "../format.js";
import { clamped, stepOf } from "../keyboard.js";
import { isOn } from "../plan.js";
import { pointOf, stepsThroughDevices } from "../widgets.js";
import { shardedExchanges } from "../words.js";

/** Of more devices, the block with the chosen one is shown. */
const MOST_SHOWN = 128;
const MOST_LABELLED = 8;
/** The more is sent, the less of the page shows through it. */
const BLUE = [0, 98, 184];

/**
 * A collective counts as direct messages, of one size, between its members.
 * @param {View} view
 * @param {boolean} padded Whether the tables' exchanges count as their whole buffers, or as what is expected in them.
 * @returns {(from: number, to: number) => number}
 */
export function trafficBetween({ plan, report }, padded) {
  const exchanged = new Set(
    report.groups.filter(({ exchange }) => shardedExchanges(report).includes(exchange)).map((group) => group.cause),
  );
  /** @type {Map<string, { fixed: [number, number][], each: number }>} */
  const byAxes = new Map();
  for (const use of report.collectives) {
    if (!padded && use.op === "all_to_all" && exchanged.has(use.cause)) continue;
    /** @type {[number, number][]} The stride and size of each axis along which the members agree. */
    const fixed = [];
    let [stride, members] = [1, 1];
    for (const [axis, size] of [...plan.mesh].reverse()) {
      if (use.axes.includes(axis)) members *= size;
      else fixed.push([stride, size]);
      stride *= size;
    }
    if (members === 1) continue;
    const key = JSON.stringify(fixed);
    byAxes.set(key, { fixed, each: (byAxes.get(key)?.each ?? 0) + use.sent_bytes / (members - 1) });
  }
  const kinds = [...byAxes.values()];
  return (from, to) => {
    if (from === to) return 0;
    let total = padded ? 0 : report.owners[to].bytes_from_each + report.owners[from].bytes_to_each;
    for (const { fixed, each } of kinds) {
      if (fixed.every(([stride, size]) => Math.floor(from / stride) % size === Math.floor(to / stride) % size))
        total += each;
    }
    return total;
  };
}

/**
 * @param {(from: number, to: number) => number} between
 * @param {number} first
 * @param {number} size
 */
function paintBlock(between, first, size) {
  const values = Array.from({ length: size * size }, (_, i) =>
    between(first + Math.floor(i / size), first + (i % size)),
  );
  const largest = most(values);
  const image = new ImageData(size, size);
  values.forEach((value, i) => value > 0 && image.data.set([...BLUE, 20 + (235 * value) / largest], 4 * i));
  const canvas = h("canvas", { width: size, height: size });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return { values, largest, canvas };
}

/** @type {WeakMap<View, { key: string } & ReturnType<typeof paintBlock>>} Most clicks leave the block as it is. */
const lastBlocks = new WeakMap();

/**
 * The row and the column that are read out.
 * @param {Context} context
 */
export function chosenCell({ view, device, state }) {
  const from = device ?? view.slowest ?? 0;
  return [from, clamped(/^\d+$/.test(state.to ?? "") ? Number(state.to) : (from + 1) % view.devices, view.devices)];
}

/**
 * A click chooses a cell. Left and Right move along its row, and the other keys choose the row's device.
 * @param {Context} context
 * @param {(from: number, to: number) => number} between
 * @param {(part: number) => number} deviceAt
 * @returns {Attributes}
 */
function choosesCells(context, between, deviceAt) {
  const { view, device, set } = context;
  const [from, to] = chosenCell(context);
  const words = (/** @type {number} */ row, /** @type {number} */ column) =>
    `Device ${row} to ${column}: ${bytes(between(row, column))}`;
  const rows = stepsThroughDevices(context, "Traffic between devices");
  return {
    ...rows,
    "aria-label": "Traffic between devices. Up and Down choose the sender, and Left and Right the receiver.",
    "aria-valuetext": words(from, to),
    onmousemove: (/** @type {MouseEvent & { currentTarget: HTMLElement }} */ event) => {
      const [column, row] = pointOf(event).map(deviceAt);
      event.currentTarget.title = words(row, column);
    },
    onclick: (/** @type {MouseEvent} */ event) => {
      const [column, row] = pointOf(event).map(deviceAt);
      const isChosen = row === device && column === to;
      set(isChosen ? { device: undefined, to: undefined } : { device: String(row), to: String(column) });
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const step = ["ArrowLeft", "ArrowRight"].includes(event.key) && stepOf(event, view.devices);
      if (!step) return rows.onkeydown(event);
      event.preventDefault();
      set({ device: String(from), to: String(clamped(to + step, view.devices)) }, device === null);
    },
  };
}

/**
 * @param {Context} context
 * @param {(from: number, to: number) => number} between
 */
export function matrix(context, between) {
  const { view, device, table, state } = context;
  const first = Math.floor((device ?? 0) / MOST_SHOWN) * MOST_SHOWN;
  const size = Math.min(view.devices - first, MOST_SHOWN);
  const [key, last] = [`${first} ${state.traffic}`, lastBlocks.get(view)];
  const block = last?.key === key ? last : { key, ...paintBlock(between, first, size) };
  lastBlocks.set(view, block);
  const { values, largest, canvas } = block;
  const cells =
    size <= MOST_LABELLED &&
    values.map((value) =>
      h("span", { class: value > 0.65 * largest ? "on-dark" : "" }, value > 0 && bytes(value).replace(" ", "\n")),
    );
  const band = (/** @type {string} */ style, kind = "") => h("span", { class: `band ${kind}`, style });
  const to = chosenCell(context)[1] - first;
  const [at, thick] = [share((device ?? 0) - first, size), share(1, size)];
  const ticks = (/** @type {string} */ side) =>
    h(
      "div",
      { class: `ticks ${side}` },
      Array.from({ length: size }, (_, i) =>
        h(
          "span",
          { class: table && isOn(table, first + i) ? "owner" : null },
          i % Math.ceil(size / 8) === 0 && String(first + i),
        ),
      ),
    );
  return [
    h(
      "div",
      { class: "matrix" },
      h("span", { class: "note corner" }, "to →"),
      ticks("across"),
      ticks("down"),
      h(
        "div",
        {
          class: "cells",
          style: `--size:${size}`,
          ...choosesCells(context, between, (part) => first + clamped(part * size, size)),
        },
        canvas,
        cells,
        device !== null && [
          band(`top:${at};height:${thick};left:0;right:0`),
          band(`left:${at};width:${thick};top:0;bottom:0`),
          to >= 0 && to < size && band(`top:${at};height:${thick};left:${share(to, size)};width:${thick}`, "cell"),
        ],
      ),
    ),
    h(
      "p",
      { class: "legend tight" },
      "0",
      h("span", { class: "ramp", style: `background:linear-gradient(90deg, var(--well), rgb(${BLUE.join(" ")}))` }),
      bytes(largest),
      size < view.devices && ` · devices ${first} to ${first + size - 1}; choose a device to see its block`,
    ),
  ];
}
