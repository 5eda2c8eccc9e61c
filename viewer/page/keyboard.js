// What lets the keyboard do all that the pointer can: sliders, long lists, boxes that scroll, and a focus that is in sight.

import { h } from "./dom.js";

/** More controls than this in a list share one stop of Tab. */
export const MOST_STOPS = 16;
const RING = 6;
/** Under a figure, for the line that reads it out. */
const READOUT = 72;

/**
 * How far a key moves along a row or a column. With a modifier it is the browser's, as in Alt-Left for Back.
 * @param {KeyboardEvent} event
 * @param {number} length
 */
export function stepOf(event, length) {
  if (event.altKey || event.ctrlKey || event.metaKey) return undefined;
  const leap = Math.ceil(length / 10);
  const arrows = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
  return { ...arrows, PageDown: leap, PageUp: -leap, Home: -length, End: length }[event.key];
}

/**
 * @param {number} index
 * @param {number} length
 */
export function clamped(index, length) {
  return Math.min(Math.max(Math.floor(index), 0), length - 1);
}

/**
 * Makes a figure one stop of Tab, in which the keys step through its parts.
 * @param {string} name
 * @param {string} help
 * @param {number} length
 * @param {{ at: number, text: string }} place At -1 before any step.
 * @param {(index: number) => void} moveTo
 */
export function slider(name, help, length, place, moveTo) {
  return {
    tabindex: 0,
    role: "slider",
    "aria-label": `${name}. ${help}`,
    "aria-valuemin": 0,
    "aria-valuemax": length - 1,
    "aria-valuenow": Math.max(place.at, 0),
    "aria-valuetext": place.text,
    "data-key": name,
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const step = stepOf(event, length);
      if (!step) return;
      event.preventDefault();
      moveTo(clamped(place.at + step, length));
    },
  };
}

/**
 * The nearest item of the next row that is below or above.
 * @param {HTMLElement[]} items
 * @param {HTMLElement} item
 * @param {number} direction
 */
function inNextRow(items, item, direction) {
  const from = item.getBoundingClientRect();
  const offsets = items.map((each) => {
    const { top, left } = each.getBoundingClientRect();
    return { each, ahead: Math.round(direction * (top - from.top)), aside: Math.abs(left - from.left) };
  });
  return offsets.filter(({ ahead }) => ahead > RING).sort((a, b) => a.ahead - b.ahead || a.aside - b.aside)[0]?.each;
}

/**
 * Makes an element's buttons one stop of Tab, and lets the arrow keys move between them.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {number} few So many keep a stop each.
 */
export function oneStop(element, few = MOST_STOPS) {
  const items = [...element.querySelectorAll("button")];
  if (items.length <= few) return element;
  let stop = items.find((item) => item.matches("[aria-pressed=true], .chosen button")) ?? items[0];
  for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  element.setAttribute("aria-description", "Arrow keys move between its buttons.");
  element.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    stop = items.find((item) => item === target) ?? stop;
    stop.tabIndex = 0;
  });
  element.addEventListener("keydown", (event) => {
    const step = stepOf(event, items.length);
    if (!step || event.target !== stop) return;
    event.preventDefault();
    const isVertical = event.key === "ArrowUp" || event.key === "ArrowDown";
    (isVertical ? inNextRow(items, stop, step) : items[clamped(items.indexOf(stop) + step, items.length)])?.focus();
  });
  return element;
}

/**
 * A box that is a stop of Tab while its content is too large for it, so that the keys can scroll it.
 * @param {string} name
 * @param {{ class?: string } & Attributes} attributes
 * @param {Child[]} content
 */
export function scrollBox(name, attributes, ...content) {
  const own = { role: "group", "aria-label": name, tabindex: -1, "data-key": `box ${name}` };
  const box = h("div", { ...own, ...attributes, class: `scroll ${attributes.class ?? ""}` }, content);
  const sizes = new ResizeObserver(() => {
    if (!box.isConnected) sizes.disconnect();
    box.tabIndex = box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight ? 0 : -1;
  });
  for (const each of [box, ...box.children]) sizes.observe(each);
  return box;
}

/** Browsers scroll the focus into the window, but know nothing of the bar and the message that cover its ends. */
export function uncoverFocus() {
  const active = document.activeElement;
  if (!active?.closest(".by-keyboard main") || active.closest(".answer")) return;
  const first = (document.querySelector(".sticky")?.getBoundingClientRect().bottom ?? 0) + RING;
  const last = (document.querySelector(".answer")?.getBoundingClientRect().top ?? innerHeight) - RING;
  const { top, bottom } = (active.closest("label") ?? active).getBoundingClientRect();
  if (bottom < 0 || top > innerHeight) return;
  // Of what is too tall, the top counts.
  scrollBy(0, Math.min(top - first, Math.max(bottom + (active.matches("[role=slider]") ? READOUT : 0) - last, 0)));
}

/** Keeps the focus in sight when a key has moved it, or has drawn its control anew elsewhere. */
export function followFocus() {
  const marks = document.documentElement.classList;
  /** @param {KeyboardEvent} event */
  function follow({ key }) {
    const former = document.activeElement;
    marks.add("by-keyboard");
    requestAnimationFrame(() => {
      const active = document.activeElement;
      if (active === former || key === "Escape" || !active?.closest("main")) return;
      if (active.clientHeight < innerHeight) active.scrollIntoView({ block: "nearest", inline: "nearest" });
      uncoverFocus();
    });
  }
  addEventListener("keydown", follow, true);
  // Space presses a button when it is let go.
  addEventListener("keyup", follow, true);
  addEventListener("pointerdown", () => marks.remove("by-keyboard"), true);
}
