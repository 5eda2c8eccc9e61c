"""Starts `view --serve`, and drives its form. Each server here is the test's own."""

import http.client
import json
import os
import re
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass

from browser import TIMEOUT_SECONDS, assert_shows
from command import PROGRAM
from plans import step_seconds

JSON = {"Content-Type": "application/json"}


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    token: str

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    def request(self, method, path, body=None, headers=None, token=None):
        path += f"?token={self.token if token is None else token}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response, response.read().decode()

    def plan(self, **changes):
        response, text = self.request("POST", "/plan", json.dumps(changes), JSON)
        assert response.status == 200, text
        return json.loads(text)


@contextmanager
def serving(*arguments, flags=("--serve", "--no-open"), env=None):
    words = [PROGRAM, "view", *arguments, *flags, "--json"]
    environment = os.environ | {"TPU_LIBRARY_PATH": "libtpu-is-withheld"} | (env or {})
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            announced = re.search(r"http://127\.0\.0\.1:(\d+)/\?token=(\w{48}) ", line)
            assert announced, line
            yield Server(process, int(announced[1]), announced[2])
        finally:
            process.kill()


def wait_for(tab, words):
    tab.page.get_by_role("status").filter(has_text=words).wait_for()
    # So that no request is on its way when the server stops.
    tab.page.get_by_text("Planning the changes that might help").wait_for(state="detached")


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
