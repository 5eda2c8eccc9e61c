// From values to places along an axis, with ticks at round values.

const MOST_TICKS = 6;
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 9 });

/** @param {number} value */
function tickLabel(value) {
  const size = Math.abs(value);
  return size > 0 && (size < 1e-4 || size >= 1e15)
    ? Number(value.toPrecision(9)).toExponential()
    : COMPACT.format(value + 0);
}

/**
 * @param {number} first
 * @param {number} last
 */
function integers(first, last) {
  return Array.from({ length: last - first + 1 }, (_, i) => first + i);
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} least The smallest distance between two.
 */
function evenTicks(low, high, least = 0) {
  const rough = Math.max((high - low) / MOST_TICKS, least);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  return integers(Math.ceil(low / step), Math.floor(high / step)).map((i) => i * step);
}

/**
 * @param {number} low
 * @param {number} high
 */
function logTicks(low, high) {
  const powers = integers(Math.floor(Math.log10(low)), Math.ceil(Math.log10(high)));
  const within = (/** @type {number[]} */ values) => values.filter((value) => value >= low && value <= high);
  const fine = within(powers.flatMap((power) => [1, 2, 5].map((factor) => factor * 10 ** power)));
  if (fine.length <= 2) return evenTicks(low, high);
  if (fine.length <= MOST_TICKS + 2) return fine;
  const stride = Math.ceil(powers.length / (MOST_TICKS + 2));
  return within(powers.filter((power) => power % stride === 0).map((power) => 10 ** power));
}

/**
 * `place` goes from 0 to 1, and leaves room for the marks at both ends.
 * @param {ChartAxis} axis
 * @param {number[]} values
 */
export function makeScale({ kind, format = tickLabel }, values) {
  const isLog = kind === "log" || kind === "doubling";
  const warp = isLog ? Math.log2 : Number;
  const least = values.reduce((a, b) => Math.min(a, b), kind === "from zero" ? 0 : Infinity);
  const largest = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const [first, last] = values.length > 0 ? [warp(least), warp(largest)] : [0, 1];
  const isFlat = last - first <= 1e-9 * Math.abs(last);
  const margin = !isFlat ? (last - first) * 0.04 : isLog || kind === "whole" ? 0.5 : Math.abs(last) * 0.1 || 1;
  const [low, high] = [kind === "from zero" && first === 0 ? 0 : first - margin, last + margin];
  const ticks =
    kind === "doubling"
      ? integers(Math.ceil(low), Math.floor(high)).map((power) => 2 ** power)
      : isLog
        ? logTicks(2 ** low, 2 ** high)
        : evenTicks(low, high, kind === "whole" ? 1 : 0);
  const place = (/** @type {number} */ value) => (warp(value) - low) / (high - low);
  return { place, ticks: ticks.map((value) => ({ at: place(value), label: format(value) })) };
}
