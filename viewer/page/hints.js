// Hints files, as text. An edit touches one member, and leaves all else as it was typed.

export const NO_HINTS = '{\n  "format": 1\n}';

/** @param {unknown} value */
function oneLine(value) {
  return JSON.stringify(value, null, 1)
    .replace(/(?<=[[{])\n *|\n *(?=[\]}])/g, "")
    .replace(/\n */g, " ");
}

/**
 * With an entry on each line.
 * @param {Record<string, unknown>} hints
 */
export function printHints(hints) {
  const members = (
    /** @type {object} */ object,
    /** @type {string} */ indent,
    /** @type {(value: unknown) => string} */ print,
  ) => {
    const lines = Object.entries(object).map(([key, value]) => `\n${indent}  ${JSON.stringify(key)}: ${print(value)}`);
    return lines.length ? `{${lines.join(",")}\n${indent}}` : "{}";
  };
  return members(hints, "", (value) => (isObject(value) ? members(value, "  ", oneLine) : oneLine(value)));
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * What a text holds, or null if it cannot be hints.
 * @param {string} text
 * @returns {{ mesh?: unknown, tables?: object, tensors?: object } | null}
 */
export function parseHints(text) {
  try {
    const hints = JSON.parse(text);
    return isObject(hints) && [hints.tables, hints.tensors].every((each) => each === undefined || isObject(each))
      ? hints
      : null;
  } catch {
    return null;
  }
}

/**
 * Where each member's key starts, where its value starts, and where that ends.
 * @param {string} object Valid JSON.
 */
function findMembers(object) {
  /** @type {{ key: string, start: number, value: number, end: number }[]} */
  const members = [];
  let [depth, previous] = [0, ""];
  for (const { 0: token, index } of object.matchAll(/"(?:[^"\\]|\\.)*"|[^\s"]/g)) {
    const last = members[members.length - 1];
    if (depth === 1 && token[0] === '"' && "{,".includes(previous))
      members.push({ key: JSON.parse(token), start: index, value: 0, end: 0 });
    else if (depth === 1 && previous === ":") last.value = index;
    if (last && (depth > 1 || (depth === 1 && !",}".includes(token))) && last === members.at(-1))
      last.end = index + token.length;
    depth += Number("{[".includes(token)) - Number("}]".includes(token));
    previous = token;
  }
  return members;
}

/**
 * @param {string} object
 * @param {string} key
 * @param {(value: string | undefined) => string | undefined} change Undefined stands for no member.
 */
function withMember(object, key, change) {
  const members = findMembers(object);
  const place = members.findIndex((member) => member.key === key);
  const [own, last] = [members[place], members.at(-1)];
  const value = change(own && object.slice(own.value, own.end));
  const splice = (/** @type {number} */ from, /** @type {number} */ to, text = "") =>
    object.slice(0, from) + text + object.slice(to);
  if (value === undefined) {
    if (!own) return object;
    if (members.length === 1) return "{}";
    return place > 0 ? splice(members[place - 1].end, own.end) : splice(own.start, members[1].start);
  }
  if (own) return splice(own.value, own.end, value);
  const member = `${JSON.stringify(key)}: ${value}`;
  if (!last) return `{${member}}`;
  const space = object.slice(object.slice(0, last.start).trimEnd().length, last.start);
  return splice(last.end, last.end, `,${space || " "}${member}`);
}

/**
 * @param {string} text What `parseHints` accepts.
 * @param {unknown} mesh Undefined takes it away.
 */
export function withMesh(text, mesh) {
  return withMember(text, "mesh", () => (mesh === undefined ? undefined : oneLine(mesh)));
}

/**
 * A hints file with one more entry, or without it. A tensor's entry names axes, so it brings the plan's mesh if none is set.
 * @param {string} text What `parseHints` accepts, or nothing.
 * @param {Plan} plan
 * @param {"tables" | "tensors"} section
 * @param {string} name
 * @param {unknown} sharding Undefined takes the entry away.
 */
export function withHint(text, plan, section, name, sharding) {
  let hints = text || NO_HINTS;
  if (section === "tensors" && sharding !== undefined && !parseHints(hints)?.mesh) hints = withMesh(hints, plan.mesh);
  return withMember(hints, section, (entries = "{}") => {
    const changed = withMember(entries, name, () => (sharding === undefined ? undefined : oneLine(sharding)));
    return changed === "{}" ? undefined : changed;
  });
}

/**
 * Whether a key of these entries is a pattern that stands for the name.
 * @param {object | undefined} entries
 * @param {string} name
 */
export function matchesPattern(entries, name) {
  const expression = (/** @type {string} */ key) =>
    key.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replace(/\?|\*+/g, (mark) => (mark === "?" ? "." : ".*"));
  return Object.keys(entries ?? {}).some((key) => key !== name && new RegExp(`^${expression(key)}$`, "s").test(name));
}
