"""Tables, exchanges and matmuls in bfloat16."""

import numpy as np
import pytest
from command import fail, predict, succeed, train
from files import read_json, write_arrays, write_json
from models import CLICKS, SHOP, click_data, edited, node, tensor

HALF = "bfloat16"
# Every element of the table gets the gradient 1.
PUSHED = {
    "format": 1,
    "batch": 500,
    "table_precision": HALF,
    "inputs": {"ids": tensor("int32", 1)},
    "tables": {"items": {"rows": 500, "dim": 21, "initializer": {"type": "constant", "value": 1.5}}},
    "nodes": [node("rows", "embedding", "ids", table="items"), node("loss", "reduce_sum", "rows")],
    "loss": "loss",
    "optimizer": {"type": "sgd", "learning_rate": 2**-10},
}


def is_bfloat16(array):
    return not (array.view(np.uint32) & 0xFFFF).any()


def sent_by_tables(folder):
    collectives = read_json(f"{folder}/plan.json")["report"]["collectives"]
    return sum(each["bytes"] * each["predicted_times"] for each in collectives if each["op"] == "all_to_all")


def test_rounding_is_right_on_average_and_the_same_under_any_plan():
    write_arrays("data.safetensors", {"ids": np.arange(500, dtype=np.int32)[:, None]})
    grid = {"row_parts": 2, "column_parts": 2, "exchange": "pool"}
    tables = []
    for cluster, pin in [("cpu:1", "auto"), ("cpu:3", "row"), ("v5e:2x2", "column"), ("cpu:4", grid)]:
        write_json("model.json", edited(PUSHED, {"tables.items.sharding": pin}))
        _, saved = train(f"model.json --cluster {cluster} --backend cpu --data data.safetensors --steps 8")
        tables.append(saved["items"])
    for other in tables[1:]:
        np.testing.assert_array_equal(other, tables[0])
    assert is_bfloat16(tables[0])
    # A step is an eighth of the spacing, so rounding to the nearest would leave 1.5.
    assert tables[0].mean() == pytest.approx(1.5 - 8 * 2**-10, abs=3e-4)
    assert tables[0].std() == pytest.approx(2**-7 * np.sqrt(8 * 1 / 8 * 7 / 8), rel=0.05)


def test_a_resumed_run_rounds_as_an_unbroken_one():
    write_json("model.json", edited(CLICKS, {"table_precision": HALF, "optimizer.type": "adagrad"}))
    write_arrays("data.safetensors", {name: array[:4] for name, array in click_data().items()})
    run = "model.json --data data.safetensors --cluster"
    _, whole = train(f"{run} cpu:1 --steps 4")
    succeed(f"train {run} cpu:1 --steps 2 --save run")
    _, resumed = train(f"{run} cpu:3 --steps 2 --init run")
    np.testing.assert_array_equal(resumed["items"], whole["items"])
    assert not is_bfloat16(whole["items/a"])


def test_weights_are_loaded_to_the_nearest():
    write_json("model.json", PUSHED)
    near = np.resize(np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -3e38]), (500, 21))
    write_arrays("start.safetensors", {"items": near})
    _, saved = train("model.json --cluster cpu:2 --steps 0 --init start.safetensors")
    assert saved["items"][0, :4].tolist() == [1, 1 + 2**-6, 1 + 2**-7, -226 * 2.0**120]


def test_a_table_takes_half_the_memory_and_may_keep_its_own_precision():
    def table_bytes(changes):
        write_json("model.json", edited(CLICKS, {"tables.items": {"rows": 8 * 10**6, "dim": 128}} | changes))
        return succeed("compile model.json --strategy row_wise")["programs"]["train"]["memory"]["tables"]

    assert table_bytes({"tables.items.precision": HALF}) == 10**6 * 128 * 2
    assert table_bytes({"table_precision": HALF, "tables.items.precision": "float32"}) == 10**6 * 128 * 4


def test_a_table_that_is_swept_is_refused():
    write_json("model.json", PUSHED | {"optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": False}})
    fail("compile model.json", '"items" is not lazy', "table_precision")


@pytest.mark.parametrize("exchange", ["fetch", "pool"])
def test_exchanges_send_less_and_change_little(exchange):
    model = edited(CLICKS, {"tables.items.dim": 64, "tables.items.sharding": {"row_parts": 3, "exchange": exchange}})
    write_arrays("data.safetensors", click_data())
    tables = {}
    for precision in ("float32", HALF):
        write_json("model.json", model | {"exchange_precision": precision})
        succeed(f"compile model.json --cluster cpu:3 -o {precision}")
        tables[precision] = train(f"{precision} --data data.safetensors")[1]["items"]
    assert 0.5 < sent_by_tables(HALF) / sent_by_tables("float32") < 0.55
    assert 0 < np.abs(tables[HALF] - tables["float32"]).max() < 3e-4


def test_matmuls_round_their_operands_and_sum_in_float32():
    nodes = [node("y", "linear", "x", units=1, bias=False)]
    model = {"format": 1, "batch": 1, "inputs": {"x": tensor("float32", 2)}, "nodes": nodes, "outputs": ["y"]}
    write_json("model.json", model | {"matmul_precision": HALF})
    write_arrays("data.safetensors", {"x": np.float32([[1 + 2**-10, 2**-12]])})
    write_arrays("weights.safetensors", {"y.weight": np.float32([[1], [1 + 2**-10]])})
    assert predict("model.json --cluster cpu:1 --init weights.safetensors --data data.safetensors")["y"] == 1 + 2**-12


def test_all_three_verify():
    write_json("model.json", SHOP | dict.fromkeys(["table_precision", "exchange_precision", "matmul_precision"], HALF))
    assert succeed("verify model.json --cluster cpu:4")["steps"] == 3
