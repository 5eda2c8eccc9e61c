"""The page shows all that a plan decides, in each section where one would look for it, and holds still meanwhile."""

import re

import pytest
from browser import ENGINE, assert_shows, compile_into, launch, visits
from command import run, succeed
from models import CLICKS, SGD, SHOP, edited, example, node, tensor
from plans import grid

pytestmark = pytest.mark.full
browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

STORED = edited(
    SHOP,
    {
        "batch": 4096,
        "inputs.history.stats": {"zipf": 1.05},
        "tables.item": {"rows": 2_000_000, "dim": 16, "sharding": {"storage": "host", "cache_rows": 100_000}},
        "tables.user_id": {"dim": 16, "keyed": {"capacity": 5000, "min_count": 3, "expire_after": 70}},
        "nodes.6.widths": [256, 256, 256, 1],
    },
)
SAVINGS = {"micro_batches": 4, "recompute": ["*"]}
RANKED = {
    "format": 1,
    "batch": 8,
    "inputs": {"history": tensor("int32", 3), "next": tensor("int32")},
    "tables": {"items": {"rows": 900, "dim": 8}},
    "nodes": [
        node("query", "embedding_bag", "history", table="items", combiner="mean"),
        node("best", "top_k", "query", table="items", k=5),
        node("loss", "catalog_softmax", "query", "next", table="items"),
    ],
    "outputs": ["best:1"],
    "loss": "loss",
    "optimizer": SGD,
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder and its plan, with a cache, keys, micro-batches and recomputation."""
    folder = tmp_path_factory.mktemp("decisions") / "stored"
    return folder, compile_into(folder, STORED, "--cluster h100:4 --strategy row_wise", SAVINGS)


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    """A folder whose first table has 18 row parts, and whose list has two pages."""
    folder = tmp_path_factory.mktemp("decisions") / "thin"
    changes = {
        "tables.items": {"rows": 9000, "dim": 5, "sharding": grid(18, 1, [*range(20, 32), *range(6)], "fetch")},
        "tables.t{i}": {"count": 14, "rows": 50, "dim": 5},
        "nodes.3": node("bag{i}", "embedding_bag", "ids", table="t{i}", combiner="sum", count=14),
        "nodes.4": node("all", "concat", "pooled", "bag{i}", axis=1),
        "nodes.1.inputs": ["all"],
    }
    compile_into(folder, edited(CLICKS, changes), "--cluster v5e:4x8 --strategy data_parallel")
    return folder


def marks(tab):
    """Of each box of the graph."""
    boxes = tab.page.locator("#graph .box").evaluate_all(
        "(boxes) => boxes.map((box) => [...box.querySelectorAll('b, .tag')].map((each) => each.textContent))"
    )
    return {name: rest for name, *rest in boxes}


def test_a_cache_and_keys(visit, stored):
    folder, plan = stored
    predicted, tab = plan["report"]["predicted"], visit(folder, "table=item")
    cache = predicted["cache"]["item"]
    hosts = tab.named_rows("Memory of one host")
    assert_shows(tab.figure("host-memory"), predicted["host_memory_bytes"])
    assert_shows(hosts["item"][1], cache["host_memory_bytes"])
    assert_shows(hosts["item"][2], 100_000 * 16 * 4)
    assert_shows(hosts["item"][3], cache["hit_rate"])
    assert_shows(hosts["user_id"][1], predicted["host_memory_bytes"] - cache["host_memory_bytes"])
    assert tab.named_rows("Keyed tables") == {"user_id": ["5,000", "3", "70", hosts["user_id"][1]]}
    assert_shows(tab.named_rows("Memory of one device")["of them the cache of item"][0], 100_000 * 16)
    listed = {name.split()[0]: cells[3] for name, cells in tab.named_rows("Tables").items()}
    assert (listed["item"], listed["user_id"], listed["city"]) == (f"{hosts['item'][3]} hits", "keyed", "")
    assert marks(tab)["4 × embedding_bag"] == ["1 keyed", "1 cached"]
    assert all(row[0].startswith("on the host") for row in tab.rows("Runners-up"))
    assert_shows(tab.figure("host-time"), predicted["host_seconds"])
    tab.button("user_id", "tables").click()
    assert "once it has been seen 3 times, and loses it after 70 steps unseen" in tab.text("tables")


def test_micro_batches_and_only_the_nodes_that_are_computed_again(visit, stored):
    folder, plan = stored
    tab = visit(folder)
    again = [name for name, words in marks(tab).items() if "recomputed" in words]
    assert "top" in again and "what" in plan["recompute"] and len(again) < len(plan["recompute"])
    assert "micro-batched" in marks(tab)["top"] and "micro-batched" not in marks(tab)["4 × embedding_bag"]
    assert "4 micro-batches of 256 samples" in tab.figure("savings")
    assert f"computes {len(again)} node" in tab.figure("savings")
    assert tab.figure("savings") in tab.text("memory")
    assert "all 4 micro-batches" in tab.text("time")


def test_changes_has_caches_keys_and_savings(visit, stored):
    folder, plan = stored
    compile_into("plain", edited(SHOP, {"batch": 4096}), "--cluster h100:4")
    tab = visit(succeed(f"view plain {folder} -o both.html")["page"])
    rows, predicted = tab.named_rows("Totals"), plan["report"]["predicted"]
    again = str(sum(scope.get("recomputed", False) for scope in plan["report"]["graph"]))
    labels = ["Micro-batches", "Nodes computed again", "Tables in host memory", "Keyed tables"]
    assert [rows[label][:2] for label in labels] == [["1", "4"], ["0", again], ["0", "1"], ["0", "1"]]
    assert re.search(rf"nodes computed again +0 +{again}\n", run(f"diff plain {folder}").stdout)
    assert_shows(rows["Host memory"][1], predicted["host_memory_bytes"])
    before, after = tab.named_rows("Hit rates")["item"]
    assert before == "on the devices"
    assert_shows(after, predicted["cache"]["item"]["hit_rate"])


def test_the_overlap_is_drawn_where_both_lanes_are_busy(visit):
    predicted = compile_into("out", example("dlrm"), "--cluster h100:8 --strategy row_wise")["report"]["predicted"]
    tab = visit("out")
    assert_shows(tab.figure("hidden"), predicted["hidden_seconds"])
    path = tab.page.locator("[data-lane=hidden] path").get_attribute("d")
    drawn = sum(float(width) for width in re.findall(r" 0h([^v]+)v", path)) * predicted["step_seconds"]
    assert drawn == pytest.approx(predicted["hidden_seconds"], rel=0.01)
    assert f"{tab.figure('hidden')} of the network's time is hidden" in tab.text("summary")


def test_a_table_that_is_read_whole(visit):
    compile_into("out", RANKED, "--cluster v5e:1x2 --strategy row_wise")
    tab = visit("out", "kind=scanned")
    told = [row[-1] for row in tab.rows("Scans")]
    assert told == [
        "loss (catalog_softmax) scores every row in each step, and the update changes them all",
        "best (top_k) scores every row in a prediction, which is no part of the step that is priced here",
    ]
    assert tab.listed() == ["items"]
    assert all(text in tab.text("tables") for text in told)
    assert (marks(tab)["loss"], marks(tab)["query"]) == (["whole table"], [])
    assert "includes scoring every row" in tab.text("time")


def test_a_verdict_that_was_compiled_says_so(visit):
    flags = "--cluster cpu:2 --strategy row_wise"
    need = compile_into("roomy", SHOP, flags)["report"]["predicted"]["memory_bytes"]
    report = compile_into("out", SHOP, f"{flags} --memory {need}")["report"]
    tab = visit(succeed("view roomy out -o both.html")["page"])
    assert tab.figure("verdict").startswith(f"Compiled by {report['compiler']}, which needs")
    assert tab.named_rows("Totals")["Fits"][:2] == ["yes, predicted", "yes, compiled"]
    assert "Little memory" not in tab.text("summary")
    assert "compiled by" in tab.text("memory")


def test_thin_shards_name_their_devices(visit, thin):
    tab = visit(thin, "table=items")
    assert tab.figure("devices") == "In order, its shards are on devices 20 to 31, 0 to 5."
    tab.button("Show 15 more", "tables").click()
    devices = [*range(20, 32), *range(6)]
    assert [row[:2] for row in tab.rows("Shards")] == [[str(each), f"{i}::18"] for i, each in enumerate(devices)]


@pytest.mark.parametrize("width", [1280, 390])
def test_choosing_a_table_leaves_the_list_under_the_pointer(visit, thin, width):
    tab = visit(thin, "at=tables", width=width)
    tab.page.mouse.wheel(0, -200)
    for name in ["t1", "items", "items"]:
        button = tab.button(name, "tables")
        button.hover()
        before = button.bounding_box()
        button.click()
        assert tab.button(name, "tables").bounding_box() == pytest.approx(before, abs=1)


def test_sorting_returns_the_list_to_its_top(visit, thin):
    tab = visit(thin, "table=t13")
    assert tab.listed() == ["t11", "t12", "t13"]
    tab.button(re.compile("^Table"), "tables").click()
    assert tab.listed()[:2] == ["items", "t0"]
