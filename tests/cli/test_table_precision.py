"""`export --table-precision` and `--eval`: small tables that every reader decodes alike."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
from command import fail, predict, succeed, train
from echo import write_text
from files import assert_close, code_blocks, read_arrays, read_json, read_metadata, write_arrays, write_json
from large import LEAST_CACHE, VISITS, write_visits
from models import REMOVE, SGD, edited, node, tensor
from saved import assert_identical

SERVE = "serving --init serving/weights.safetensors"
EXPORTED = "serving/weights.safetensors"
LARGEST = np.finfo(np.float32).max
SHOWS_ROWS = {"outputs": ["what", "who"]}


def documented_decoder():
    scope = {}
    exec(code_blocks("docs/files.md", "python")[1], scope)
    return scope["decode"]


decode = documented_decoder()


def read_bfloat16(path, name):
    stored = dict(safetensors.deserialize(Path(path).read_bytes()))[name]
    assert stored["dtype"] == "BF16"
    halves = np.frombuffer(stored["data"], np.uint16).reshape(stored["shape"])
    return (halves.astype(np.uint32) << 16).view(np.float32)


def write_table(values, **settings):
    """A model that shows the rows of one table, with these as its weights, and data that asks for up to 40 of them."""
    rows, dim = values.shape
    model = {
        "format": 1,
        "batch": 8,
        "inputs": {"id": tensor("int32", 1)},
        "tables": {"t": {"rows": rows, "dim": dim, **settings}},
        "nodes": [node("row", "embedding_bag", "id", table="t", combiner="sum")],
        "outputs": ["row"],
    }
    asked = np.linspace(0, rows - 1, min(rows, 40)).astype(np.int32)
    write_json("model.json", model)
    write_arrays("weights.safetensors", {"t": values.astype(np.float32)})
    write_arrays("data.safetensors", {"id": asked[:, None]})
    return asked


def export(precision, init="weights.safetensors", flags="", to="serving"):
    return succeed(f"export model.json --init {init} --table-precision {precision} {flags} -o {to}")


def normal(rows, dim):
    return np.random.default_rng(dim).standard_normal((rows, dim), np.float32)


def write_trained_visits():
    write_visits(SHOWS_ROWS, steps=40)
    succeed("train model.json --cluster cpu:2 --data data.safetensors --save run --save-every 15 --deltas 2")


@pytest.fixture
def visits(in_empty_folder, made_once):
    """A table in host memory and a keyed one, trained into run/, whose last checkpoint is a delta."""
    made_once(write_trained_visits)


@pytest.mark.parametrize(("precision", "top", "share"), [("int8", 255, 0.29), ("INT4", 15, 0.17)])
def test_integers_are_small_and_close(precision, top, share):
    values = normal(20_000, 64) * np.logspace(-6, 6, 20_000, dtype=np.float32)[:, None]
    write_table(values)
    report = export(precision)
    arrays = read_arrays(EXPORTED)
    assert set(arrays) == {f"t/{precision.lower()}", "t/scale", "t/offset"}
    assert read_metadata(EXPORTED)["shardwright_format"] == "3"
    assert report["table_bytes"] == sum(array.nbytes for array in arrays.values())
    assert report["float32_table_bytes"] == values.nbytes
    assert Path(EXPORTED).stat().st_size <= share * values.nbytes

    least, step = values.min(1, keepdims=True), np.ptp(values, axis=1, keepdims=True) / top
    errors = (decode(arrays, "t", 64) - values) / step
    if top == 255:
        assert np.abs(errors).max() <= 0.501
    else:
        of_whole_range = np.round((values - least) / step) - (values - least) / step
        assert np.all((errors**2).sum(1) <= 1.001 * (of_whole_range**2).sum(1))
        assert (errors**2).sum() < 0.9 * (of_whole_range**2).sum()


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_constant_rows_are_exact_and_extreme_ones_stay_finite(precision):
    constant = np.array([0, -0.1, 1e-42, LARGEST, -LARGEST], np.float32)[:, None].repeat(5, 1)
    spread = np.array([0, 0.25, 0.5, 0.75, 1])
    ends = [(0, LARGEST), (-LARGEST, 0), (LARGEST / 3, LARGEST), (0, 1e-40), (0, 3e-45), (-LARGEST, LARGEST)]
    extreme = np.array([float(low) + spread * (float(high) - float(low)) for low, high in ends])
    write_table(np.concatenate([constant, extreme]))
    export(precision)
    decoded = decode(read_arrays(EXPORTED), "t", 5)
    np.testing.assert_array_equal(decoded[:5], constant)
    assert np.isfinite(decoded).all()
    assert np.all(np.abs(decoded[5:9] - extreme[:4]) <= np.ptp(extreme[:4], axis=1, keepdims=True) / 20)
    assert decoded[-1, 0] < -LARGEST / 2.1 and decoded[-1, -1] > LARGEST / 2.1


def test_bfloat16_rounds_to_even_and_stays_so_on_the_device():
    write_table(np.array([[1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20], [LARGEST, 0, -2]]))
    assert export("bfloat16")["table_bytes"] == 12
    expected = np.array([[1, 1 + 2**-6, -1 - 2**-7], [2.0**128 - 2.0**120, 0, -2]], np.float32)
    np.testing.assert_array_equal(read_bfloat16(EXPORTED, "t"), expected)
    assert read_json("serving/model.json")["tables"]["t"]["precision"] == "bfloat16"
    np.testing.assert_array_equal(predict(f"{SERVE} --data data.safetensors")["row"], expected)


@pytest.mark.parametrize(("precision", "dim"), [("int8", 2), ("int4", 2), ("float32", 8)])
def test_a_table_that_would_be_no_smaller_stays_in_float32(precision, dim):
    write_table(normal(9, dim))
    export(precision)
    assert_identical(read_arrays(EXPORTED), {"t": normal(9, dim)})
    assert read_metadata(EXPORTED)["shardwright_format"] == "1"


def test_every_reader_decodes_a_table_of_odd_width():
    write_table(normal(30, 7), sharding={"column_parts": 2}, precision="bfloat16")
    export("int4")
    stored = read_arrays(EXPORTED)
    expected = decode(stored, "t", 7)
    for model in (
        SERVE,
        f"model.json --cluster cpu:2 --init {EXPORTED}",
        "model.json --cluster cpu:2 --init weights.safetensors --table-precision int4",
    ):
        np.testing.assert_array_equal(predict(f"{model} --data data.safetensors")["row"], expected, model)
    assert succeed(f"checkpoint inspect {EXPORTED}")["tensors"] == {
        "t": {"dtype": "int4", "shape": [30, 7], "slices": 1}
    }

    for flags in ("", "--table-precision int4"):
        succeed(f"export serving --init {EXPORTED} {flags} -o again")
        assert_identical(read_arrays("again/weights.safetensors"), stored)
    export("float32", EXPORTED, to="again")
    assert_identical(read_arrays("again/weights.safetensors"), {"t": expected})
    export("int8", EXPORTED, to="again")
    np.testing.assert_allclose(decode(read_arrays("again/weights.safetensors"), "t", 7), expected, atol=0.02)


@pytest.mark.usefixtures("visits")
@pytest.mark.parametrize("precision", ["bfloat16", "int8", pytest.param("int4", marks=pytest.mark.full)])
def test_rounding_while_loading_gives_the_scores_of_the_export_wherever_the_tables_are(precision):
    export(precision, "run")
    assert read_json("serving/model.json")["tables"]["items"]["sharding"]["storage"] == "host"
    expected = predict(f"{SERVE} --data data.safetensors")
    exact = predict("model.json --cluster cpu:1 --init run --data data.safetensors")
    for name, rows in expected.items():
        assert 0 < np.abs(rows - exact[name]).max() < 0.1

    swapped = {"tables.items.sharding": REMOVE, "tables.users.sharding": LEAST_CACHE | {"cache_rows": 16}}
    write_json("swapped.json", edited(VISITS, SHOWS_ROWS | swapped))
    for model in ("model.json", "swapped.json"):
        for init in (f"run --table-precision {precision}", EXPORTED):
            assert_identical(predict(f"{model} --cluster cpu:1 --init {init} --data data.safetensors"), expected)


@pytest.mark.usefixtures("visits")
def test_training_starts_from_the_decoded_rows():
    export("int8", "run")
    stored = read_arrays(EXPORTED)
    assert stored["users/unknown"].dtype == np.float32
    _, saved = train(f"model.json --cluster cpu:2 --init {EXPORTED} --steps 0")
    expected = {name: decode(stored, name, dim) for name, dim in (("items", 6), ("users", 4))}
    expected |= {name: stored[name] for name in ("users/keys", "users/unknown")}
    assert_identical({name: saved[name] for name in expected}, expected)

    stored["items/scale"][-1] = LARGEST
    write_arrays("infinite.safetensors", stored, read_metadata(EXPORTED))
    fail("train model.json --cluster cpu:2 --init infinite.safetensors --steps 0", "infinite", place='"items"')


def test_a_large_table_of_integers_is_served_from_its_file():
    values = np.tile(normal(4099, 64), (64, 1))
    asked = write_table(values)
    export("int8")
    assert read_json("serving/model.json")["tables"]["t"]["sharding"] == {"storage": "host", "cache_rows": 65_536}
    expected = decode({name: array[asked] for name, array in read_arrays(EXPORTED).items()}, "t", 64)
    np.testing.assert_array_equal(predict(f"{SERVE} --data data.safetensors")["row"], expected)

    write_json("model.json", edited(read_json("model.json"), {"tables.t.sharding": {"storage": "device"}}))
    succeed(f"export model.json --init {EXPORTED} -o again")
    assert read_json("again/model.json")["tables"]["t"]["sharding"] == "auto"


@pytest.mark.parametrize("precision", ["int4", pytest.param("bfloat16", marks=pytest.mark.full)])
def test_of_a_huge_table_only_the_touched_rows_are_stored(precision):
    data = write_visits({"tables.items.rows": 2**28, "outputs": ["what"]}, steps=3)
    one = "model.json --cluster cpu:1 --host-memory 1TiB"
    succeed(f"train {one} --data data.safetensors --save run")
    touched = np.setdiff1d(data["ids"], [-1])
    assert export(precision, "run")["float32_table_bytes"] == len(touched) * 6 * 4
    assert Path(EXPORTED).stat().st_size < 10_000

    ids = np.full((len(touched) + 2, 3), -1, np.int32)
    ids[:, 0] = [*touched, 1000, 2**28 - 1]
    write_arrays("asked.safetensors", {"ids": ids})
    served = predict(f"{SERVE} --data asked.safetensors")
    assert_identical(predict(f"{one} --init run --table-precision {precision} --data asked.safetensors"), served)
    assert np.all(served["what"][-2:] != 0)
    if precision == "int4":
        np.testing.assert_array_equal(served["what"][:-2], decode(read_arrays(EXPORTED), "items", 6))


def test_what_cannot_be_rounded_or_decoded_is_refused():
    values = normal(6, 5)
    write_table(values)
    line = "export model.json -o serving --init"
    fail(f"{line} weights.safetensors --table-precision int2", "float32, bfloat16, int8 or int4", place="precision")
    values[4, 1] = np.nan
    write_arrays("nan.safetensors", {"t": values})
    for precision in ("bfloat16", "int8"):
        fail(f"{line} nan.safetensors --table-precision {precision}", "row 4 holds NaN", place="nan.safetensors")

    export("int4", to="first")
    arrays, metadata = read_arrays("first/weights.safetensors"), read_metadata("first/weights.safetensors")
    assert json.loads(metadata["shardwright_rounded_tables"]) == {"t": {"precision": "int4", "dim": 5}}
    for changes, part in [
        ({"t/scale": arrays["t/scale"][:5]}, '"t/scale" of the shape [6]'),
        ({"t/int4": arrays["t/int4"][:, :2]}, '"t/int4" of the shape [6, 3]'),
        ({"t": values}, "leave one of the two out"),
    ]:
        write_arrays("damaged.safetensors", arrays | changes, metadata)
        fail(f"{line} damaged.safetensors", part, place="damaged.safetensors")

    model = read_json("model.json")
    second = node("other", "embedding_bag", "id", table="t/scale", combiner="sum")
    changes = {"tables.t/scale": {"rows": 6, "dim": 1}, "nodes.1": second, "outputs.1": "other"}
    write_json("model.json", edited(model, changes))
    write_arrays("two.safetensors", {"t": normal(6, 5), "t/scale": normal(6, 1)})
    fail(f"{line} two.safetensors --table-precision int8", "rename it", place="t/scale")


def test_copies_of_a_table_share_their_settings():
    write_table(normal(6, 4))
    changes = {
        "tables": {"t{i}": {"count": 2, "rows": 6, "dim": 4, "sharding": {"storage": "host"}}},
        "nodes": [node("row{i}", "embedding_bag", "id", table="t{i}", combiner="sum", count=2)],
        "outputs": ["row{i}"],
    }
    write_json("model.json", edited(read_json("model.json"), changes))
    write_arrays("weights.safetensors", {"t0": normal(6, 4), "t1": -normal(6, 4)})
    export("bfloat16")
    table = read_json("serving/model.json")["tables"]["t{i}"]
    assert (table["precision"], table["sharding"]["storage"]) == ("bfloat16", "host")
    expected = {f"row{i}": read_bfloat16(EXPORTED, f"t{i}") for i in range(2)}
    assert_identical(predict(f"{SERVE} --data data.safetensors"), expected)


@pytest.mark.usefixtures("visits")
def test_eval_gives_the_metrics_of_training_before_and_after():
    report = export("int4", "run", "--outputs what --eval data.safetensors")
    assert report["parameters"] == ["items"]
    np.save("items.npy", decode(read_arrays(EXPORTED), "items", 6))
    judge = "train model.json --cluster cpu:1 --steps 0 --eval data.safetensors --init run"
    assert report["metrics_before"] == pytest.approx(succeed(judge)["metrics"], abs=1e-6)
    assert report["metrics_after"] == pytest.approx(succeed(f"{judge} items.npy")["metrics"], abs=1e-6)
    assert report["metrics_after"] != pytest.approx(report["metrics_before"], abs=1e-5)


@pytest.mark.usefixtures("visits")
def test_an_eval_that_fails_leaves_the_earlier_export():
    export("float32", "run")
    data = read_arrays("data.safetensors")
    data["ids"][-1] = 500
    write_arrays("bad.safetensors", data)
    line = "--table-precision int8 -o serving --eval"
    error = fail(f"export model.json --init run {line} bad.safetensors", "out of range", place="bad.safetensors")
    assert "--allow" not in error["message"]
    write_json("lossless.json", edited(VISITS, {"loss": REMOVE}))
    fail(f"export lossless.json --init run {line} data.safetensors", 'no "loss"', place="--eval")


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("int4", marks=pytest.mark.full)])
def test_a_table_that_is_ranked_is_rounded_and_judged_too(precision):
    write_table(normal(50, 8))
    nodes = [
        node("row", "embedding_bag", "id", table="t", combiner="sum"),
        node("best", "top_k", "row", table="t", k=3),
        node("loss", "catalog_softmax", "row", "next", table="t"),
    ]
    changes = {"inputs.next": tensor("int32"), "nodes": nodes, "outputs": ["best:0"], "loss": "loss", "optimizer": SGD}
    write_json("model.json", edited(read_json("model.json"), changes))
    asked = np.arange(50, dtype=np.int32)
    write_arrays("data.safetensors", {"id": asked[:, None], "next": asked[::-1]})
    report = export(precision, flags="--eval data.safetensors")
    judge = "train model.json --cluster cpu:1 --steps 0 --eval data.safetensors --init"
    assert report["metrics_after"] == pytest.approx(succeed(f"{judge} {EXPORTED}")["metrics"], abs=1e-6)
    rows = read_bfloat16(EXPORTED, "t") if precision == "bfloat16" else decode(read_arrays(EXPORTED), "t", 8)
    assert_close(predict(f"{SERVE} --data data.safetensors")["best:0"], -np.sort(-rows @ rows.T)[:, :3])


def test_no_onnx_file_is_left_stale_and_none_of_the_users_is_lost():
    def written():
        return sorted(path.name for path in Path("serving").glob("*onnx*"))

    write_table(normal(600, 4))
    line = "export model.json --init weights.safetensors -o"
    succeed(f"{line} serving --onnx", env={"SHARDWRIGHT_ONNX_INLINE_BYTES": "0"})
    assert written() == ["model.onnx", "model.onnx.data"]
    succeed(f"{line} serving --onnx")
    assert written() == ["model.onnx"]
    succeed(f"{line} serving")
    assert written() == []

    write_text("mine/model.onnx", "mine")
    for flags in ("", "--onnx"):
        fail(f"{line} mine {flags}", "model.onnx would be lost", place="mine")
