"""The library leaves its host's environment and malloc alone."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from files import write_json
from models import CLICKS, SGD, node, tensor

import shardwright as sw

SCRIPT = """
import ctypes, itertools, json, sys
import shardwright as sw

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def environment():
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
    return sorted(itertools.takewhile(bool, (entries[i] for i in itertools.count())))

def maps_large_blocks():
    # Left alone, glibc maps every block above 32 MiB, and marks it in the second bit of the size before it.
    return bool(ctypes.c_size_t.from_address(libc.malloc(60 << 20) - 8).value & 2)

before = environment()
assert maps_large_blocks()
if sys.argv[1] == "command":
    assert sw._core.main(b"shardwright train model.json --cluster cpu:2 --steps 1".split(), print, print) == 0
else:
    sw.train(sw.compile("model.json", "cpu:2"), steps=1)
print(json.dumps({"same_environment": environment() == before, "same_malloc": maps_large_blocks()}))
"""


def after(use, flags):
    write_json("model.json", CLICKS)
    own = {name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "TF_CPP_MIN_LOG_LEVEL")}
    own |= {"XLA_FLAGS": flags, "SHARDWRIGHT_CACHE": "off"} if flags else {}
    done = subprocess.run([sys.executable, "-c", SCRIPT, use], env=own, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("own_flag", "width"), [("", 512), ("--xla_cpu_prefer_vector_width=128", 128)])
def test_xla_gets_its_flags_and_the_process_stays_as_it_was(own_flag, width):
    found = after("library", f"--xla_backend_optimization_level=0 --xla_dump_to=dump {own_flag}")
    assert found == {"same_environment": True, "same_malloc": True}
    options = next(Path("dump").glob("*train*.debug_options")).read_text()
    assert f"xla_cpu_prefer_vector_width: {width}" in options
    assert "xla_cpu_collective_call_terminate_timeout_seconds: 3600" in options
    assert "xla_cpu_disable_loop_unrolling" in options


def test_the_command_leaves_them_alone_too():
    assert after("command", None) == {"same_environment": True, "same_malloc": True}


def test_a_steady_step_faults_in_no_pages_however_large_its_temporaries_are():
    wide = node("hidden", "mlp", "x", widths=[4096, 1])
    model = {
        "format": 1,
        "batch": 8192,
        "inputs": {"x": tensor("float32", 1), "label": tensor("float32", 1)},
        "nodes": [wide, node("loss", "bce_with_logits", "hidden", "label")],
        "loss": "loss",
        "optimizer": SGD,
    }
    compiled = sw.compile(model, "cpu:2")
    temporary_pages = 2 * sw.check(compiled).programs["train"]["compiler_bytes"] // 4096
    assert temporary_pages > 60_000
    batch = {name: np.ones((8192, 1), np.float32) for name in model["inputs"]}
    faults = []
    with sw.Session(compiled) as session:
        for _ in range(8):
            session.train(batch)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    # Even in large pages, the temporaries would take 120.
    assert np.median(np.diff(faults[2:])) < 60
