"""The tutorial, and the other pages that show what a command prints, are followed as a reader would follow them.

A block of JSON that comes after "`NAME`:" is saved under that name. In a `console` block, each line that starts with
"$ " is run, and must print the lines below it. A line of "..." stands for lines that the page leaves out.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from command import PROGRAM, TIMEOUT_SECONDS, WITHHELD
from files import ROOT

READERS_CHECKOUT = "/home/you/shardwright"
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n```json|^```console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
PROGRESS = re.compile(r"^ *\d+%  step .*\n", re.MULTILINE)
MEASURED_TIME = re.compile(r"[\d.]+ [mu]?s(?= \(the median, measured\))")
# Losses, metrics and scores depend on the order of float32 sums. A plan's figures have fewer decimals, and are exact.
COMPUTED = re.compile(r"(\d\.\d{4,})")


def printed_by(command):
    """What the reader sees, without the progress of `train`, which a terminal draws as a bar."""
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}", "TPU_LIBRARY_PATH": WITHHELD}
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
    )
    assert (done.returncode != 0) == done.stdout.startswith("error:"), f"$ {command}\n{done.stdout}"
    return PROGRESS.sub("", done.stdout)


def pattern_of(line):
    return r"(?:.*\n)+" if line == "...\n" else COMPUTED.pattern.join(map(re.escape, COMPUTED.split(line)[::2]))


def assert_shown(command, printed, shown):
    expected = MEASURED_TIME.sub("", shown)
    match = re.fullmatch("".join(map(pattern_of, expected.splitlines(keepends=True))), MEASURED_TIME.sub("", printed))
    message = f"$ {command}\n{printed}\nThe page shows:\n{shown}"
    assert match, message
    numbers = [float(number) for number in COMPUTED.findall(expected)]
    assert [float(number) for number in match.groups()] == pytest.approx(numbers, abs=2e-4), message


@pytest.mark.parametrize(
    ("page", "folder"),
    [
        ("docs/tutorial.md", "build/tutorial"),
        *((page, ".") for page in ["README.md", "docs/planning.md", "docs/large-tables.md"]),
        pytest.param("docs/retrieval.md", ".", marks=pytest.mark.full),
    ],
)
def test_the_commands_print_what_the_page_shows(page, folder, monkeypatch):
    checkout = Path.cwd()
    for name in ["configs", "examples"]:
        Path(name).symlink_to(ROOT / name)
    Path(folder).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)

    blocks = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    assert any(not name for name, _ in blocks), "the page has no commands"
    for name, text in blocks:
        if name:
            Path(name).write_text(text, encoding="utf-8")
            continue
        assert text.startswith("$ "), text
        for command, shown in COMMAND.findall(text):
            assert_shown(command, printed_by(command).replace(str(checkout), READERS_CHECKOUT), shown)
