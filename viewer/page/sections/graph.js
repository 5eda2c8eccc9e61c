// How is the graph split?

import { h, svg } from "../dom.js";
import { fold } from "../figures/graph_fold.js";
import { BOX_HEIGHT, BOX_WIDTH, layOut } from "../figures/graph_layout.js";
import { bytes, count, counted, percent } from "../format.js";
import { oneStop, scrollBox } from "../keyboard.js";
import { isOn, parameterTensor, savingsOf } from "../plan.js";
import { card, grid, some, tableButton, tag } from "../widgets.js";
import {
  keyWords,
  notation,
  opWords,
  placementWords,
  reshardWords,
  scanWords,
  shapeWords,
  shardingWords,
} from "../words.js";

/** A graph that is still too wide scrolls. On a phone nearly all do, so its text may as well stay legible. */
const [LEAST_ZOOM, LEAST_PHONE_ZOOM] = [0.7, 0.9];

/** @type {WeakMap<View, ReturnType<typeof layOut>>} */
const layouts = new WeakMap();

/** @param {ReturnType<typeof layOut>["edges"][number]} edge */
function drawEdge({ through, reshards }) {
  const curves = through.slice(1).map((to, i) => {
    const from = through[i];
    const middle = (from.y + BOX_HEIGHT + to.y) / 2;
    return `V${from.y + BOX_HEIGHT}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
  });
  return svg("path", {
    class: reshards.length ? "edge moved" : "edge",
    d: `M${through[0].x} ${through[0].y + BOX_HEIGHT}${curves.join("")}`,
  });
}

/** @param {ReturnType<typeof layOut>["edges"][number]} edge */
function edgeLabel({ through, reshards }) {
  const [from, to] = through.slice(-2);
  const style = `left:${(from.x + to.x) / 2}px;top:${(from.y + BOX_HEIGHT + to.y) / 2}px`;
  return (
    reshards.length > 0 &&
    h(
      "span",
      { class: "reshard", style, title: reshardWords(reshards) },
      reshards.map((step) => opWords(step.op)).join(", "),
    )
  );
}

/**
 * @param {Context} context
 * @param {Box} box
 */
function readsChosenTable({ view, table }, box) {
  return box.members.some((scope) => scope.table !== undefined && view.tables[scope.table] === table);
}

/**
 * What is special about the way that a node runs: a word for its box, and a sentence.
 * @param {View} view
 * @param {Scope} scope
 * @returns {[string, string][]}
 */
function traitsOf(view, scope) {
  const table = scope.table === undefined ? undefined : view.tables[scope.table];
  const scan = table?.scans?.find((each) => each.node === scope.name);
  /** @type {[string, string][]} */
  const traits = [];
  if (table && scan) traits.push(["whole table", `It ${scanWords(table, scan)}.`]);
  if (table?.cache)
    traits.push([
      "cached",
      `Its table is in host memory, and the cache is predicted to have ${percent(table.cache.hit_rate)} of the ids.`,
    ]);
  if (table?.capacity) traits.push(["keyed", `Its table is keyed. ${keyWords(table)}`]);
  if (scope.micro_batched)
    traits.push(["micro-batched", "What it does to each sample by itself runs once for each micro-batch."]);
  if (scope.recomputed)
    traits.push(["recomputed", "The backward pass computes it again, instead of keeping its values."]);
  return traits;
}

/**
 * @param {View} view
 * @param {Box} box
 */
function findMarks(view, { members }) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const scope of members)
    for (const [word] of traitsOf(view, scope)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].map(([word, nodes]) => tag(nodes < members.length ? `${count(nodes)} ${word}` : word));
}

/** @param {View} view */
function savingsNote(view) {
  const { parts, again } = savingsOf(view);
  return [
    parts > 1 && ` The marked nodes take ${count(parts)} micro-batches, and the others the whole batch at once.`,
    again > 0 && ` The backward pass computes ${counted(again, "marked node")} again.`,
  ];
}

/**
 * @param {Context} context
 * @param {import("../figures/graph_layout.js").Place} place
 * @param {Box} open
 */
function drawBox(context, { box, x, y }, open) {
  if (!box) return null;
  const { view, device } = context;
  const [first, { length }] = [box.members[0], box.members];
  const kind = first.table !== undefined ? "lookup" : first.parameters ? "layer" : first.op === "input" ? "input" : "";
  const elsewhere =
    device !== null &&
    kind === "lookup" &&
    !box.members.some(({ table }) => table !== undefined && isOn(view.tables[table], device));
  const oneShape = box.members.every((scope) => String(scope.shape) === String(first.shape));
  const words = shardingWords(first, view.plan.mesh);
  return h(
    "button",
    {
      class: `box ${kind} ${length > 1 ? "folded" : ""} ${readsChosenTable(context, box) ? "chosen" : ""} ${elsewhere ? "faint" : ""}`,
      style: `left:${x - BOX_WIDTH / 2}px;top:${y}px;width:${BOX_WIDTH}px;height:${BOX_HEIGHT}px`,
      title: `${first.name}: ${words}, ${notation(first.sharding)}`,
      "aria-pressed": box === open,
      "data-key": `node ${first.name}`,
      onclick: () => context.set({ node: first.name }),
    },
    h("b", {}, length > 1 ? `${count(length)} × ${first.op}` : first.name),
    h("span", {}, length > 1 ? `${first.name}, …` : first.op, oneShape && ` · ${shapeWords(first.shape)}`),
    h("span", {}, words),
    h("span", { class: "marks" }, findMarks(view, box)),
  );
}

/**
 * @param {Tensor} tensor
 * @param {Plan} plan
 */
function sharding(tensor, plan) {
  return [shardingWords(tensor, plan.mesh), " ", h("code", {}, notation(tensor.sharding))];
}

/**
 * @param {Context} context
 * @param {Scope} scope
 */
function oneNode(context, scope) {
  const { plan, report, tables } = context.view;
  const item = (/** @type {Child} */ name, /** @type {Child[]} */ ...rest) =>
    h("li", {}, h("div", {}, name), h("div", { class: "note" }, rest));
  const list = (/** @type {string} */ title, /** @type {Child[]} */ items) =>
    items.length > 0 && [h("h4", {}, title), h("ul", { class: "facts" }, items)];
  const parameters = report.parameters.filter((parameter) => scope.parameters?.includes(parameter.name));
  const causes = new Set(
    [scope.name, ...parameters.map((parameter) => parameter.name)].flatMap((name) => [
      name,
      `the gradient of ${name}`,
      `the update of ${name}`,
    ]),
  );
  const moved = (scope.inputs ?? []).filter((edge) => edge.reshards);
  const why = (/** @type {string} */ name) =>
    h(
      "button",
      { class: "link name", "data-key": `why ${name}`, onclick: () => context.set({ tensor: name, at: "why" }) },
      name,
    );
  return [
    list("Result", [item(shapeWords(scope.shape), sharding(scope, plan))]),
    list(
      "How it runs",
      traitsOf(context.view, scope).map(([word, sentence]) => item(word, sentence)),
    ),
    list(
      "Passed on unchanged by",
      (scope.passed_on_by ?? []).slice(0, 50).map((name) => item(name)),
    ),
    scope.table !== undefined &&
      list("Table", [
        item(tableButton(context, tables[scope.table].name), placementWords(tables[scope.table].placement)),
      ]),
    list(
      "Moved on the way in",
      moved.slice(0, 50).map((edge) => item(report.graph[edge.from].name, reshardWords(edge.reshards ?? []))),
    ),
    list(
      "Parameters",
      parameters.map((parameter) =>
        item(
          [why(parameter.name), ` ${shapeWords(parameter.shape)}`],
          sharding(parameterTensor(plan, parameter), plan),
        ),
      ),
    ),
    list(
      plan.mode === "train" ? "Collectives, with those of its gradients" : "Collectives",
      report.collectives
        .filter((use) => causes.has(use.cause))
        .map((use) =>
          item(`${reshardWords([use])}: a device sends ${bytes(use.sent_bytes)}`, `in a step, for ${use.cause}`),
        ),
    ),
    scope.inside &&
      h(
        "details",
        { "data-key": `inside ${scope.name}` },
        h("summary", { "data-key": "unfold ops" }, `Unfold its ${counted(scope.inside.length, "op")}`),
        h(
          "ul",
          { class: "facts" },
          scope.inside.map((step) =>
            item(
              `${step.op}: ${shapeWords(step.shape)}`,
              sharding(step, plan),
              step.reshards && h("div", { class: "moves" }, `with ${reshardWords(step.reshards)}`),
            ),
          ),
        ),
      ),
  ];
}

/**
 * @param {Context} context
 * @param {Box} box
 */
function detail(context, box) {
  const { view, state, table } = context;
  const reads = (/** @type {Scope} */ scope) => scope.table !== undefined && view.tables[scope.table] === table;
  const scope = box.members.find((each) => each.name === state.node) ?? box.members.find(reads) ?? box.members[0];
  const [members, more] = some(context, "nodes", box.members, 6);
  const rows = members.map((each) => ({
    cells: [
      h(
        "button",
        { class: "link name", "data-key": `member ${each.name}`, onclick: () => context.set({ node: each.name }) },
        each.name,
      ),
      shapeWords(each.shape),
    ],
    chosen: each === scope,
  }));
  return scrollBox(
    "The chosen node",
    { class: "card detail tall", "data-key": `detail ${box.members[0].name}` },
    h("h3", { class: "name" }, scope.name),
    h("p", { class: "note" }, scope.op),
    oneNode(context, scope),
    box.members.length > 1 && [
      h("h4", {}, `One of ${count(box.members.length)} that are split alike`),
      grid("Folded nodes", ["Node", ">Shape"], rows),
      more,
    ],
  );
}

/** @type {Section} */
export const graph = {
  id: "graph",
  label: "Graph",
  question: "How is the graph split?",
  keys: ["device", "table", "node", "more"],
  draw(context) {
    const { view, state } = context;
    const layout = layouts.get(view) ?? layOut(fold(view.report.graph));
    layouts.set(view, layout);
    const boxes = layout.places.flatMap((place) => place.box ?? []);
    const open =
      boxes.find((box) => box.members.some((scope) => scope.name === state.node)) ??
      boxes.find((box) => readsChosenTable(context, box)) ??
      boxes.findLast((box) => box.members[0].parameters) ??
      boxes[0];
    if (!open) return h("p", { class: "card empty" }, "This model computes nothing.");
    const { width, height, edges, places } = layout;
    const room = innerWidth > 960 ? Math.min(innerWidth, 1240) - 490 : innerWidth - 70;
    const zoom = Math.min(Math.max(room / width, innerWidth > 640 ? LEAST_ZOOM : LEAST_PHONE_ZOOM), 1);
    const canvas = h(
      "div",
      {
        class: "graph",
        role: "group",
        "aria-label": "Nodes",
        style: `width:${width}px;height:${height}px;zoom:${zoom}`,
      },
      svg("svg", { width, height, "aria-hidden": true }, edges.map(drawEdge)),
      places.map((place) => drawBox(context, place, open)),
      edges.map(edgeLabel),
    );
    const mesh = view.plan.mesh.map(([name, size]) => `"${name}" ${count(size)}`).join(" × ");
    const moves = edges.some((edge) => edge.reshards.length > 0)
      ? "A labelled edge reshards its tensor."
      : "No tensor is resharded between these nodes.";
    return h(
      "div",
      { class: "two" },
      card(
        "The forward pass",
        [
          `The mesh is ${mesh}. ${moves}`,
          view.plan.mode === "train" &&
            " It shows what the loss needs, and gradients are split as their forward ops are.",
          savingsNote(view),
          " Arrow keys move between the boxes.",
        ],
        scrollBox("The graph", { class: "graph-frame centred" }, oneStop(canvas, 1)),
      ),
      detail(context, open),
    );
  },
};
