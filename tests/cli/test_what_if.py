"""`view --serve` plans again as `compile` would, and answers only its own page. Each server here is the test's own."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from browser import TIMEOUT_SECONDS, assert_shows, compile_into, launch, visits
from command import PROGRAM, fail
from files import ROOT, write_json
from models import SHOP
from plans import parts, placements, step_seconds

chromium = pytest.fixture(launch, scope="module", name="chromium")
visit = pytest.fixture(visits, name="visit")

JSON = {"Content-Type": "application/json"}
BY_COLUMN = {"tables": {"item": "column"}}


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}/"

    def request(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response, response.read().decode()

    def plan(self, **changes):
        response, text = self.request("POST", "/plan", json.dumps(changes), JSON)
        assert response.status == 200, text
        return json.loads(text)


@contextmanager
def serving(*arguments):
    words = [PROGRAM, "view", *arguments, "--serve", "--no-open", "--json"]
    environment = os.environ | {"TPU_LIBRARY_PATH": "libtpu-is-withheld"}
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            announced = re.search(r"http://127\.0\.0\.1:(\d+)/", line)
            assert announced, line
            yield Server(process, int(announced[1]))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Of SHOP on cpu:4."""
    model = tmp_path_factory.mktemp("served") / "model.json"
    write_json(model, SHOP)
    with serving(model, "--cluster", "cpu:4") as started:
        yield started


def wait_for(tab, words):
    tab.page.get_by_role("status").filter(has_text=words).wait_for()


def plan_again(tab, fields, words="Planned again"):
    for label, value in fields.items():
        tab.page.locator("#what-if").get_by_label(label).fill(value)
    tab.button("Plan again").click()
    wait_for(tab, words)


def assert_compares(tab, before, after):
    first, second, _ = tab.named_rows("Totals")["Step"]
    assert_shows(first, step_seconds(before))
    assert_shows(second, step_seconds(after))
    assert_shows(tab.figure("step"), step_seconds(after))
    assert_shows(tab.figure("memory"), after["report"]["predicted"]["memory_bytes"])


@pytest.mark.parametrize(
    ("changes", "flags", "hints"),
    [
        ({}, "--cluster cpu:4", None),
        ({"batch": "256"}, "--cluster cpu:4 --batch 256", None),
        ({"cluster": "v5e:2x4", "memory": "1GiB"}, "--cluster v5e:2x4 --memory 1GiB", None),
        ({"hints": json.dumps({"format": 1} | BY_COLUMN)}, "--cluster cpu:4", BY_COLUMN),
    ],
    ids=["nothing", "batch", "cluster and memory", "pin"],
)
def test_the_answer_is_the_plan_that_compile_makes(server, changes, flags, hints):
    assert server.plan(**changes) == compile_into("out", SHOP, flags, hints)


def test_the_form_plans_again_and_the_address_keeps_the_edits(visit, server):
    before = compile_into("before", SHOP, "--cluster cpu:4")
    after = compile_into("after", SHOP, "--cluster v5e:2x4 --batch 256")
    tab = visit(server.address)
    plan_again(tab, {"Cluster": "v5e:2x4", "Global batch": "256"})
    assert_compares(tab, before, after)
    tab.page.reload()
    wait_for(tab, "Planned again")
    assert_compares(tab, before, after)
    tab.button("Start over").click()
    assert_shows(tab.figure("step"), step_seconds(before))
    assert tab.table("Totals").count() == 0
    assert tab.page.locator("#what-if").get_by_label("Cluster").input_value() == "cpu:4"


def test_a_pin_plans_again_and_its_hints_are_saved(visit, server):
    tab = visit(server.address, "table=item")
    tab.button("By column").click()
    wait_for(tab, "Planned again")
    assert tab.download("Save hints", "saved.json") == {"format": 1} | BY_COLUMN
    before = compile_into("before", SHOP, "--cluster cpu:4")
    after = compile_into("after", SHOP, "--cluster cpu:4 --hints saved.json")
    assert parts(after)["item"] != parts(before)["item"]
    assert_compares(tab, before, after)
    moved = {name for name, placement in placements(after).items() if placement != placements(before)[name]}
    assert set(tab.named_rows("Moved tables")) == moved


def test_an_error_is_shown_and_the_last_plan_stays(visit, server):
    tab = visit(server.address)
    step = tab.figure("step")
    plan_again(tab, {"Hints": '{"format": 1, "tables": {"<img src=x>": "row"}}'}, "<img src=x>")
    assert tab.figure("step") == step
    assert tab.page.locator("img").count() == 0
    plan_again(tab, {"Hints": "", "Global batch": "4096"})
    assert tab.figure("step") != step


@pytest.mark.parametrize(
    ("changes", "kind", "named"),
    [
        ({"batch": "many"}, "bad_input", "batch"),
        ({"batch": "0"}, "bad_input", "batch"),
        ({"cluster": "v5e"}, "bad_input", "cluster"),
        ({"memory": "much"}, "bad_input", "memory"),
        ({"memory": "40KiB"}, "no_fit", "fit"),
        ({"hints": "{"}, "bad_input", "hints"),
        ({"output": "out"}, "bad_input", "output"),
    ],
)
def test_a_bad_change_is_answered_with_its_error(server, changes, kind, named):
    error = server.plan(**changes)["error"]
    assert error["kind"] == kind
    assert named in error["place"] + error["message"]


def test_a_cluster_cannot_name_a_file(server):
    chip = shutil.copy(ROOT / "configs/chips/v5e.json", Path("chip.json").resolve())
    assert compile_into("out", SHOP, f"--cluster {chip}:2x2")["report"]["fits"]
    for cluster in [f"{chip}:2x2", str(chip)]:
        assert server.plan(cluster=cluster)["error"]["place"] == "cluster"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.invalid"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Host": "other.invalid:PORT"},
        {"Host": "other.invalid:PORT", "Origin": "http://other.invalid:PORT"},
        {"Host": "localhost.other.invalid:PORT"},
    ],
    ids=str,
)
def test_other_origins_and_hosts_are_refused(server, headers):
    headers = {name: value.replace("PORT", str(server.port)) for name, value in headers.items()}
    for response, text in [
        server.request("GET", "/", None, headers),
        server.request("POST", "/plan", "{}", JSON | headers),
    ]:
        assert response.status == 403
        assert "shop" not in text


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded"])
def test_what_a_form_can_send_is_refused(server, content_type):
    assert server.request("POST", "/plan", "{}", {"Content-Type": content_type})[0].status == 403


def test_it_serves_its_page_under_both_names_and_no_file(server):
    for host in [f"127.0.0.1:{server.port}", f"localhost:{server.port}"]:
        response, text = server.request("GET", "/", None, {"Host": host, "Origin": f"http://{host}"})
        assert (response.status, response.getheader("X-Frame-Options")) == (200, "DENY")
        assert "shop" in text
    assert server.request("GET", "/model.json")[0].status == 404


def test_it_listens_on_loopback_only(server):
    listening, loopback = "0A", "0100007F"
    tables = [path for path in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if path.exists()]
    sockets = [line.split() for path in tables for line in path.read_text().splitlines()[1:]]
    own = [fields[1] for fields in sockets if fields[3] == listening and fields[1].endswith(f":{server.port:04X}")]
    assert own == [f"{loopback}:{server.port:04X}"]


def test_a_second_server_cannot_share_the_port(server):
    write_json("model.json", SHOP)
    fail(f"view model.json --cluster cpu:4 --serve --no-open --port {server.port}", "cannot listen", place="--port")


def test_a_folder_is_served_until_ctrl_c():
    plan = compile_into("out", SHOP, "--cluster cpu:2")
    Path("out.json").unlink()
    with serving("out") as server:
        assert server.plan() == plan
        server.process.send_signal(signal.SIGINT)
        printed, _ = server.process.communicate(timeout=TIMEOUT_SECONDS)
    assert server.process.returncode == 128 + signal.SIGINT
    assert json.loads(printed) == {"ok": True, "address": server.address}
