"""Shows what data becomes: `predict` with a model whose outputs are its inputs."""

import csv
from pathlib import Path

import numpy as np
from command import fail, succeed
from files import code_blocks, read_arrays, write_arrays, write_json
from models import SGD, node, sum_of, tensor

MODEL = "model.json --cluster cpu:1"
ROWS = 1000


def ids(*sizes, **source):
    return tensor("int32", *sizes, source=source)


def floats(*sizes, **source):
    return tensor("float32", *sizes, source=source)


def documented_hash():
    scope = {}
    exec(next(code for code in code_blocks("docs/data.md", "python") if code.startswith("def hashed")), scope)
    return scope["hashed"]


hashed = documented_hash()


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode() if isinstance(text, str) else text)


def write_csv(path, columns, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])


def write_echo(inputs, looked_up=(), **keys):
    """Writes model.json, and weights that have learned nothing.

    The inputs `looked_up` are the ids of a table of ROWS rows. The loss reads every input, so that training learns
    what they need.
    """
    nodes = [node("scale", "parameter", shape=[])]
    nodes += [node(f"{name}.rows", "embedding", name, table="t") for name in looked_up]
    nodes += [node(f"{name}.sum", "reduce_mean", f"{name}.rows" if name in looked_up else name) for name in inputs]
    nodes += sum_of("loss", ["scale", *(f"{name}.sum" for name in inputs)])
    tables = {"t": {"rows": ROWS, "dim": 1}} if looked_up else {}
    model = {"format": 1, "batch": 64, "inputs": inputs, "tables": tables, "nodes": nodes, "outputs": list(inputs)}
    write_json("model.json", model | {"loss": "loss", "optimizer": SGD} | keys)
    write_arrays("weights.safetensors", {})


def learn(data):
    """Saves what the data teaches in the weights."""
    return succeed(f"train {MODEL} --data {data} --steps 0 --save weights.safetensors")


def echo_line(data, output="echo.safetensors"):
    return f"predict {MODEL} --init weights.safetensors --data {data} -o {output}"


def echo(data):
    """The inputs as lists, and the counts. `data` is the files, and any flags."""
    report = succeed(echo_line(data))
    arrays = read_arrays("echo.safetensors")
    assert {len(array) for array in arrays.values()} == {report["samples"]} == {report["data"]["rows"]}
    return {name: array.tolist() for name, array in arrays.items()}, report["data"]["counts"]


def refuse(data, *parts, place):
    """The place must be exactly that."""
    assert fail(echo_line(data), *parts)["place"] == place


def padded(bags, length, padding=-1):
    return [[*bag, *[padding] * (length - len(bag))] for bag in bags]


def as_float32(values):
    return np.float32(values).tolist()
