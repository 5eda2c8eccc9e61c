"""A bad model gets one message, with the place and a way out, and an earlier folder stays as it was."""

import json
from pathlib import Path

import pytest
from command import fail, run
from files import read_json, write_json
from models import CLICKS, REMOVE, edited, node, tensor

pytestmark = pytest.mark.usefixtures("clicks")
COMPILE = "compile model.json --cluster cpu:3 -o out"
TEXT = json.dumps(CLICKS).encode()
POOLED, LOGIT, LOSS, ITEMS = 'nodes[0] "pooled"', 'nodes[1] "logit"', 'nodes[2] "loss"', 'tables "items"'

# The file's bytes, the place, and parts of the message.
TEXTS = {
    "empty": (b"", "line 1, column 1", "not valid JSON"),
    "truncated": (TEXT[:100], "line 1, column 101", "not valid JSON", "mend"),
    "trailing_comma": (b'{\n  "format": 1,\n}', "line 3, column 1", "trailing commas"),
    "text_after_the_end": (TEXT + b"\nx", "line 2, column 1", "not valid JSON"),
    "not_utf_8": (b'{"name": "\xff"}', "line 1, column 11", "UTF-8"),
    "number_overflow": (b'{"batch": 1e999}', "line 1", "overflow"),
    "repeated_key": (TEXT.replace(b'"dim": 5', b'"dim": 5, "dim": 6'), '"items"', '"dim" is given twice', "remove"),
    "repeated_input": (TEXT.replace(b'"label": {', b'"ids": {'), '"inputs"', '"ids" is given twice', "rename"),
    "deep_nesting": (b'{"nodes": ' + b"[" * 100_000, '"nodes"', "limit of 32", "remove"),
    "not_an_object": (b"[1, 2]", "model.json", "must be an object"),
}

# The changes to CLICKS, the place, and parts of the message.
EDITS = {
    "no_format": ({"format": REMOVE}, "model.json", 'add "format": 1'),
    "newer_format": ({"format": 2}, "model.json", "newer Shardwright"),
    "unknown_key": ({"optimiser": {}}, "model.json", '"optimiser"', 'did you mean "optimizer"?'),
    "unknown_table_key": ({"tables.items.dims": 4}, ITEMS, '"dims"', 'did you mean "dim"?'),
    "unknown_node_key": ({"nodes.1.unit": 4}, LOGIT, '"unit"', 'did you mean "units"?'),
    "unknown_op": ({"nodes.1.op": "dense"}, LOGIT, '"dense"', "choose", "linear"),
    "unknown_combiner": ({"nodes.0.combiner": "avg"}, POOLED, '"avg"; choose sum, mean, sqrtn or max'),
    "no_combiner": ({"nodes.0.combiner": REMOVE}, POOLED, "missing", "choose sum, mean, sqrtn or max"),
    "unknown_input": ({"nodes.1.inputs": ["poled"]}, LOGIT, '"poled"', 'did you mean "pooled"?'),
    "unknown_table": ({"nodes.0.table": "item"}, POOLED, '"item"', 'did you mean "items"?'),
    "unknown_loss": ({"loss": "los"}, "model.json", 'did you mean "loss"?'),
    "unknown_output": ({"outputs": ["logits"]}, "model.json", 'did you mean "logit"?'),
    "no_optimizer": ({"optimizer": REMOVE}, ITEMS, "no optimizer", '"learning_rate"'),
    "repeated_node": ({"nodes.3": node("logit", "add", "label", "label")}, "nodes[3]", "nodes[1]", "rename"),
    "node_named_as_input": ({"nodes.3": node("ids", "add", "label", "label")}, "nodes[3]", 'inputs "ids"', "rename"),
    "table_named_as_slot": (
        {"tables.items/a": {"rows": 1, "dim": 1}, "optimizer.type": "adagrad"},
        'tables "items/a"',
        ITEMS,
        "rename",
    ),
    "cycle": ({"nodes.1.inputs": ["loss"]}, LOSS, '"loss" uses "logit" uses "loss"', "change the inputs"),
    "unused_cycle": ({"nodes.3": node("x", "add", "x", "label")}, 'nodes[3] "x"', '"x" uses "x"'),
    "labels_do_not_match": ({"nodes.1.units": 2}, LOSS, "[batch, 2]", "[batch, 1]", "equal shapes"),
    "no_broadcast": ({"nodes.3": node("x", "add", "pooled", "ids")}, 'nodes[3] "x"', "[batch, 5]", "[batch, 3]"),
    "weights_do_not_match": ({"nodes.0.inputs": ["ids", "label"]}, POOLED, "[batch, 3]", "[batch, 1]", "same shape"),
    "float_ids": ({"inputs.ids.dtype": "float32"}, POOLED, "int32 or int64"),
    "too_many_inputs": ({"nodes.1.inputs": ["pooled", "ids"]}, LOGIT, "2 inputs", "linear"),
    "reshape_loses_elements": ({"nodes.3": node("x", "reshape", "pooled", shape=["batch", 4])}, '"x"', "20 elements"),
    "reshape_mixes_samples": (
        {"nodes.3": node("x", "reshape", "pooled", shape=[5, "batch"])},
        '"x"',
        "mix the samples",
    ),
    "axis_out_of_range": ({"nodes.3": node("x", "concat", "pooled", axis=2)}, '"x"', "from -2 to 1"),
    "loss_is_no_scalar": ({"loss": "logit"}, "model.json", "[batch, 1]", "reduce_mean"),
    "rows_overflow": ({"tables.items.rows": 2**64}, ITEMS, "rows", "from 1 to"),
    "table_overflows": ({"tables.items": {"rows": 2**48, "dim": 2**24}}, ITEMS, "too large", "smaller"),
    "input_overflows": ({"inputs.x": tensor("int32", *[2**24] * 4)}, 'inputs "x"', "too large", "smaller"),
    "reshape_overflows": ({"nodes.3": node("x", "reshape", "pooled", shape=[2**32, 2**32, -1])}, '"x"', "20 elements"),
    "count_overflows": ({"inputs.x{i}": tensor("int32", count=10**12)}, 'inputs "x{i}"', "from 1 to 200000"),
    "negative_batch": ({"batch": -4}, "model.json", "batch is -4", "from 1 to"),
    "pin_names_absent_device": ({"tables.items.sharding": {"devices": [3]}}, ITEMS, "device 3", "0 to 2"),
    "pin_has_too_many_cells": ({"tables.items.sharding": {"row_parts": 4}}, ITEMS, "4 cells", "3 devices", "fewer"),
    "pin_has_too_many_columns": ({"tables.items.sharding": {"column_parts": 6}}, ITEMS, "5 columns", "at most"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_broken_json(name):
    text, place, *parts = TEXTS[name]
    Path("model.json").write_bytes(text)
    assert fail(COMPILE, *parts, place=place)["place"].startswith("model.json")


@pytest.mark.parametrize("name", EDITS)
def test_wrong_model(name):
    changes, place, *parts = EDITS[name]
    write_json("model.json", edited(CLICKS, changes))
    assert fail(COMPILE, *parts, place=place)["place"].startswith("model.json")


def test_without_json_there_is_one_line_and_no_new_folder():
    write_json("model.json", edited(CLICKS, {"nodes.0.combiner": "avg"}))
    result = run("compile model.json -o new/folder")
    message = 'error: model.json: nodes[0] "pooled": unknown combiner "avg"; choose sum, mean, sqrtn or max\n'
    assert (result.status, result.stdout, result.stderr) == (2, "", message)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"format": 2}, "newer Shardwright"),
        ({"tables.items": REMOVE}, "compile the model again"),
        ({"tables.items.sharding.devices": [0, 1, 9]}, "device 9"),
        ({"cluster": "v9:8"}, '"v9"'),
    ],
)
def test_damaged_plan(changes, part):
    write_json("out/plan.json", edited(read_json("out/plan.json"), changes))
    fail("train out --save saved.safetensors", part, place="out/plan.json")
