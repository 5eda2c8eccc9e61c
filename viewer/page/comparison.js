// How the speeds of two plans can fairly be compared.

import { change, count, seconds } from "./format.js";

/** @param {View} view */
export function sampleSeconds({ report }) {
  return report.predicted.step_seconds / report.model.batch;
}

/** What a sample costs, as the time of all devices together.
 * @param {View} view
 */
export function deviceSeconds(view) {
  return sampleSeconds(view) * view.devices;
}

/** @param {View[]} pair */
export function differencesOf([before, after]) {
  return {
    batch: before.report.model.batch !== after.report.model.batch,
    devices: before.devices !== after.devices,
    mode: before.plan.mode !== after.plan.mode,
    model: before.report.model.name !== after.report.model.name,
  };
}

/** @param {View[]} pair */
export function comparisonWords(pair) {
  const differ = differencesOf(pair);
  const [first, second] = pair;
  const goes = (/** @type {(view: View) => number} */ read) =>
    `goes from ${seconds(read(first))} to ${seconds(read(second))}, ${change(read(first), read(second), seconds)}`;
  const does = (/** @type {View} */ view) => (view.plan.mode === "train" ? "trains" : "only predicts");
  const timed = differ.batch
    ? `the batch goes from ${count(first.report.model.batch)} to ${count(second.report.model.batch)}, and the time for each sample ${goes(sampleSeconds)}`
    : `the step ${goes((view) => view.report.predicted.step_seconds)}`;
  return [
    differ.mode
      ? `Two plans: the first ${does(first)} and the second ${does(second)}, so their times are for different work.`
      : `Two plans${differ.model ? " of different models" : ""}: ${timed}, predicted.`,
    differ.devices &&
      !differ.mode &&
      `The devices go from ${count(first.devices)} to ${count(second.devices)}, so their time in all for each sample ${goes(deviceSeconds)}.`,
    !first.report.fits && "The first does not fit.",
    !second.report.fits && "The second does not fit.",
  ]
    .filter(Boolean)
    .join(" ");
}
