// Drawing what is in sight first. The rest follows once that is painted, a piece at a time, so that input can come between.

/** @param {Element} element */
function inSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/**
 * @template {{ element: Element }} Part
 * @param {Element} whole It is marked as busy while parts wait.
 * @param {(part: Part) => void} draw
 * @returns {(parts: Part[], atOnce: boolean) => void} Takes the parts that are out of date.
 */
export function makeBacklog(whole, draw) {
  /** @type {Set<Part>} */
  const waiting = new Set();
  let booked = false;

  /** @param {Part[]} due */
  function work(due) {
    for (const part of due) {
      waiting.delete(part);
      draw(part);
    }
    whole.setAttribute("aria-busy", String(waiting.size > 0));
    if (booked || waiting.size === 0) return;
    booked = true;
    requestAnimationFrame(() =>
      setTimeout(() => {
        booked = false;
        work([...waiting].slice(0, 1));
      }),
    );
  }

  return (parts, atOnce) => {
    for (const part of parts) waiting.add(part);
    work([...waiting].filter((part) => atOnce || inSight(part.element)));
  };
}
