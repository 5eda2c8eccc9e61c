"""What the page ranks, warns of, compares and gives as a reason is true, also for plans of earlier releases."""

import json
import re

import pytest
from browser import ENGINE, assert_shows, compile_into, launch, visits
from command import run, succeed
from files import EXAMPLES, ROOT, read_json, write_json
from models import CLICKS, REMOVE, SGD, SHOP, edited, example, node, tensor
from plans import grid, step_seconds

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

TWO_LOSSES = edited(
    CLICKS,
    {"inputs.cost": tensor("float32", 1), "nodes.3": node("error", "mse", "logit", "cost")}
    | {"loss": {"loss": 1, "error": 0.5}},
)
# Commit 722ac66 stored none of these.
NEW_MEMBERS = ["warnings", "advice", "memory.hosts"]


def page_of(*plans):
    """The page of plans that are given without their folders."""
    for i, plan in enumerate(plans):
        write_json(f"alone{i}.json", plan)
    return succeed(f"view {' '.join(f'alone{i}.json' for i in range(len(plans)))} -o page.html")["page"]


def as_released(plan):
    changes = [*NEW_MEMBERS, *(f"collectives.{i}.sent_bytes" for i in range(len(plan["report"]["collectives"])))]
    return edited(plan, {f"report.{path}": REMOVE for path in changes})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its plan."""
    return compile_into(tmp_path_factory.mktemp("claims") / "shop", SHOP, "--cluster v5e:2x2")


def test_the_collective_that_sends_most_is_first(visit):
    """A device sends its 64 KiB to 15 others. The all-reduces have operands of 128 KiB, and send 240 KiB."""
    nodes = [node("query", "mlp", "user", widths=[512, 64]), node("loss", "in_batch_softmax", "query", "item")]
    inputs = {"user": tensor("float32", 64), "item": tensor("float32", 64)}
    model = {"format": 1, "batch": 4096, "inputs": inputs, "nodes": nodes, "loss": "loss", "optimizer": SGD}
    plan = compile_into("out", model, "--cluster v5e:4x4 --strategy data_parallel")
    for page in ["out", page_of(as_released(plan))]:
        tab = visit(page)
        assert [(row[0], row[4], row[-1]) for row in tab.rows("Collectives")[:3]] == [
            ("all-gather", "64.0 KiB", "960 KiB"),
            *[("all-reduce", "128 KiB", "240 KiB")] * 2,
        ]
        assert_shows(tab.figure("sent"), sum(use["sent_bytes"] for use in plan["report"]["collectives"]))


def warnings(tab):
    return tab.page.get_by_role("list", name="Warnings").get_by_role("listitem").all_text_contents()


def test_the_summary_has_the_warnings_of_compile(visit):
    flags = "--cluster v5e:2x2 --strategy row_wise --trust-estimate"
    need = compile_into("roomy", CLICKS, flags)["report"]["predicted"]["memory_bytes"]
    assert warnings(visit("roomy")) == []
    write_json("model.json", edited(CLICKS, {"inputs.spare": tensor("float32", 1)}))
    done = run(f"compile model.json {flags} --memory {need + 64} -o out")
    printed = re.findall(r"^warning: (.*)", done.stderr, re.M) + re.findall(r"Little memory.*", done.stdout)
    expected = [f"Warning: {text.replace('`', '')}" for text in printed]
    assert len(expected) == 2
    assert warnings(visit("out")) == expected
    assert warnings(visit(page_of(as_released(read_json("out/plan.json"))))) == expected[1:]


def edges_of(graph):
    return {(graph[edge["from"]]["name"], scope["name"]) for scope in graph for edge in scope.get("inputs", [])}


def assert_edges_are_the_models(model, graph):
    """Each node that is drawn has an edge from each of its inputs that is drawn, and from nothing else."""
    boxes = {name.partition(":")[0]: scope["name"] for scope in graph for name in scope.get("passed_on_by", [])}
    boxes |= {scope["name"]: scope["name"] for scope in graph}
    expected = set()
    for declared in model["nodes"]:
        for i in range(declared.get("count", 1)):
            own = json.loads(json.dumps(declared).replace("{i}", str(i))) if "count" in declared else declared
            for name in own.get("inputs", []):
                stem = str(name).partition(":")[0]
                pattern = re.compile(re.escape(stem).replace(r"\{i\}", r"\d+"))
                sources = filter(pattern.fullmatch, boxes) if "{i}" in stem else {stem} & boxes.keys()
                expected |= {(boxes[each], own["name"]) for each in sources if boxes.get(own["name"]) == own["name"]}
    assert edges_of(graph) == expected != set()


def test_two_losses_have_no_edge_between_them(visit):
    plan = compile_into("out", TWO_LOSSES, "--cluster v5e:1x2")
    graph = plan["report"]["graph"]
    assert_edges_are_the_models(TWO_LOSSES, graph)
    first, second = ([scope["name"] for scope in graph].index(name) for name in ["loss", "error"])
    joined = {
        f"report.graph.{second}.inputs": [*graph[second]["inputs"], {"from": first}],
        f"report.graph.{second}.inside": [*graph[second]["inside"], {"op": "add", "shape": [], "sharding": []}],
    }
    for page in ["out", page_of(edited(as_released(plan), joined))]:
        tab = visit(page)
        assert tab.page.locator("#graph .edge").count() == 6
        assert len({tab.button(re.compile(f"^{name}"), "graph").bounding_box()["y"] for name in ["loss", "error"]}) == 1


@pytest.mark.full
@pytest.mark.parametrize("mode", ["train", "predict"])
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.json")))
def test_the_edges_of_each_example_are_its_models(name, mode):
    cluster = "v5p:4x4x8 --memory 500GiB" if re.search("criteo_t|mlperf|nvidia|tables|large", name) else "v5p:2x2x1"
    plan = compile_into("out", example(name), f"--cluster {cluster} --mode {mode} --strategy row_wise")
    assert_edges_are_the_models(example(name), plan["report"]["graph"])


@pytest.mark.full
def test_a_node_with_nothing_to_do_is_named_by_the_one_before(visit):
    model = edited(CLICKS, {"nodes.3": node("thinned", "dropout", "pooled", p=0.5), "nodes.1.inputs": ["thinned"]})
    assert_edges_are_the_models(model, compile_into("out", model, "--cluster cpu:1 --mode predict")["report"]["graph"])
    assert "Passed on unchanged bythinned" in visit("out", "node=pooled").text("graph")


def test_plans_with_other_batches_are_compared_by_the_sample(visit, shop):
    small = compile_into("out", SHOP, "--cluster v5e:2x2 --batch 8")
    before, after = step_seconds(shop) / 64, step_seconds(small) / 8
    assert step_seconds(small) < step_seconds(shop) and after > before
    tab = visit(page_of(shop, small))
    shown = re.search(r"time for each sample goes from (.+) to (.+), \+", tab.figure("comparison"))
    assert_shows(shown[1], before)
    assert_shows(shown[2], after)
    assert "−" not in tab.figure("comparison")
    rows = tab.table("Totals").get_by_role("row")
    assert rows.filter(has_text="For each sample").locator(".worse").count() == 1
    assert rows.filter(has_text=re.compile("^Step")).locator(".better, .worse").count() == 0
    latency = sum(work["seconds"] for work in small["report"]["work"] if work["resource"] == "collectives")
    assert_shows(tab.named_rows("Change by kind")["Latency of collectives"][1], latency / 8)


@pytest.mark.full
def test_plans_with_other_devices_or_modes_say_so(visit, shop):
    wider = compile_into("wider", SHOP, "--cluster v5e:2x4 --batch 128")
    tab = visit(page_of(shop, wider))
    assert "The devices go from 4 to 8" in tab.figure("comparison")
    assert_shows(tab.named_rows("Totals")["For each sample, on all devices together"][1], step_seconds(wider) / 16)
    tab = visit(page_of(shop, compile_into("predicts", SHOP, "--cluster v5e:2x2 --mode predict")))
    assert "the first trains and the second only predicts" in tab.figure("comparison")
    assert tab.table("Change by kind").locator(".better, .worse").count() == 0
    diff = succeed("diff wider predicts")
    assert diff["before"]["sample_seconds"] == pytest.approx(step_seconds(wider) / 128, rel=1e-4)
    text = run("diff wider predicts").stdout
    assert "each sample, predicted" in text and "different work" in text


def test_no_move_reads_the_same_before_and_after(visit, shop):
    def placed(item, user_id):
        return edited(shop, {"tables.item.sharding": item, "tables.user_id.sharding": user_id})

    same = grid(1, 2, [2, 3], "pool")
    tab = visit(
        page_of(
            placed(grid(4, 1, [0, 1, 2, 3], "fetch"), same),
            placed(grid(4, 1, [0, 2, 1, 3], "fetch"), dict(reversed(same.items()))),
        )
    )
    assert {name: cells[1:] for name, cells in tab.named_rows("Moved tables").items()} == {
        "item": ["4 row parts, fetch, on devices 0 to 3", "4 row parts, fetch, on devices 0, 2, 1, 3"]
    }


def test_each_runner_up_that_is_faster_has_its_reason(visit, shop):
    step, capacity = step_seconds(shop), shop["report"]["predicted"]["capacity_bytes"]

    def built(share, memory=1):
        return {"built": {"step_seconds": share * step, "memory_bytes": memory}}

    def reasons(cases, origin="search"):
        others = [
            {"sharding": "replicated", "step_seconds": share * step, "fits": True} | more for share, more in cases
        ]
        tab = visit(
            page_of(edited(shop, {"report.origin": origin, "report.tables.3.runners_up": others})), "table=item"
        )
        return [re.sub("^replicated ", "", row[0]) for row in tab.rows("Runners-up")[1:]]

    cases = {
        "A pin or a hint forbids it": (0.9, {"ruled_out": True}),
        "no room": (0.9, {"fits": False}),
        "It needs 31.50 GiB, and a device has 15.75 GiB": (0.9, {"fits": False} | built(0.9, 2 * capacity)),
        "tolerance of 0.1%": (0.9995, {}),
        "With its programs built": (0.9, built(1.1)),
        "missed it": (0.9, built(0.9)),
        "not built": (0.9, {}),
    }
    *shown, slower = reasons([*cases.values(), (1.1, {})])
    assert [words for words, text in zip(cases, shown, strict=True) if words not in text] == []
    assert slower == "replicated"
    assert reasons([(0.9, {})], "plan") == ["The plan was given, so nothing was searched."]


@pytest.mark.full
def test_a_faster_runner_up_is_built_if_the_plan_was_searched(visit):
    plan = compile_into("out", SHOP, "--cluster v5e:2x2 --strategy data_parallel")
    assert "The baseline data_parallel follows its rule" in visit("out", "table=item").rows("Runners-up")[1][0]
    write_json("out/plan.json", edited(plan, {"report.origin": "search"}))
    tab = visit(succeed("view out -o page.html")["page"], "table=item")
    assert "missed it" in tab.rows("Runners-up")[1][0]
    report = json.loads(tab.page.locator("#data").text_content())["plans"][0]["report"]
    built, explained = report["tables"][3]["runners_up"][0]["built"], succeed("explain out item")["runners_up"][0]
    assert built == {key: explained[key] for key in ["step_seconds", "memory_bytes"]}


def test_a_plan_of_the_first_release_shows_on_its_own(visit):
    plan = read_json(ROOT / "tests/cli/format_1/compiled/plan.json")
    tab = visit(page_of(plan, plan))
    assert tab.figure("verdict") == "Predicted; no compiler was asked."
    assert "A pin or a hint forbids it" in tab.text("why")
    assert re.findall(r"NaN|undefined|Infinity|\[object", tab.page.locator("main").text_content()) == []
