// A table as a rectangle that is cut into its shards, with the rows going down.

import { deviceColour, deviceInk } from "../colours.js";
import { h, svg } from "../dom.js";
import { bytes, count } from "../format.js";
import { cellsOf } from "../plan.js";
import { deviceBadge, grid, some, stepsThroughDevices, toggleDevice } from "../widgets.js";
import { deviceRuns, placementWords } from "../words.js";

const [WIDTH, HEIGHT] = [320, 208];
/** More runs of devices than this are left to the list of shards. */
const MOST_RUNS = 16;

/**
 * Whether the picture has room for the device of each shard.
 * @param {Table} table
 * @param {Form} form
 */
function isLabelled({ dim }, form) {
  return HEIGHT / form.row_parts >= 12 && (WIDTH * Math.floor(dim / form.column_parts)) / dim >= 18;
}

/**
 * @param {Table} table
 * @param {Form} form
 * @param {ReturnType<typeof cellsOf>[number]} cell
 */
function shardWords(table, form, { device, row, rows, firstColumn, columns }) {
  const slices = `rows ${row}::${form.row_parts}, columns ${firstColumn}:${firstColumn + columns}`;
  return `Device ${device}: ${slices}; ${bytes(table.element_bytes * rows * columns)}`;
}

/**
 * Small, for a list.
 * @param {Table} table
 * @param {Context} context
 */
export function thumbnail(table, { view, device }) {
  const { placement } = table;
  if (placement === "replicated")
    return h(
      "span",
      { class: "thumbnail copies", role: "img", "aria-label": "a copy on every device" },
      `× ${count(view.devices)}`,
    );
  const [width, height] = [192, 64];
  const canvas = h("canvas", {
    class: "thumbnail",
    width,
    height,
    role: "img",
    "aria-label": placementWords(placement),
  });
  const pen = canvas.getContext("2d");
  if (!pen) return canvas;
  const gap = (/** @type {number} */ size) => (size >= 8 ? 1.5 : 0);
  const tall = height / placement.row_parts;
  const cells = cellsOf(table);
  for (const chosen of [false, true]) {
    for (const cell of cells) {
      if ((cell.device === device) !== chosen) continue;
      const wide = (width * cell.columns) / table.dim;
      pen.fillStyle = deviceColour(cell.device, view.devices);
      const least = chosen ? 4 : 1;
      pen.fillRect(
        (width * cell.firstColumn) / table.dim,
        Math.min(cell.row * tall, height - least),
        Math.max(wide - gap(wide), least),
        Math.max(tall - gap(tall), least),
      );
    }
    // Faded as a whole, since thin shards overlap.
    if (device !== null && !chosen) {
      pen.globalCompositeOperation = "destination-out";
      pen.fillStyle = "rgb(0 0 0 / 70%)";
      pen.fillRect(0, 0, width, height);
      pen.globalCompositeOperation = "source-over";
    }
  }
  if (placement.devices.length === 1 && (device === null || device === placement.devices[0])) {
    pen.fillStyle = deviceInk(placement.devices[0], view.devices);
    pen.font = "600 24px system-ui, sans-serif";
    pen.textAlign = "center";
    pen.fillText(String(placement.devices[0]), width / 2, height / 2 + 8);
  }
  return canvas;
}

/**
 * Large, with each shard's device and slices.
 * @param {Table} table
 * @param {Context} context
 */
export function shardPicture(table, context) {
  const { placement } = table;
  const { devices } = context.view;
  if (placement === "replicated")
    return h(
      "div",
      { class: "shards copies" },
      devices > 1 ? `A whole copy on each of the ${count(devices)} devices` : "Whole, on the one device",
    );
  const [width, height] = [WIDTH, HEIGHT];
  const roomy = isLabelled(table, placement);
  const tall = height / placement.row_parts;
  const holds = context.device !== null && placement.devices.includes(context.device);
  // The chosen shard is drawn last, and large enough to see.
  const ordered = cellsOf(table).sort(
    (a, b) => Number(a.device === context.device) - Number(b.device === context.device),
  );
  const cells = ordered.map((cell) => {
    const least = cell.device === context.device ? 3 : 0;
    const [x, y, wide] = [(width * cell.firstColumn) / table.dim, cell.row * tall, (width * cell.columns) / table.dim];
    const rows = placement.row_parts === 1 ? "all rows" : `rows ${cell.row}::${placement.row_parts}`;
    return svg(
      "g",
      {
        class: !holds || context.device === cell.device ? "shard" : "shard dimmed",
        onclick: () => toggleDevice(context, cell.device),
      },
      svg("title", {}, shardWords(table, placement, cell)),
      svg("rect", {
        x: Math.min(x, width - least),
        y: Math.min(y, height - least),
        width: Math.max(wide, least),
        height: Math.max(tall, least),
        fill: deviceColour(cell.device, devices),
        "stroke-width": tall >= 6 && wide >= 6 ? 1.5 : 0,
      }),
      roomy &&
        svg(
          "text",
          { x: x + wide / 2, y: y + tall / 2 + 4, fill: deviceInk(cell.device, devices) },
          wide === width ? `device ${cell.device}: ${rows}` : String(cell.device),
        ),
    );
  });
  const read = shardWords(table, placement, ordered[holds ? ordered.length - 1 : 0]);
  const keys = { ...stepsThroughDevices(context, "The table's shards", placement.devices), "aria-valuetext": read };
  return [
    svg("svg", { class: "shards", viewBox: `0 0 ${width} ${height}`, ...keys }, cells),
    roomy && h("p", { class: "note", "data-figure": "shard" }, read),
  ];
}

/**
 * The device of each shard in words, where the picture has no room for them.
 * @param {Table} table
 * @param {Context} context
 */
export function shardList(table, context) {
  const { placement } = table;
  if (placement === "replicated" || isLabelled(table, placement)) return null;
  const runs = deviceRuns(placement.devices);
  const cells = cellsOf(table);
  const [first, more] = some(context, "shards", cells, 3);
  const rows = cells
    .filter((cell, i) => i < first.length || cell.device === context.device)
    .map((cell) => ({
      cells: [
        deviceBadge(cell.device, context.view.devices),
        placement.row_parts === 1 ? "all" : `${cell.row}::${placement.row_parts}`,
        placement.column_parts === 1 ? "all" : `${cell.firstColumn}:${cell.firstColumn + cell.columns}`,
        bytes(table.element_bytes * cell.rows * cell.columns),
      ],
      chosen: cell.device === context.device,
    }));
  return [
    runs.length <= MOST_RUNS &&
      h("p", { "data-figure": "devices" }, `In order, its shards are on devices ${runs.join(", ")}.`),
    grid("Shards", ["Device", "Rows", "Columns", ">Size"], rows),
    more,
  ];
}
