// The state of the view, kept after the # of the address, so that a link shows the same thing and Back undoes a choice.

/** @returns {State} */
export function readAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/**
 * @param {State} state
 * @param {boolean} isStep Whether Back is to undo it.
 */
export function writeAddress(state, isStep = false) {
  const hash = String(new URLSearchParams(Object.entries(state).filter(([, value]) => value !== undefined)));
  // A page in a notebook's frame has no address of its own.
  if (location.protocol === "about:") return;
  history[isStep && hash !== location.hash.slice(1) ? "pushState" : "replaceState"]("visited", "", `#${hash}`);
}

/** Whether the browser has come back to this address, and so restores the scrolling itself. */
export function isRevisited() {
  return history.state === "visited";
}
