// Why a runner-up that looks faster was not taken.

import { bytes, percent, seconds } from "./format.js";
import { waitsForHost } from "./plan.js";

/** The shares of a step that the search gives away: to leave memory free, and to keep dense layers data-parallel. */
const TOLERANCES = { tables: 0.001, tensors: 0.002 };

/**
 * @param {PlanReport} report
 * @param {"tables" | "tensors"} section
 * @param {RunnerUp<unknown>} other
 * @returns {string | null} Nothing for one that is no faster.
 */
export function whyNotTaken(report, section, { step_seconds: own, fits, ruled_out: isRuledOut, built }) {
  const { step_seconds: step, memory_bytes: used, capacity_bytes: capacity, host_seconds: host } = report.predicted;
  if (own >= step) return null;
  if (isRuledOut) return "A pin or a hint forbids it.";
  if (fits === false) {
    return built && built.memory_bytes > capacity
      ? `It needs ${bytes(built.memory_bytes)}, and a device has ${bytes(capacity)}.`
      : "A device has no room for it beside the rest of the plan.";
  }
  if (report.origin === "plan") return "The plan was given, so nothing was searched.";
  if (report.origin !== "search" && !(report.origin === "separate" && section === "tables"))
    return `The baseline ${report.origin} follows its rule, whatever that costs.`;
  const gain = 1 - (built?.step_seconds ?? own) / step;
  const tolerance = TOLERANCES[section];
  if (waitsForHost(report) && (!built || gain <= 0))
    return `Only the devices would be faster: they wait for the host, which takes ${seconds(host ?? 0)}.`;
  if (built && gain <= 0) {
    const cause = report.predicted.hidden_seconds ? ", since less of the network's time is hidden" : "";
    return `With its programs built, a step takes ${seconds(built.step_seconds)}${cause}.`;
  }
  if (gain <= tolerance) return `It gains less than the search's tolerance of ${percent(tolerance)}.`;
  if (!built)
    return "The search, which is a heuristic, passed it over. Its programs were not built, so it may not fit; `explain` tells.";
  if (report.compiler && built.memory_bytes > used)
    return `It needs ${bytes(built.memory_bytes - used)} more, in a plan so full that ${report.compiler} had to judge it.`;
  return "The search, which is a heuristic, missed it: it is predicted to fit, and to be faster. Pin it to gain that.";
}
