// The buttons that pin a table or a parameter, on a page that is served.

import { h } from "./dom.js";
import { submit } from "./edits.js";
import { NO_HINTS, matchesPattern, parseHints, withHint, withMesh } from "./hints.js";
import { typedSettings } from "./sections/what_if.js";

/** @typedef {{ section: "tables" | "tensors", name: string }} Pinned */

/**
 * The entry that leaves something to the search. None is needed, unless the model or a pattern pins it.
 * @param {Context} context
 * @param {Pinned} subject
 * @param {object | undefined} entries
 */
function opening({ view }, { section, name }, entries) {
  const isMatched = matchesPattern(entries, name);
  if (section === "tables") return isMatched || view.tableNamed.get(name)?.pinned_by_model ? "auto" : undefined;
  return isMatched ? view.report.parameters.find((each) => each.name === name)?.shape.map(() => "?") : undefined;
}

/**
 * @param {Context} context
 * @param {Pinned} subject
 * @param {unknown} sharding Undefined leaves it to the search.
 */
export function pin(context, subject, sharding) {
  const settings = typedSettings();
  const typed = settings.hints || NO_HINTS;
  const before = parseHints(typed);
  // The server says what is wrong with them.
  if (!before) return submit(context, settings);
  const { section, name } = subject;
  let hints = withHint(typed, context.view.plan, section, name, sharding ?? opening(context, subject, before[section]));
  const { mesh, tensors } = parseHints(hints) ?? {};
  let lent = mesh && !before.mesh ? JSON.stringify(mesh) : settings.lent;
  if (!tensors) {
    if (JSON.stringify(mesh) === lent) hints = withMesh(hints, undefined);
    lent = "";
  }
  submit(context, { ...settings, hints, lent });
}

/**
 * @param {Context} context
 * @param {Pinned} subject
 */
export function pinButtons(context, subject) {
  const button = (/** @type {string} */ label, /** @type {unknown} */ sharding) =>
    h("button", { "data-key": label, onclick: () => pin(context, subject, sharding) }, label);
  const forms =
    subject.section === "tables"
      ? [
          ["Replicated", "replicated"],
          ["Whole", "table"],
          ["By row", "row"],
          ["By column", "column"],
        ]
      : [];
  return h(
    "div",
    { class: "controls" },
    h("span", { class: "note" }, "Plan again with it"),
    forms.map(([label, word]) => button(label, word)),
    button("Left to the search", undefined),
  );
}
