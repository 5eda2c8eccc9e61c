// Labels under a figure, at round values.

import { h } from "../dom.js";
import { bytes, seconds, share } from "../format.js";

/**
 * @param {number} whole
 * @param {number} step
 * @param {(value: number) => string} format
 */
function axis(whole, step, format) {
  const values = Array.from({ length: Math.floor((0.9 * whole) / step) + 1 }, (_, i) => i * step);
  const label = (/** @type {number} */ value) => (value === 0 ? "0" : format(value).replace(/\.0+ |(?<=\.\d)0 /, " "));
  return h(
    "div",
    { class: "axis" },
    values.map((value) => h("span", { style: `left:${share(value, whole)}` }, label(value))),
  );
}

/** @param {number} whole */
export function memoryAxis(whole) {
  return axis(whole, 2 ** Math.ceil(Math.log2(whole / 6)), bytes);
}

/** @param {number} whole */
export function timeAxis(whole) {
  const unit = 10 ** Math.floor(Math.log10(whole / 7));
  return axis(whole, unit * ([1, 2, 5].find((factor) => 7 * factor * unit >= whole) ?? 10), seconds);
}
