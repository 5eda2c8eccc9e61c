// Colours that stay apart under the common kinds of colour blindness. Those of the theme are in the styles.

/** From Paul Tol's muted scheme, in an order in which neighbours differ in lightness. */
const FEW = ["#88ccee", "#882255", "#ddcc77", "#117733", "#cc6677", "#44aa99", "#aa4499", "#999933"];

/** Points along viridis, whose lightness only rises. */
const RAMP = [
  [68, 1, 84],
  [59, 82, 139],
  [33, 145, 140],
  [94, 201, 98],
  [253, 231, 37],
];

/** @param {number} position From 0 to 1. */
function rampColour(position) {
  const at = Math.min(Math.max(position, 0), 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(at), RAMP.length - 2);
  const rgb = RAMP[low].map((value, i) => Math.round(value + (RAMP[low + 1][i] - value) * (at - low)));
  return `rgb(${rgb.join(" ")})`;
}

export const RAMP_GRADIENT = `linear-gradient(90deg, ${RAMP.map((rgb) => `rgb(${rgb.join(" ")})`).join(", ")})`;

/**
 * More than eight colours cannot be told apart, so many devices take a ramp by their number.
 * @param {number} device
 * @param {number} devices
 */
export function deviceColour(device, devices) {
  return devices <= FEW.length ? FEW[device] : rampColour(device / (devices - 1));
}

/**
 * For text on that colour.
 * @param {number} device
 * @param {number} devices
 */
export function deviceInk(device, devices) {
  const dark = devices <= FEW.length ? [1, 3, 6].includes(device) : device / (devices - 1) < 0.45;
  return dark ? "#fff" : "#000";
}
