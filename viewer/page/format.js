// Figures in units that people read, as the command prints them.

const GROUPED = new Intl.NumberFormat("en-US");

/** @param {number} value */
export function count(value) {
  return GROUPED.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
function digits(value) {
  return value >= 999.5 ? count(Math.round(value)) : value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.max(Math.floor(Math.log2(value) / 10), 0), units.length - 1);
  const scaled = value / 1024 ** power;
  if (power === 0) return `${count(Math.round(value))} B`;
  return `${power >= 3 && scaled < 100 ? scaled.toFixed(2) : digits(scaled)} ${units[power]}`;
}

/** @param {number} value */
export function seconds(value) {
  if (value === 0) return "0 ms";
  if (value >= 1) return `${digits(value)} s`;
  if (value >= 1e-3) return `${digits(value * 1e3)} ms`;
  if (value >= 1e-6) return `${digits(value * 1e6)} µs`;
  return value >= 1e-9 ? `${digits(value * 1e9)} ns` : `${digits(value * 1e12)} ps`;
}

/** @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${(100 * share).toFixed(share >= 0.1 && (share < 0.99 || share >= 1) ? 0 : 1)}%`;
}

/**
 * "+1.20 ms (+3.1%)"
 * @param {number} before
 * @param {number} after
 * @param {(value: number) => string} format
 */
export function change(before, after, format) {
  if (after === before) return "the same";
  const sign = after > before ? "+" : "−";
  const amount = Math.abs(after - before);
  return `${sign}${format(amount)}${before > 0 && amount / before >= 0.0005 ? ` (${sign}${percent(amount / before)})` : ""}`;
}

/** For a style: a length as a share of its container.
 * @param {number} value
 * @param {number} whole
 */
export function share(value, whole) {
  return `${whole > 0 ? ((100 * value) / whole).toFixed(3) : 0}%`;
}

/** @param {Iterable<number>} values */
export function sum(values) {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/** @param {Iterable<number>} values */
export function most(values) {
  let largest = 0;
  for (const value of values) largest = Math.max(largest, value);
  return largest;
}
