// The title, and the bar that stays in view: the sections, and what is chosen.

import { comparisonWords } from "./comparison.js";
import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { deviceBadge, switcher } from "./widgets.js";

/** @param {Context} context */
export function title(context) {
  const { view, pair, set } = context;
  const { plan, report, devices, tables } = view;
  const origin =
    report.origin === "search"
      ? "searched"
      : report.origin === "plan"
        ? "a given plan"
        : `the baseline ${report.origin}`;
  const facts = [
    counted(devices, "device"),
    counted(tables.length, "table"),
    `global batch ${count(report.model.batch)}`,
    plan.mode === "train" ? "training" : "prediction",
    origin,
  ];
  return [
    h(
      "div",
      {},
      h("p", { class: "brand" }, "Shardwright plan"),
      h("h1", {}, h("span", { class: "name" }, report.model.name), h("span", { class: "on" }, ` on ${plan.cluster}`)),
      h("p", { class: "note" }, facts.join(" · ")),
      pair &&
        h(
          "p",
          {},
          h("span", { "data-figure": "comparison" }, comparisonWords(pair)),
          " ",
          h("button", { class: "link", onclick: () => set({ at: "changes" }) }, "See what changed"),
        ),
    ),
    switcher(context, "theme", "Theme", [
      ["auto", "Auto"],
      ["light", "Light"],
      ["dark", "Dark"],
    ]),
  ];
}

/**
 * @param {Context} context
 * @param {Section[]} sections
 */
export function toolbar(context, sections) {
  const { view, pair, device, table, set } = context;
  const links = sections.map(({ id, label }) => {
    const onclick = (/** @type {MouseEvent} */ event) => (event.preventDefault(), set({ at: id }));
    return h(
      "a",
      {
        href: `#at=${id}`,
        "data-section": id,
        "data-key": `to ${id}`,
        onclick,
      },
      label,
    );
  });
  const chip = (/** @type {StateKey} */ key, /** @type {Child} */ content) =>
    h(
      "button",
      {
        class: "choice",
        "data-key": `clear ${key}`,
        title: `Clear the chosen ${key}`,
        onclick: () => set({ [key]: undefined }),
      },
      h("span", {}, content),
      h("span", { "aria-hidden": true }, "×"),
    );
  return [
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div",
      { class: "chosen-things" },
      device !== null && chip("device", ["Device ", deviceBadge(device, view.devices)]),
      table && chip("table", table.name),
      pair &&
        switcher(context, "side", "Which plan is shown", [
          ["after", "After"],
          ["before", "Before"],
        ]),
    ),
  ];
}
