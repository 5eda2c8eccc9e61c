// What limits the plan, and the changes that would gain most.

import { h } from "../dom.js";
import { bytes, seconds } from "../format.js";

/**
 * @param {string} label
 * @param {string} before
 * @param {string} after
 */
function beforeAndAfter(label, before, after) {
  const figures = before === after ? [after, ", as now"] : [before, " → ", h("b", {}, after)];
  return h("div", {}, h("dt", {}, label), h("dd", {}, figures));
}

/**
 * @param {Context} context
 * @param {AdvisedChange} change
 */
function advisedChange(context, change) {
  const { predicted } = context.view.report;
  const host = predicted.host_memory_bytes ?? 0;
  const onclick = () => context.tryOut(change.try);
  return h(
    "li",
    { "data-kind": change.kind },
    h("h4", { class: "name" }, change.title),
    h("p", { class: "gain" }, change.gain),
    h(
      "dl",
      {},
      beforeAndAfter("A step, predicted", seconds(predicted.step_seconds), seconds(change.step_seconds)),
      beforeAndAfter("Memory of a device", bytes(predicted.memory_bytes), bytes(change.memory_bytes)),
      host + change.host_memory_bytes > 0 &&
        beforeAndAfter("Memory of a host", bytes(host), bytes(change.host_memory_bytes)),
    ),
    h("p", {}, change.caveat),
    h("p", { class: "note" }, change.how),
    context.served &&
      h("button", { "aria-label": `Try it: ${change.title}`, "data-key": `try ${change.title}`, onclick }, "Try it"),
  );
}

/**
 * Plans that an earlier release stored have none.
 * @param {Context} context
 * @returns {Child}
 */
export function advice(context) {
  const given = context.view.report.advice;
  if (!given) return null;
  const changes = given.changes.map((change) => advisedChange(context, change));
  return h(
    "div",
    { class: "card advice" },
    h("h3", {}, "What limits this plan, as predicted"),
    h("p", { class: "limit", "data-figure": "limit" }, given.limit),
    h("p", { class: "note", "data-figure": "advice" }, given.note),
    changes.length > 0 && h("ol", { "aria-label": "Changes that would gain most" }, changes),
  );
}
