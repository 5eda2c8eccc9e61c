"""The changes that a plan's advice offers cost what `compile` then predicts, and their price is told."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from browser import ENGINE, assert_shows, launch, visits
from command import fail, run, succeed
from files import read_json, write_json
from models import CLICKS, SGD, SHOP, edited, example, node, tensor
from plans import compile_with, step_seconds
from what_if import JSON, serving, wait_for

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")
full = pytest.mark.full

ADAM = {"type": "adam", "learning_rate": 0.01}
# One table, which is quick to plan, and heavy enough for each kind of change to matter.
HEAVY = edited(
    CLICKS,
    {
        "batch": 8192,
        "inputs.ids": tensor("int32", 20),
        "tables.items": {"rows": 10**6, "dim": 256},
        "optimizer": ADAM,
    },
)
MEASURED = {"inputs.ids.stats": {"zipf": 0}}
CACHED = {"tables.items.sharding": {"storage": "host", "cache_rows": 400_000}, "tables.items.rows": 10**7}
FOUR = "v5e:2x2"
COPIES = {
    "format": 1,
    "batch": 4096,
    "inputs": {"ids{i}": tensor("int32", 8, count=2), "label": tensor("float32", 1)},
    "tables": {"t{i}": {"count": 2, "rows": 10**6, "dim": 64, "sharding": "replicated"}},
    "nodes": [
        node("e{i}", "embedding_bag", "ids{i}", table="t{i}", combiner="sum", count=2),
        node("all", "concat", "e{i}", axis=1),
        node("logit", "linear", "all", units=1),
        node("loss", "bce_with_logits", "logit", "label"),
    ],
    "loss": "loss",
    "optimizer": ADAM,
}


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.delenv("SHARDWRIGHT_ADVICE", raising=False)


def patched(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    changed = {key: patched(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (target | changed).items() if key not in patch or patch[key] is not None}


def advised(model, cluster, flags="", hints=None):
    """The changes by kind, for a model that is compiled into out/."""
    write_json("model.json", model)
    if hints:
        write_json("hints.json", {"format": 1} | hints)
        flags += " --hints hints.json"
    changes = compile_with(f"--cluster {cluster} --trust-estimate {flags}", "out")["report"]["advice"]["changes"]
    return {change["kind"]: change for change in changes}


def advice_in(folder):
    return read_json(f"{folder}/plan.json")["report"]["advice"]


def assert_each_is_what_compile_predicts(flags=""):
    plan = read_json("out/plan.json")
    changes = plan["report"]["advice"]["changes"]
    assert 1 <= len(changes) <= 3
    for change in changes:
        trial = change["try"]
        write_json("tried.json", patched(read_json("out/model.json"), trial.get("model", {})))
        write_json("tried.hints.json", trial.get("hints", plan["report"].get("hints", {"format": 1})))
        cluster = trial.get("cluster", plan["cluster"])
        line = f"compile tried.json --cluster {cluster} --hints tried.hints.json --trust-estimate {flags}"
        predicted = succeed(line)["predicted"]
        for figure in ["step_seconds", "memory_bytes", "host_memory_bytes"]:
            assert change[figure] == predicted[figure], change["title"]


def write_heavy():
    advised(HEAVY, FOUR)


@pytest.fixture
def heavy(made_once):
    made_once(write_heavy)
    return read_json("out/plan.json")


def test_each_change_costs_what_compile_predicts_and_the_best_is_first(heavy):
    assert_each_is_what_compile_predicts()
    changes = advice_in("out")["changes"]
    steps = [change["step_seconds"] for change in changes]
    assert len(steps) == 3
    assert steps == sorted(steps)
    assert steps[-1] <= 0.99 * step_seconds(heavy)
    for change in changes:
        assert_shows(change["gain"].split()[0], 1 - change["step_seconds"] / step_seconds(heavy))


def test_each_change_says_what_it_costs_or_assumes(heavy):
    changes = {change["kind"]: change for change in advice_in("out")["changes"]}
    larger = changes["slice"]
    assert (larger["try"], larger["chips"]) == ({"cluster": "v5e:2x4"}, 8)
    share, direction = re.search(r"8 chips .* 4, .* (\S+%) (more|less) chip time", larger["caveat"]).groups()
    more = 2 * larger["step_seconds"] / step_seconds(heavy) - 1
    assert_shows(share, more if direction == "more" else -more)
    assert "what the model learns" in changes["optimizer"]["caveat"]
    lighter = patched(read_json("out/model.json"), changes["optimizer"]["try"]["model"])
    assert (lighter["optimizer"]["type"], lighter["tables"]["items"]["optimizer"]["type"]) == (
        "adam",
        "rowwise_adagrad",
    )
    assert changes["statistics"]["try"] == {"model": {"inputs": {"ids": {"stats": {"zipf": 1.05}}}}}
    assert re.search("assumption.*1.05", changes["statistics"]["caveat"])
    assert "shardwright stats" in changes["statistics"]["how"]


def test_the_limit_is_the_largest_share_of_the_work(heavy):
    by_row = [work for work in heavy["report"]["work"] if work["resource"].endswith(("_rows", "_keys"))]
    share = re.search(r"limited by gathers, scatters and sorts: (\S+) of a step.* items", advice_in("out")["limit"])[1]
    assert_shows(share, sum(work["seconds"] for work in by_row) / step_seconds(heavy))


@pytest.mark.usefixtures("heavy")
def test_explain_prints_the_same():
    advice, text = advice_in("out"), " ".join(run("explain out").stdout.split())
    words = [change[key] for change in advice["changes"] for key in ["title", "gain", "caveat", "how"]]
    assert [each for each in [advice["limit"], advice["note"], *words] if each not in text] == []


@pytest.mark.usefixtures("heavy")
def test_the_page_opens_with_it(visit):
    advice, tab = advice_in("out"), visit("out")
    assert tab.page.locator("#summary .body > :first-child [data-figure=limit]").text_content() == advice["limit"]
    items = tab.page.get_by_role("list", name="Changes that would gain most").get_by_role("listitem").all()
    for item, change in zip(items, advice["changes"], strict=True):
        assert all(change[key] in item.text_content() for key in ["title", "gain", "caveat", "how"])
        assert_shows(item.locator("dd b").first.text_content(), change["step_seconds"])
        assert item.get_by_role("button").count() == 0


def test_it_says_when_nothing_gains():
    assert advised(edited(CLICKS, MEASURED | {"tables.items.sharding": "replicated"}), "cpu:1") == {}
    assert re.fullmatch("No change gains .* planned: .*lifting pins.", advice_in("out")["note"])


def test_the_search_comes_first_for_a_baseline_and_its_gain_is_not_anothers():
    changes = advised(edited(HEAVY, MEASURED | {"optimizer": SGD}), FOUR, "--strategy data_parallel")
    search, *others = changes.values()
    assert (search["kind"], search["how"]) == ("search", "Compile without --strategy.")
    assert others
    for change in others:
        assert change["step_seconds"] <= 0.99 * search["step_seconds"]
        assert "includes that of the search" in change["caveat"]
    assert_each_is_what_compile_predicts()


@full
@pytest.mark.usefixtures("heavy")
@pytest.mark.parametrize("number", range(3))
def test_one_click_tries_a_change(visit, number):
    change = advice_in("out")["changes"][number]
    with serving("out") as server:
        tab = visit(server.address)
        tab.button(f"Try it: {change['title']}").click()
        wait_for(tab, "Planned again")
        assert_shows(tab.figure("step"), change["step_seconds"])
        tab.page.get_by_text(re.compile("were planned|planned by itself")).wait_for()


@pytest.mark.usefixtures("heavy")
def test_advice_gives_way_to_the_next_plan():
    with serving("out") as server, ThreadPoolExecutor() as pool:
        asked = pool.submit(server.request, "POST", "/all-advice", '{"cluster": "v5p:4x4x8"}', JSON)
        while not asked.done():
            assert "error" in server.plan(batch="none")
        assert "another plan was asked for" in json.loads(asked.result()[1])["error"]["message"]
        assert json.loads(server.request("POST", "/all-advice", "{}", JSON)[1]) == advice_in("out")


@pytest.mark.usefixtures("heavy")
def test_a_served_page_plans_the_changes_when_asked(visit):
    with serving("out", env={"SHARDWRIGHT_ADVICE": "never"}) as server:
        tab = visit(server.address)
        tab.button("Plan the changes").click()
        titles = tab.page.locator("#summary").get_by_role("heading", level=4)
        titles.first.wait_for()
        assert titles.all_text_contents() == [change["title"] for change in advice_in("out")["changes"]]


@full
@pytest.mark.parametrize(
    ("model", "cluster", "flags", "hints"),
    [
        (example("mlperf_dlrm_dcnv2"), "v5e:2x4", "", None),
        (example("quickstart"), "cpu:4", "--batch 1000", None),
        (example("two_tower"), "h100:8", "--mode predict", None),
        (example("dlrm"), "v5p:2x2x1", "--sparsecore", None),
        (example("dlrm"), "trainium2:4", "", None),
        (SHOP, FOUR, "", {"mesh": [["data", 2], ["model", 2]], "tables": {"user_*": "column"}}),
        (COPIES, FOUR, "", None),
    ],
    ids=["mlperf", "batch", "predict", "sparsecore", "npu", "hints", "counts"],
)
def test_other_plans_changes_cost_what_compile_predicts(model, cluster, flags, hints):
    advised(model, cluster, flags, hints)
    assert_each_is_what_compile_predicts(flags)


@full
@pytest.mark.parametrize(
    ("model", "hints", "trial"),
    [
        (
            edited(HEAVY, {"tables.items.sharding": "replicated"}),
            None,
            {"model": {"tables": {"items": {"sharding": None}}}},
        ),
        (HEAVY, {"tables": {"items": "replicated"}}, {"hints": {"format": 1}}),
        (
            HEAVY,
            {"tables": {"*": "replicated"}, "micro_batches": 1},
            {"hints": {"format": 1, "tables": {"*": "replicated", "items": "auto"}, "micro_batches": 1}},
        ),
    ],
    ids=["model", "hint", "pattern"],
)
def test_a_pin_is_lifted_where_it_was_set(model, hints, trial):
    change = advised(model, FOUR, hints=hints)["pins"]
    assert (change["title"], change["try"]) == ("Lift the pin on items", trial)
    assert_each_is_what_compile_predicts()


@full
@pytest.mark.parametrize(("rows", "kind"), [(10**7, "adam"), (10**6, "rowwise_adagrad")])
def test_the_tables_get_the_mildest_optimizer_that_gains_and_the_rest_keep_theirs(rows, kind):
    """Lazy updates save most where the table is large."""
    eager = ADAM | {"lazy": False}
    groups = [{"parameters": ["items"], "optimizer": eager}, {"parameters": ["logit.*"], "optimizer": eager}]
    change = advised(edited(HEAVY, {"parameter_groups": groups, "tables.items.rows": rows}), FOUR)["optimizer"]
    tables, dense = (group["optimizer"] for group in change["try"]["model"]["parameter_groups"])
    assert (tables["type"], tables.get("lazy", True), dense["type"], dense["lazy"]) == (kind, True, "adam", False)
    assert_each_is_what_compile_predicts()


@full
def test_what_is_known_or_absent_is_not_offered():
    assert advised(edited(HEAVY, MEASURED), FOUR, "--mode predict").keys() <= {"slice", "bfloat16"}
    assert_each_is_what_compile_predicts("--mode predict")


@full
def test_a_smaller_slice_is_offered_if_it_is_about_as_fast():
    change = advised(edited(CLICKS, {"tables.items.sharding": "auto"}), "v5e:4x4")["slice"]
    assert (change["try"], change["chips"]) == ({"cluster": "v5e:1x1"}, 1)
    assert change["gain"].endswith("less chip time")


@full
def test_a_long_slice_is_offered_a_squarer_one():
    advised(example("dlrm"), "v5p:1x1x64")
    assert {"cluster": "v5p:4x4x4"} in [change["try"] for change in advice_in("out")["changes"]]


@full
def test_memory_is_a_gain_only_where_it_is_short():
    model = edited(HEAVY, MEASURED | {"optimizer": SGD, "batch": 64, "tables.items.sharding": "row"})
    assert "bfloat16" not in advised(model, "v5e:1x1")
    assert "emory is short" not in advice_in("out")["limit"]
    flags = f"--memory {read_json('out/plan.json')['report']['predicted']['memory_bytes'] * 21 // 20}"
    change = advised(model, "v5e:1x1", flags)["bfloat16"]
    assert "fills 95% of each device" in advice_in("out")["limit"]
    assert change["try"] == {"model": {"table_precision": "bfloat16"}}
    assert change["gain"].endswith("less memory on a device")
    assert_each_is_what_compile_predicts(flags)


@full
def test_tables_on_the_host_are_named_as_a_limit():
    flags = "--memory 4GiB"
    advised(edited(HEAVY, {"tables.items.rows": 10**7}), FOUR, flags)
    assert "1 table is on the host" in advice_in("out")["limit"]
    assert_each_is_what_compile_predicts(flags)


@full
@pytest.mark.parametrize(("changes", "hints"), [(CACHED, None), ({}, {"micro_batches": 2}), ({}, {"recompute": ["*"]})])
def test_a_saving_that_was_asked_for_with_room_to_spare_is_no_shortage(changes, hints):
    offered = advised(edited(HEAVY, changes), "h100:4", hints=hints)
    assert not re.search("To save|emory is short", advice_in("out")["limit"])
    assert [change["gain"] for change in offered.values() if "memory" in change["gain"]] == []


@full
def test_a_cache_that_skewed_ids_would_hit_anyway_is_no_gain_of_measuring_them():
    model = edited(HEAVY, CACHED | {"optimizer": SGD, "table_precision": "bfloat16", "exchange_precision": "bfloat16"})
    changes = advised(model, "h100:4")
    assert advice_in("out")["planned"]
    assert len(changes) < 3
    write_json("skewed.json", edited(model, {"inputs.ids.stats": {"zipf": 1.05}}))
    anyway = succeed("compile skewed.json --plan out/plan.json --trust-estimate")["predicted"]["step_seconds"]
    searched = succeed("compile skewed.json --cluster h100:4 --trust-estimate")["predicted"]["step_seconds"]
    assert 0.99 * anyway < searched < 0.97 * step_seconds(read_json("out/plan.json"))
    assert "statistics" not in changes


@full
def test_each_table_is_told_its_own_optimizer():
    own = {"tables.item.optimizer": ADAM | {"learning_rate": 0.5}, "tables.item.rows": 10**6, "tables.item.dim": 256}
    how = advised(edited(SHOP, own | {"optimizer": ADAM, "batch": 8192}), FOUR)["optimizer"]["how"]
    assert re.search(
        r'"learning_rate":0.01} for the tables .*user_id.*"learning_rate":0.5} for the table "item"\.', how
    )


@full
def test_a_mesh_in_the_hints_grows_with_the_slice():
    change = advised(HEAVY, FOUR, hints={"mesh": [["data", 4]]})["slice"]
    assert change["try"] == {"cluster": "v5e:2x4", "hints": {"format": 1, "mesh": [["data", 8]]}}
    assert_each_is_what_compile_predicts()


@full
def test_a_harmless_pin_stays_when_the_hints_are_at_fault():
    hints = {"micro_batches": 8}
    assert advised(example("quickstart"), "v5e:2x4", hints=hints)["pins"]["try"] == {"hints": {"format": 1}}


@full
def test_a_bad_pin_is_named_before_the_smaller_slice_that_it_makes_as_fast():
    kinds = list(advised(edited(example("quickstart"), {"tables.items.sharding": "table"}), "v5e:2x4"))
    assert (kinds[0], kinds[-1]) == ("pins", "slice")


@full
def test_a_large_model_leaves_the_changes_to_explain():
    assert (
        advised(
            edited(
                COPIES,
                {f"{path}.count": 500 for path in ["inputs.ids{i}", "tables.t{i}", "nodes.0"]}
                | {"tables.t{i}.rows": 1000},
            ),
            FOUR,
        )
        == {}
    )
    left, planned = advice_in("out"), succeed("explain out")["advice"]
    assert (left["planned"], planned["planned"], left["limit"]) == (False, True, planned["limit"])
    assert "shardwright explain" in left["note"]
    assert planned["changes"]
    succeed("view out -o page.html", env={"SHARDWRIGHT_ADVICE": "always"})
    assert planned["changes"][0]["title"] in Path("page.html").read_text()


def test_planning_the_changes_can_be_turned_off():
    write_json("model.json", CLICKS)
    succeed("compile model.json --cluster cpu:1 -o out", env={"SHARDWRIGHT_ADVICE": "never"})
    assert advice_in("out")["planned"] is False
    assert succeed("explain out", env={"SHARDWRIGHT_ADVICE": "never"})["advice"] == advice_in("out")
    line = "compile model.json --cluster cpu:1 -o out"
    fail(line, '"no"', "never, auto or always", place="SHARDWRIGHT_ADVICE", env={"SHARDWRIGHT_ADVICE": "no"})
