"""Starts `serve` on a free port of the loopback, and talks to it."""

import http.client
import json
import os
import re
import shlex
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import tritonclient.http as triton
from command import PROGRAM, WITHHELD
from tritonclient.utils import np_to_triton_dtype

PATIENCE_SECONDS = 300


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)


def tensor_of(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(data) if shape is None else shape), "data": data}


class Served:
    def __init__(self, process):
        self.process = process
        self.messages = []
        self.refused = 0
        for line in process.stderr:
            self.messages.append(line)
            if found := re.match(r'Serving "(.*)" at http://127.0.0.1:(\d+) ', line, re.DOTALL):
                self.name, self.port = found[1], int(found[2])
                break
        else:
            raise AssertionError("".join(self.messages))
        self.listening = threading.Thread(target=lambda: [self.messages.append(line) for line in process.stderr])
        self.listening.start()

    def client(self):
        """Triton's own."""
        address = f"127.0.0.1:{self.port}"
        return triton.InferenceServerClient(
            address, connection_timeout=PATIENCE_SECONDS, network_timeout=PATIENCE_SECONDS
        )

    def infer(self, columns, binary=True, outputs=None):
        """The outputs for these arrays, by way of Triton's client."""
        inputs = []
        for name, values in columns.items():
            array = np.asarray(values)
            array = array.astype(object) if array.dtype.kind == "U" else array
            inputs.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array, binary_data=binary)
        wanted = outputs and [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs]
        with self.client() as client:
            result = client.infer(self.name, inputs, outputs=wanted)
        return {each["name"]: result.as_numpy(each["name"]) for each in result.get_response()["outputs"]}

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS))

    def call(self, path, body=None, headers=None):
        """The response, and its body. With a body it is a POST."""
        with self.connect() as connection:
            text = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, text, headers or {})
            response = connection.getresponse()
            return response, response.read()

    def post(self, body, headers=None):
        """The status and the JSON for an inference request, or for a list of its inputs."""
        body = {"inputs": body} if isinstance(body, list) else body
        response, text = self.call(f"/v2/models/{self.name}/infer", body, headers)
        return response.status, json.loads(text)

    def refuses(self, body, status, *parts, headers=None):
        actual, answer = self.post(body, headers)
        assert actual == status, answer
        assert list(answer) == ["error"]
        for part in parts:
            assert part in answer["error"], answer

    def metric(self, name, **labels):
        pattern = "".join(f',{key}="{re.escape(str(value))}"' for key, value in labels.items())
        text = self.call("/metrics")[1].decode()
        found = re.search(rf'^shardwright_{name}{{model="(?:[^"\\]|\\.)*"{pattern}}} (\S+)$', text, re.MULTILINE)
        return float(found[1]) if found else 0

    def await_version(self, number):
        wait_until(
            lambda: self.metric("model_version") >= number or self.metric("refused_reloads_total") > self.refused
        )
        assert self.metric("model_version") == number, self.messages

    def await_refusal(self, *parts):
        self.refused += 1
        version = self.metric("model_version")
        wait_until(lambda: len(self.refusals()) >= self.refused or self.metric("model_version") > version)
        assert len(self.refusals()) == self.refused, self.messages
        wait_until(lambda: self.metric("refused_reloads_total") == self.refused)
        for part in parts:
            assert part in self.refusals()[-1], self.messages

    def refusals(self):
        return [line for line in self.messages if "are refused" in line]


@contextmanager
def serving(arguments, env=None):
    """At the end it gets SIGTERM, and must exit with 0."""
    words = [PROGRAM, "serve", *shlex.split(arguments), "--port", "0"]
    environment = os.environ | {"TPU_LIBRARY_PATH": WITHHELD} | (env or {})
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            served = Served(process)
            yield served
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0, served.messages
            served.listening.join()
        finally:
            process.kill()


@contextmanager
def repeating(work, threads=4):
    """Calls `work(number of the thread)` again and again meanwhile, and raises its first failure at the end."""
    done, failures = threading.Event(), []

    def repeat(number):
        try:
            while not done.wait(0.002):
                work(number)
        except Exception as failure:
            failures.append(failure)

    running = [threading.Thread(target=repeat, args=(number,)) for number in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield failures
    finally:
        done.set()
        for thread in running:
            thread.join()
    if failures:
        raise failures[0]
