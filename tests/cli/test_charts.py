"""The pages of `fit` and of training runs: what is put into them, and what a browser then shows."""

import json
import math
import re
from pathlib import Path

import pytest
from browser import ENGINE, assert_shows, launch, visits
from command import fail, run, succeed
from files import write_json
from models import SHOP, edited

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

MARKUP = "</script><img src=x onerror=alert(1)>"
FIT = "fit model.json --chip v5e,tpu7x --slices 2"


def data_in(page):
    data = re.search(r'<script type="application/json" id="data">(.*?)</script>', Path(page).read_text(), re.DOTALL)
    return json.loads(data[1])


def start(batch=8, model="shop"):
    return {"format": 1, "model": model, "batch": batch, "ran_on": "2 cpu devices"}


def steps(first, losses, batch=8, seconds=0.5):
    """As one process writes them, which counts its samples and seconds from 0."""
    return [
        {"step": first + i, "samples": (i + 1) * batch, "loss": loss, "seconds": (i + 1) * seconds}
        for i, loss in enumerate(losses)
    ]


def judged(step, **metrics):
    return {"step": step, "metrics": metrics}


def text_of(*lines):
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def write_run(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text_of(*lines))


def runs_of(files):
    return data_in(succeed(f"view {files} -o page.html")["page"])["runs"]


def column(points, key):
    return [point[key] for point in points]


def chart(tab, name):
    return tab.page.get_by_role("slider", name=re.compile(rf"^{name}\."))


def read_along(figure):
    """What a chart says at each of its stops."""
    said = []
    for stop in range(int(figure.get_attribute("aria-valuemax")) + 1):
        figure.press("ArrowRight" if stop else "Home")
        said.append(figure.get_attribute("aria-valuetext"))
    return said


def drawn_points(figure):
    """The markers of a chart with linear axes, measured against its tick labels."""
    return figure.evaluate(
        """(chart) => {
          const middle = (each, [side, size]) => ((box) => box[side] + box[size] / 2)(each.getBoundingClientRect());
          const value = (marker, axis, along) => {
            const [a, b] = [...chart.querySelectorAll(`.chart-${axis} span`)]
              .map((tick) => [middle(tick, along), Number(tick.textContent)]);
            return a[1] + ((middle(marker, along) - a[0]) * (b[1] - a[1])) / (b[0] - a[0]);
          };
          return [...chart.querySelectorAll("[data-line] .marker")]
            .flatMap((each) => [value(each, "x", ["x", "width"]), value(each, "y", ["y", "height"])]);
        }"""
    )


def assert_fits_a_phone(tab):
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.usefixtures("clicks")
def test_a_real_run_shows_what_train_reported():
    line = "train out --data data.safetensors --eval data.safetensors --eval-every 2 --save run --resume"
    first, second = (succeed(f"{line} --steps {count} --metrics run.jsonl") for count in [4, 6])
    (shown,) = runs_of("run.jsonl")
    assert column(shown["loss"], "mean") == first["losses"] + second["losses"]
    assert column(shown["loss"], "samples") == [4, 8, 10, 14, 18, 20]
    assert (shown["resumed_after"], shown["replaced_steps"], shown["ran_on"]) == ([4], 0, [first["ran_on"]])
    assert {metric["name"]: metric["last"]["value"] for metric in shown["metrics"]} == second["metrics"]
    assert column(shown["metrics"][0]["points"], "step") == [2, 4, 6]


@pytest.mark.parametrize("torn", ['{"step":5,"sam\n', '{"step":5,"sam', "\0\0\0"])
def test_a_resumed_run_replaces_the_steps_that_it_repeats(torn):
    killed = text_of(start(), *steps(1, [9, 8]), judged(2, auc=0.6), *steps(1, [9, 8, 7, 6])[2:], judged(4, auc=0.1))
    Path("run.jsonl").write_text(killed + torn + text_of(start(), *steps(3, [5], seconds=2), judged(3, auc=0.7)))
    (shown,) = runs_of("run.jsonl")
    found = [(point["step"], point["samples"], point["seconds"], point["mean"]) for point in shown["loss"]]
    assert found == [(1, 8, 0.5, 9), (2, 16, 1, 8), (3, 24, 3, 5)]
    assert column(shown["speed"], "mean") == [16, 16, 4]
    (auc,) = shown["metrics"]
    assert [(point["step"], point["samples"], point["mean"]) for point in auc["points"]] == [(2, 16, 0.6), (3, 24, 0.7)]
    assert (shown["resumed_after"], shown["replaced_steps"], shown["torn_lines"]) == ([2], 2, [8])


def test_a_run_that_is_being_written_shows_its_whole_lines():
    text = text_of(start(), *steps(1, [3, 2]))
    for cut, losses, torn in [(1, [3, 2], []), (9, [3], [3]), (len(text) - len(text_of(start())), [], [])]:
        Path("run.jsonl").write_text(text[:-cut])
        (shown,) = runs_of("run.jsonl")
        assert (column(shown["loss"], "mean"), shown["torn_lines"]) == (losses, torn)


def test_files_as_people_save_them():
    lines = [start(), *steps(1, [3, None, None]), judged(3, auc=None)]
    write_run("run.jsonl", *lines)
    (expected,) = runs_of("run.jsonl")
    assert column(expected["loss"], "broken") == [0, 1, 1]
    by_python = [start(), *steps(1, [3, math.nan, -math.inf]), judged(3, auc=math.inf)]
    for name, text in {
        "windows.JSONL": "\ufeff" + text_of(*lines).replace("\n", "\r\n"),
        "spaced.txt": "\n" + text_of(*lines).replace("\n", " \n\n"),
        "python.json": "\n".join(json.dumps(line, sort_keys=True) for line in by_python),
    }.items():
        Path(name).write_bytes(text.encode())
        assert runs_of(name) == [expected | {"name": name}]


def test_runs_are_told_apart():
    for name in ["a/x/log.jsonl", "b/x/log.jsonl", "b/y/log.jsonl", "b/catalog.jsonl"]:
        write_run(name, start(), *steps(1, [1]))
    write_run("both.jsonl", start(), *steps(1, [1, 2]), start(16), *steps(1, [3], 16))
    shown = runs_of("a/x/log.jsonl b/x/log.jsonl b/y/log.jsonl b/catalog.jsonl ./b/catalog.jsonl both.jsonl")
    assert column(shown[:4], "name") == ["a/x/log.jsonl", "b/x/log.jsonl", "y/log.jsonl", "catalog.jsonl"]
    joined = [(each["name"], each["batches"], column(each["loss"], "mean")) for each in shown[4:]]
    assert joined == [("both.jsonl, run 1", [8], [1, 2]), ("both.jsonl, run 2", [16], [3])]


@pytest.mark.parametrize("count", [5003, pytest.param(10**6, marks=pytest.mark.full)])
def test_a_long_run_is_thinned_and_keeps_its_spikes(count, visit):
    losses = [1.0] * count
    losses[1233], losses[3000], losses[4000] = 500.0, 0.25, None
    write_run("run.jsonl", start(), *steps(1, losses))
    (shown,) = runs_of("run.jsonl")
    assert max(len(shown["loss"]), len(shown["speed"])) <= 1000
    assert sum(column(shown["loss"], "weight")) == count - 1
    assert set(column(shown["speed"], "mean")) == {16}
    tab = visit("page.html")
    assert tab.rows("Runs")[0][3] == "500 at step 1,234"
    assert "first not a number at step 4,001" in tab.page.get_by_role("list", name="Notes").text_content()
    assert tab.button("Log").get_attribute("aria-pressed") == "true"
    for detail in ["Fine", "Smooth"]:
        tab.button(detail).click()
        area, strokes = (chart(tab, "Loss").locator(part).bounding_box() for part in [".chart-area", ".extremes"])
        assert strokes["height"] > 0.9 * area["height"]
    tab.page.get_by_text("Loss, as a table").click()
    rows = tab.rows("Loss")
    assert [{row[i] for row in rows} for i in (3, 4, 5)] == [{"1", "0.2500"}, {"1", "500"}, {"0", "1"}]


def test_runs_side_by_side(visit):
    write_run("a.jsonl", start(model=MARKUP), *steps(1, [4, 3, None, 1]), judged(4, auc=0.75, **{MARKUP: 2}))
    write_run("<b>.jsonl", start(16), *steps(1, [5, 2], 16, 4), judged(2, auc=None))
    write_run("new.jsonl", start())
    succeed("view a.jsonl '<b>.jsonl' new.jsonl -o page.html")
    tab = visit("page.html", width=390)
    assert "were run" in tab.page.locator("header").text_content()
    assert tab.rows("Runs")[0] == ["a.jsonl", "4", "1", "4 at step 1", "32", "2.00 s", "8", MARKUP, "2 cpu devices"]
    assert tab.rows("The last evaluation")[:2] == [
        ["a.jsonl", "4", "0.7500", "2"],
        ["<b>.jsonl", "2", "not a number", ""],
    ]
    assert tab.named_rows("Speed")["<b>.jsonl"] == ["4", "4.00 s", "4.00 s at step 2"]
    assert_fits_a_phone(tab)

    # The batches differ, so it starts with samples.
    loss = chart(tab, "Loss")
    assert drawn_points(loss) == pytest.approx([8, 4, 16, 3, 32, 1, 16, 5, 32, 2], abs=0.1)
    assert read_along(loss)[1] == "a.jsonl step 2: 3; <b>.jsonl step 1: 5"
    assert loss.locator('[data-missing="a.jsonl"] .cross').count() == 1
    tab.button("Time").press("Enter")
    assert drawn_points(loss) == pytest.approx([0.5, 4, 1, 3, 2, 1, 4, 5, 8, 2], abs=0.1)
    tab.button("Steps").press("Enter")
    tab.button("<b>.jsonl").press("Enter")
    tab.page.reload()
    assert read_along(loss) == [f"a.jsonl step {said}" for said in ["1: 4", "2: 3", "3: not a number", "4: 1"]]


@pytest.mark.parametrize(
    ("text", "place", "part"),
    [
        ("", "run.jsonl", "it is empty"),
        (text_of({"user": 1, "label": 0}), "line 1", "train --metrics"),
        (text_of(start() | {"format": 2}), "line 1", "newer Shardwright"),
        (text_of(start()) + "{\n" + text_of(*steps(1, [1])), "line 2", "not one JSON object"),
        (text_of(start(), *steps(1, ["low"])), "line 2", 'loss is "low"'),
        (text_of(start(), *steps(1, [1, 2]), *steps(2, [3])), "line 4", "comes after step 2"),
        (text_of(start(), {"step": 1, "samples": 8, "seconds": 1}), "line 2", '"loss" is missing'),
        pytest.param("1" * (2 << 20), "run.jsonl", "limit of 1", id="endless"),
    ],
)
def test_files_that_are_not_runs(text, place, part):
    Path("run.jsonl").write_text(text)
    fail("view run.jsonl -o page.html", part, place=place)


@pytest.mark.usefixtures("clicks")
def test_wrong_usage_with_runs():
    write_run("run.jsonl", start())
    for line in ["out run.jsonl", "run.jsonl out", "run.jsonl run.jsonl out"]:
        fail(f"view {line}", "either runs or plans", place="out")
    fail("view run.jsonl --serve", "record of a run", place="--serve")
    fail("view run.jsonl --batch 4", "record of a run", place="--batch")
    fail("view run.jsonl absent", "cannot read", place="absent")
    fail("view out out model.json", "one too many", place="model.json")
    fail("view run.jsonl -o ./run.jsonl", "would be lost", place="run.jsonl")
    fail("view out/plan.json -o out/plan.json", "would be lost", place="plan.json")


def write_fit():
    write_json("model.json", edited(SHOP, {"name": MARKUP, "tables.item": {"rows": 10**8, "dim": 128}}))
    write_json("fit.json", succeed(f"{FIT} -o fit.html"))


@pytest.fixture
def report(made_once):
    made_once(write_fit)
    return json.loads(Path("fit.json").read_text())


@pytest.mark.full
@pytest.mark.usefixtures("report")
def test_fit_plans_more_slices_for_its_page():
    sizing = succeed("fit model.json --chip v5e -o more.html")["chips"]["v5e"]
    assert column(sizing["slices"], "chips") == [8, 16, 32, 64, 128, 256]
    assert column(sizing["unfit"], "chips") == [1, 2, 4]
    largest = sizing["slices"][-1]
    assert (
        largest["step_seconds"]
        == succeed(f"compile model.json --cluster {largest['cluster']}")["predicted"]["step_seconds"]
    )


@pytest.mark.usefixtures("report")
def test_the_json_of_fit_gives_the_same_page_and_its_text_offers_one():
    succeed("view fit.json -o again.html")
    assert Path("again.html").read_bytes() == Path("fit.html").read_bytes()
    lines = run("fit model.json --chip v5e --slices 1 --host-memory 0").stdout.splitlines()
    assert [line.split()[0] for line in lines if "v5e:" in line] == ["v5e:2x4"]
    assert "-o FILE.html" in lines[-1]


def test_the_page_of_fit_shows_its_report(report, visit):
    tab = visit("fit.html", width=390)
    assert tab.page.locator("h1").text_content() == MARKUP
    assert "All figures are predicted" in tab.page.locator("header").text_content()
    assert_fits_a_phone(tab)
    each_chip = {}
    for name, sizing in report["chips"].items():
        rows = tab.named_rows(f"Slices of {name}")
        for entry in sizing["slices"] + sizing["slices_with_host"]:
            chips, step, speed, for_each, _, remarks = rows.pop(entry["cluster"])
            assert int(chips) == entry["devices"] // {"v5e": 1, "tpu7x": 2}[name]
            each_chip[entry["cluster"]] = report["batch"] / entry["step_seconds"] / int(chips)
            assert_shows(step, entry["step_seconds"])
            assert_shows(speed, report["batch"] / entry["step_seconds"])
            assert_shows(for_each, each_chip[entry["cluster"]])
            assert ("the smallest" in remarks) == (entry["cluster"] == sizing["smallest"])
            assert ("host memory" in remarks) == (entry in sizing["slices_with_host"])
        reasons = {entry["cluster"]: f"does not fit: {entry['reason']}" for entry in sizing["unfit"]}
        assert {cluster: row[-1] for cluster, row in rows.items()}.items() <= reasons.items()
        assert tab.page.locator(f'[data-missing="{name}"] .cross').count() == len(rows)
        assert tab.page.locator(f'[data-line="{name}"] .ring').count() == 1
    assert tab.page.locator(".cross").count() > 0
    assert tab.figure("cheapest") == max(each_chip, key=each_chip.get)

    tab.button("tpu7x").press("Enter")
    tab.button("For each chip").press("Enter")
    assert tab.figure("fewest") == "v5e:2x4"
    smallest = re.fullmatch(r"v5e × 8 \(v5e:2x4\): (\S+), the smallest", read_along(chart(tab, "Slices"))[3])
    assert_shows(smallest[1], each_chip["v5e:2x4"])


def test_wrong_usage_with_fit(report):
    fail(f"{FIT} -o model.json", "would be lost", place="model.json")
    fail(f"{FIT} -o model.json/fit.html", kind="write_failed", place="model.json")
    fail("fit model.json --slices 0", "from 1 to 32", place="--slices")
    fail("view fit.json fit.json", "view it alone")
    fail("view fit.json --serve", "report of fit", place="--serve")
    write_json("fit.json", {"ok": True, "batch": 8, "chips": {"v5e": {"smallest": None}}})
    fail("view fit.json", "fit MODEL -o", place="fit.json")
    write_json("fit.json", edited(report, {"chips.v5e.slices.0.step_seconds": "fast"}))
    fail("view fit.json", 'step_seconds is "fast"', place="fit.json")
