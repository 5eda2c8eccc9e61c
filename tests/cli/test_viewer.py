"""The page, in a browser, shows what plan.json says. Each visit also checks the console and the requests."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from browser import ENGINE, MIXED, assert_shows, compile_into, launch, sent, visits
from command import succeed
from files import read_json, write_json
from models import CLICKS, RECOMMENDERS, REMOVE, SGD, SHOP, edited, example, node, tensor
from plans import grid, holders, placements, step_seconds

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

MARKUP = "</script><img src=x onerror=alert(1)>"
PARTS = {
    "Tables": "tables",
    "Optimizer state": "optimizer_state",
    "Dense weights": "dense_weights",
    "Activations": "activations",
    "Exchange buffers": "exchange_buffers",
    "Inputs and outputs": "inputs_and_outputs",
    "Padding": "padding",
    "Safety margin": "margin",
}
NO_TABLES = edited(
    CLICKS, {"tables": REMOVE, "inputs.ids": tensor("float32", 3), "nodes.0": node("pooled", "relu", "ids")}
)


def bags(tables):
    """A model that reads each of these tables."""
    lookups = [node(f"bag{i}", "embedding_bag", "ids", table=name, combiner="sum") for i, name in enumerate(tables)]
    return {
        "format": 1,
        "name": "bags",
        "batch": 64,
        "inputs": {"ids": tensor("int32", 2)},
        "tables": tables,
        "nodes": [
            *lookups,
            node("all", "concat", *(lookup["name"] for lookup in lookups), axis=1),
            node("loss", "reduce_mean", "all"),
        ],
        "loss": "loss",
        "optimizer": SGD,
    }


# Every fifth is replicated and the next is whole. No two have the same rows or the same size.
THIRTY = {
    f"t{i}": {"rows": 1009 + 100 * (7 * i % 30), "dim": 4 + 4 * (i % 3)}
    | ({"sharding": ["replicated", "table"][i % 5]} if i % 5 < 2 else {})
    for i in range(30)
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A folder and its plan."""
    folder = tmp_path_factory.mktemp("viewer") / "mixed"
    return folder, compile_into(folder, SHOP, "--cluster v5e:2x2", MIXED)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """More tables than a page of the list has, on more devices than get a row each."""
    folder = tmp_path_factory.mktemp("viewer") / "wide"
    return folder, compile_into(folder, bags(THIRTY), "--cluster v5e:4x8")


def size(table):
    return 4 * table["rows"] * table["dim"]


def assert_summary(tab, plan):
    report = plan["report"]
    predicted, step = report["predicted"], step_seconds(plan)
    assert tab.figure("fits") == ("Fits" if report["fits"] else "Does not fit")
    assert_shows(tab.figure("step"), step)
    assert_shows(tab.figure("memory"), predicted["memory_bytes"])
    assert_shows(tab.figure("capacity"), predicted["capacity_bytes"])
    if bound := predicted.get("lower_bound_seconds"):
        assert_shows(tab.figure("bound"), bound)
        assert_shows(tab.figure("gap"), max(step / bound - 1, 0))
    if report["baselines"]:
        rows = tab.named_rows("Baselines")
        expected = {"This plan": step} | {name: other["step_seconds"] for name, other in report["baselines"].items()}
        assert set(rows) == set(expected)
        for name, seconds in expected.items():
            if seconds is None:
                assert "does not fit" in rows[name]
            else:
                assert_shows(rows[name][-2], seconds)
                assert_shows(rows[name][-1], seconds / step)


def assert_device(tab, plan, device):
    memory = plan["report"]["predicted"]["memory_bytes"]
    rows = tab.named_rows("Memory of one device")
    assert_shows(rows["Peak"][0], memory)
    for label, part in PARTS.items():
        held = plan["report"]["memory"]["devices"][device][part]
        assert_shows(rows[label][0], held)
        assert_shows(rows[label][1], held / memory)


def assert_tables(tab, plan):
    tables = {table["name"]: table for table in plan["report"]["tables"]}
    names = tab.listed()
    assert len(names) == min(len(tables), 12)
    for name, (label, rows, dim, held, _, words) in zip(names, tab.rows("Tables"), strict=True):
        table, placement = tables[name], placements(plan)[name]
        assert (rows, dim) == (f"{table['rows']:,}", f"{table['dim']:,}")
        assert_shows(held, size(table))
        assert label.endswith("pinned") == (table["chosen_by"] == "pinned")
        if placement == "replicated":
            assert words == placement
        else:
            numbers = [placement[key] for key in ["row_parts", "column_parts"] if placement[key] > 1]
            assert [int(number) for number in re.findall(r"\d+", words)] == (numbers or placement["devices"])
            assert words.endswith(placement["exchange"])


def assert_collectives(tab, plan):
    tab.show_all("traffic")
    uses = sorted(plan["report"]["collectives"], key=lambda use: -round(sent(plan, use)))
    for use, (op, axes, cause, operand, one, times, _, whole) in zip(uses, tab.rows("Collectives"), strict=True):
        assert (op, axes) == (use["op"].replace("_", "-"), ", ".join(use["axes"]))
        assert cause.endswith(use["cause"])
        assert operand.startswith(use["dtype"])
        assert_shows(one, use["bytes"])
        assert_shows(times, use["predicted_times"])
        assert_shows(whole, round(sent(plan, use)))


def assert_time(tab, plan):
    report = plan["report"]
    for lane in ["compute", "network"]:
        assert_shows(tab.figure(lane), sum(span["seconds"] for span in report["timeline"] if span["lane"] == lane))
    by_cause = Counter()
    for work in report["work"]:
        by_cause[work["cause"]] += work["seconds"]
    rows = tab.rows("Time by cause")
    assert rows[0][0] == by_cause.most_common(1)[0][0]
    for cause, _, seconds, share in rows:
        assert_shows(seconds, by_cause[cause])
        assert_shows(share, by_cause[cause] / by_cause.total())


def test_the_summary(visit, mixed):
    folder, plan = mixed
    tab = visit(folder)
    assert tab.page.get_by_role("heading", level=1).text_content() == "shop on v5e:2x2"
    assert "predicted" in tab.text("summary")
    assert_summary(tab, plan)
    # Firefox tells of no request for a file.
    assert tab.requests == ([] if ENGINE == "firefox" else [(folder / "plan.html").as_uri()])


def test_the_memory_of_each_device_and_of_the_peak(visit, mixed):
    folder, plan = mixed
    report, tab = plan["report"], visit(folder)
    for device in range(4):
        tab.device(device).click()
        assert_device(tab, plan, device)
    held = [parts["tables"] + parts["optimizer_state"] for parts in report["memory"]["devices"]]
    busy = [owner["busy_seconds"] for owner in report["owners"]]
    labels = [tab.device(device).text_content() for device in range(4)]
    for word, values in [("fullest", held), ("slowest", busy)]:
        assert [device for device in range(4) if word in labels[device]] == [values.index(max(values))]
    peak = max(span["activations"] + span["exchange_buffers"] for span in report["timeline"])
    assert_shows(tab.figure("peak").removeprefix("peak "), peak)
    rows = tab.named_rows("Live at the peak")
    for live in report["memory"]["live_at_peak"][:6]:
        assert_shows(rows[live["cause"]][0], live["bytes"])


def test_the_tables_the_collectives_and_the_time(visit, mixed):
    folder, plan = mixed
    tab = visit(folder)
    assert_tables(tab, plan)
    assert_collectives(tab, plan)
    assert_time(tab, plan)


def test_a_profile_is_shown_beside_the_prediction(visit):
    compile_into("out", CLICKS, "--cluster cpu:2")
    assert "Measured" not in visit("out").text("time")
    measured = succeed("train out --steps 2 --profile")["measured"]
    tab = visit("out")
    assert "Measured on 2 CPU devices" in tab.text("time")
    rows = tab.named_rows("Measured and predicted times")
    assert_shows(rows.pop("A whole step")[-2], measured["step_seconds"])
    for part, cells in zip(measured["parts"], rows.values(), strict=True):
        assert_shows(cells[-2], part["seconds"])
        assert_shows(cells[-1], part["predicted_seconds"])


@pytest.mark.full
def test_a_tables_shards_are_those_of_the_devices_files(visit, mixed):
    folder, _ = mixed
    tab = visit(folder, "table=user_id")
    drawn = [title.partition(";")[0] for title in tab.page.locator("#tables svg title").all_text_contents()]
    expected = []
    for device in range(4):
        (shard,) = (
            each for each in read_json(folder / f"devices/{device}.json")["tables"] if "user_id" in each.values()
        )
        (first, _, stride), (left, right, _) = shard["rows"], shard["columns"]
        expected.append(f"Device {device}: rows {first}::{stride}, columns {left}:{right}")
    assert drawn == expected


def test_what_a_device_sends_and_receives(visit, mixed):
    folder, plan = mixed
    report = plan["report"]
    exchanged = {group["cause"] for group in report["groups"] if group["exchange"] in ["fetch", "pool"]}
    padded = sum(sent(plan, use) for use in report["collectives"])
    dense = sum(
        sent(plan, use) for use in report["collectives"] if use["op"] != "all_to_all" or use["cause"] not in exchanged
    )
    own, *others = report["owners"]
    tab = visit(folder, "device=0")
    assert_shows(tab.figure("sent"), dense + sum(own["bytes_to_each"] + each["bytes_from_each"] for each in others))
    assert_shows(tab.figure("received"), dense + sum(own["bytes_from_each"] + each["bytes_to_each"] for each in others))
    tab.button("With padding").click()
    assert_shows(tab.figure("sent"), padded)
    assert_shows(tab.figure("received"), padded)
    for (_, load, seconds), loads in zip(tab.rows("Busiest links"), report["links"]["along"], strict=True):
        assert_shows(load, max(loads))
        assert_shows(seconds, max(loads) / report["links"]["bandwidth"])


def test_host_memory_hit_rates_and_keys(visit):
    tables = {"huge": {"rows": 2_000_000_000, "dim": 128}, "users": {"dim": 8, "keyed": {"capacity": 5000}}}
    plan = compile_into("out", edited(bags(tables), {"inputs.ids.stats": {"zipf": 1.05}}), "--cluster h100:8")
    predicted, tab = plan["report"]["predicted"], visit("out")
    assert_summary(tab, plan)
    assert_shows(tab.figure("host"), predicted["host_memory_bytes"])
    cache = predicted["cache"]["huge"]
    ((name, (size, rows, share, hits, _)),) = tab.named_rows("Caches").items()
    assert (name, rows) == ("huge", f"{cache['cache_rows']:,}")
    assert_shows(size, cache["host_memory_bytes"])
    assert_shows(share, cache["cache_rows"] / 2e9)
    assert_shows(hits, cache["hit_rate"])
    listed = tab.named_rows("Tables")
    assert (listed["huge"][0], listed["users"][0]) == ("2,000,000,000", "5,000 keys")
    assert_shows(listed["huge"][2], 2e9 * 512)
    assert listed["huge"][-1].startswith(f"on the host, with {rows} rows cached")


def test_the_runners_up_of_tables_and_parameters(visit, mixed):
    folder, plan = mixed
    tab = visit(folder)
    subjects = {each["name"]: each for each in plan["report"]["tables"] + plan["report"]["parameters"]}
    for name, word in [("item", "Pinned"), ("city", "Searched"), ("top.0.weight", "Pinned")]:
        tab.page.get_by_label("Table or parameter").press_sequentially(name)
        tab.page.keyboard.press("Enter")
        tab.page.locator("#why").get_by_role("heading", name=name, exact=True).wait_for()
        assert f"{word}: " in tab.text("why")
        own, *rows = tab.rows("Runners-up")
        assert_shows(own[1], step_seconds(plan))
        assert rows
        for row, other in zip(rows, subjects[name]["runners_up"], strict=True):
            assert_shows(row[1], other["step_seconds"])
            assert ("ruled out" in row[0]) == other.get("ruled_out", False)


@pytest.mark.parametrize("name", [MARKUP, pytest.param("<!--<script> $& \\1 \u2028 é表", marks=pytest.mark.full)])
def test_names_are_text(visit, name):
    names = [name, "__proto__", "constructor", "10", "9"]
    model = bags({each: {"rows": 900 - 100 * i, "dim": 4} for i, each in enumerate(names)})
    model = edited(model, {"name": name, "nodes.5.name": f"{name}!", "nodes.6.inputs": [f"{name}!"]})
    plan = compile_into("out", model, "--cluster cpu:2")
    tab = visit("out")
    assert tab.page.get_by_role("heading", level=1).text_content() == f"{name} on cpu:2"
    assert f"{name}!" in tab.text("graph")
    assert tab.listed() == names
    assert_tables(tab, plan)
    for each in ["__proto__", "10", name]:
        tab.button(each, "tables").click()
        assert json.loads(tab.figure("hint"))["tables"] == {each: placements(plan)[each]}
    tab.page.reload()
    assert tab.page.locator("#why h3").first.text_content() == name
    assert tab.page.locator("img").count() == 0


def test_the_list_sorts_and_turns_its_pages(visit, wide):
    folder, plan = wide
    tab = visit(folder)
    by_size = sorted(THIRTY, key=lambda name: -size(THIRTY[name]))
    assert_tables(tab, plan)
    for first in [0, 12, 24, 24]:
        assert tab.listed() == by_size[first : first + 12]
        tab.button("Next").dispatch_event("click")
    tab.button("Previous").click()
    assert tab.listed() == by_size[12:24]
    by_rows = sorted(THIRTY, key=lambda name: -THIRTY[name]["rows"])
    for heading, order in [("Table", list(THIRTY)), ("Table", list(THIRTY)[::-1]), ("Rows", by_rows)]:
        tab.button(re.compile(f"^{heading}"), "tables").click()
        assert tab.listed() == order[:12]
    assert visit(folder, f"table={by_size[-1]}").listed() == by_size[24:]


def test_the_list_searches_and_filters(visit, wide):
    folder, plan = wide
    device = placements(plan)["t1"]["devices"][0]
    tab = visit(folder, f"sort=name&device={device}")
    for kind, names in [
        ("replicated", [name for name in THIRTY if placements(plan)[name] == "replicated"]),
        ("device", [name for name in THIRTY if device in holders(plan, name)]),
        ("pinned", [name for name in THIRTY if "sharding" in THIRTY[name]]),
    ]:
        tab.page.get_by_label("Show only").select_option(kind)
        assert tab.listed() == names[:12]
    tab.page.get_by_label("Find a table").focus()
    tab.page.keyboard.type("T2")
    assert tab.listed() == ["t20", "t21", "t25", "t26"]
    tab.page.keyboard.type("x")
    assert "No table matches" in tab.text("tables")


def test_a_chosen_device_is_marked_everywhere(visit, mixed):
    folder, plan = mixed
    tab = visit(folder)
    tab.device(2).click()
    assert tab.device(2).get_attribute("aria-pressed") == "true"
    assert "2" in tab.page.get_by_title("Clear the chosen device").text_content()
    elsewhere = {name for name in plan["tables"] if 2 not in holders(plan, name)}
    assert {row[0].split()[0] for row in tab.rows("Tables", ".faint")} == elsewhere >= {"item"}
    assert "Device 2 sends" in tab.text("traffic")
    assert tab.page.locator("#traffic .chip:not(.dimmed) title").all_text_contents() == ["Device 2"]
    assert "device 2" in tab.text("time").lower()
    tab.device(2).click()
    assert tab.rows("Tables", ".faint") == []


@pytest.mark.full
def test_the_graph_fades_a_lookup_of_a_table_that_is_elsewhere(visit):
    compile_into("out", CLICKS, "--cluster cpu:2", {"tables": {"items": grid(1, 1, [1], "fetch")}})
    tab = visit("out")
    for device, faded in [(0, ["pooled"]), (1, [])]:
        tab.device(device).click()
        assert tab.page.locator("#graph .box.faint b").all_text_contents() == faded


def test_a_chosen_table_is_marked_everywhere(visit, mixed):
    folder, _ = mixed
    tab = visit(folder, "device=1")
    tab.button("item", "tables").click()
    assert "item" in tab.page.get_by_title("Clear the chosen table").text_content()
    assert_shows(tab.named_rows("Memory of one device")["of them item"][0], size(SHOP["tables"]["item"]) / 2)
    assert tab.page.locator("#graph .box.chosen b").all_text_contents() == ["4 × embedding_bag"]
    assert "what" in tab.page.locator("#graph h3").all_text_contents()
    for table, column in [("Tables", 0), ("Collectives", 2), ("Time by cause", 0)]:
        marked = tab.rows(table, ".chosen")
        assert marked
        assert all("item" in row[column] for row in marked)
    assert tab.page.locator("#traffic .ticks.across .owner").all_text_contents() == ["1", "3"]


def test_the_address_shows_the_same_thing(visit, mixed):
    folder, _ = mixed
    tab = visit(folder)
    first = tab.page.locator("main").text_content()
    tab.device(3).click()
    tab.button("city", "tables").click()
    tab.button(re.compile("^Rows"), "tables").click()
    tab.button("With padding").click()
    tab.page.get_by_role("link", name="Traffic").click()
    other = visit(tab.page.url)
    assert other.page.locator("main").text_content() == tab.page.locator("main").text_content() != first
    assert 0 <= other.page.locator("#traffic h2").bounding_box()["y"] < 300


@pytest.mark.full
def test_an_address_that_names_nothing_shows_the_plain_page(visit, mixed):
    folder, plan = mixed
    tab = visit(folder, "device=99&table=__proto__&page=-3&sort=constructor&kind=x&node=x&tensor=x&at=x&more=::&side=x")
    assert set(tab.listed()) == set(plan["tables"])
    assert tab.page.get_by_title("Clear the chosen").count() == 0


def test_the_keyboard_chooses_and_clears(visit, wide):
    folder, plan = wide
    tab = visit(folder)
    keyboard = tab.page.keyboard

    def tab_to(selector):
        for _ in range(60):
            keyboard.press("Tab")
            if tab.page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#memory [role=slider]")
    for key in ["ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"]:
        keyboard.press(key)
    assert tab.page.locator(":focus").get_attribute("aria-valuenow") == "1"
    assert_device(tab, plan, 1)
    tab_to("#tables tbody button")
    keyboard.press("Enter")
    assert tab.page.locator(":focus").get_attribute("aria-pressed") == "true"
    assert tab.page.get_by_title("Clear the chosen").count() == 2
    keyboard.press("Escape")
    assert tab.page.get_by_title("Clear the chosen").count() == 0


def test_a_narrow_page_does_not_scroll_sideways(visit, mixed, wide):
    succeed(f"view {mixed[0]} {wide[0]} -o both.html")
    for view in ["table=t1&device=31", "side=before&table=item&device=3"]:
        assert visit("both.html", view, width=390).page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.skipif(ENGINE == "firefox", reason="Playwright cannot give Firefox a colour scheme")
def test_the_theme_follows_the_system_until_one_is_chosen(visit, mixed):
    tab = visit(mixed[0], scheme="dark")

    def paper_and_ink():
        colours = tab.page.evaluate("['backgroundColor', 'color'].map((key) => getComputedStyle(document.body)[key])")
        return [sum(map(int, re.findall(r"\d+", colour)[:3])) / 765 for colour in colours]

    dark = paper_and_ink()
    assert dark[0] < 0.2 and dark[1] > 0.8
    tab.button("Light").click()
    light = paper_and_ink()
    assert light[0] > 0.8 and light[1] < 0.2
    tab.page.emulate_media(color_scheme="light")
    tab.button("Dark").click()
    assert paper_and_ink() == dark


def test_the_trace_is_one_step(visit, mixed):
    folder, plan = mixed
    events = visit(folder).download("Export for Perfetto", "trace.json")["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    assert all({"ph", "name", "pid"} <= set(event) for event in events)
    assert [lanes[span["tid"]] for span in spans] == [span["lane"] for span in plan["report"]["timeline"]]
    assert min(span["dur"] for span in spans) >= 0
    assert all(one["ts"] + one["dur"] == pytest.approx(other["ts"]) for one, other in pairwise(spans))
    assert sum(span["dur"] for span in spans) == pytest.approx(1e6 * step_seconds(plan), rel=1e-4)


def test_a_copied_hint_gives_that_placement(visit, mixed):
    folder, plan = mixed

    def compile_copied(tab, button):
        tab.button(button, "why").click()
        Path("copied.json").write_text(tab.clipboard())
        return compile_into("out", SHOP, "--cluster v5e:2x2 --hints copied.json")

    tab = visit(folder, "table=item")
    assert placements(compile_copied(tab, "Copy"))["item"] == placements(plan)["item"]
    (second,) = (table["runners_up"][0]["sharding"] for table in plan["report"]["tables"] if table["name"] == "item")
    placed = placements(compile_copied(tab, "Copy hint"))["item"]
    assert placed == second or placed == second | {"devices": placed["devices"]}
    again = compile_copied(visit(folder, "tensor=top.0.weight"), "Copy")
    assert (again["mesh"], again["tensors"]["top.0.weight"]) == (plan["mesh"], ["model", None])


def test_the_graph_has_reshards_on_its_edges(visit, mixed):
    folder, plan = mixed
    tab = visit(folder, "node=top")
    moves = [
        edge["reshards"] for scope in plan["report"]["graph"] for edge in scope.get("inputs", []) if "reshards" in edge
    ]
    assert moves
    labels = [", ".join(step["op"].replace("_", "-") for step in steps) for steps in moves]
    assert sorted(tab.page.locator("#graph .reshard").all_text_contents()) == sorted(labels)
    assert 'rows split 2 ways ["model", null]' in tab.text("graph")


@pytest.mark.full
def test_like_nodes_share_a_box(visit, wide):
    tab = visit(wide[0])
    assert tab.page.locator("#graph .box").count() < 10
    tab.button(re.compile("^30 × embedding_bag"), "graph").click()
    tab.show_all("graph")
    assert [row[0] for row in tab.rows("Folded nodes")] == [f"bag{i}" for i in range(30)]


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (NO_TABLES, "--cluster cpu:2", "This model has no tables"),
        (CLICKS, "--cluster cpu:1", "a step has no collective"),
        (SHOP, "--cluster h100:16 --mode predict --strategy row_wise", "the baseline row_wise"),
    ],
    ids=["no tables", "one device", "prediction by a baseline"],
)
def test_plans_that_lack_something(visit, model, flags, words):
    plan = compile_into("out", model, flags)
    tab = visit("out", "device=0")
    assert_summary(tab, plan)
    assert_device(tab, plan, 0)
    assert_time(tab, plan)
    text = tab.page.locator("header, main").all_text_contents()
    assert words in "".join(text)
    assert re.findall(r"NaN|undefined|Infinity|\[object", "".join(text)) == []


@pytest.mark.full
def test_a_page_of_a_damaged_report_says_what_to_do(browser, mixed):
    write_json("damaged.json", edited(mixed[1], {"report.memory.devices": REMOVE}))
    file = Path(succeed("view damaged.json -o page.html")["page"])
    with browser.new_page() as page:
        page.goto(file.as_uri())
        assert "anew with shardwright view, from the compiled folder" in page.get_by_role("alert").text_content()


def test_two_plans_differ_as_diff_says(visit, mixed):
    folder, before = mixed
    after = compile_into("out", SHOP, "--cluster v5e:2x4 --batch 128")
    succeed(f"view {folder} out -o both.html")
    diff, tab = succeed(f"diff {folder} out"), visit("both.html")
    rows = tab.named_rows("Totals")
    assert (rows["Cluster"][:2], rows["Global batch"][:2]) == (["v5e:2x2", "v5e:2x4"], ["64", "128"])
    for label, key in [("Step", "step_seconds"), ("Peak memory", "memory_bytes")]:
        first, second, change = rows[label]
        assert_shows(first, diff["before"][key])
        assert_shows(second, diff["after"][key])
        assert change[0] == ("+" if diff["change"][key] > 0 else "−")
        assert_shows(change[1:].partition(" (")[0], abs(diff["change"][key]))
    assert set(tab.named_rows("Moved tables")) == set(diff["tables"]) != set()
    tab.show_all("changes")
    assert set(tab.named_rows("Moved tensors")) == {*diff["tensors"], *diff["ops"]}
    assert_summary(tab, after)
    tab.button("Before").click()
    assert_summary(tab, before)
    assert_tables(tab, before)


@pytest.mark.full
def test_a_plan_does_not_differ_from_itself(visit, mixed):
    succeed(f"view {mixed[0]} {mixed[0]}/plan.json -o both.html")
    assert "No table, tensor or op moved" in visit("both.html").text("changes")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        *zip(RECOMMENDERS, ["cpu:3", "v5e:2x4", "h100:16", "tpu7x:2x2x2"] * 2, strict=True),
        ("mlperf_dlrm_dcnv2", "v5e:2x4"),
        ("many_tables", "v5p:4x4x8"),
    ],
)
def test_the_examples(visit, name, cluster):
    plan = compile_into("out", example(name), f"--cluster {cluster}")
    tab = visit("out", "device=1", width=390)
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 390
    assert_device(tab, plan, 1)
    for check in [assert_summary, assert_tables, assert_time, assert_collectives]:
        check(tab, plan)
