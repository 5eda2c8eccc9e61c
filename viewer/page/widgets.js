// The pieces that sections are put together from.

import { deviceColour, deviceInk } from "./colours.js";
import { h } from "./dom.js";
import { count, share } from "./format.js";
import { oneStop, scrollBox, slider } from "./keyboard.js";

/**
 * @param {string} title
 * @param {Child} note
 * @param {Child[]} content
 */
export function card(title, note, ...content) {
  return h("div", { class: "card" }, h("h3", {}, title), note && h("p", { class: "note" }, note), content);
}

/**
 * @param {string} text
 * @param {string} kind
 */
export function tag(text, kind = "") {
  return h("span", { class: `tag ${kind}` }, text);
}

/**
 * Text in which the command's backticks mark code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, i) => (i % 2 ? h("code", {}, piece) : piece));
}

/** @param {string} colour */
export function swatch(colour) {
  return h("span", { class: "swatch", style: `background:${colour}` });
}

/**
 * @param {number} device
 * @param {number} devices
 */
export function deviceBadge(device, devices) {
  const style = `background:${deviceColour(device, devices)};color:${deviceInk(device, devices)}`;
  return h("span", { class: "device", style }, String(device));
}

/**
 * @param {number} value
 * @param {number} whole
 * @param {string} colour
 * @param {Child[]} marks
 */
export function bar(value, whole, colour, ...marks) {
  return h(
    "span",
    { class: "bar" },
    value > 0 && h("span", { class: "fill", style: `width:${share(value, whole)};background:${colour}` }),
    marks,
  );
}

/**
 * A heading that starts with ">" is for figures, and one that starts with "~" is left out on a narrow screen.
 * @param {string} name
 * @param {(string | [string, Child])[]} headings A pair has such a mark, and the heading itself.
 * @param {{ cells: Child[], chosen?: boolean, faint?: boolean }[]} rows
 */
export function grid(name, headings, rows) {
  const columns = headings.map((heading) => {
    const [marks, content] =
      typeof heading === "string" ? [heading.match(/^[>~]*/)?.[0] ?? "", heading.replace(/^[>~]*/, "")] : heading;
    const label = typeof content === "string" ? content : null;
    return {
      content,
      label,
      class: `${marks.includes(">") ? "figure" : ""} ${marks.includes("~") ? "wide-only" : ""}`,
    };
  });
  const head = h(
    "tr",
    {},
    columns.map((column) =>
      h(column.content ? "th" : "td", { scope: column.content ? "col" : null, class: column.class }, column.content),
    ),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      { class: row.chosen ? "chosen" : row.faint ? "faint" : null },
      row.cells.map((cell, i) => h("td", { class: columns[i].class, "data-label": columns[i].label }, cell)),
    ),
  );
  return scrollBox(name, {}, h("table", { "aria-label": name }, h("thead", {}, head), oneStop(h("tbody", {}, body))));
}

/**
 * @param {string} label
 * @param {Child[]} content
 */
export function folded(label, ...content) {
  return h("details", { "data-key": label }, h("summary", { "data-key": `unfold ${label}` }, label), content);
}

/**
 * The first few of a list, and a button that shows more or fewer.
 * @template T
 * @param {Context} context
 * @param {string} name
 * @param {T[]} items
 * @param {number} few
 * @returns {[T[], Child]}
 */
export function some({ state, set }, name, items, few) {
  const [open, pages] = state.more?.split(":") ?? [];
  const shown = few + (open === name ? 200 * (Number(pages) || 1) : 0);
  if (items.length <= few + 2) return [items, null];
  const left = items.length - shown;
  const onclick = () => set({ more: left > 0 ? `${name}:${(shown - few) / 200 + 1}` : undefined });
  const label = left > 200 ? `Show 200 more of ${count(left)}` : left > 0 ? `Show ${count(left)} more` : "Show fewer";
  return [items.slice(0, shown), h("button", { class: "link more", "data-key": `more ${name}`, onclick }, label)];
}

/**
 * Buttons of which one is pressed. The first is the default, which the address leaves out.
 * @template {string} Key
 * @param {{ state: Partial<Record<Key, string>>, set(changes: Record<string, string | undefined>): void }} context
 * @param {Key} key
 * @param {string} name
 * @param {[string, string][]} choices Values and their labels.
 */
export function switcher({ state, set }, key, name, choices) {
  const current = Math.max(
    choices.findIndex(([value]) => value === state[key]),
    0,
  );
  const buttons = choices.map(([value, label], i) =>
    h(
      "button",
      {
        "aria-pressed": i === current,
        "data-key": `${key} ${value}`,
        onclick: () => set({ [key]: i === 0 ? undefined : value }),
      },
      label,
    ),
  );
  return h("span", { class: "switcher", role: "group", "aria-label": name }, buttons);
}

/**
 * @param {Context} context
 * @param {number} device
 */
export function toggleDevice(context, device) {
  context.set({ device: context.device === device ? undefined : String(device) });
}

/**
 * Lets the keys of a figure choose a device. Back undoes a run of such steps at once.
 * @param {Context} context
 * @param {string} name
 * @param {number[]} [among] Otherwise all.
 */
export function stepsThroughDevices({ device, view, set }, name, among) {
  const place = {
    at: device === null ? -1 : (among?.indexOf(device) ?? device),
    text: device === null ? "No device is chosen" : `Device ${device}`,
  };
  return slider(name, "Arrow keys choose a device.", among?.length ?? view.devices, place, (index) =>
    set({ device: String(among?.[index] ?? index) }, device === null),
  );
}

/**
 * Where a click or a move was in its element, across and down, from 0 to 1.
 * @param {MouseEvent} event
 */
export function pointOf({ currentTarget, clientX, clientY }) {
  const box = /** @type {Element} */ (currentTarget).getBoundingClientRect();
  return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
}

/**
 * @param {Context} context
 * @param {string} name
 * @param {string} [page] Where the list of tables stays. Without it, the list turns to this table.
 */
export function tableButton({ table, set }, name, page) {
  const chosen = table?.name === name;
  const onclick = () => set({ table: chosen ? undefined : name, tensor: undefined, node: undefined, page });
  return h("button", { class: "link name", "aria-pressed": chosen, "data-key": `table ${name}`, onclick }, name);
}

/**
 * @param {string} label
 * @param {string} text
 */
export function copier(label, text) {
  const button = h("button", {
    "aria-live": "polite",
    onclick: () => {
      // The clipboard's own interface is withheld from frames, and from pages that are not served securely.
      document.addEventListener(
        "copy",
        (event) => (event.clipboardData?.setData("text/plain", text), event.preventDefault()),
        { once: true },
      );
      button.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
      setTimeout(() => (button.textContent = label), 1500);
    },
  });
  button.textContent = label;
  return button;
}
