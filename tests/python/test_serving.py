"""`Transforms` gives the inputs that training made, and loads no XLA. `serve` works from Python."""

import http.client
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from files import ROOT, read_arrays, read_json
from pyarrow import csv

import shardwright as sw

INPUTS = {
    "city": {"dtype": "int32", "shape": ["batch", 1], "source": {"vocabulary": "cities"}},
    "user": {"dtype": "int64", "shape": ["batch", 1], "source": {"key": True}},
    "seen": {"dtype": "int32", "shape": ["batch", 3], "source": {"split": "|", "hash": 40, "truncate": "keep_last"}},
    "band": {"dtype": "int32", "shape": ["batch"], "source": {"column": "price", "buckets": [1, 5]}},
    "price": {"dtype": "float32", "shape": ["batch", 1], "source": {"default": 5, "standardize": True}},
    "item": {"dtype": "int32", "shape": ["batch", 1]},
}
MODEL = {
    "format": 1,
    "batch": 2,
    "inputs": INPUTS | {"label": {"dtype": "float32", "shape": ["batch", 1]}},
    "vocabularies": {"cities": {"size": 4}},
    "tables": {"items": {"rows": 10, "dim": 1}},
    "nodes": [
        {"name": "logit", "op": "embedding_bag", "table": "items", "inputs": ["item"], "combiner": "sum"},
        {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]},
    ],
    "outputs": [*INPUTS, "logit"],
    "loss": "loss",
    "optimizer": {"type": "sgd", "learning_rate": 0.1},
}
COLUMNS = {
    "city": ["Oslo", "Lima", "Oslo", "Pune", None],
    "user": ["ann", "bo", "7", "7.0", "ann"],
    "seen": ["a|b|c|d", "", "e", "a|a", "b"],
    "price": [0.5, None, 7, 2, 2],
    "item": [1, 2, 3, 9, 0],
}


@pytest.fixture
def exported():
    csv.write_csv(pa.table(COLUMNS | {"label": [0, 1, 0, 1, 1]}), "data.csv")
    sw.train(sw.compile(MODEL, "cpu:1"), "data.csv", save="weights.safetensors")
    sw.export(MODEL, "exported", init="weights.safetensors")
    return Path("exported")


def test_the_inputs_are_those_that_the_devices_get_from_a_file(exported):
    sw.predict(sw.open_compiled(exported), "data.csv", "out.safetensors", init=exported / "weights.safetensors")
    expected = read_arrays("out.safetensors")
    (exported / "weights.safetensors").unlink()
    transforms = sw.Transforms(exported)
    for batch in (COLUMNS, pa.table(COLUMNS)):
        arrays = transforms(batch)
        assert set(arrays) == set(INPUTS)
        for name, array in arrays.items():
            assert (array.dtype.name, array.shape[1:]) == (INPUTS[name]["dtype"], tuple(INPUTS[name]["shape"][1:]))
            np.testing.assert_array_equal(array, expected[name], name)
    assert len(set(arrays["city"][:4, 0])) == 3
    with pytest.raises(sw.BadInputError, match=r'"item".*10'):
        transforms(COLUMNS | {"item": [1, 2, 3, 10, 0]})


def test_the_server_and_a_session_round_the_tables_as_an_export_does():
    model = MODEL | {"tables": {"items": {"rows": 10, "dim": 8}}, "nodes": MODEL["nodes"][:1], "outputs": ["logit"]}
    compiled = sw.compile({key: value for key, value in model.items() if key != "loss"}, "cpu:1")
    whole = sw.Session(compiled, learn_from=COLUMNS)
    whole.save("wide.safetensors")
    result = sw.export(compiled.model, "small", init="wide.safetensors", table_precision="int4")
    assert (result.table_bytes, result.float32_table_bytes) == (10 * (4 + 8), 10 * 32)
    rounded = sw.Session(compiled, init="wide.safetensors", table_precision="int4").predict(COLUMNS)["logit"]
    assert 0 < np.abs(rounded - whole.predict(COLUMNS)["logit"]).max() < 0.1

    body = json.dumps({"inputs": [{"name": "item", "datatype": "INT64", "shape": [5], "data": COLUMNS["item"]}]})
    with sw.serve("small", port=0) as server:
        connection = http.client.HTTPConnection(server.address.removeprefix("http://"))
        connection.request("POST", f"/v2/models/{server.model_name}/infer", body)
        (output,) = json.load(connection.getresponse())["outputs"]
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), rounded, atol=1e-7)


def test_no_xla_is_loaded(exported):
    code = f"import shardwright as sw; sw.Transforms('exported')({COLUMNS}); print(open('/proc/self/maps').read())"
    maps = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "_core" in maps and "pjrt" not in maps


def test_an_export_of_format_1_keeps_its_ids_also_when_it_is_exported_again():
    shutil.copytree(ROOT / "tests/cli/format_1/exported", "old")
    batch = {"flag": [True, False], "when": ["a", "b"], "seen": ["a|b", "c"], "rate": [0.5, 2.0], "price": [1, 2]}
    model = read_json("old/model.json")
    model["outputs"] += [name for name in model["inputs"] if name not in model["outputs"]]
    expected = sw.Session(sw.compile(model, "cpu:1", mode="predict"), init="old/weights.safetensors").predict(batch)
    sw.export("old", "new", init="old/weights.safetensors")
    Path("new/weights.safetensors").unlink()
    for folder in ("old", "new"):
        for name, array in sw.Transforms(folder)(batch).items():
            np.testing.assert_array_equal(array, expected[name], name)


def test_a_folder_that_is_no_export_is_refused():
    with pytest.raises(sw.BadInputError, match="not an exported folder"):
        sw.Transforms(ROOT / "tests/cli/format_1/compiled")
