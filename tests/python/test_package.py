"""The package as a whole: planning, runs from files, errors, threads, Ctrl-C and notebooks."""

import logging
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from browser import ENGINE, Tab, launch
from command import succeed
from echo import write_csv
from files import EXAMPLES, assert_all_close, assert_close, read_arrays, read_json, snapshot, write_arrays, write_json
from models import CLICKS, SHOP, click_data, click_outputs, click_training, click_weights, edited
from saved import checkpoints_in, read_checkpoint

import shardwright as sw
from shardwright.errors import with_keywords

full = pytest.mark.full
browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])

TIMEOUT_SECONDS = 120
AT_RUN_TIME = edited(CLICKS, {"optimizer.learning_rate": {"input": "all"}})
LOSSES, TRAINED = click_training(click_weights(), click_data(), 3)


@pytest.fixture(scope="module")
def shop():
    return sw.compile(SHOP, "cpu:4")


@pytest.fixture
def clicks():
    write_arrays("data.safetensors", click_data())
    write_arrays("weights.safetensors", click_weights())
    return sw.compile(AT_RUN_TIME, "cpu:1")


def train(compiled, **options):
    usual = {"init": "weights.safetensors", "steps": 3, "rates": {"all": 0.5}}
    return sw.train(compiled, "data.safetensors", **usual | options)


def test_a_dict_a_file_and_the_command_give_one_folder(shop):
    write_json("model.json", SHOP)
    report = succeed("compile model.json --cluster cpu:4 -o command")
    shop.write("dict")
    sw.compile(Path("model.json"), "cpu:4").write(Path("file"))
    assert snapshot("dict") == snapshot("file") == snapshot("command")
    assert shop.plan == read_json("command/plan.json") == sw.open_compiled("command").plan
    assert shop.report["predicted"] == report["predicted"]
    assert shop.stablehlo().encode() in snapshot("command").values()
    assert shop.explain("item").data.items() <= succeed("explain command item").items()
    assert repr(shop) == shop.summary()


def test_a_model_may_hold_numpy_values_but_no_other_objects(shop):
    changes = {"batch": np.int32(64), "nodes.6.widths": np.array([32, 16, 1])}
    assert sw.compile(edited(SHOP, changes), "cpu:4").plan == shop.plan
    with pytest.raises(sw.BadInputError, match="cannot be part of JSON"):
        sw.compile(SHOP | {"outputs": {"top"}})


def test_hints_and_plans_are_dicts_or_files(shop):
    hints = {"format": 1, "tables": {"item": "column"}}
    write_json("hints.json", hints)
    hinted = sw.compile(SHOP, "cpu:4", hints=hints)
    assert hinted.plan == sw.compile(SHOP, "cpu:4", hints="hints.json").plan != shop.plan
    priced = sw.compile(SHOP, plan=hinted.plan)
    assert priced.stablehlo() == hinted.stablehlo() != shop.stablehlo()
    assert "item" in shop.diff(priced).text


def test_statistics_are_a_dict_or_a_file(clicks):
    measured = sw.stats(CLICKS, "data.safetensors", output="stats.json")
    assert measured.data == read_json("stats.json") and "ids" in measured.text
    plans = [sw.compile(CLICKS, "cpu:2", stats=stats).plan for stats in (measured.data, "stats.json", None)]
    assert plans[0] == plans[1] != plans[2]


@full
def test_fit_gives_what_the_command_does():
    write_json("model.json", SHOP)
    found = sw.fit(SHOP, "v5e", batch=128).data
    assert found and found.items() <= succeed("fit model.json --chip v5e --batch 128").items()


@pytest.mark.parametrize(
    ("call", "kind", "part"),
    [
        (lambda: sw.compile(edited(SHOP, {"nodes.0.table": "user"})), sw.BadInputError, '"user_id"'),
        (lambda: sw.compile("absent.json"), sw.BadInputError, "absent.json: "),
        (lambda: sw.compile(SHOP, batch=0), sw.BadInputError, "^batch: "),
        (lambda: sw.compile(SHOP, mode="eval"), sw.BadInputError, "^mode: "),
        (lambda: sw.compile(SHOP, batch="all"), TypeError, "batch cannot be 'all'"),
        (lambda: sw.compile(edited(SHOP, {"nodes.0.op": "a --b-c"})), sw.BadInputError, '"a --b-c"'),
        (lambda: sw.compile(SHOP, "cpu:2", memory=600_000, host_memory=0), sw.NoFitError, "no plan fits"),
        (lambda: sw.compile(edited(CLICKS, {"optimizer.learning_rate": np.nan})), sw.BadInputError, "finite numbers"),
        (lambda: sw.Session(CLICKS), TypeError, "what compile or open_compiled returns"),
        (lambda: sw.train(CLICKS), TypeError, "what compile or open_compiled returns"),
        (lambda: sw.fit(SHOP, ["v0"]), sw.BadInputError, "^chips: "),
        (lambda: sw.Session(sw.compile(CLICKS, "v5e:2x2"), backend="tpu"), sw.MissingBackendError, "libtpu"),
        (lambda: sw.inspect_checkpoint("."), sw.NotFoundError, "checkpoint"),
        (lambda: sw.stats(CLICKS, "data.csv", seperator=";"), TypeError, "seperator"),
        (lambda: sw.train(sw.compile(CLICKS, "cpu:1"), save_every=2), sw.BadInputError, "^save_every: "),
    ],
)
def test_failures_are_exceptions_that_speak_of_keywords(call, kind, part):
    with pytest.raises(kind, match=part):
        call()


def test_flags_are_spelled_as_keywords_but_not_in_a_command_line():
    text = "give more (--cluster, --memory) or --save-every; run shardwright fit --chip v5e"
    assert with_keywords(text) == "give more (cluster, memory) or save_every; run shardwright fit --chip v5e"


@pytest.mark.parametrize("kind", [sw.Error, *sw.Error.__subclasses__()])
def test_errors_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("it is wrong", "there")))
    assert (type(error), error.message, error.place, str(error)) == (kind, "it is wrong", "there", "there: it is wrong")


def test_train_reports_through_its_callbacks_and_the_logger_and_prints_nothing(clicks, capfd, caplog):
    steps, asked, evaluations = [], [], []
    with caplog.at_level(logging.INFO, "shardwright"):
        result = train(
            clicks,
            rates={"all": lambda step: asked.append(step) or 0.5},
            eval=["data.safetensors"],
            save=Path("run"),
            on_step=lambda *values: steps.append(values),
            on_eval=lambda *values: evaluations.append(values),
        )
    assert_close(result.losses, LOSSES)
    assert (result.step, result.samples, result.data["rows"], result.stopped) == (3, 10, 10, False)
    assert (steps, asked) == (list(enumerate(result.losses, 1)), [0, 1, 2])
    assert evaluations == [(3, result.metrics)] and "auc" in result.metrics
    assert_all_close(read_checkpoint(result.saved), TRAINED)
    assert sw.inspect_checkpoint("run").data.items() <= succeed("checkpoint inspect run").items()
    assert "weights.safetensors" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_export_and_predict_from_text(clicks):
    sw.export(CLICKS, "served", init="weights.safetensors", batch=2)
    write_csv("data.csv", {"key": [7, 8, 9], "ids": [1, 2, 3]}, delimiter="!")
    init = next(Path("served").glob("*.safetensors"))
    result = sw.predict(sw.open_compiled("served"), "data.csv", "out.safetensors", init=init, separator="!")
    assert (result.samples, result.outputs) == (3, ["logit"])
    expected = click_outputs(click_weights(), np.array([[1], [2], [3]]))["logit"]
    assert_close(read_arrays("out.safetensors")["logit"], expected)


@full
def test_verify_and_check(clicks):
    verified = sw.verify(clicks, steps=1)
    assert verified.ok and verified.max_error <= verified.tolerance
    checked = sw.check(clicks)
    assert checked.ok and checked.programs["train"]["predicted_bytes"] > 0


@pytest.mark.parametrize("callback", ["on_step", *(pytest.param(name, marks=full) for name in ["on_eval", "rates"])])
def test_a_callback_that_raises_ends_the_run_with_its_exception(clicks, callback):
    error = LookupError("mine")

    def fail(*_, **__):
        raise error

    with pytest.raises(LookupError) as caught:
        train(clicks, eval="data.safetensors", **{callback: {"all": fail} if callback == "rates" else fail})
    assert caught.value is error


def test_two_threads_compile_at_once(shop):
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda cluster: sw.compile(SHOP, cluster), ["cpu:4", "cpu:2"] * 2))
    assert [each.stablehlo() for each in found] == [shop.stablehlo(), sw.compile(SHOP, "cpu:2").stablehlo()] * 2


@full
def test_two_threads_train_at_once(clicks):
    with ThreadPoolExecutor(2) as pool:
        assert_close([result.losses for result in pool.map(train, [clicks] * 2)], [LOSSES] * 2)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


# No thread is switched by force, so the signal is only sent once the extension module has released the GIL.
CTRL_C = """
import itertools, os, signal, sys, threading
import shardwright as sw

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setswitchinterval(3600)
compiled = sw.compile("model.json", "cpu:1")
original, entered, finished = sw._core.{function}, threading.Event(), []

def spy(*arguments):
    entered.set()
    finished.extend(itertools.starmap(original, [arguments]))  # A result is kept before Python looks for signals.

sw._core.{function} = spy
threading.Thread(target=lambda: entered.wait() and os.kill(os.getpid(), signal.SIGINT), daemon=True).start()
try:
    {call}
except KeyboardInterrupt:
    sw._core.{function} = original
    print(finished, sw.compile("model.json", "cpu:2").report["fits"])
"""
LONG_CALLS = {
    "compile_file": f"sw.compile({str(EXAMPLES / 'nvidia_colossal.json')!r}, 'v5p:8x16x16')",
    "stats": "sw.stats('model.json', ['data.safetensors'] * 500, output='out.json')",
    "predict": "sw.predict(compiled, 'data.safetensors', 'out.safetensors', init='weights.safetensors')",
}


@pytest.mark.parametrize("function", [pytest.param("compile_file", marks=full), "stats", "predict"])
def test_a_long_call_releases_the_gil_and_ends_on_ctrl_c(function):
    write_json("model.json", CLICKS)
    write_arrays("data.safetensors", click_data(200_000))
    write_arrays("weights.safetensors", click_weights())
    before = set(snapshot("."))
    assert python(CTRL_C.format(function=function, call=LONG_CALLS[function])) == "[] True\n"
    assert set(snapshot(".")) == before


# The signal comes while the library runs, or in a callback, where the interpreter itself raises it.
CTRL_C_IN_TRAINING = """
import os, signal, threading, time
from pathlib import Path
import shardwright as sw

def after_a_step():
    while not Path("metrics.jsonl").exists() or "loss" not in Path("metrics.jsonl").read_text():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

def once(step, *_, pending=[signal.SIGINT]):
    if step == 2 and pending:
        signal.raise_signal(pending.pop())
    return 0.5

signal.signal(signal.SIGINT, signal.default_int_handler)
options = dict(init="weights.safetensors", steps=10**6, save="run", metrics="metrics.jsonl")
{change}
try:
    sw.train(sw.compile("model.json", "cpu:1"), "data.safetensors", **options)
except KeyboardInterrupt:
    print("interrupted")
"""
IN_JAX = """
import warnings
warnings.filterwarnings("ignore", "TPU_LIBRARY_PATH")
from shardwright.jax.runtime import JaxRuntime
execute, steps = JaxRuntime.execute, iter(range(1, 10**6))
JaxRuntime.execute = lambda *arguments: (execute(*arguments), once(next(steps)))[0]
options.update(backend="jax")
"""


@pytest.mark.parametrize(
    ("model", "change"),
    [
        pytest.param(CLICKS, "threading.Thread(target=after_a_step, daemon=True).start()", id="between_steps"),
        pytest.param(CLICKS, "options.update(on_step=once)", id="on_step"),
        pytest.param(AT_RUN_TIME, "options.update(rates={'all': once})", id="rate", marks=full),
        pytest.param(CLICKS, IN_JAX, id="jax", marks=full),
        pytest.param(
            CLICKS,
            "options.update(eval='data.safetensors', eval_every=1, on_eval=once)",
            id="on_eval",
            marks=full,
        ),
    ],
)
def test_train_saves_on_ctrl_c(clicks, model, change):
    write_json("model.json", model)
    assert python(CTRL_C_IN_TRAINING.format(change=change)) == "interrupted\n"
    steps = Path("metrics.jsonl").read_text().count('"loss"')
    assert checkpoints_in("run") == [f"run-1-step-{steps:08}"] and steps < 10**6
    if steps < 10:  # Rounding adds up in a longer run.
        assert_all_close(read_checkpoint("run"), click_training(click_weights(), click_data(), steps)[1])


def test_a_second_ctrl_c_ends_a_callback_that_is_stuck(clicks, ctrl_c):
    sent = []

    def stuck(*_):
        for number in range(3):
            sent.append(number)
            ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        train(clicks, on_step=stuck)
    assert sent == [0, 1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_importing_the_package_leaves_openssl_working_and_loads_no_jax():
    code = """
import shardwright, hashlib, ssl, sys
ssl.create_default_context()
print(hashlib.sha256(b"abc").hexdigest()[:8], "jax" in sys.modules)
"""
    assert python(code) == "ba7816bf False\n"


@full
def test_a_notebook_shows_the_charts_of_fit_and_of_runs(browser):
    write_json("model.json", SHOP)
    sizing = sw.fit(SHOP, "v5e", slices=2)
    succeed("fit model.json --chip v5e --slices 2 -o fit.html")
    assert sizing.page().html == Path("fit.html").read_text()
    sw.train(sw.compile(CLICKS, "cpu:1"), steps=3, metrics="run.jsonl")
    succeed("view run.jsonl -o run.html")
    assert sw.runs_page("run.jsonl").html == sw.runs_page([Path("run.jsonl")]).html == Path("run.html").read_text()
    with pytest.raises(sw.BadInputError, match="no run"):
        sw.runs_page([])

    tab = Tab(browser.new_page())
    tab.page.set_content(sizing.page()._repr_html_() + sw.runs_page("run.jsonl")._repr_html_())
    for number, (button, title) in enumerate([("For each chip", "for each chip"), ("Time", "against seconds")]):
        frame = tab.page.frame_locator("iframe").nth(number)
        frame.get_by_role("button", name=button).click()
        assert title in frame.get_by_role("slider").first.get_attribute("aria-label")
    assert (tab.complaints, tab.requests) == ([], [])


@full
def test_a_notebook_shows_the_viewer_in_its_sandbox(browser, shop):
    other = sw.compile(SHOP | {"name": '"&amp;</iframe><script>alert(1)</script>'}, "cpu:4", strategy="data_parallel")
    tab = Tab(browser.new_page())
    tab.page.set_content(shop._repr_html_() + shop.page(other)._repr_html_())
    one, both = (tab.page.frame_locator("iframe").nth(number) for number in range(2))
    tables = one.get_by_role("table", name="Tables", exact=True).locator("tbody button")
    tables.first.wait_for()
    assert sorted(tables.all_text_contents()) == sorted(SHOP["tables"])
    tables.first.click()
    for frame in (one, both):
        for button in frame.locator("nav a, nav button").all():
            button.click()
        assert frame.get_by_role("alert").all_text_contents() == []
    assert "</iframe>" in both.locator("body").inner_text()
    assert (tab.complaints, tab.requests, len(tab.page.frames)) == ([], [], 3)
