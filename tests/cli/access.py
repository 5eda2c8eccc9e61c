"""Judges a page as people meet it who use a screen reader, a keyboard alone, or a narrow screen."""

from files import ROOT

AXE = ROOT / "viewer/node_modules/axe-core/axe.min.js"
MOST_STOPS = 120

# After a frame, in which the page may scroll.
FOCUS = """async () => {
  await new Promise(requestAnimationFrame);
  const active = document.activeElement;
  const name = active.dataset.key ?? active.textContent.slice(0, 40);
  if (active === document.body) return { name: "nothing", fault: "the focus is lost" };
  if (active.id === "end") return null;
  (window.visited ??= new Set()).add(active);
  const { left, right, top, bottom, height } = active.getBoundingClientRect();
  const x = (Math.max(left, 0) + Math.min(right, innerWidth)) / 2;
  const middle = (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2;
  const ends = height < innerHeight / 3 ? [top + 3, bottom - 3] : [middle];
  const isCovered = ends.some((y) => !active.contains(document.elementFromPoint(x, y)));
  const label = active.closest("label")?.getBoundingClientRect();
  if (label && !active.closest("label").contains(document.elementFromPoint(x, label.top + 3)))
    return { name, fault: "its label is out of sight" };
  const hasRing = getComputedStyle(active).outlineStyle !== "none";
  return { name, fault: isCovered ? "it is out of sight" : hasRing ? null : "it has no ring" };
}"""

# What has the pointer's hand, or scrolls, must be in a stop of Tab, or share one with others.
UNREACHED = """() => [...document.querySelectorAll("body *")]
  .filter((each) => {
    const { cursor, overflowX } = getComputedStyle(each);
    const scrolls = each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight;
    return each.checkVisibility() && (cursor === "pointer" || (overflowX === "auto" && scrolls));
  })
  .filter((each) => ![...visited].some((stop) => stop === each
    || (stop.contains(each) && !stop.matches(".scroll"))
    || stop.closest("[aria-description]")?.contains(each)))
  .map((each) => each.outerHTML.slice(0, 100))"""

LAYOUT = """() => {
  const faults = [];
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
  for (const table of document.querySelectorAll(".scroll > table"))
    if (table.offsetWidth > table.parentElement.clientWidth + 1) faults.push(`${table.ariaLabel} is cut off`);
  for (const text of document.querySelectorAll(".choice > :has(.device)"))
    if (text.scrollWidth > text.clientWidth) faults.push("the chosen device is cut off");
  // These shorten their text, which the keys or a click then show whole.
  const shortened = ".hidden, .box, .span, .choice";
  const texts = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const { parentElement: parent, data } = walker.currentNode;
    if (!data.trim() || !parent.checkVisibility({ visibilityProperty: true }) || parent.closest(shortened)) continue;
    const range = new Range();
    range.selectNode(walker.currentNode);
    const frame = parent.closest(".scroll, pre, .answer, .sticky, .card, body");
    const limits = frame.getBoundingClientRect();
    for (const box of range.getClientRects()) {
      const isOutside = box.left < limits.left - 1 || box.right > limits.right + 1;
      if (isOutside && !frame.matches(".scroll")) faults.push(`"${data}" sticks out`);
      if (box.width > 1) texts.push({ data, box, frame, node: walker.currentNode });
    }
  }
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  texts.forEach((one, i) => {
    for (const { box, frame, data, node } of texts.slice(i + 1))
      if (frame === one.frame && node !== one.node
          && shared(box, one.box, "left", "right") > 1 && shared(box, one.box, "top", "bottom") > 4)
        faults.push(`"${one.data}" overlaps "${data}"`);
  });
  return faults;
}"""


def violations(tab):
    """Of axe-core's rules, and of the one on the size of targets, which it leaves out by itself."""
    assert AXE.exists(), "axe-core is not installed; run scripts/setup viewer"
    tab.page.evaluate(f"() => {{ {AXE.read_text()}\n}}")
    options = {"rules": {"target-size": {"enabled": True}}, "resultTypes": ["violations"]}
    found = tab.page.evaluate("async (options) => (await axe.run(options)).violations", options)
    return [f"{rule['id']}: {node['html'][:150]} {node['failureSummary']}" for rule in found for node in rule["nodes"]]


def layout_faults(tab):
    return tab.page.evaluate(LAYOUT)


def press(tab, *keys):
    """The name of what has the focus after these keys. It must be in sight after each."""
    for key in keys:
        tab.page.keyboard.press(key)
        focus = tab.page.evaluate(FOCUS)
        assert not (focus and focus["fault"]), f"after {key}: {focus}"
    return focus and focus["name"]


def walk(tab):
    """The stops of Tab, which Shift-Tab must retrace, and which must lead to all that the pointer can use."""
    tab.page.evaluate("""() => document.body.append(Object.assign(document.createElement("button"), { id: "end" }))""")
    tab.page.locator("header button").first.focus()
    stops = [press(tab, "Tab", "Shift+Tab")]
    while stop := press(tab, "Tab"):
        stops.append(stop)
        assert len(stops) <= MOST_STOPS
    assert [press(tab, "Shift+Tab") for _ in stops] == stops[::-1]
    tab.page.locator("#end").evaluate("(end) => end.remove()")
    assert tab.page.evaluate(UNREACHED) == []
    return stops
