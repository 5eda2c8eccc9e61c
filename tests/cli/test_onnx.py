"""`export --onnx`: a file with which stock ONNX Runtime gives what `predict` gives, for any batch."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import test_op_edges
import test_op_values
from command import fail, predict, succeed
from echo import ids, write_csv
from files import EXAMPLES, read_arrays, read_json, write_arrays, write_json
from large import EXTREMES
from models import SGD, edited, example, inputs_for, node
from safetensors.numpy import save_file
from test_schema import DEFS, INPUTS, OPS, PARAMETERS

# Its official builds report to their maker, unless this is set before they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

EXPORT = "export model.json --init weights.safetensors --onnx -o serving"
FILE = "serving/model.onnx"
PRECISIONS = ["float32", "bfloat16", "int8", "int4"]
INLINE = "SHARDWRIGHT_ONNX_INLINE_BYTES"


def full_except(quick, cases):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.full) for case in cases]


class Scorer:
    """The exported file, which must pass the checker and have only standard ops."""

    def __init__(self, flags="", line=EXPORT, **options):
        succeed(f"{line} {flags}", **options)
        onnx.checker.check_model(FILE, full_check=True)
        self.model = onnx.load(FILE, load_external_data=False)
        assert [(entry.domain, entry.version) for entry in self.model.opset_import] == [("", 18)]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(FILE, settings, providers=["CPUExecutionProvider"])

    def __call__(self, data):
        results = self.session.run(None, {entry.name: data[entry.name] for entry in self.session.get_inputs()})
        return {entry.name: result for entry, result in zip(self.session.get_outputs(), results, strict=True)}

    def refuses(self, data, message):
        with pytest.raises(Exception, match=message):
            self(data)

    def agrees(self, data, line="serving --init serving/weights.safetensors", tolerance=1e-5):
        """It gives what `predict` does for these samples, and empty results for none. It returns the former."""
        write_arrays("data.safetensors", data)
        actual, expected = self(data), predict(f"{line} --data data.safetensors")
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
            if array.dtype.kind == "f":
                np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(actual[name], array, name)
        for name, array in self(first(data, 0)).items():
            assert array.shape == (0, *expected[name].shape[1:]), name
        return actual


def first(data, samples):
    return {name: array[:samples] for name, array in data.items()}


def normal(*shape, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).normal(size=shape))


def write_model(data, nodes, weights=None, outputs=None, **keys):
    """Its outputs are all its nodes, and each of the weights is a table, unless `keys` say otherwise."""
    tables = {name: {"rows": len(rows), "dim": rows.shape[-1]} for name, rows in (weights or {}).items()}
    outputs = outputs or [entry["name"] + (":{i}" if entry["op"] == "top_k" else "") for entry in nodes]
    model = {"format": 1, "batch": 16, "inputs": inputs_for(data), "tables": tables, "nodes": nodes, "outputs": outputs}
    write_json("model.json", edited(model, keys))
    write_arrays("weights.safetensors", weights or {})


def planned():
    succeed("compile model.json --cluster cpu:1 --mode predict --strategy data_parallel -o planned")
    return read_json("planned/plan.json")["report"]


def write_random_weights(report):
    random = np.random.default_rng(0)
    weights = {entry["name"]: random.uniform(-1, 1, (entry["rows"], entry["dim"])) for entry in report["tables"]}
    for entry in report["parameters"]:
        least = 0.5 if entry["name"].endswith("var") else -1
        weights[entry["name"]] = random.uniform(least, 1, entry["shape"]) / np.sqrt(np.prod(entry["shape"][:-1]))
    save_file({name: np.array(array, np.float32) for name, array in weights.items()}, "weights.safetensors")


def example_data(samples):
    random = np.random.default_rng(0)
    ranges = {"ids": (-1, 8), "fields": (0, 2), "lengths": (0, 3), "mask": (0, 2)}
    positive = ["positive", "y", "weights", "chances", "probabilities"]
    data = {}
    for name, entry in INPUTS.items():
        shape = (samples, *entry["shape"][1:])
        floats = random.uniform(0.05, 0.95, shape) if name in positive else random.uniform(-2, 2, shape)
        data[name] = (random.integers(*ranges[name], shape) if name in ranges else floats).astype(entry["dtype"])
    return data


def by_sample(name, shape):
    """A node that gives that one's first result a row for each sample, as an output must have, unless it has one."""
    if "batch" not in shape:
        return [node(f"{name}.rows", "broadcast", f"{name}:0", shape=["batch", *shape])]
    order = sorted(range(len(shape)), key=lambda axis: shape[axis] != "batch")
    return [] if shape[0] == "batch" else [node(f"{name}.rows", "transpose", f"{name}:0", axes=order)]


def test_every_example_of_every_op():
    examples = [DEFS[f"op.{op}"]["examples"] for op in OPS]
    assert all(examples)
    nodes = [
        {"name": f"{op}{n}", "op": op} | keys
        for op, own in zip(OPS, examples, strict=True)
        for n, keys in enumerate(own)
    ]
    sources = [node(name, "parameter", shape=shape) for name, shape in PARAMETERS.items()]
    data, table = example_data(7), {"items": normal(8, 4)}
    write_model(data, sources + nodes, table, [f"{entry['name']}:{{i}}" for entry in nodes], batch=101)
    report = planned()
    # The report gives a multiple of the batch as a number.
    shapes = {
        entry["name"]: ["batch" if size == "batch" or size % 101 == 0 else size for size in entry["shape"]]
        for entry in report["graph"] + report["parameters"]
    }
    outputs = []
    for name in [entry["name"] for entry in nodes]:
        more = by_sample(name, shapes.get(name, ["batch"]))
        nodes += more
        outputs.append(more[-1]["name"] if more else f"{name}:{{i}}")
    write_model(data, sources + nodes, table, outputs, batch=4)
    write_random_weights(report)

    scorer = Scorer()
    for samples in (7, 1):
        scorer.agrees(first(data, samples), "model.json --cluster cpu:1 --batch 7 --init weights.safetensors")


def score_in_place_of_predict(module, monkeypatch):
    monkeypatch.setattr(module, "predict", lambda _: Scorer()(read_arrays("data.safetensors")))


@pytest.mark.parametrize("family", full_except(["math", "indexing", "reductions"], test_op_values.FAMILIES))
def test_ops_give_what_numpy_does(family, monkeypatch):
    score_in_place_of_predict(test_op_values, monkeypatch)
    test_op_values.test_values(family, devices=1)


def test_nan_and_infinity_in_orderings(monkeypatch):
    score_in_place_of_predict(test_op_edges, monkeypatch)
    test_op_edges.test_nan_and_infinity()


def test_numbers_at_the_ends_of_their_types():
    top, bottom = np.iinfo(np.int64).max, np.iinfo(np.int64).min
    data = {
        "above": np.float32([[0, 1, -1, 3e9], [-3e9, 1e19, -1e19, -2.7], [2**31, -(2**31), 2**63, 2.7]]),
        "below": np.float32([[0, 0, 0, 1], [1, 1, 1, 1], [1, 1, 1, 1]]),
        "long": np.int64([[top, top, 5, 1], [bottom, -1, 2**53 + 1, 2], [2**62 + 1, -7, 7, 0]]),
        "short": np.int32([[2**31 - 1, 2**31 - 1, 5, 1], [-(2**31), -1, 7, -7], [1, 2, 3, 4]]),
        "by": np.int32([[2, -1, 0, 3], [-1, -1, 2, 2], [7, 2, -2, 0]]),
        "tiny": np.float32([[-80, -30, -17, -1e-9]] * 3),
    }
    nodes = [node(f"to_{dtype}", "cast", "x", dtype=dtype) for dtype in ("int32", "int64", "bool")]
    for name in ("long", "short"):
        nodes += [node(f"{op}_{name}", op, name, axes=[1]) for op in ("reduce_sum", "reduce_max", "reduce_min")]
        nodes += [node(f"{op}_{name}", op, name, "by") for op in ("floor_divide", "mod", "mul")]
    hidden = [node("x", "div", "above", "below"), node("chance", "sigmoid", "tiny")]
    nodes += [node("logarithm", "log", "chance")]
    write_model(data, hidden + nodes, outputs=[entry["name"] for entry in nodes])
    Scorer().agrees(data)


def test_nan_wins_every_maximum():
    x = np.where(np.eye(20, 19), np.nan, normal(20, 19))
    nodes = [node(op, op, "x", axes=[1]) for op in ("reduce_max", "reduce_min")]
    nodes += [node("relu", "relu", "x"), node("maximum", "maximum", 0.5, "x")]
    write_model({"x": x}, nodes)
    expected = {"reduce_max": x.max(1), "reduce_min": x.min(1), "relu": np.maximum(x, 0), "maximum": np.maximum(x, 0.5)}
    np.testing.assert_equal(Scorer()({"x": x}), expected)


def test_batch_axes_in_any_place_and_number():
    data = {"x": normal(5, 3, 4)}
    hidden = [
        node("flat", "reshape", "x", shape=[-1, 4]),
        node("pairs", "einsum", "flat", "flat", equation="ad,bd->ab"),
        node("weights", "softmax", "pairs", axis=1),
        node("wide", "random", shape=[2, "batch", 3], distribution="normal"),
        node("last", "random", shape=[3, "batch"]),
        node("mean", "reduce_mean", "x", axes=[0]),
        node("all", "einsum", "x", "x", equation="aid,bjd->abij"),
    ]
    nodes = [
        node("mixed", "matmul", "weights", "flat"),
        node("noise", "transpose", "wide", axes=[1, 0, 2]),
        node("more", "transpose", "last", axes=[1, 0]),
        node("centered", "sub", "x", "mean"),
        node("squares", "einsum", "all", "all", equation="abij,abik->ajk"),
    ]
    write_model(data, hidden + nodes, outputs=[entry["name"] for entry in nodes], batch=2)
    scorer = Scorer()
    assert scorer.session.get_outputs()[0].shape == ["batch*3", 4]
    scorer.agrees(data, "model.json --cluster cpu:1 --batch 5 --init weights.safetensors")


def bags(length, samples=9):
    random = np.random.default_rng(length)
    shape = (samples, length)
    data = {"ids": random.integers(-1, 11, shape, np.int32), "fields": random.integers(0, 3, shape, np.int32)}
    data["weights"] = np.float32(random.choice([0, 1, -0.5, 2.25], shape))
    data["ids"][0], data["weights"][1] = -1, 0
    # Nothing else of an entry matters if it is padding, or has no weight.
    data["weights"][0], data["fields"][:2], data["ids"][1] = 7, -5, 99
    return data | {"plain": np.where(data["ids"] == 99, 3, np.int64(data["ids"]))}


@pytest.mark.parametrize(
    ("length", "settings"),
    [
        (5, {}),
        pytest.param(1, {}, marks=pytest.mark.full),
        pytest.param(5, {"quantization": {"buckets": 8, "lower": -1, "upper": 1.5}}, marks=pytest.mark.full),
    ],
)
def test_lookups(length, settings):
    operands = [(["plain"], {}), (["ids", "weights"], {}), (["ids", "weights"], {"max_norm": 1.5})]
    operands += [(["plain"], {"padding_idx": 3})]
    cases = [("embedding", inputs, keys) for inputs, keys in operands]
    cases += [("embedding", inputs, keys | {"max_length": most}) for inputs, keys in operands[:2] for most in (2, 7)]
    for combiner in ("sum", "mean", "sqrtn", "max"):
        cases += [("embedding_bag", inputs, keys | {"combiner": combiner}) for inputs, keys in operands]
        cases += [("multi_field_embedding", ["ids", "weights", "fields"], {"combiner": combiner, "fields": 3})]
    nodes = [node(f"{op}{n}", op, *inputs, table="t", **keys) for n, (op, inputs, keys) in enumerate(cases)]
    write_model(bags(length), nodes, {"t": normal(11, 3)}, **{f"tables.t.{key}": own for key, own in settings.items()})
    Scorer().agrees(bags(length))


@pytest.mark.parametrize("precision", ["float32", "int4"])
def test_bad_input_makes_the_run_fail(precision):
    data = {"ids": np.int32([[0, 10]]), "long": np.int64([[-1]]), "fields": np.int32([[0, 2]])}
    data |= {"weights": np.float32([[1, 1]]), "time": np.int64([[2**30]])}
    nodes = [
        node("pooled", "multi_field_embedding", "ids", "weights", "fields", table="t", fields=3, combiner="sum"),
        node("row", "embedding", "long", table="t"),
        node("scaled", "mul", "time", 0.5),
        node("narrow", "cast", "long", dtype="int32"),
    ]
    write_model(data, nodes, {"t": normal(11, 8)})
    scorer = Scorer(f"--table-precision {precision}")
    assert scorer(data)["scaled"] == 2**29
    for bad in (11, 12, -2, -12, 2**31 - 1, -(2**31)):
        scorer.refuses(data | {"ids": np.int32([[0, bad]])}, 'an id is out of range: the table "t" has 11 rows')
    for bad in (2**32, 2**63 - 1, -(2**63)):
        scorer.refuses(data | {"long": np.int64([[bad]])}, "an id is out of range|would wrap an integer around")
    for bad in (-1, 3):
        scorer.refuses(data | {"fields": np.int32([[0, bad]])}, 'a field id is out of range: "pooled" has 3 fields')
    scorer.refuses(data | {"time": np.int64([[2**30 + 1]])}, '"scaled" would round an integer')
    scorer.refuses(data | {"time": np.int64([[1], [2]])}, "the inputs differ in their numbers of samples")


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_keys(count):
    random = np.random.default_rng(count)
    pool = np.int64([*EXTREMES, *random.integers(-(2**63), 2**63 - 1, 1000)])
    keys, rows, unknown = pool[:count], normal(count, 3), normal(3)
    with np.errstate(over="ignore"):
        data = {"key": np.stack([pool, pool + 1, pool - 1], 1)}
    weights = {"t": rows, "t/keys": keys} | ({"t/unknown": unknown} if count != 2 else {})
    table = {"t": {"dim": 3, "keyed": {"capacity": 1000}}}
    write_model(data, [node("rows", "embedding", "key", table="t")], weights, tables=table)
    known = dict(zip(keys.tolist(), rows, strict=True)) | {-1: np.zeros(3)}
    expected = [[known.get(key, unknown * (count != 2)) for key in own] for own in data["key"].tolist()]
    np.testing.assert_array_equal(Scorer()(data)["rows"], expected)


def stored_bytes(scorer):
    return sum(len(entry.raw_data) for entry in scorer.model.graph.initializer)


@pytest.mark.parametrize("declared", full_except(["float32"], ["float32", "bfloat16"]))
@pytest.mark.parametrize("precision", full_except(PRECISIONS[1:], PRECISIONS))
def test_tables_stay_in_their_precision(precision, declared):
    data = {"ids": np.int32([[0, 1999, -1], [7, 7, 1000]]), "key": np.int64([[3, 4, -1], [0, 5997, 6000]])}
    data["query"] = normal(2, 33)
    nodes = [node("rows", "embedding", "ids", table="odd"), node("own", "embedding", "key", table="keyed")]
    weights = {"odd": normal(2000, 33), "keyed": normal(2000, 32), "keyed/keys": 3 * np.arange(2000)}
    weights["keyed/unknown"] = normal(32)
    tables = {"odd": {"rows": 2000, "dim": 33}, "keyed": {"dim": 32, "keyed": {"capacity": 2000}}}
    nodes.append(node("best", "top_k", "query", table="odd", k=3))
    write_model(data, nodes, weights, tables=tables, table_precision=declared)
    scorer = Scorer(f"--table-precision {precision}")
    found, expected = scorer.agrees(data), read_arrays("predicted.safetensors")
    for name in ("rows", "own"):
        np.testing.assert_array_equal(found[name], expected[name])
    assert stored_bytes(scorer) < Path("serving/weights.safetensors").stat().st_size + 2000

    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = "optimized.onnx", 4
    onnxruntime.InferenceSession(FILE, settings, providers=["CPUExecutionProvider"])
    assert Path("optimized.onnx").stat().st_size < 1.1 * Path(FILE).stat().st_size


@pytest.mark.full
@pytest.mark.parametrize("precision", PRECISIONS)
def test_untouched_rows_of_a_huge_table_have_their_initial_values(precision):
    rows = 2**33
    data = {"ids": np.int64([[0, 5, -1], [rows - 1, 2**32 + 5, 5]])}
    nodes = [node("rows", "embedding", "ids", table="t"), node("loss", "reduce_sum", "rows")]
    table = {"rows": rows // 2, "dim": 24, "sharding": {"storage": "host", "cache_rows": 100}}
    train = "train model.json --cluster cpu:1 --host-memory 100TiB --data data.safetensors"
    write_model(data, nodes, outputs=["rows"], tables={"t": table}, loss="loss", optimizer=SGD)
    write_arrays("data.safetensors", first(data, 1))
    succeed(f"{train} --save small")
    table |= {"rows": rows, "initializer": {"type": "uniform", "low": 1, "high": 2}}
    write_model(data, nodes, outputs=["rows"], tables={"t": table}, loss="loss", optimizer=SGD)
    write_arrays("data.safetensors", data)
    succeed(f"{train} --init small --save weights.safetensors")

    scorer = Scorer(f"--table-precision {precision}")
    assert stored_bytes(scorer) < 10_000
    others = np.random.default_rng(0).integers(0, rows, (14, 3))
    found = scorer.agrees({"ids": np.concatenate([data["ids"], others])})
    np.testing.assert_array_equal(found["rows"], read_arrays("predicted.safetensors")["rows"])
    np.testing.assert_array_equal(scorer(data)["rows"], found["rows"][:2])
    for bad in (-2, rows):
        scorer.refuses({"ids": np.int64([[0, 0, bad]])}, "an id is out of range")


def test_top_k_over_many_blocks_with_ties_and_nan():
    random = np.random.default_rng(0)
    rows, queries = np.float32(random.integers(-2, 3, (700, 3))), np.float32(random.integers(-2, 3, (4100, 3)))
    queries[0, 0], queries[1] = np.nan, [np.inf, 0, 0]
    data = {"query": queries, "seen": random.integers(-1, 700, (4100, 40), np.int32)}
    write_model(data, [node("best", "top_k", "query", "seen", table="t", k=20)], {"t": rows})
    with np.errstate(invalid="ignore"):
        scores = (queries[:, None] * rows).sum(2)
    scores[np.isnan(scores) | (data["seen"][:, :, None] == np.arange(700)).any(1)] = -np.inf
    order = np.argsort(-scores, kind="stable")[:, :20]
    best = np.take_along_axis(scores, order, 1)
    np.testing.assert_equal(Scorer()(data), {"best:0": best, "best:1": np.where(best == -np.inf, -1, order)})


def test_the_whole_softmax_over_many_blocks():
    data = {"query": normal(4100, 3), "target": np.random.default_rng(0).integers(-1, 700, 4100, np.int32)}
    nodes = [node("loss", "catalog_softmax", "query", "target", table="t"), *by_sample("loss", [])]
    write_model(data, nodes, {"t": normal(700, 3)}, ["loss.rows"])
    scores = (np.float64(data["query"]) @ normal(700, 3).T)[data["target"] >= 0]
    own = scores[np.arange(len(scores)), data["target"][data["target"] >= 0]]
    np.testing.assert_allclose(Scorer()(data)["loss.rows"], np.mean(np.log(np.exp(scores).sum(1)) - own), 1e-5)


def test_only_live_rows_win_and_are_drawn():
    nodes = [
        node("query", "embedding_bag", "item", table="t", combiner="sum"),
        node("best", "top_k", "query", table="t", k=5),
        node("others", "sample_negatives", "item", table="t", samples=20),
        node("loss", "reduce_sum", "query"),
    ]
    keys = {"inputs": {"item": ids(1, vocabulary="items")}, "vocabularies": {"items": {}}, "optimizer": SGD}
    write_model({}, nodes, {"t": normal(9, 4)}, ["best:1", "others"], loss="loss", **keys)
    write_csv("data.csv", {"item": list("aaabbc")})
    succeed("train model.json --cluster cpu:1 --data data.csv --steps 0 --save weights.safetensors")
    found = Scorer()({"item": np.int32([[1], [3], [0]])})
    assert np.sort(found["best:1"]).tolist() == [[-1, -1, 1, 2, 3]] * 3
    assert [set(own.flat) for own in found["others"]] == [{2, 3}, {1, 2}, {-1}]


@pytest.mark.parametrize("key", full_except(["matmul_precision"], ["matmul_precision", "activation_precision"]))
def test_matmuls_in_bfloat16(key):
    data = {"x": normal(6, 4)}
    nodes = [node("y", "linear", "x", units=3, bias=False), node("best", "top_k", "x", table="t", k=2)]
    weights = {"t": normal(9, 4), "y.weight": normal(4, 3)}
    write_model(data, nodes, weights, tables={"t": {"rows": 9, "dim": 4}}, **{key: "bfloat16"})
    assert np.abs(Scorer().agrees(data)["y"] - data["x"] @ weights["y.weight"]).max() > 1e-3


def test_inputs_and_outputs_are_the_models_by_any_name():
    names = ["sw_0", "sw__1", "batch", 'é "q"/\n:0', "x" * 256]
    data = {name: normal(3, 2, seed=n) for n, name in enumerate(names)} | {"unused": normal(3, 1)}
    nodes = [node("sw___0", "concat", *names, axis=1), node("same", "stop_gradient", "sw___0")]
    write_model(data, nodes, outputs=["sw___0", "same", "sw_0"])
    scorer = Scorer()
    ports = [(entry.name, entry.type, entry.shape) for entry in scorer.session.get_inputs()]
    assert ports == [(name, "tensor(float)", ["batch", 2]) for name in names]
    joined = np.concatenate([data[name] for name in names], 1)
    np.testing.assert_equal(scorer(data), {"sw___0": joined, "same": joined, "sw_0": data["sw_0"]})
    assert scorer.model.producer_name == "shardwright"
    assert {entry.key: entry.value for entry in scorer.model.metadata_props} == {"shardwright_format": "1"}


def test_outputs_that_need_no_input_are_refused():
    write_model({"x": normal(3, 2)}, [node("place", "sample_numbers")])
    fail(EXPORT, "no output depends on an input", place="--onnx")


def test_external_data_comes_and_goes():
    weights = {"a": normal(1001, 3), "b": normal(1500, 5), "small": normal(9, 2)}
    data = {"ids": np.int32([[0, 8], [-1, 5]])}
    write_model(data, [node(f"{name}.rows", "embedding", "ids", table=name) for name in weights], weights)
    expected = {f"{name}.rows": rows[data["ids"]] * (data["ids"] >= 0)[..., None] for name, rows in weights.items()}
    scorer = Scorer(env={INLINE: "40000"})
    np.testing.assert_equal(scorer(data), expected)
    places = [{each.key: each.value for each in entry.external_data} for entry in scorer.model.graph.initializer]
    assert [(own["location"], own["offset"]) for own in places if own] == [
        ("model.onnx.data", n) for n in ("0", "12288")
    ]
    assert stored_bytes(scorer) < 1000

    fail(EXPORT, "from 0 to 2000000000", place=INLINE, env={INLINE: "1GB"})
    np.testing.assert_equal(Scorer(env={INLINE: "50000"})(data), expected)
    assert [path.name for path in Path("serving").glob("*onnx*")] == ["model.onnx"]
    succeed(EXPORT.replace("--onnx", ""))
    assert list(Path("serving").glob("*onnx*")) == []


@pytest.mark.full
def test_a_table_of_over_two_gigabytes_is_streamed():
    rows = np.lib.format.open_memmap("rows.npy", "w+", np.float32, (9_000_000, 64))
    data = {"ids": np.int32([[0, 4_500_000, 8_999_999]])}
    rows[data["ids"]] = expected = normal(1, 3, 64)
    rows.flush()
    write_model(data, [node("rows", "embedding", "ids", table="t")], tables={"t": {"rows": len(rows), "dim": 64}})
    watch = (
        "import pathlib, resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "pathlib.Path('peak').write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    )
    scorer = Scorer(line=EXPORT.replace("weights.safetensors", "t=rows.npy"), prefix=[sys.executable, "-c", watch])
    np.testing.assert_array_equal(scorer(data)["rows"], expected)
    assert Path("serving/model.onnx.data").stat().st_size > 2**31
    assert int(Path("peak").read_text()) < 500_000
    for large in ("rows.npy", "serving/model.onnx.data", "serving/weights.safetensors"):
        Path(large).unlink()


@pytest.mark.parametrize("name", full_except(["dlrm"], sorted(path.stem for path in EXAMPLES.glob("*.json"))))
def test_an_example_model(name):
    model = {key: own for key, own in example(name).items() if key not in ("vocabularies", "data")} | {"batch": 8}
    for table in model["tables"].values():
        table["rows"] = min(table["rows"], 50)
    least = min(table["rows"] for table in model["tables"].values())
    random, data = np.random.default_rng(0), {}
    for pattern, entry in model["inputs"].items():
        entry.pop("source", None)
        for i in range(entry.get("count", 1)):
            shape = (11, *entry["shape"][1:])
            whole = random.integers(0, 2, shape) if "field" in pattern else random.integers(-1, least, shape)
            values = random.uniform(0, 1, shape) if entry["dtype"] == "float32" else whole
            data[pattern.replace("{i}", str(i))] = values.astype(entry["dtype"])
    write_json("model.json", model)
    write_random_weights(planned())
    Scorer().agrees(data)
