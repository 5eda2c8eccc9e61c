// The page's state, and drawing again what a change of it touches.

import { isRevisited, readAddress, writeAddress } from "./address.js";
import { makeBacklog } from "./backlog.js";
import { h, redraw } from "./dom.js";
import { EDITED, asDraft, tryOut } from "./edits.js";
import { title, toolbar } from "./header.js";
import { uncoverFocus } from "./keyboard.js";
import { prepare } from "./plan.js";
import { makePlanner } from "./planner.js";
import { connect } from "./server.js";

/**
 * @param {Plan[]} plans One, or two that are compared.
 * @param {Served | null} served
 * @param {Section[]} sections
 */
export function start(plans, served, sections) {
  let views = plans.map(prepare);
  let state = readAddress();
  /** @type {View | null} */
  let drawn = null;

  const head = h("header");
  const bar = h("div", { class: "toolbar" });
  const sticky = h("div", { class: "sticky", role: "region", "aria-label": "Sections and choices" }, bar);
  const status = h("p", { class: "status", role: "status" });
  const undo = h("button", { hidden: true, onclick: () => set({ draft: undefined }) }, "Drop the edit");
  const answer = h("div", { class: "answer" }, status, undo);
  const parts = sections.map((section) => {
    const body = h("div", { class: "body" });
    const heading = h("h2", { tabindex: -1 }, section.question);
    return {
      section,
      body,
      heading,
      element: h("section", { id: section.id }, heading, body, section.id === "what-if" && answer),
    };
  });
  const main = h(
    "main",
    {},
    parts.map((part) => part.element),
  );
  document.body.append(head, sticky, main);
  const drawParts = makeBacklog(main, (/** @type {(typeof parts)[number]} */ { section, body }) =>
    redraw(body, section.draw(context())),
  );

  /** @returns {Context} */
  function context() {
    const view = views[state.side === "before" ? 0 : views.length - 1];
    const device =
      /^\d+$/.test(state.device ?? "") && Number(state.device) < view.devices ? Number(state.device) : null;
    const table = (state.table !== undefined && view.tableNamed.get(state.table)) || null;
    const cause = table && view.report.groups[table.group].cause;
    /** @type {Context["pair"]} */
    const pair = views.length > 1 ? [views[0], views[1]] : null;
    return { view, pair, served, state, device, table, cause, set, tryOut: (trial) => tryOut(context(), trial) };
  }

  /**
   * @param {(key: StateKey) => boolean} changed
   * @param {boolean} jumps Whether the page then goes to a section.
   */
  function draw(changed, jumps = false) {
    const now = context();
    const otherPlan = now.view !== drawn;
    if (otherPlan || changed("theme")) {
      document.title = `${now.view.report.model.name} on ${now.view.plan.cluster}: Shardwright plan`;
      document.documentElement.dataset.theme = state.theme ?? "auto";
      redraw(head, title(now));
    }
    // A jump to a section needs the heights of those above it.
    drawParts(
      parts.filter(({ section }) => section.keys.some(changed) || (otherPlan && section.id !== "what-if")),
      otherPlan || jumps,
    );
    redraw(bar, toolbar(now, sections));
    drawn = now.view;
    markSection();
  }

  function markSection() {
    for (const link of bar.querySelectorAll("a"))
      link.setAttribute("aria-current", String(link.dataset.section === (state.at ?? sections[0].id)));
  }

  /**
   * @param {string} text
   * @param {string} kind
   */
  function say(text, kind = "") {
    status.textContent = text;
    status.className = `status ${kind}`;
    // The focus would be lost with the message.
    if (kind !== "failed" && answer.contains(document.activeElement))
      main.querySelector("form")?.querySelector("button")?.focus({ preventScroll: true });
    undo.hidden = kind !== "failed";
    // A long message scrolls.
    status.tabIndex = undo.hidden ? -1 : 0;
    if (text) uncoverFocus();
  }

  const planAgain = makePlanner(views[0], (view, refusal) => {
    const unedited = Object.fromEntries(EDITED.map((key) => [key, undefined]));
    state = { ...state, ...unedited, ...view.edits, draft: refusal && asDraft(refusal.edits) };
    writeAddress(state);
    if (view !== views.at(-1)) {
      views = [...new Set([views[0], view])];
      drawn = null;
      draw(() => false);
    }
    if (refusal) say(`${refusal.message}\nThe page still shows the last plan that worked.`, "failed");
    else say(view.edits ? "Planned again. The whole page now shows the new plan." : "", "done");
  });

  function followEdits() {
    say("Planning…", "busy");
    planAgain(state);
  }

  /** It grows as its links and choices wrap. */
  function measureBar() {
    main.style.setProperty("--bar", `${sticky.offsetHeight}px`);
  }

  function goToSection() {
    measureBar();
    const part = parts.find(({ section }) => section.id === state.at);
    part?.element.scrollIntoView();
    part?.heading.focus({ preventScroll: true });
  }

  /**
   * @param {State} next
   * @param {boolean} jumps
   * @param {boolean} asked Whether to plan again even with the same edits, which may have failed before.
   */
  function become(next, jumps, asked = false) {
    const former = state;
    const changed = (/** @type {StateKey} */ key) => former[key] !== next[key];
    state = next;
    if (status.matches(".done")) say("");
    if (served && (asked || changed("draft") || EDITED.some(changed))) followEdits();
    draw(changed, jumps);
  }

  /**
   * @param {State} changes
   * @param {boolean} isStep Back undoes a search, and not each of its letters.
   */
  function set(changes, isStep = !(changes.find && state.find)) {
    const asked = "draft" in changes;
    become({ ...state, ...changes, ...(asked && { side: undefined }) }, Boolean(changes.at), asked);
    writeAddress(state, isStep);
    if (changes.at) goToSection();
  }

  /** Keeps the section that is being read in the address. */
  function followScrolling() {
    const atEnd = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 2;
    const reached = parts.filter(({ element }) => element.getBoundingClientRect().top < innerHeight / 3);
    const stillInView = atEnd && parts.slice(reached.length).some(({ section }) => section.id === state.at);
    const at = scrollY === 0 ? undefined : reached.at(-1)?.section.id;
    if (at === state.at || stillInView) return;
    state = { ...state, at };
    writeAddress(state);
    markSection();
  }

  draw(() => true);
  goToSection();
  writeAddress(state);
  if (served) {
    connect(served);
    followEdits();
  }
  new ResizeObserver(measureBar).observe(sticky);
  // Firefox restores the scrolling before `hashchange`, which would write the old state over the address.
  addEventListener("popstate", () => {
    const isNew = !isRevisited();
    become(readAddress(), true);
    if (isNew) goToSection();
    writeAddress(state);
  });
  addEventListener("scroll", followScrolling, { passive: true });
  addEventListener("keydown", (event) => {
    if (
      event.key === "Escape" &&
      !(event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement)
    )
      set({ device: undefined, to: undefined, table: undefined, tensor: undefined });
  });
}
