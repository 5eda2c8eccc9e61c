// The state of the view, kept after the # of the address, so that a link shows the same thing.

/** @returns {State} */
export function readAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {State} state */
export function writeAddress(state) {
  const entries = Object.entries(state).filter(([, value]) => value !== undefined);
  // A page in a notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${new URLSearchParams(entries)}`);
}
