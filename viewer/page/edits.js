// The settings that the form changes. The address holds the edits of the last plan that worked, and as its `draft` those
// that are being planned or were refused.

import { NO_HINTS, printHints } from "./hints.js";

/** @type {Setting[]} */
export const EDITED = ["cluster", "batch", "memory", "hints", "model", "lent"];

/** @param {number} size */
export function exactSize(size) {
  const unit = ["GiB", "MiB", "KiB"].findIndex((_, i) => size > 0 && size % 1024 ** (3 - i) === 0);
  return unit < 0 ? String(size) : `${size / 1024 ** (3 - unit)}${"GMK"[unit]}iB`;
}

/**
 * What the form holds before any change.
 * @param {View} view
 * @returns {Settings}
 */
export function settingsOf({ plan, report }) {
  return {
    cluster: plan.cluster,
    batch: String(report.model.batch),
    memory: plan.memory_bytes ? exactSize(plan.memory_bytes) : "",
    hints: report.hints ? printHints(report.hints) : NO_HINTS,
    model: "",
    lent: "",
  };
}

/**
 * @param {Record<string, unknown>} members
 * @returns {Edits}
 */
export function editsIn(members) {
  return Object.fromEntries(
    EDITED.flatMap((name) => (typeof members[name] === "string" ? [[name, members[name]]] : [])),
  );
}

/** @param {State} state */
export function draftIn({ draft }) {
  return draft === undefined ? null : editsIn(Object.fromEntries(new URLSearchParams(draft)));
}

/**
 * As an address holds them. Equal edits give equal texts.
 * @param {Edits} edits
 */
export function asDraft(edits) {
  return String(new URLSearchParams(editsIn(edits)));
}

/**
 * Plans with these settings.
 * @param {Context} context
 * @param {Settings} settings
 */
export function submit({ pair, view, set }, settings) {
  const first = pair?.[0] ?? view;
  const original = settingsOf(first);
  const changed = EDITED.filter((name) => settings[name] !== original[name]);
  // Without an edit the page shows its first plan, which is not the search's if that is a baseline or was given.
  if (changed.length === 0 && first.report.origin !== "search") changed.push("cluster");
  set({ draft: asDraft(Object.fromEntries(changed.map((name) => [name, settings[name]]))) });
}

/**
 * Those of the plan that is shown.
 * @param {Context} context
 * @returns {Settings}
 */
export function shownSettings({ pair, view }) {
  return { ...settingsOf(pair?.[0] ?? view), ...view.edits };
}

/**
 * The merge patch that does what one does and then the other.
 * @param {any} first
 * @param {any} second
 * @returns {unknown}
 */
function joinPatches(first, second) {
  if ([first, second].some((each) => each?.constructor !== Object)) return second;
  const later = Object.entries(second).map(([key, value]) => [key, joinPatches(first[key], value)]);
  return { ...first, ...Object.fromEntries(later) };
}

/**
 * Plans with one of the changes that Summary advises for the plan that is shown.
 * @param {Context} context
 * @param {Trial} trial
 */
export function tryOut(context, { cluster, hints, model }) {
  const settings = shownSettings(context);
  submit(context, {
    ...settings,
    ...(cluster && { cluster }),
    ...(hints && { hints: printHints(hints), lent: "" }),
    ...(model && {
      model: printHints(
        /** @type {Record<string, unknown>} */ (joinPatches(JSON.parse(settings.model || "{}"), model)),
      ),
    }),
  });
}
