"""examples/make_sequences.py, and the models that read what it writes."""

import subprocess
import sys
from pathlib import Path

import pytest
from command import succeed
from echo import write_text
from files import EXAMPLES, ROOT, snapshot

LOG = "user,item,time\nann,c,1709251200\nann,a,1704067200\nbob,a,5\nann,b,1706745600\nann,d,1711929600\nbob,c,6\n"


def make(log, folder="out"):
    write_text("log.csv", log)
    line = [sys.executable, ROOT / "examples/make_sequences.py", "log.csv", folder]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("rows", "cause"), [("ann,a,45292\nann,b,45323.5\n", "spreadsheet's day numbers"), ("", "no events")]
)
def test_a_log_without_usable_times_is_refused(rows, cause):
    result = make("user,item,time\n" + rows)
    assert result.returncode == 1
    assert cause in result.stderr
    assert not Path("out").exists()


def test_the_last_two_items_are_held_back():
    make(LOG)
    rows = {
        name: [line.rsplit(",", 1)[0] for line in Path(f"out/{name}.csv").read_text().splitlines()[1:]]
        for name in ("train", "valid", "test", "users")
    }
    assert rows == {
        "train": ["ann,a,b"],
        "valid": ["ann,a|b,b|c"],
        "test": ["ann,a|b|c,b|c|d", "bob,a,c"],
        "users": ["ann,a|b|c|d", "bob,a|c"],
    }


def test_a_log_as_people_save_it_gives_the_same_files():
    make(LOG)
    dates = "\ufeffUser;Item;Time\r\nann;c;20240301\r\n\r\nann; a;2024-01-01\r\nbob;a;5\r\n;;\r\n"
    make(dates + "ann;b;2024-02-01T01:00+01:00\r\nann;d;2024-04-01 00:00:00\r\nbob;c;6\r\n", "other")
    assert snapshot("other") == snapshot("out")
    assert "line 8" in make(LOG + "bob,a|b,7\n").stderr
    assert "must name user, item and time" in make("who,item,time\n").stderr


@pytest.mark.full
@pytest.mark.parametrize("name", ["sasrec", "gru4rec", "hstu", "dien"])
def test_each_model_learns_from_them(name):
    events = (f"u{user},i{(user + n) % 20},{86400 * n}\n" for user in range(200) for n in range(5 + user % 4))
    make("user,item,time\n" + "".join(events))
    files, metric = ("out/clicks_", "auc") if name == "dien" else ("out/", "recall@1")
    line = f"train '{EXAMPLES / name}.json' --cluster cpu:2 --batch 32 --shuffle --epochs 12"
    assert succeed(f"{line} --data {files}train.csv --eval {files}test.csv")["metrics"][metric] > 0.8
