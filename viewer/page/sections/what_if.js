// Changing the pins, the batch, the cluster or the model, on a page that is served.

import { h } from "../dom.js";
import { EDITED, draftIn, editsIn, settingsOf, shownSettings, submit } from "../edits.js";
import { parseHints, withMesh } from "../hints.js";

/** What the form now holds. */
export function typedSettings() {
  const form = new FormData(document.forms.namedItem("settings") ?? undefined);
  return /** @type {Settings} */ (Object.fromEntries(EDITED.map((name) => [name, String(form.get(name)).trim()])));
}

/**
 * A mesh that a pin brought along suits only the cluster that it came from.
 * @param {Settings} typed
 * @param {Settings} shown
 */
function withoutLentMesh(typed, shown) {
  const isStale = typed.cluster !== shown.cluster && JSON.stringify(parseHints(typed.hints)?.mesh) === typed.lent;
  return isStale ? { ...typed, hints: withMesh(typed.hints, undefined), lent: "" } : typed;
}

/** @type {Section} */
export const whatIf = {
  id: "what-if",
  label: "What if",
  question: "What if?",
  keys: [...EDITED, "draft"],
  draw(context) {
    const { view, pair, state, set } = context;
    const settings = { ...settingsOf(pair?.[0] ?? view), ...(draftIn(state) ?? editsIn(state)) };
    const common = (/** @type {Setting} */ name, placeholder = "") => ({
      name,
      placeholder,
      "data-key": name,
      spellcheck: "false",
      autocomplete: "off",
    });
    const input = (/** @type {string} */ label, /** @type {Setting} */ name, placeholder = "") =>
      h("label", {}, label, h("input", { ...common(name, placeholder), value: settings[name] }));
    const area = (/** @type {string} */ label, /** @type {Setting} */ name, rows = 2, placeholder = "") =>
      h("label", {}, label, h("textarea", { ...common(name, placeholder), rows }, settings[name]));
    const onsubmit = (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      submit(context, withoutLentMesh(typedSettings(), shownSettings(context)));
    };
    return h(
      "form",
      { name: "settings", class: "card what-if", onsubmit },
      h(
        "div",
        {},
        input("Cluster", "cluster", "such as v5e:4x4"),
        input("Global batch", "batch"),
        input("Memory of a device", "memory", "the chip's own, or as in 40GiB"),
        h("input", { type: "hidden", name: "lent", value: settings.lent }),
      ),
      h(
        "div",
        {},
        area("Hints, which the section Why also fills in", "hints", 7),
        area(
          "Keys of the model file to replace",
          "model",
          settings.model ? 5 : 2,
          'such as {"tables": {"item": {"precision": "bfloat16"}}}',
        ),
      ),
      h(
        "div",
        { class: "controls" },
        h("button", { class: "primary", "data-key": "plan" }, "Plan again"),
        h("button", { type: "reset", "data-key": "reset", onclick: () => set({ draft: "" }) }, "Start over"),
      ),
    );
  },
};
