// Each device's memory, stacked by part: a row each for a few devices, and a column each for many.

import { h, svg } from "../dom.js";
import { bytes, share } from "../format.js";
import { clamped } from "../keyboard.js";
import { bytesByDevice } from "../plan.js";
import { deviceBadge, pointOf, stepsThroughDevices, tag, toggleDevice } from "../widgets.js";
import { PARTS } from "../words.js";
import { memoryAxis } from "./axis.js";

const MOST_ROWS = 16;

/** A plan that takes less of the capacity than this is drawn to its own scale. */
const LEAST_SHOWN_SHARE = 0.2;

/** @param {PlanReport} report */
export function memoryScale({ predicted: { memory_bytes: used, capacity_bytes: capacity } }) {
  return used < LEAST_SHOWN_SHARE * capacity ? used : Math.max(used, capacity);
}

/**
 * @param {View} view
 * @param {number} device
 */
export function deviceTags({ fullest, slowest }, device) {
  return [device === fullest && tag("fullest", "strong"), device === slowest && tag("slowest", "strong")];
}

/**
 * @param {Context} context
 * @param {number[] | null} held The chosen table's bytes on each device.
 */
function rows(context, held) {
  const { view, device: chosen } = context;
  const scale = memoryScale(view.report);
  const capacity = view.report.predicted.capacity_bytes;
  const list = view.report.memory.devices.map((parts, device) =>
    h(
      "button",
      {
        class: "device-row",
        "aria-pressed": device === chosen,
        "data-key": `device ${device}`,
        onclick: () => toggleDevice(context, device),
      },
      h("span", { class: "hidden" }, "Device "),
      deviceBadge(device, view.devices),
      h(
        "span",
        { class: "stack" },
        PARTS.map(([part, label]) =>
          h("span", {
            style: `width:${share(parts[part], scale)};background:var(--${part})`,
            title: `${label}: ${bytes(parts[part])}`,
          }),
        ),
        held && held[device] > 0 && h("span", { class: "held", style: `width:${share(held[device], scale)}` }),
        capacity <= scale && h("span", { class: "mark", style: `left:${share(capacity, scale)}` }),
      ),
      h("span", { class: "tags" }, deviceTags(view, device)),
    ),
  );
  return h("div", { class: "device-rows" }, list, memoryAxis(scale));
}

/**
 * @param {Context} context
 * @param {number[] | null} held
 */
function columns(context, held) {
  const { view, device: chosen } = context;
  const scale = memoryScale(view.report);
  const width = view.devices <= 256 ? 0.8 : 1;
  const path = (/** @type {number[]} */ lows, /** @type {number[]} */ sizes) =>
    sizes
      .map((size, d) => (size > 0 ? `M${d} ${1 - lows[d] / scale}h${width}v${-size / scale}h${-width}z` : ""))
      .join("");
  const floor = view.report.memory.devices.map(() => 0);
  let lows = floor;
  const layers = PARTS.map(([part]) => {
    const sizes = view.report.memory.devices.map((parts) => parts[part]);
    const layer = svg("path", { d: path(lows, sizes), style: `fill:var(--${part})` });
    lows = lows.map((low, d) => low + sizes[d]);
    return layer;
  });
  const pointer = (/** @type {number | null} */ device, /** @type {string} */ text, /** @type {string} */ place) =>
    device !== null &&
    h(
      "span",
      {
        class: `pointer ${place} ${device > view.devices / 2 ? "flipped" : ""}`,
        style: `left:${share(device + width / 2, view.devices)}`,
      },
      h("span", {}, `${text}: ${device}`),
    );
  const capacity = view.report.predicted.capacity_bytes;
  const onclick = (/** @type {MouseEvent} */ event) =>
    toggleDevice(context, clamped(pointOf(event)[0] * view.devices, view.devices));
  return h(
    "div",
    { class: "device-columns" },
    h("div", { class: "pointers" }, pointer(view.fullest, "fullest", "high"), pointer(view.slowest, "slowest", "low")),
    h(
      "div",
      { class: "plot", onclick, ...stepsThroughDevices(context, "Memory of each device") },
      svg(
        "svg",
        { viewBox: `0 0 ${view.devices} 1`, preserveAspectRatio: "none" },
        layers,
        [view.fullest, view.slowest].map(
          (d) => d !== null && svg("path", { class: "leader", d: `M${d + width / 2} 0V${1 - lows[d] / scale}` }),
        ),
        held &&
          svg("path", {
            class: "held",
            d: path(
              floor,
              held.map((size) => size && Math.max(size, scale / 80)),
            ),
          }),
        chosen !== null && svg("rect", { class: "outline", x: chosen, y: 0, width, height: 1 }),
      ),
      h(
        "span",
        {
          class: capacity <= scale ? "level" : "level own",
          style: `bottom:${share(Math.min(capacity, scale), scale)}`,
        },
        h("span", {}, capacity <= scale ? `capacity ${bytes(capacity)}` : `peak ${bytes(scale)}`),
      ),
    ),
    h("div", { class: "ends" }, h("span", {}, "device 0"), h("span", {}, `device ${view.devices - 1}`)),
  );
}

/** @param {Context} context */
export function deviceBars(context) {
  const held = context.table && bytesByDevice(context.table, context.view.devices);
  return context.view.devices <= MOST_ROWS ? rows(context, held) : columns(context, held);
}
