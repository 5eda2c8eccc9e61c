// What limits the plan, and the changes that would gain most.

import { h, redraw } from "../dom.js";
import { shownSettings } from "../edits.js";
import { bytes, seconds } from "../format.js";
import { askForAdvice } from "../server.js";

/**
 * A server sends a plan first, and its changes when asked. Each request gives the message of its failure, or nothing.
 * @type {WeakMap<View, Promise<string>>}
 */
const requests = new WeakMap();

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
 * @param {Context} context
 * @param {boolean} patiently
 */
function request(context, patiently) {
  const { view } = context;
  const answered = askForAdvice(view.edits ? shownSettings(context) : {}, patiently).then(
    (given) => ((view.report.advice = given), ""),
    (error) => error.message,
  );
  requests.set(view, answered);
}

/**
 * Plans that an earlier release stored have none.
 * @param {Context} context
 * @returns {Child}
 */
export function advice(context) {
  const { view, served } = context;
  if (!view.report.advice) return null;
  const whole = h("div", { class: "card advice" });

  /** @param {string | null} failure Null while the server is at work. */
  function draw(failure) {
    const { limit = "", planned = false, note = "", changes = [] } = view.report.advice ?? {};
    const lacking =
      failure === null ? "Planning the changes that might help…" : failure || "No change has been planned yet.";
    const onclick = () => failure !== null && (request(context, true), follow());
    redraw(whole, [
      h("h3", {}, "What limits this plan, as predicted"),
      h("p", { class: "limit", "data-figure": "limit" }, limit),
      h("p", { class: "note", "data-figure": "advice" }, served && !planned ? lacking : note),
      served && !planned && h("button", { "aria-disabled": failure === null, onclick }, "Plan the changes"),
      changes.length > 0 &&
        h(
          "ol",
          { "aria-label": "Changes that would gain most" },
          changes.map((change) => advisedChange(context, change)),
        ),
    ]);
  }

  function follow() {
    const answered = requests.get(view);
    draw(answered ? null : "");
    answered?.then(draw);
  }

  if (view.edits && !requests.has(view)) request(context, false);
  follow();
  return whole;
}
