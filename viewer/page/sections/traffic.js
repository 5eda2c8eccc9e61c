// What is sent?

import { h } from "../dom.js";
import { links } from "../figures/links.js";
import { chosenCell, matrix, trafficBetween } from "../figures/matrix.js";
import { bytes, count, counted, sum } from "../format.js";
import { sentBytes } from "../plan.js";
import { bar, card, grid, some, switcher } from "../widgets.js";
import { causeWords, opWords, shapeWords } from "../words.js";

/** @param {Context} context */
function betweenDevices(context) {
  const { view, state } = context;
  const padded = state.traffic === "buffers";
  const between = trafficBetween(view, padded);
  const [device, receiver] = chosenCell(context);
  const all = Array.from({ length: view.devices }, (_, other) => other);
  const [sent, received] = [sum(all.map((to) => between(device, to))), sum(all.map((from) => between(from, device)))];
  return card(
    "Device to device, predicted",
    padded
      ? "From each row's device to each column's, in whole buffers, which are sized for the busiest owner."
      : "From each row's device to each column's, without the padding of the buffers.",
    h(
      "div",
      { class: "controls" },
      switcher(context, "traffic", "What to count", [
        ["payload", "Payload"],
        ["buffers", "With padding"],
      ]),
    ),
    matrix(context, between),
    h(
      "p",
      { class: "note" },
      `Device ${device} sends `,
      h("b", { "data-figure": "sent" }, bytes(sent)),
      " and receives ",
      h("b", { "data-figure": "received" }, bytes(received)),
      `. To device ${receiver} it sends `,
      h("b", { "data-figure": "cell" }, bytes(between(device, receiver))),
      ".",
      context.table && " The marks on the edges are the devices with the chosen table.",
    ),
  );
}

/** @param {Context} context */
function collectives(context) {
  const { report } = context.view;
  const sorted = [...report.collectives].sort((a, b) => b.sent_bytes - a.sent_bytes);
  const [first, more] = some(context, "collectives", sorted, 8);
  const shown = sorted.filter((use, rank) => rank < first.length || use.cause === context.cause);
  const rows = shown.map((use) => ({
    cells: [
      opWords(use.op),
      use.axes.join(", "),
      h("span", { class: "name" }, causeWords(report, use)),
      h("span", { class: "note" }, `${use.dtype} ${shapeWords(use.shape)}`),
      bytes(use.bytes),
      count(use.predicted_times),
      bar(use.sent_bytes, sorted[0].sent_bytes, "var(--network)"),
      bytes(use.sent_bytes),
    ],
    chosen: use.cause === context.cause,
  }));
  return card(
    "Each collective, predicted",
    `A step has ${counted(sorted.length, "collective")}, in which a device sends ${bytes(sentBytes(report))}, in whole buffers. The one that sends most is first.`,
    grid(
      "Collectives",
      ["Collective", "~Over", "Because of", "~A device's tensor", ">~Its size", ">~Times", "~", ">Sent in a step"],
      rows,
    ),
    more,
  );
}

/** @type {Section} */
export const traffic = {
  id: "traffic",
  label: "Traffic",
  question: "What is sent?",
  keys: ["device", "to", "table", "traffic", "more"],
  draw(context) {
    if (context.view.report.collectives.length === 0)
      return h("p", { class: "card empty" }, "Nothing: a step has no collective.");
    const onLinks = card(
      "On the links, predicted",
      "Whole buffers in a step. A thicker link carries more.",
      links(context),
    );
    return [h("div", { class: "two even" }, betweenDevices(context), onLinks), collectives(context)];
  },
};
