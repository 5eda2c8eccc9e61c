"""Cases small enough to work out on paper, and the fixture of TensorFlow's TPUEmbedding tests."""

import numpy as np
import pytest
from command import predict, succeed, train
from files import assert_all_close, assert_close, read_arrays, write_arrays, write_json
from models import inputs_for, node, sum_of

START = "out --init start.safetensors --data data.safetensors"
GRADIENT = {"type": "sgd", "learning_rate": 1}
ADAM = {"type": "adam", "learning_rate": 0.1}


def prepare(data, tables, nodes, batch=1, pin="row", **settings):
    """Compiles a model for 3 devices, and writes its data and its tables."""
    declared = {name: {"rows": len(rows), "dim": len(rows[0]), "sharding": pin} for name, rows in tables.items()}
    model = {"format": 1, "batch": batch, "inputs": inputs_for(data), "tables": declared, "nodes": nodes}
    write_json("model.json", model | settings)
    write_arrays("data.safetensors", data)
    write_arrays("start.safetensors", {name: np.float32(rows) for name, rows in tables.items()})
    succeed("compile model.json --cluster cpu:3 -o out")


def test_fields_with_negative_and_zero_weights():
    data = {
        "ids": np.int32([[3, 4, 6, 0, 0]]),
        "weights": np.float32([[1, 2, -1, 0, 0]]),
        "fields": np.int32([[0, 1, 1, 0, 2]]),
    }
    field_1 = {"sum": [2, -2], "mean": [2 / 3, -2 / 3], "max": [8, 6]}
    nodes = [node(name, "multi_field_embedding", *data, table="t", fields=4, combiner=name) for name in field_1]
    prepare(data, {"t": [[row, -row] for row in range(7)]}, nodes, outputs=list(field_1))
    assert_all_close(predict(START), {name: [[[3, -3], row, [0, 0], [0, 0]]] for name, row in field_1.items()})


SUM_OF_ROWS = [node("rows", "embedding", "ids", table="t"), node("loss", "reduce_sum", "rows")]


def test_a_gradient_has_the_shape_of_its_table():
    prepare({"ids": np.int32([0])}, {"t": np.zeros((3, 3))}, SUM_OF_ROWS, loss="loss", optimizer=GRADIENT)
    assert (-train(START)[1]["t"]).tolist() == [[1, 1, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("lazy", "columns"),
    [
        (False, [(1, 0.9, 1), (0.9255866, 0.8329945, 1), (0.868065, 0.7811992, 0.9361191)]),
        (True, [(1, 0.9, 1), (0.9255866, 0.9, 1), (0.9255866, 0.9, 0.9361191)]),
    ],
)
def test_only_lazy_adam_leaves_other_rows_alone(lazy, columns):
    data = {"ids": np.int32([[1, -1], [0, -1], [2, 2]])}
    prepare(data, {"t": np.ones((3, 2))}, SUM_OF_ROWS, loss="loss", optimizer=ADAM | {"lazy": lazy})
    for steps, column in enumerate(columns, 1):
        assert_close(train(f"{START} --steps {steps}")[1]["t"], np.transpose([column, column]))


def step_on_scalars(values, nodes, optimizer):
    """The loss, and the values after one step. Each value is a table of one element."""
    lookups = [node(name, "embedding", "ids", table=name) for name in values]
    tables = {name: [[value]] for name, value in values.items()}
    nodes = [*lookups, *nodes, node("loss", "reduce_sum", nodes[-1]["name"])]
    prepare({"ids": np.int32([0])}, tables, nodes, loss="loss", optimizer=optimizer)
    report, saved = train(START)
    return report["losses"][0], {name: saved[name].item() for name in values}


def test_adam_first_moves_by_its_rate():
    assert step_on_scalars({"x": 10}, [node("square", "mul", "x", "x")], ADAM) == (100, {"x": pytest.approx(9.9)})


def test_gradients_along_two_paths_add_up():
    nodes = [node("sum", "add", "x", "y"), node("product", "mul", "x", "y"), node("a", "add", "sum", "product")]
    assert step_on_scalars({"x": 1, "y": 10}, nodes, GRADIENT) == (21, {"x": 1 - 11, "y": 10 - 2})


def test_a_value_may_be_both_operands():
    nodes = [node("square", "mul", "v", "v"), node("product", "mul", "square", "x")]
    assert step_on_scalars({"v": 5, "x": 3}, nodes, GRADIENT) == (75, {"v": 5 - 30, "x": 3 - 25})


def test_a_matrix_by_its_transpose():
    nodes = [
        node("a", "constant", value=[[1, 2], [3, 4]]),
        node("transposed", "transpose", "a"),
        node("product", "matmul", "transposed", "a"),
        node("rows", "add", "product", "zero"),
    ]
    prepare({"zero": np.float32([[[0]]])}, {}, nodes, outputs=["rows"])
    assert predict(START)["rows"].tolist() == [[[10, 14], [14, 20]]]


@pytest.mark.parametrize(
    ("text", "index", "shape"),
    [
        ("0::2, 1:, :", np.s_[0::2, 1:, :], (1, 2, 4)),
        ("::-1, 2:0:-1, -1::-3", np.s_[::-1, 2:0:-1, -1::-3], (2, 2, 2)),
        (":, 2:1", np.s_[:, 2:1], (2, 0, 4)),
    ],
)
def test_a_slices_gradient_has_the_shape_of_the_whole(text, index, shape):
    nodes = [
        node("ones", "parameter", shape=[2, 3, 4], initializer={"type": "constant", "value": 1}),
        node("part", "slice", "ones", index=text),
        node("total", "reduce_sum", "part"),
        node("each", "mul", "total", "one"),
        node("loss", "reduce_sum", "each"),
    ]
    prepare({"one": np.float32([1])}, {}, nodes, loss="loss", optimizer=GRADIENT)
    gradient = np.zeros((2, 3, 4))
    gradient[index] = np.ones(shape)
    report, saved = train(START)
    assert report["losses"] == [np.prod(shape)]
    assert_close(1 - saved["ones"], gradient)


def test_a_split_into_one_and_into_three():
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    nodes = [node(name, "split", "x", indices_or_sections=n, axis=1) for name, n in {"one": 1, "three": 3}.items()]
    prepare({"x": x}, {}, nodes, batch=2, outputs=["one:{i}", "three:{i}"])
    assert_all_close(predict(START), {"one:0": x, "three:0": [[1], [4]], "three:1": [[2], [5]], "three:2": [[3], [6]]})


def test_a_convolution_of_ones():
    nodes = [
        node("convolved", "conv2d", "image", out_channels=1, kernel_size=2, bias=False),
        node("active", "relu", "convolved"),
        node("pooled", "max_pool", "active", kernel_size=2),
    ]
    prepare({"image": np.ones((1, 4, 4, 1), np.float32)}, {}, nodes, outputs=["pooled"])
    write_arrays("start.safetensors", {"convolved.weight": np.ones((2, 2, 1, 1), np.float32)})
    assert predict(START)["pooled"].tolist() == [[[[4]]]]


@pytest.mark.parametrize(
    "pin",
    ["replicated", "column", {"row_parts": 3, "exchange": "fetch"}, {"row_parts": 3, "exchange": "pool"}],
    ids=str,
)
def test_quantization_changes_what_is_looked_up_and_not_its_gradient(pin):
    table = np.float32([[-9, -0.9, 0.1], [0.9, 1.1, 2.2], [4, 9, -2.1], [0.3, 0.3, 0.3]])
    # The levels are -3, -1, 1 and 3. Padding stays 0, which is none of them.
    rounded = np.float32([[-3, -1, 1], [1, 1, 3], [3, 3, -3], [0, 0, 0]])
    data = {"ids": np.int32([[0, 1], [2, -1], [-1, -1], [1, 1]]), "weights": np.tile(np.float32([2, 0.5]), (4, 1))}
    nodes = [
        node("rows", "embedding", "ids", table="t"),
        node("pooled", "embedding_bag", "ids", "weights", table="t", combiner="sum"),
        node("loss", "reduce_sum", "pooled"),
    ]
    declared = {"rows": 4, "dim": 3, "sharding": pin, "quantization": {"buckets": 4, "lower": -3, "upper": 3}}
    settings = {"outputs": ["rows", "pooled"], "loss": "loss", "optimizer": GRADIENT}
    model = {"format": 1, "batch": 4, "inputs": inputs_for(data), "tables": {"t": declared}, "nodes": nodes}
    write_json("model.json", model | settings)
    write_arrays("data.safetensors", data)
    write_arrays("start.safetensors", {"t": table})
    succeed("compile model.json --cluster cpu:3 -o out")

    rows = rounded[data["ids"]]
    pooled = 2 * rows[:, 0] + 0.5 * rows[:, 1]
    assert_all_close(predict(START), {"rows": rows, "pooled": pooled})
    report, saved = train(START)
    assert_close(report["losses"], [pooled.sum()])
    assert_close(saved["t"], table - [[2], [3], [2], [0]])


def test_sums_over_small_axes():
    data = {"pairs": np.tile(np.float32([[10], [2]]), (100, 1, 1)), "ones": np.ones((100, 3, 2, 2), np.float32)}
    nodes = [node("a", "reduce_sum", "pairs", axes=[1]), node("b", "reduce_sum", "ones", axes=[1, 2, 3])]
    prepare(data, {}, nodes, batch=100, outputs=["a", "b"])
    assert_all_close(predict(START), {"a": np.full((100, 1), 12), "b": np.full(100, 12)})


@pytest.mark.sweep(3)
@pytest.mark.parametrize("pin", ["row", "column"])
@pytest.mark.parametrize(
    ("optimizer", "video_row_0", "user_row_3"),
    [
        ({"type": "sgd"}, [-0.8, -0.3, 0.2, 0.7], [5.4, 6.3]),
        (
            {"type": "adagrad", "initial_accumulator": 0.1},
            [-0.099922, 0.900030, 1.900015, 2.900009],
            [5.900139, 6.900102],
        ),
        (
            {"type": "adam", "epsilon": 1e-7, "bias_correction": False, "sum_inside_sqrt": True},
            [-0.316228, 0.683772, 1.683772, 2.683772],
            [5.683772, 6.683772],
        ),
        ({"type": "ftrl", "initial_accumulator": 0.1}, [-0.099922, 0.875712, 1.864884, 2.858766], [5.584349, 6.584196]),
        (
            {
                "type": "adagrad_momentum",
                "momentum": 0.9,
                "nesterov": True,
                "exponent": 3,
                "epsilon": 0.1,
                "beta2": 0.9,
            },
            [-0.814465, 0.039390, 0.928320, 1.836617],
            [5.262938, 6.222211],
        ),
    ],
    ids=["sgd", "adagrad", "adam", "ftrl", "adagrad_momentum"],
)
def test_tpu_embedding_fixture(optimizer, video_row_0, user_row_3, pin):
    data = {
        "watched": np.int32([[0, -1], [0, 1], [0, 1], [1, -1]]),
        "favorited": np.int32([[0, 1], [1, -1], [0, -1], [0, 1]]),
        "friends": np.int32([[3, -1, -1], [0, 1, 2], [3, -1, -1], [0, 1, 2]]),
    }
    nodes = sum_of("loss", [f"{name}.mean" for name in data])
    for name, table, combiner in [
        ("watched", "video", "sum"),
        ("favorited", "video", "sum"),
        ("friends", "user", "mean"),
    ]:
        nodes += [
            node(f"{name}.pooled", "embedding_bag", name, table=table, combiner=combiner),
            node(f"{name}.square", "mul", f"{name}.pooled", f"{name}.pooled"),
            node(f"{name}.norm", "reduce_sum", f"{name}.square", axes=[1]),
            node(f"{name}.mean", "reduce_mean", f"{name}.norm"),
        ]
    tables = {"video": np.arange(32).reshape(8, 4), "user": np.arange(32).reshape(16, 2)}
    prepare(data, tables, nodes, batch=4, pin=pin, loss="loss", optimizer=optimizer | {"learning_rate": 0.1})
    if optimizer["type"] == "ftrl":
        zeros = {f"{name}/z": np.zeros(rows.shape, np.float32) for name, rows in tables.items()}
        write_arrays("start.safetensors", read_arrays("start.safetensors") | zeros)
    report, saved = train(START)
    assert_close(report["losses"], [335])
    assert_close(saved["video"][0], video_row_0)
    assert_close(saved["user"][3], user_row_3)
    np.testing.assert_array_equal(saved["video"][2:], tables["video"][2:])
    np.testing.assert_array_equal(saved["user"][4:], tables["user"][4:])
