"""Integers that float32 cannot hold give exact results, or an error. Only a cast rounds them."""

import numpy as np
import pytest
from command import fail, predict, run
from files import write_arrays, write_json
from models import inputs_for, node

START = 1_700_000_000
TIME = np.array([[START + 3], [START + 61], [START + 2799], [START + 2800], [START - 1]])
FLAGS = "model.json --cluster cpu:2 --init weights.safetensors --data data.safetensors"


def prepare(nodes, time=TIME, outputs=None):
    data = {"time": time, "x": np.ones(time.shape, np.float32)}
    outputs = outputs or [nodes[-1]["name"]]
    write_json("model.json", {"format": 1, "batch": 4, "inputs": inputs_for(data), "nodes": nodes, "outputs": outputs})
    write_arrays("data.safetensors", data)
    write_arrays("weights.safetensors", {})


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_whole_numbers_give_exact_results(dtype):
    nodes = [
        node("age", "sub", "time", 1.7e9),
        node("start", "constant", value=START + 1.0),
        node("left", "sub", "start", "time"),
        node("hours", "div", "time", 3600),
        node("hour", "floor", "hours"),
        node("whole", "mul", "hour", 3600.0),
        node("second", "sub", "time", "whole"),
        node("minutes", "div", "age", 60.0),
        node("minute", "floor", "minutes"),
        node("halves", "div", "time", 2),
        node("half", "cast", "halves", dtype="int32"),
        node("late", "greater", "time", START + 3.0),
        node("capped", "minimum", "time", START + 5.0),
        node("capped_age", "sub", "capped", START),
        node("bounds", "constant", value=[START + 4.0, START + 62.0]),
        node("below", "less", "time", "bounds"),
        node("rounded", "cast", "time", dtype="float32"),
    ]
    expected = {
        "age": TIME - START,
        "left": START + 1 - TIME,
        "hour": TIME // 3600,
        "second": TIME % 3600,
        "minute": (TIME - START) // 60,
        "half": TIME // 2,
        "late": TIME > START + 3,
        "capped_age": np.minimum(TIME - START, 5),
        "below": TIME < [START + 4, START + 62],
        "rounded": np.float32(TIME),
    }
    prepare(nodes, TIME.astype(dtype), list(expected))
    actual = predict(FLAGS)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name)
    assert actual["age"].dtype == actual["hour"].dtype == np.float32


@pytest.mark.parametrize(
    ("nodes", "parts"),
    [
        ([node("y", "concat", "x", "time", axis=1)], ['"y"', '1700000003 of "time"', "cast it to float32"]),
        ([node("age", "sub", "time", 10**9), node("y", "log", "age")], ['"y"', '700000003 of "age"']),
        ([node("ms", "mul", "time", 1000), node("y", "cast", "ms", dtype="int32")], ["wrap", "1700000003000"]),
        ([node("y", "sub", "x", START + 1)], ["1700000001.0 to accept"]),
        ([node("y", "constant", value=[1, START + 1])], ["1700000001", '"int64"']),
    ],
    ids=["input", "computed", "narrowed", "number", "constant"],
)
def test_what_would_change_an_integer_is_refused(nodes, parts):
    prepare(nodes)
    fail(f"predict {FLAGS} -o out.safetensors", *parts)


def test_the_command_warns_of_a_rounded_factor_and_of_what_is_not_read():
    prepare([node("y", "mul", "x", START + 1)])
    result = run("compile model.json --cluster cpu:1")
    assert result.status == 0
    assert 'warning: no node reads the input "time"' in result.stderr
    assert 'warning: an integer constant is rounded to float32 for the node "y"' in result.stderr


def test_constants_are_compared_rightly_in_every_shape():
    """XLA folds such comparisons as it reads a program, and by default takes the integers for unsigned ones."""
    nodes, expected = [], {}
    for shape in ([], [1], [1, 1], [1, 3], [3, 1], [3]):
        for dtype, low, high in (("int32", -2, 0), ("int32", 1, 5), ("int64", -7, 3), ("float32", -1.5, 0.5)):
            name = f"c{len(nodes)}"
            for end, value in (("low", low), ("high", high)):
                nodes.append(node(f"{name}.{end}", "constant", value=np.full(shape, value).tolist(), dtype=dtype))
            for op, holds in (("greater", False), ("less_equal", True), ("equal", False)):
                nodes.append(node(f"{name}.{op}", op, f"{name}.low", f"{name}.high"))
                nodes.append(node(f"{name}.{op}.rows", "broadcast", f"{name}.{op}", shape=["batch", *shape]))
                expected[f"{name}.{op}.rows"] = np.full([2, *shape], holds)
    data = {"i": np.int32([[1, -1, 2], [3, -3, 0]])}
    nodes.append(node("rest", "mod", "i", -2))
    expected["rest"] = data["i"] % -2
    model = {"format": 1, "batch": 2, "inputs": inputs_for(data), "nodes": nodes, "outputs": list(expected)}
    write_json("model.json", model)
    write_arrays("data.safetensors", data)
    write_arrays("weights.safetensors", {})
    np.testing.assert_equal(predict(FLAGS), expected)
