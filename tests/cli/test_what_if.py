"""`view --serve` plans again as `compile` would, and answers only its own page."""

import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from browser import ENGINE, TIMEOUT_SECONDS, assert_shows, compile_into, launch, visits
from command import fail, succeed
from files import ROOT, read_json, write_json
from models import SHOP
from plans import parts, placements, step_seconds
from playwright.sync_api import expect
from what_if import JSON, assert_compares, plan_again, serving, wait_for

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

BY_COLUMN = {"tables": {"item": "column"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Of SHOP on cpu:4."""
    model = tmp_path_factory.mktemp("served") / "model.json"
    write_json(model, SHOP)
    with serving(model, "--cluster", "cpu:4") as started:
        yield started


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


def field(tab, label):
    return tab.page.locator("#what-if").get_by_label(label).input_value()


def compile_as_offered(tab):
    """Saves the files that the page offers, and runs its command."""
    for label in tab.page.locator("#keep").get_by_role("button", name="Save").all_text_contents():
        tab.download(label)
    succeed(tab.figure("command").removeprefix("shardwright "))
    plan = read_json("what-if/plan.json")
    assert_shows(tab.figure("step"), step_seconds(plan))
    assert_shows(tab.figure("memory"), plan["report"]["predicted"]["memory_bytes"])
    return plan


def test_a_refused_edit_changes_neither_the_plan_nor_what_is_saved_even_after_a_reload(visit, server):
    tab = visit(server.address, width=390)
    hints = json.dumps({"format": 1} | BY_COLUMN)
    plan_again(tab, {"Cluster": "v5e:2x2", "Global batch": "4096", "Memory": "1GiB", "Hints": hints})
    plan_again(tab, {"Global batch": "8", "Hints": '{"format": 1, "tables": {"iten": "row"}}'}, "iten")
    tab.page.reload()
    wait_for(tab, "iten")
    assert (field(tab, "Global batch"), "iten" in field(tab, "Hints")) == ("8", True)
    for section in ["summary", "changes"]:
        tab.page.locator(f"#{section}").scroll_into_view_if_needed()
        expect(tab.page.locator("#what-if").get_by_role("status")).to_be_in_viewport(ratio=1)
    assert compile_as_offered(tab) == server.plan(cluster="v5e:2x2", batch="4096", memory="1GiB", hints=hints)
    tab.button("Drop the edit").click()
    assert (field(tab, "Global batch"), field(tab, "Hints")) == ("4096", hints)
    tab.button("Before").click()
    assert placements(compile_as_offered(tab)) == placements(server.plan())


def test_a_changed_model_is_planned_and_saved(visit, server):
    tab = visit(server.address)
    plan_again(tab, {"Keys of the model": '{"tables": {"item": {"dim": 32}}}'})
    plan = compile_as_offered(tab)
    assert {table["name"]: table["dim"] for table in plan["report"]["tables"]}["item"] == 32


@pytest.mark.full
@pytest.mark.parametrize(
    "flags",
    [
        "--cluster cpu:4 --strategy row_wise --mode predict --host-memory 0",
        "--plan given/plan.json --batch 128",
        "--cluster 'my chip.json:2x2' --memory 123456789 --trust-estimate",
    ],
)
def test_the_command_has_all_that_the_first_plan_was_made_with(visit, flags):
    compile_into("given", SHOP, "--cluster cpu:2", BY_COLUMN)
    write_json("my chip.json", read_json(ROOT / "configs/chips/v5e.json") | {"name": "mine"})
    with serving("given.json", *shlex.split(flags)) as server:
        succeed(f"compile given.json {flags} -o first")
        first, offered = read_json("first/plan.json"), compile_as_offered(visit(server.address))
    assert offered | {"report": offered["report"]["predicted"]} == first | {"report": first["report"]["predicted"]}


def test_back_undoes_a_choice_and_an_edit(visit, server):
    tab = visit(server.address)
    step = tab.figure("step")
    tab.device(1).click()
    plan_again(tab, {"Global batch": "4096"})
    tab.page.go_back()
    expect(tab.page.locator('[data-figure="step"]')).to_have_text(step)
    assert field(tab, "Global batch") == str(SHOP["batch"])
    assert tab.page.get_by_title("Clear the chosen device").count() == 1
    tab.page.go_back()
    expect(tab.page.get_by_title("Clear the chosen device")).to_have_count(0)
    tab.page.go_forward()
    tab.page.go_forward()
    wait_for(tab, "Planned again")
    assert field(tab, "Global batch") == "4096"


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("subject", "pin", "typed"),
    [
        ("table=item", "By row", '{\n  "format": 1\n}'),
        ("table=item", "By row", '{"tables":{ "user_id" :{"row_parts":2 },\n\t"user_age":"replicated"} ,"format":1}'),
        ("tensor=top.0.weight", "Try it", '{\n  "format": 1\n}'),
        ("tensor=top.0.weight", "Try it", '{"format": 1, "mesh": MESH}'),
    ],
)
def test_a_pin_that_is_taken_back_leaves_the_hints_as_they_were_typed(visit, server, subject, pin, typed):
    typed = typed.replace("MESH", json.dumps(server.plan()["mesh"]))
    tab = visit(server.address, subject)
    tab.page.get_by_label("Hints").fill(typed)
    tab.button(pin, "why").click()
    wait_for(tab, "Planned again")
    assert f'"{subject.partition("=")[2]}": ' in field(tab, "Hints")
    tab.button("Left to the search").click()
    assert field(tab, "Hints") == typed


def test_a_pin_of_a_pattern_or_of_the_model_is_lifted_with_auto(visit):
    write_json("model.json", SHOP | {"tables": SHOP["tables"] | {"item": SHOP["tables"]["item"] | {"sharding": "row"}}})
    write_json("hints.json", {"format": 1, "tables": {"user_*": "table"}})
    with serving("model.json", "--cluster", "cpu:4", "--hints", "hints.json") as server:
        for table in ["item", "user_id"]:
            tab = visit(server.address, f"table={table}")
            tab.button("Left to the search").click()
            wait_for(tab, "Planned again")
            assert json.loads(field(tab, "Hints"))["tables"] == {"user_*": "table", table: "auto"}


@pytest.mark.full
def test_a_pin_among_the_models_keys_is_lifted_too(visit, server):
    tab = visit(server.address, "table=item")
    example = tab.page.get_by_label("Keys of the model").get_attribute("placeholder").removeprefix("such as ")
    plan_again(tab, {"Keys of the model": example.replace('"precision"', '"sharding": "column", "precision"')})
    tab.button("Left to the search").click()
    wait_for(tab, "Planned again")
    assert json.loads(field(tab, "Hints"))["tables"] == {"item": "auto"}


@pytest.mark.full
def test_the_mesh_that_a_pin_brought_does_not_hold_the_cluster(visit, server):
    tab = visit(server.address, "tensor=top.0.weight")
    tab.button("Try it", "why").click()
    wait_for(tab, "Planned again")
    plan_again(tab, {"Cluster": "cpu:2"})
    assert json.loads(field(tab, "Hints")).keys() == {"format", "tensors"}


def test_a_pin_leaves_text_alone_that_is_no_hints(visit, server):
    tab = visit(server.address, "table=item")
    for typed in ['{"format": 1, "tables": ["item"]}', '{"format": 1,']:
        tab.page.get_by_label("Hints").fill(typed)
        tab.button("By row").click()
        wait_for(tab, "last plan that worked")
        assert field(tab, "Hints") == typed


def test_a_stopped_server_is_started_again_as_the_page_says(visit):
    write_json("it's a model.json", SHOP)
    with serving("it's a model.json", "--cluster", "cpu:4", "--batch", "128") as server:
        tab = visit(server.address)
    plan_again(tab, {"Global batch": "4096"}, "did not answer")
    tab.complaints.clear()
    words = shlex.split(tab.page.locator("#what-if").get_by_role("status").text_content().splitlines()[1])
    with serving(*words[2:], flags=()) as again:
        assert (again.port, again.token != server.token) == (server.port, True)
        assert visit(again.address).figure("step") == tab.figure("step")
        tab.page.wait_for_url(re.compile(again.token))
        plan_again(tab, {})


def test_a_request_without_the_token_is_refused(server):
    for token in ["", server.token[:-1], server.token[:-1] + "g", server.token + "0"]:
        for method, path in [("GET", "/"), ("POST", "/plan"), ("POST", "/model")]:
            response, text = server.request(method, path, "{}" if method == "POST" else None, JSON, token)
            assert response.status == 403
            assert "shop" not in text
            assert server.token not in text


def test_the_browser_is_not_given_the_token_as_an_argument():
    write_json("model.json", SHOP)
    os.mkfifo("opened")
    Path("browser").write_text('#!/bin/sh\necho "$@" > opened\n')
    Path("browser").chmod(0o700)
    with serving("model.json", "--cluster", "cpu:2", flags=["--serve"], env={"BROWSER": "./browser"}) as server:
        way = Path(Path("opened").read_text().strip())
        assert server.token not in str(way)
        assert way.parent.stat().st_mode & 0o077 == 0
        assert f'"0;url={server.address}"' in way.read_text()
        server.process.send_signal(signal.SIGINT)
        server.process.wait(TIMEOUT_SECONDS)
    assert not way.parent.exists()


@pytest.mark.parametrize(
    ("changes", "kind", "named"),
    [
        ({"batch": "many"}, "bad_input", "batch"),
        ({"batch": "0"}, "bad_input", "batch"),
        ({"cluster": "v5e"}, "bad_input", "cluster"),
        ({"memory": "much"}, "bad_input", "memory"),
        ({"cluster": "v5e:1x1", "memory": "1KiB"}, "no_fit", "fit"),
        ({"hints": "{"}, "bad_input", "hints"),
        ({"model": '{"batch": 4096}'}, "bad_input", "own field"),
        ({"model": "[]"}, "bad_input", "keys"),
        ({"model": '{"tables": {"item": {"dim": 0}}}'}, "bad_input", "dim"),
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
