// A run's values, as stretches of steps: joining them, and putting them into words.

import { count, sum } from "../format.js";

/** @param {number | null} value */
export function reading(value) {
  if (value === null) return "not a number";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(3);
  return size >= 9999.5 || Number.isInteger(value) ? count(Math.round(value)) : value.toPrecision(size < 1 ? 4 : 5);
}

/** @param {RunStretch} stretch */
export function stepsOf({ from, step }) {
  return from === step ? count(step) : `${count(from)} to ${count(step)}`;
}

/**
 * Joins neighbours until at most that many are left. Their extremes are kept.
 * @param {RunStretch[]} stretches
 * @param {number} most
 * @returns {RunStretch[]}
 */
export function joined(stretches, most) {
  const size = Math.ceil(stretches.length / most);
  if (size <= 1) return stretches;
  return Array.from({ length: Math.ceil(stretches.length / size) }, (_, i) => {
    const parts = stretches.slice(i * size, (i + 1) * size);
    const weight = sum(parts.map((each) => each.weight));
    return {
      ...parts[parts.length - 1],
      from: parts[0].from,
      weight,
      mean: weight > 0 ? sum(parts.map((each) => (each.mean ?? 0) * each.weight)) / weight : null,
      low: weight > 0 ? Math.min(...parts.flatMap(({ low }) => low ?? [])) : null,
      high: weight > 0 ? Math.max(...parts.flatMap(({ high }) => high ?? [])) : null,
      broken: sum(parts.map((each) => each.broken)),
    };
  });
}

/**
 * @param {RunStretch} stretch
 * @param {number} x
 * @returns {ChartDot}
 */
export function dotOfStretch(stretch, x) {
  const { from, step, mean, low, high, broken } = stretch;
  /** @type {[number, number] | undefined} */
  const range = low !== null && high !== null && low < high ? [low, high] : undefined;
  function describe() {
    const spread = range ? ` on average, from ${reading(low)} to ${reading(high)}` : "";
    const lack = broken > 0 && mean !== null ? `, and ${count(broken)} not a number` : "";
    return `${from === step ? "step" : "steps"} ${stepsOf(stretch)}: ${reading(mean)}${spread}${lack}`;
  }
  return { x, y: mean, range, missing: broken > 0, describe };
}
