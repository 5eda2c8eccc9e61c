// The load on the links of a slice.

import { deviceColour, deviceInk } from "../colours.js";
import { h, svg } from "../dom.js";
import { bytes, most, seconds } from "../format.js";
import { isOn } from "../plan.js";
import { folded, grid, stepsThroughDevices, toggleDevice } from "../widgets.js";

const SIZE = 400;
const MOST_SPOKES = 32;

/**
 * @param {Context} context
 * @param {number} first The chip's first device.
 * @param {number[]} point
 * @param {number} radius
 */
function chip(context, first, [x, y], radius) {
  const { view, device, table } = context;
  const own = Array.from({ length: view.report.links.devices_per_chip }, (_, i) => first + i);
  const lit = device === null ? !table || own.some((each) => isOn(table, each)) : own.includes(device);
  return svg(
    "g",
    { class: lit ? "chip" : "chip dimmed", onclick: () => toggleDevice(context, first) },
    svg("title", {}, `Device ${own.join(", ")}`),
    svg("circle", { cx: x, cy: y, r: radius, class: "backing" }),
    svg("circle", { cx: x, cy: y, r: radius, fill: deviceColour(first, view.devices) }),
    radius >= 10 && svg("text", { x, y: y + 4, fill: deviceInk(first, view.devices) }, String(first)),
  );
}

/**
 * @param {number[]} from
 * @param {number[]} to
 * @param {number} load
 * @param {number} largest
 * @param {number} thickest
 */
function link([x1, y1], [x2, y2], load, largest, thickest) {
  const part = largest > 0 ? load / largest : 0;
  return svg(
    "line",
    {
      x1,
      y1,
      x2,
      y2,
      stroke: load > 0 ? "var(--muted)" : "var(--line)",
      "stroke-width": 1 + thickest * part,
    },
    svg("title", {}, `${bytes(load)} each way`),
  );
}

/**
 * The plane of the last two axes that has the chosen device. All such planes are loaded alike.
 * @param {Context} context
 */
function torus(context) {
  const { shape, along, chips: numbers, devices_per_chip: perChip } = context.view.report.links;
  const [rows, columns] = [shape.at(-2) ?? 1, shape.at(-1) ?? 1];
  const [down, across] = [along.at(-2) ?? [], along.at(-1) ?? []];
  const pitch = Math.min(SIZE / columns, SIZE / rows, 96);
  const plane = rows * columns;
  const first = Math.floor(numbers.indexOf(Math.floor((context.device ?? 0) / perChip)) / plane) * plane;
  const point = (/** @type {number} */ row, /** @type {number} */ column) => [
    (column + 0.5) * pitch,
    (row + 0.5) * pitch,
  ];
  const largest = most(along.flat());
  /** @type {Child[]} */
  const lines = [];
  const chips = [];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const here = point(row, column);
      const draw = (/** @type {number[]} */ to, /** @type {number | undefined} */ load) =>
        load !== undefined && link(here, to, load, largest, pitch / 9);
      // The link that closes a ring leaves the picture on one side, and comes back on the other.
      lines.push(draw(point(row, column + 1), across[column]), draw(point(row + 1, column), down[row]));
      if (row === 0 && pitch >= 90 && column < columns - 1)
        lines.push(
          svg("text", { x: here[0] + pitch / 2, y: here[1] - 12, fill: "var(--muted)" }, bytes(across[column])),
        );
      if (column === 0) lines.push(draw(point(row, -1), across[columns - 1]));
      if (row === 0) lines.push(draw(point(-1, column), down[rows - 1]));
      chips.push(chip(context, numbers[first + row * columns + column] * perChip, here, Math.min(pitch / 3.6, 15)));
    }
  }
  return svg(
    "svg",
    {
      class: "slice",
      viewBox: `0 0 ${columns * pitch} ${rows * pitch}`,
      style: `max-width:${1.2 * columns * pitch}px`,
      ...stepsThroughDevices(context, "The links of the slice"),
    },
    lines,
    chips,
  );
}

/** @param {Context} context */
function star(context) {
  const { devices, report } = context.view;
  const first = Math.floor((context.device ?? 0) / MOST_SPOKES) * MOST_SPOKES;
  const spokes = Math.min(devices - first, MOST_SPOKES);
  const middle = [SIZE / 2, 125];
  const points = Array.from({ length: spokes }, (_, i) => [
    middle[0] + 170 * Math.sin((2 * Math.PI * i) / spokes),
    middle[1] - 105 * Math.cos((2 * Math.PI * i) / spokes),
  ]);
  return svg(
    "svg",
    {
      class: "slice",
      viewBox: `0 0 ${SIZE} 250`,
      style: `max-width:${SIZE}px`,
      ...stepsThroughDevices(context, "The links to the switch"),
    },
    points.map((point) => link(middle, point, report.links.local, report.links.local, spokes > 16 ? 1 : 4)),
    svg("rect", { class: "hub", x: middle[0] - 32, y: middle[1] - 14, width: 64, height: 28, rx: 6 }),
    svg("text", { x: middle[0], y: middle[1] + 4, fill: "var(--ink)" }, "switch"),
    points.map((point, i) => chip(context, first + i, point, spokes > 16 ? 10 : 15)),
  );
}

/** @param {Context} context */
export function links(context) {
  const {
    network,
    shape,
    along,
    local,
    devices_per_chip: perChip,
    between_hosts: hosts,
    bandwidth,
    host_bandwidth: hostBandwidth,
  } = context.view.report.links;
  const row = (/** @type {string} */ name, /** @type {number} */ load, speed = bandwidth) =>
    load > 0 ? [{ cells: [name, bytes(load), seconds(load / speed)] }] : [];
  const rows = [
    ...along.flatMap((loads, i) =>
      row(`Axis ${i}: a ${loads.length === shape[i] ? "ring" : "line"} of ${shape[i]}`, most(loads)),
    ),
    ...row(network === "torus" ? "Within a chip" : "A device to the switch", local),
    ...row("Between hosts, for a device", hosts, hostBandwidth),
  ];
  const each = along.flatMap((loads, axis) =>
    loads.flatMap((load, i) => row(`Axis ${axis}: from place ${i} to ${(i + 1) % shape[axis]}`, load)),
  );
  return [
    network === "torus" ? torus(context) : star(context),
    shape.length > 2 && h("p", { class: "note" }, `One of ${shape[0]} planes, which are loaded alike.`),
    network === "torus" &&
      perChip > 1 &&
      h("p", { class: "note" }, `A circle is a chip of ${perChip} devices, with the first one's number.`),
    hosts > 0 && h("p", { class: "note" }, "The links between hosts are not drawn."),
    network !== "torus" &&
      context.view.devices > MOST_SPOKES &&
      h("p", { class: "note" }, `It shows ${MOST_SPOKES} devices at a time, which are all loaded alike.`),
    grid("Busiest links", ["Busiest link", ">Each way", ">At full speed"], rows),
    each.length > 0 &&
      folded("Every link along each axis", grid("Links", ["Link", ">Each way", ">At full speed"], each)),
  ];
}
