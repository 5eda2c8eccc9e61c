// Hints files, as text.

/**
 * A hints file with one more entry, or without it.
 * @param {string} text A hints file, or nothing.
 * @param {Plan} plan
 * @param {"tables" | "tensors"} section
 * @param {string} name
 * @param {unknown} sharding Undefined takes the entry away.
 */
export function withHint(text, plan, section, name, sharding) {
  const hints = JSON.parse(text.trim() || '{"format": 1}');
  if (section === "tensors" && sharding !== undefined) hints.mesh = plan.mesh;
  hints[section] = { ...hints[section], [name]: sharding };
  return printHints(hints);
}

/**
 * With an entry on each line.
 * @param {Record<string, unknown>} hints
 */
export function printHints(hints) {
  const flat = (/** @type {unknown} */ value) =>
    JSON.stringify(value, null, 1)
      .replace(/(?<=[[{])\n *|\n *(?=[\]}])/g, "")
      .replace(/\n */g, " ");
  const members = (
    /** @type {object} */ object,
    /** @type {string} */ indent,
    /** @type {(value: unknown) => string} */ print,
  ) => {
    const lines = Object.entries(object)
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => `\n${indent}  ${JSON.stringify(key)}: ${print(value)}`);
    return lines.length ? `{${lines.join(",")}\n${indent}}` : "{}";
  };
  return members(hints, "", (value) =>
    value && typeof value === "object" && !Array.isArray(value) ? members(value, "  ", flat) : flat(value),
  );
}
