"""`train --shuffle`. The model's loss spells out its batch, so the losses give the order of the samples."""

import numpy as np
from command import succeed
from echo import floats, write_csv
from files import assert_close, write_json
from models import node, sum_of

ROWS = 200


def write_model(batch=1, seed=0):
    nodes = [
        node("zero", "parameter", shape=[], initializer={"type": "constant", "value": 0}),
        node("total", "reduce_sum", "row"),
        *sum_of("loss", ["zero", "total"]),
    ]
    model = {"format": 1, "batch": batch, "seed": seed, "inputs": {"row": floats()}, "nodes": nodes, "loss": "loss"}
    write_json("model.json", model | {"optimizer": {"type": "sgd", "learning_rate": 0}})
    write_csv("data.csv", {"row": range(ROWS)})


def order(flags="", data="data.csv", devices=1):
    return succeed(f"train model.json --cluster cpu:{devices} --data {data} --shuffle {flags}")["losses"]


def test_each_epoch_is_another_permutation():
    write_model()
    epochs = np.reshape(order("--epochs 3"), (3, ROWS))
    np.testing.assert_array_equal(np.sort(epochs), [range(ROWS)] * 3)
    correlations = np.corrcoef([range(ROWS), *epochs])
    assert np.abs(correlations - np.eye(4)).max() < 0.3


def test_the_order_depends_on_the_seed_alone():
    write_model()
    first = order("--epochs 2")
    assert order(f"--steps {ROWS + 50}") == first[: ROWS + 50]
    write_model(batch=8)
    for devices in (1, 3):
        assert_close(order("--epochs 2", devices=devices), np.reshape(first, (-1, 8)).sum(axis=1))
    write_model(seed=1)
    assert abs(np.corrcoef(order(), first[:ROWS])[0, 1]) < 0.3


def test_a_small_buffer_mixes_locally_and_loses_nothing():
    write_model()
    rows = np.array(order("--shuffle-buffer 10"))
    assert sorted(rows) == [*range(ROWS)]
    assert 5 <= (rows - np.arange(ROWS)).max() <= 10


def test_files_are_read_in_a_new_order_each_epoch():
    write_model()
    for i in range(10):
        write_csv(f"part_{i}.csv", {"row": [2 * i, 2 * i + 1]})
    epochs = np.reshape(order("--shuffle-buffer 1 --epochs 3", "'part_*.csv'"), (3, 10, 2))
    np.testing.assert_array_equal(np.sort(epochs, axis=1), [np.arange(20).reshape(10, 2)] * 3)
    assert len({tuple(epoch.ravel()) for epoch in epochs}) == 3


def test_the_inputs_of_a_sample_stay_together_across_pieces():
    rows = np.arange(50_000)
    nodes = [
        node("zero", "parameter", shape=[], initializer={"type": "constant", "value": 0}),
        node("apart", "mse", "row", "copy"),
        *sum_of("loss", ["zero", "apart"]),
    ]
    inputs = {"row": floats(), "copy": {"dtype": "int64", "shape": ["batch"]}}
    model = {"format": 1, "batch": 4096, "inputs": inputs, "nodes": nodes, "loss": "loss"}
    write_json("model.json", model | {"optimizer": {"type": "sgd", "learning_rate": 0}})
    write_csv("data.csv", {"row": rows + 1, "copy": rows})
    assert_close(order("--shuffle-buffer 9000 --epochs 2", devices=3), np.ones(26))
