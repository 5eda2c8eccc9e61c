// Making elements. Text only ever becomes a text node or an attribute, so a name cannot turn into markup.

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== null && value !== undefined && (value !== false || name.startsWith("aria-")))
      element.setAttribute(name, String(value));
  }
  append(element, children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child} child
 */
export function append(element, child) {
  if (Array.isArray(child)) for (const each of child) append(element, each);
  else if (child) element.append(child);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Measures what must not move while an element is drawn anew: the control in use, or else all that is below it.
 * Of the element's own controls only a choice counts, since one such as "Show more" is meant to move.
 * @param {Element} element
 * @returns {(() => number | undefined) | null}
 */
function landmark(element) {
  const active = document.activeElement;
  if (active?.closest("main") && (!element.contains(active) || active.matches("[aria-pressed], [role=slider]"))) {
    const { top, bottom } = active.getBoundingClientRect();
    const key = active.getAttribute("data-key");
    const isSame = () => document.activeElement?.getAttribute("data-key") === key;
    if (bottom > 0 && top < innerHeight)
      return () => (isSame() ? document.activeElement?.getBoundingClientRect().top : undefined);
  }
  const end = () => element.getBoundingClientRect().bottom;
  return scrollY > 0 && end() <= 0 ? end : null;
}

/**
 * Draws an element's content anew, and scrolls so that nothing shifts under the pointer.
 * @param {Element} element
 * @param {Child} content
 */
export function redraw(element, content) {
  const measure = landmark(element);
  const before = measure?.();
  replaceContent(element, content);
  const after = measure?.();
  if (before !== undefined && after !== undefined && after !== before) scrollBy(0, after - before);
}

/**
 * The keyboard's place, the scrolling and what is unfolded are kept, by `data-key`.
 * A new `.centred` box starts in its middle. A control that is gone leaves the focus to the one in its place,
 * or else to the element.
 * @param {Element} element
 * @param {Child} content
 */
function replaceContent(element, content) {
  const keyOf = (/** @type {Element} */ each) => each.getAttribute("data-key");
  const controls = () => [...element.querySelectorAll("a, button, input, select, textarea, summary, [tabindex]")];
  const active = document.activeElement;
  const place = active ? controls().indexOf(active) : -1;
  const unfolded = [...element.querySelectorAll("details[open]")].map(keyOf);
  const caret = active instanceof HTMLInputElement ? active.selectionStart : null;
  const scrolled = new Map(
    [...element.querySelectorAll(".scroll[data-key]")].map((each) => [keyOf(each), [each.scrollLeft, each.scrollTop]]),
  );
  element.replaceChildren();
  append(element, content);
  for (const each of element.querySelectorAll("details")) each.open = unfolded.includes(keyOf(each));
  for (const each of element.querySelectorAll(".scroll[data-key]")) {
    const middle = () => (each.matches(".centred") ? (each.scrollWidth - each.clientWidth) / 2 : 0);
    const [left, top] = scrolled.get(keyOf(each)) ?? [middle(), 0];
    if (left || top) each.scrollTo(left, top);
  }
  if (!active || place < 0) return;
  const all = controls();
  const isShown = (/** @type {Element} */ each) => each.checkVisibility();
  const next =
    all.find((each) => keyOf(each) && keyOf(each) === keyOf(active)) ??
    all.slice(place).find(isShown) ??
    all.findLast(isShown) ??
    element;
  if (next === element) element.setAttribute("tabindex", "-1");
  if (next instanceof HTMLElement || next instanceof SVGElement) next.focus({ preventScroll: true });
  if (next instanceof HTMLInputElement && caret !== null) next.setSelectionRange(caret, caret);
}

/**
 * @param {string} name
 * @param {string} text
 */
export function download(name, text) {
  const address = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 10000);
}
