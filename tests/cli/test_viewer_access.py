"""Every page works by keyboard alone and on a phone, and axe-core finds no fault in it."""

import json
import re

import pytest
from access import layout_faults, press, violations, walk
from browser import ENGINE, MIXED, assert_shows, compile_into, launch, visits
from command import succeed
from files import write_json
from models import CLICKS, SHOP, edited, node
from plans import grid
from what_if import plan_again, serving, wait_for

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")
full = pytest.mark.full

LONG = "the_" + "_".join(["users_recent_clicks"] * 4)
STORED = edited(
    SHOP,
    {
        "name": LONG,
        "batch": 4096,
        "inputs.history.stats": {"zipf": 1.05},
        "tables.item": {"rows": 2_000_000, "dim": 16, "sharding": {"storage": "host", "cache_rows": 100_000}},
        "tables.user_id": {"dim": 16, "keyed": {"capacity": 5000, "min_count": 3, "expire_after": 70}},
    },
)
CROWDED = edited(
    CLICKS,
    {
        "name": LONG,
        "batch": 1024,
        "tables.items": {"rows": 900_000, "dim": 5, "sharding": grid(128, 1, list(range(128)), "fetch")},
        f"tables.{LONG}{{i}}": {"count": 150, "rows": 5000, "dim": 5},
        "nodes.3": node(LONG + "_bag{i}", "embedding_bag", "ids", table=LONG + "{i}", combiner="sum", count=150),
        "nodes.4": node(LONG, "concat", "pooled", LONG + "_bag{i}", axis=1),
        "nodes.1.inputs": [LONG],
    },
)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access") / "mixed"
    compile_into(folder, SHOP, "--cluster v5e:2x2", MIXED)
    return folder


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Long names, many tables and 128 devices."""
    folder = tmp_path_factory.mktemp("access") / "crowded"
    compile_into(folder, CROWDED, "--cluster v5e:8x16 --strategy row_wise")
    return folder


@pytest.fixture(scope="module")
def pages(tmp_path_factory, mixed, crowded):
    """Each kind of page, with what its address chooses."""
    folder = tmp_path_factory.mktemp("pages")
    hints = {"micro_batches": 4, "recompute": ["*"]}
    compile_into(folder / "stored", STORED, "--cluster h100:16 --strategy row_wise", hints)
    succeed(f"view {folder}/stored {crowded} -o {folder}/both.html")
    write_json(folder / "shop.json", SHOP | {"name": LONG})
    succeed(f"fit {folder}/shop.json --chip v5e,h100,tpu7x --slices 4 -o {folder}/fit.html")
    for run, name in enumerate([LONG, "b"]):
        lines = [{"format": 1, "model": LONG, "batch": 8 << run, "ran_on": "2 cpu devices"}]
        for step in range(1, 300):
            loss = None if step == 70 else 1 + run + 1 / step
            lines.append({"step": step, "samples": step * 8 << run, "loss": loss, "seconds": step / 2})
            if step % 100 == 0:
                lines.append({"step": step, "metrics": {"auc": 0.5 + step / 1000, LONG: 1 / step}})
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    succeed(f"view {folder}/{LONG}.jsonl {folder}/b.jsonl -o {folder}/runs.html")
    return {
        "plan": (mixed, "table=item&device=2"),
        "stored": (folder / "stored", "table=item&device=9"),
        "crowded": (crowded, f"table={LONG}7&device=127&more=nodes:1"),
        "compared": (folder / "both.html", f"table={LONG}7&device=60&more=moves:1"),
        "fit": (folder / "fit.html", ""),
        "runs": (folder / "runs.html", ""),
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tmp_path_factory.mktemp("served") / f"{LONG}.json"
    write_json(model, SHOP | {"batch": 8192})
    with serving(model, "--cluster", "v5e:2x2", "--strategy", "row_wise", env={"SHARDWRIGHT_ADVICE": "always"}) as own:
        yield own


def unfold_all(tab):
    for summary in tab.page.locator("summary").all():
        summary.dispatch_event("click")


def assert_open_to_all(tab):
    unfold_all(tab)
    walk(tab)
    assert layout_faults(tab) == []
    for theme in ["Light", "Dark"]:
        tab.button(theme).click()
        assert violations(tab) == []


def test_a_plan_on_a_phone(visit, mixed):
    tab = visit(mixed, "table=item&device=2", width=390)
    assert layout_faults(tab) == []
    assert violations(tab) == []


@full
@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("page", ["plan", "stored", "crowded", "compared", "fit", "runs"])
def test_each_page(visit, pages, page, width):
    assert_open_to_all(visit(*pages[page], width=width))


@full
@pytest.mark.parametrize("width", [1280, 390])
def test_a_served_page_with_a_refusal(visit, server, width):
    tab = visit(server.address, width=width)
    plan_again(tab, {"Global batch": "4096"})
    plan_again(tab, {"Cluster": LONG}, "last plan that worked")
    assert_open_to_all(tab)
    tab.button("Drop the edit").focus()
    assert press(tab, "Enter") == "plan"
    wait_for(tab, "Planned again")


@full
@pytest.mark.parametrize("width", [1280, 390])
def test_the_focus_stays_in_sight_when_a_new_plan_comes(visit, server, width):
    tab = visit(server.address, "table=item", width=width)
    for button in [tab.button(re.compile("^Try it"), "summary"), tab.button("By column"), tab.button("Plan again")]:
        button.focus()
        press(tab, "Shift+Tab", "Tab", "Enter")
        wait_for(tab, "Planned again")
        press(tab, "Shift")


@full
@pytest.mark.parametrize("width", [1280, 390])
def test_no_button_loses_the_focus(visit, pages, width):
    for page in ["compared", "runs"]:
        tab = visit(*pages[page], width=width)
        tab.page.locator("header button").first.focus()
        pressed = set()
        while not tab.page.evaluate(
            "[...document.querySelectorAll('main :is(button, summary)')].at(-1).matches(':focus')"
        ):
            name = press(tab, "Tab")
            if name not in pressed and tab.page.locator(":focus:is(button, summary)").count() and name != "export":
                pressed.add(name)
                press(tab, "Space" if len(pressed) % 2 else "Enter")
            if page == "compared" and tab.page.locator("#changes :focus").count() and name.startswith("more"):
                break
        assert len(pressed) > 8


def test_the_keys_read_what_the_pointer_reads(visit, mixed):
    tab = visit(mixed, "table=user_id")
    tab.page.get_by_role("slider", name="The table's shards").focus()
    for title in tab.page.locator("#tables svg title").all_text_contents():
        press(tab, "ArrowRight")
        assert tab.figure("shard") == title

    lane = tab.page.get_by_role("slider", name="Network")
    titles = lane.locator("[title]").evaluate_all("(spans) => spans.map((span) => span.title)")
    lane.focus()
    for key, title in [("ArrowRight", titles[0]), ("ArrowRight", titles[1]), ("End", titles[-1])]:
        press(tab, key)
        assert tab.figure("span of Network") == title

    cells = tab.page.get_by_role("slider", name="Traffic between devices")
    size = cells.bounding_box()["width"] / 4
    cells.hover(position={"x": 3.5 * size, "y": 1.5 * size})
    title = cells.get_attribute("title")
    cells.focus()
    press(tab, "Home", "ArrowDown", "ArrowRight", "ArrowRight")
    assert f"Device 1 to 3: {tab.figure('cell')}" == cells.get_attribute("aria-valuetext") == title


@full
def test_every_link_and_every_part_of_memory_is_told(visit, mixed):
    tab = visit(mixed)
    unfold_all(tab)
    links = json.loads((mixed / "plan.json").read_text())["report"]["links"]
    for (_, shown, _), load in zip(tab.rows("Links"), [load for axis in links["along"] for load in axis], strict=True):
        assert_shows(shown, load)
    for part in tab.table("Memory of one device").locator("[title]").all():
        assert f"{part.text_content()}: {part.get_attribute('title')}" in tab.page.locator("#memory").inner_text()


@full
def test_many_devices_are_a_few_keys_apart_and_one_step_back(visit, crowded):
    tab = visit(crowded)
    figure = tab.page.get_by_role("slider", name="Memory of each device")
    figure.focus()
    for key, device in [("End", 127), ("PageUp", 114), ("ArrowLeft", 113), ("Control+ArrowLeft", 113), ("Home", 0)]:
        press(tab, key)
        assert figure.get_attribute("aria-valuetext") == f"Device {device}"
    tab.page.go_back()
    tab.page.get_by_title("Clear the chosen device").wait_for(state="detached")


@full
def test_arrow_keys_move_within_a_long_list_and_the_graph(visit, crowded):
    tab = visit(crowded, f"node={LONG}_bag0&more=nodes:1", width=390)
    tab.button(f"{LONG}_bag0", "graph").focus()
    assert press(tab, "ArrowDown", "ArrowDown", "Enter") == f"member {LONG}_bag2"
    assert press(tab, "End") == f"member {LONG}_bag149"
    assert press(tab, "Tab") == "more nodes"
    assert press(tab, "Enter") == "more nodes"

    boxes = tab.page.locator("#graph .box")
    boxes.first.focus()
    reached = [press(tab, "Home"), *(press(tab, "ArrowRight") for _ in range(boxes.count() - 1))]
    assert reached == boxes.evaluate_all("(boxes) => boxes.map((box) => box.dataset.key)")
    above = press(tab, "ArrowUp", "Space")
    assert (reached[-1], above) in [("node loss", "node logit"), ("node loss", "node label")]
    assert tab.page.locator("#graph .box[aria-pressed=true]").get_attribute("data-key") == above


@full
def test_a_link_to_a_section_clears_the_bar_however_tall_it_is(visit, pages):
    tab = visit(*pages["compared"], width=390)
    for link in tab.page.get_by_role("navigation").get_by_role("link").all():
        link.focus()
        assert re.search(r"\?$", press(tab, "Enter"))
