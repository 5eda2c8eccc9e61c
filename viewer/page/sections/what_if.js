// Changing the pins, the batch or the cluster, on a page that is served.

import { download, h } from "../dom.js";
import { printHints } from "../hints.js";

/** @type {("cluster" | "batch" | "memory" | "hints")[]} */
export const EDITED = ["cluster", "batch", "memory", "hints"];

/** @param {number} size */
function exactSize(size) {
  return size % 2 ** 30 === 0 ? `${size / 2 ** 30}GiB` : size % 2 ** 20 === 0 ? `${size / 2 ** 20}MiB` : String(size);
}

/**
 * What the form holds before any change.
 * @param {View} view
 */
export function settingsOf({ plan, report }) {
  return {
    cluster: plan.cluster,
    batch: String(report.model.batch),
    memory: plan.memory_bytes ? exactSize(plan.memory_bytes) : "",
    hints: printHints(report.hints ?? { format: 1, tables: {} }),
  };
}

/**
 * What the form now holds, where it differs from the first plan's settings.
 * @param {Context} context
 * @returns {State}
 */
export function typedEdits({ pair, view }) {
  const original = settingsOf(pair?.[0] ?? view);
  const form = new FormData(document.forms[0]);
  const typed = (/** @type {string} */ name) => String(form.get(name)).trim();
  return Object.fromEntries(EDITED.map((name) => [name, typed(name) === original[name] ? undefined : typed(name)]));
}

/** @type {Section} */
export const whatIf = {
  id: "what-if",
  label: "What if",
  question: "What if?",
  keys: EDITED,
  draw(context) {
    const { view, pair, state, set } = context;
    const original = settingsOf(pair?.[0] ?? view);
    const input = (/** @type {typeof EDITED[number]} */ name, placeholder = "") =>
      h("input", { name, "data-key": name, value: state[name] ?? original[name], placeholder, spellcheck: "false" });
    const fields = {
      cluster: input("cluster", "such as v5e:4x4"),
      batch: input("batch"),
      memory: input("memory", "the chip's own, or as in 40GiB"),
      hints: h(
        "textarea",
        { name: "hints", "data-key": "hints", rows: 8, spellcheck: "false" },
        state.hints ?? original.hints,
      ),
    };
    const onsubmit = (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      set(typedEdits(context));
    };
    const label = (/** @type {string} */ text, /** @type {Child} */ field) => h("label", {}, text, field);
    return h(
      "form",
      { class: "card what-if", onsubmit },
      h(
        "div",
        {},
        label("Cluster", fields.cluster),
        label("Global batch", fields.batch),
        label("Memory of a device", fields.memory),
      ),
      label("Hints, which the section Why also fills in", fields.hints),
      h(
        "div",
        { class: "controls" },
        h("button", { class: "primary", "data-key": "plan" }, "Plan again"),
        h(
          "button",
          {
            type: "button",
            onclick: () => download("hints.json", `${fields.hints.value.trim() || '{"format": 1}'}\n`),
          },
          "Save hints",
        ),
        h(
          "button",
          {
            type: "reset",
            "data-key": "reset",
            onclick: () => set(Object.fromEntries(EDITED.map((name) => [name, undefined]))),
          },
          "Start over",
        ),
      ),
    );
  },
};
