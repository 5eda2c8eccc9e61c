// What the pages of charts share: a header, a state in the address, and controls that change it.

import { readAddress, writeAddress } from "../address.js";
import { h, redraw } from "../dom.js";
import { lineKey } from "../figures/lines.js";
import { oneStop } from "../keyboard.js";
import { switcher } from "../widgets.js";

/**
 * A switcher and its value. The first choice is the default.
 * @template {string} T
 * @param {ChartContext} context
 * @param {string} key
 * @param {string} name
 * @param {[T, string][]} choices
 * @returns {[T, Child]}
 */
export function choose(context, key, name, choices) {
  const [value] = choices.find(([each]) => each === context.state[key]) ?? choices[0];
  return [value, switcher(context, key, name, choices)];
}

/**
 * A legend whose buttons hide lines and show them again, and the items that are shown.
 * @template {{ name: string, look: number }} T
 * @param {ChartContext} context
 * @param {string} name
 * @param {T[]} items
 * @returns {[T[], Child]}
 */
export function chooseLines({ state, set }, name, items) {
  if (items.length === 1) return [items, null];
  const hidden = state.hide?.split("-") ?? [];
  const isShown = (/** @type {T} */ item) => !hidden.includes(String(item.look));
  const buttons = items.map((item) => {
    const id = String(item.look);
    const next = isShown(item) ? [...hidden, id] : hidden.filter((each) => each !== id);
    const onclick = () => set({ hide: next.join("-") || undefined });
    return h(
      "button",
      { "aria-pressed": isShown(item), "data-key": `line ${id}`, onclick },
      lineKey(item.look),
      h("span", { class: "name" }, item.name),
    );
  });
  const legend = h("div", { class: "chart-legend", role: "group", "aria-label": name }, buttons);
  return [items.filter(isShown), oneStop(legend)];
}

/**
 * @param {string} question
 * @param {Child[]} content
 */
export function part(question, ...content) {
  return h("section", {}, h("h2", {}, question), h("div", { class: "body" }, content));
}

/** @param {ChartPage} page */
export function showCharts(page) {
  /** @type {ChartContext["state"]} */
  let state = readAddress();
  const head = h("header");
  const main = h("main", { class: "charts" });

  function draw() {
    const context = { state, set };
    const [theme, themes] = choose(context, "theme", "Theme", [
      ["auto", "Auto"],
      ["light", "Light"],
      ["dark", "Dark"],
    ]);
    document.documentElement.dataset.theme = theme;
    redraw(head, [
      h(
        "div",
        {},
        h("p", { class: "brand" }, page.brand),
        h("h1", { class: "name" }, page.title),
        h("p", { class: "note" }, page.facts.join(" · ")),
      ),
      themes,
    ]);
    redraw(main, page.draw(context));
  }

  /** @param {ChartContext["state"]} changes */
  function set(changes) {
    state = { ...state, ...changes };
    writeAddress(state, true);
    draw();
  }

  document.title = `${page.title}: ${page.brand}`;
  document.body.append(head, main);
  draw();
  addEventListener("hashchange", () => ((state = readAddress()), draw()));
}
