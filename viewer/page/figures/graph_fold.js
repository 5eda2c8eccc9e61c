// Folding a graph's many like nodes, such as 2,000 lookups that feed one concatenation, into one box.

const LEAST_FOLDED = 4;

/**
 * Nodes are alike if they have one op, sharding and way to save memory, and go to like nodes in the same way. So no cycle can arise.
 * @param {Scope[]} scopes
 * @returns {Box[]} Each after its inputs.
 */
export function fold(scopes) {
  /** @type {Set<string>[]} */
  const uses = scopes.map(() => new Set());
  const users = scopes.map(() => 0);
  for (const scope of scopes) for (const edge of scope.inputs ?? []) users[edge.from]++;

  /** @type {Map<string, number[]>} */
  const kinds = new Map();
  /** @type {Map<string, number>} */
  const numbers = new Map();
  const ready = [...scopes.keys()].filter((i) => users[i] === 0);
  for (const i of ready) {
    const { op, sharding, pending, micro_batched: inLoop, recomputed, inputs = [] } = scopes[i];
    const key = JSON.stringify([op, sharding, pending, inLoop, recomputed, [...uses[i]].sort()]);
    if (!kinds.has(key)) numbers.set(key, kinds.set(key, []).size);
    kinds.get(key)?.push(i);
    for (const edge of inputs) {
      uses[edge.from].add(JSON.stringify([numbers.get(key), edge.reshards]));
      if (--users[edge.from] === 0) ready.push(edge.from);
    }
  }

  /** @type {Map<number, Box>} */
  const boxOf = new Map();
  for (const kind of [...kinds.values()].reverse()) {
    kind.sort((a, b) => a - b);
    for (const members of kind.length >= LEAST_FOLDED ? [kind] : kind.map((i) => [i])) {
      const box = { members: members.map((i) => scopes[i]), inputs: new Map() };
      for (const i of members) boxOf.set(i, box);
    }
  }
  for (const [i, box] of boxOf) {
    for (const edge of scopes[i].inputs ?? []) {
      const from = boxOf.get(edge.from);
      if (from && !box.inputs.get(from)?.length) box.inputs.set(from, edge.reshards ?? []);
    }
  }
  return [...new Set(boxOf.values())];
}
