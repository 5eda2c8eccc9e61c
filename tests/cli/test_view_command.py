"""`view` writes the page of a folder, a plan or a model, and opens it."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from command import fail, run, succeed
from files import read_json, snapshot, write_json
from models import REMOVE, edited
from plans import compile_with, placements, step_seconds

pytestmark = pytest.mark.usefixtures("shop")


@pytest.fixture(autouse=True)
def without_a_desktop(tmp_path, monkeypatch):
    """No browser of the user's is opened, and temporary pages stay in the test's folder."""
    for name in ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"]:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))


def plans_in(page):
    data = re.search(r'<script type="application/json" id="data">(.*?)</script>', Path(page).read_text(), re.DOTALL)
    return json.loads(data[1])["plans"]


def write_browser(name):
    """A program that writes its arguments to the pipe `opened`."""
    os.mkfifo("opened")
    program = Path(name).resolve()
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > opened\n')
    program.chmod(0o755)
    return program


def test_every_compilation_has_the_same_page_of_its_plan():
    assert plans_in("out/plan.html") == [read_json("out/plan.json")]
    for threads in [1, 4]:
        compile_with(f"--cluster cpu:4 --threads {threads}", f"again{threads}")
        assert Path(f"again{threads}/plan.html").read_bytes() == Path("out/plan.html").read_bytes()


def test_a_folder_is_shown_by_its_own_page():
    before, page = snapshot("."), str(Path("out/plan.html").resolve())
    assert succeed("view out") == {"ok": True, "page": page, "opened": False}
    assert run("view out").stdout == f"The page is at {page}\n"
    assert snapshot(".") == before


@pytest.mark.parametrize("source", ["out", "lone.json", "model.json --cluster cpu:4"])
def test_each_source_gives_the_same_page(source):
    shutil.copy("out/plan.json", "lone.json")
    assert succeed(f"view {source} -o page.html")["page"] == str(Path("page.html").resolve())
    assert Path("page.html").read_bytes() == Path("out/plan.html").read_bytes()


def test_a_folder_that_lost_its_page_is_left_as_it_is():
    page = Path("out/plan.html").read_bytes()
    Path("out/plan.html").unlink()
    before = snapshot("out")
    assert Path(succeed("view out")["page"]).read_bytes() == page
    assert snapshot("out") == before


def test_an_edited_plan_is_priced_again():
    write_json("out/plan.json", edited(read_json("out/plan.json"), {"tables.item.sharding": "replicated"}))
    expected = compile_with("--plan out/plan.json", "given")
    (shown,) = plans_in(succeed("view out")["page"])
    assert placements(shown) == placements(expected)
    assert step_seconds(shown) == step_seconds(expected) != step_seconds(read_json("out/plan.json"))


def test_two_plans_are_in_order_and_flags_apply_to_the_model():
    other = compile_with("--cluster cpu:2 --batch 32", "other")
    page = succeed("view out model.json --cluster cpu:2 --batch 32")["page"]
    assert plans_in(page) == [read_json("out/plan.json"), other]


def test_the_browser_is_started_with_the_page():
    Path("out").rename("a b; c")
    report = succeed("view 'a b; c'", env={"BROWSER": str(write_browser("browser"))})
    assert report["opened"] is True
    assert Path("opened").read_text().splitlines() == [str(Path("a b; c/plan.html").resolve())]


def test_a_desktop_opens_the_page_with_xdg_open():
    report = succeed("view out", env={"DISPLAY": "none", "PATH": str(write_browser("xdg-open").parent)})
    assert report["opened"] is True
    assert Path("opened").read_text().splitlines() == [report["page"]]


@pytest.mark.parametrize(("flags", "browser"), [("--no-open", "true"), ("-o page.html", "true"), ("", "./absent")])
def test_the_page_is_not_opened(flags, browser):
    report = succeed(f"view out {flags}", env={"BROWSER": browser})
    assert report["opened"] is False
    assert Path(report["page"]).is_file()


def test_wrong_usage():
    fail("view", "required")
    fail("view out --cluster cpu:2", "already compiled", place="--cluster")
    fail("view out out --serve", "--serve")
    fail("view out --serve -o page.html", "--serve")
    fail("view out --port 0", "--serve")
    fail("view out --serve --port 65536", "65535", place="--port")
    fail("view out/plan.json --serve", "needs the model", place="plan.json")


def test_sources_that_cannot_be_shown():
    plan = read_json("out/plan.json")
    Path("cut.json").write_text(Path("out/plan.json").read_text()[:500])
    write_json("bare.json", edited(plan, {"report": REMOVE}))
    write_json("older.json", edited(plan, {"report.graph": REMOVE}))
    Path("empty").mkdir()
    for source in ["absent", "empty", "cut.json", "bare.json", "older.json"]:
        fail(f"view {source} -o page.html", place=source)
    fail("view out absent", "cannot read", place="absent")


def test_a_page_that_cannot_be_written():
    fail("view out -o model.json/page.html", kind="write_failed", place="model.json")
