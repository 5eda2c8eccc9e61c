"""The tutorial, and the other pages that show what a command prints, are followed as a reader would follow them.

A block of JSON that comes after "`NAME`:" is saved under that name. In a `console` block, each line that starts with
"$ " is run, and must print the lines below it. A line of "..." stands for lines that the page leaves out. A
command that ends in "&" runs until "kill %1", on a free port in the place of 8000.
"""

import os
import re
import socket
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


class Shell:
    def __init__(self):
        self.environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}", "TPU_LIBRARY_PATH": WITHHELD}
        self.job = None
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = str(unused.getsockname()[1])

    def start(self, command):
        words = ["bash", "-o", "pipefail", "-c", re.sub(r"(?<=[ :])8000\b", self.port, command)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(words, env=self.environment, encoding="utf-8", **streams)

    def printed_by(self, command, lines):
        """What the reader sees, without the progress of `train`, which a terminal draws as a bar."""
        if command.endswith("&"):
            self.job = self.start(f"exec {command[:-1]}")
            return "".join(self.job.stdout.readline() for _ in range(lines)).replace(f":{self.port}", ":8000")
        if command == "kill %1":
            self.job.terminate()
        process = self.job if command == "kill %1" else self.start(command)
        printed, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        assert (process.returncode != 0) == printed.startswith("error:"), f"$ {command}\n{printed}"
        return PROGRESS.sub("", printed)


@pytest.fixture
def shell():
    own = Shell()
    yield own
    if own.job:
        own.job.kill()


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
def test_the_commands_print_what_the_page_shows(page, folder, monkeypatch, shell):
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
            printed = shell.printed_by(command, shown.count("\n"))
            assert_shown(command, printed.replace(str(checkout), READERS_CHECKOUT), shown)
