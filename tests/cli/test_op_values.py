"""Each op gives what NumPy makes of its meaning in docs/ops.md.

The cases of a family share one model. Its one batch is partial, so no result may depend on the filler samples.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from command import predict
from files import ROOT, assert_all_close, read_json, write_arrays, write_json
from models import inputs_for, node

BATCH, SAMPLES = 8, 7
RANDOM = np.random.default_rng(3)


def floats(*sizes, low=-2, high=2):
    return RANDOM.uniform(low, high, (SAMPLES, *sizes)).astype(np.float32)


def integers(*sizes, low, high):
    return RANDOM.integers(low, high, (SAMPLES, *sizes), np.int32)


DATA = {
    "x": floats(6),
    "y": floats(6),
    "column": floats(1),
    "positive": floats(6, low=0.1),
    "chances": floats(low=0.01, high=0.9),
    "extreme": np.tile(np.float32([-200, -30, -1e-6, 0, 30, 200]), (SAMPLES, 1)),
    "zeros": np.zeros((SAMPLES, 6), np.float32),
    "sequence": floats(4, 6),
    "short": floats(3, 6),
    "narrow": floats(4, 5),
    "image": floats(5, 6, 2),
    "dark": floats(5, 6, 2, high=-1),
    "i": integers(6, low=-3, high=4),
    "j": integers(6, low=-3, high=4),
    "positions": integers(2, low=-6, high=6),
    "long": np.int64([2**40 + 1, -(2**33), 0, 1, -1, 2**62, 5]),
    "lengths": np.int32([0, 1, 4, 2, 9, -1, 3]),
    "classes": np.int32([0, 5, -1, 2, 2, 4, 1]),
    "labels": integers(6, low=0, high=2),
    "items": np.int32([3, 1, 3, 0, 0, 3, 2]),
    "padded": np.int32([3, -1, 3, 0, -1, -2, 2]),
    "nothing": np.full(SAMPLES, -1, np.int32),
    "mask": np.float32(
        [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 2], [1, 1, 0, 0], [0, 1, 1, 1]]
    ),
    "pairs": np.float32(integers(3, 4, low=0, high=2) * [[1], [0], [1]]),
}
DATA |= {
    "times": 1_700_000_000 + np.cumsum(2 ** integers(4, low=0, high=12) - 1, 1, np.int64) + [0, 0, 0, 2**33],
    "scores": floats(4, low=0, high=1),
    "certain": np.tile(np.float32([0, 0, 1, 1, 1e-30, 0.5]), (SAMPLES, 1)),
    "many": integers(27, low=-4, high=4),
    "ends": np.tile(np.int32([0, 2**31 - 1, -(2**31), -1, -(2**31), 2**31 - 1]), (SAMPLES, 1)),
    "places": integers(1, 2, low=-6, high=6),
    "samples": integers(6, low=-SAMPLES, high=SAMPLES),
}
CONSTANTS = {
    "vector": np.float32(RANDOM.uniform(-1, 1, 6)),
    "matrix": np.float32(RANDOM.uniform(-1, 1, (6, 3))),
    "matrices": np.float32(RANDOM.uniform(-1, 1, (5, 2, 3))),
}


class Parameters:
    """Makes up the parameters that an expected value asks for. `predict` then insists on these names and shapes."""

    def __init__(self, prefix, arrays):
        self.prefix, self.arrays = prefix, arrays

    def __call__(self, name, *shape, low=-1):
        random = np.random.default_rng(len(self.arrays))
        self.arrays[self.prefix + name] = np.float32(random.uniform(low, 1, shape))
        return np.float64(self.arrays[self.prefix + name])

    def linear(self, name, x, units, bias=True):
        return x @ self(f"{name}weight", x.shape[-1], units) + (self(f"{name}bias", units) if bias else 0)


@dataclass
class Case:
    op: str
    inputs: list
    function: Callable
    attributes: dict
    has_parameters: bool = False


def case(op, inputs, function, **attributes):
    """`function` gets the inputs, which are names between spaces or a list of names and numbers."""
    return Case(op, inputs.split() if isinstance(inputs, str) else inputs, function, attributes)


def layer(op, inputs, function, **attributes):
    """`function` gets `Parameters`, the inputs and the attributes."""
    return Case(op, inputs.split(), partial(function, **attributes), attributes, has_parameters=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def masked_softmax(x, mask):
    powers = np.exp(x) * mask
    return powers / np.where(mask.any(-1, keepdims=True), powers.sum(-1, keepdims=True), 1)


ACTIVATIONS = {"relu": partial(np.maximum, 0), "sigmoid": sigmoid, "tanh": np.tanh, "gelu": gelu, "none": np.positive}

MATH = [
    case("add", "sequence vector", np.add),
    case("add", ["long", 1], np.add),
    case("sub", "i x", np.subtract),
    case("mul", "column x", np.multiply),
    case("mul", ["i", 2], np.multiply),
    case("mul", ["i", 0.5], np.multiply),
    case("div", ["i", 2], np.divide),
    case("div", [1, "positive"], np.divide),
    *(
        case(op, inputs, np.errstate(divide="ignore")(getattr(np, op)))
        for op in ["mod", "floor_divide"]
        for inputs in ["i j", ["i", -2], ["long", 86400]]
    ),
    case("pow", "positive x", np.power),
    case("pow", ["x", 2], np.power),
    *(case(op, inputs, getattr(np, op)) for op in ["maximum", "minimum"] for inputs in ["x column", "i j"]),
    *(case(op, inputs, getattr(np, op)) for op in ["negative", "abs"] for inputs in ["x", "i"]),
    *(case(op, "x", getattr(np, op)) for op in ["floor", "exp", "expm1"]),
    *(case(op, "positive", getattr(np, op)) for op in ["sqrt", "log", "log1p"]),
    *(case(op, inputs, getattr(np, op)) for op in ["sin", "cos"] for inputs in ["x", "extreme"]),
    *(case("erf", inputs, np.vectorize(math.erf)) for inputs in ["x", "extreme"]),
    *(case("silu", inputs, lambda x: x * sigmoid(x)) for inputs in ["x", "i", "extreme"]),
    case("clip", "x", lambda x: np.clip(x, -1, 0.5), min=-1, max=0.5),
    case("clip", "x", lambda x: np.full_like(x, -1), min=1, max=-1),
    case("clip", "i", lambda x: np.maximum(x, -1), min=-1.0, max=1e12),
    case("clip", "i", lambda x: np.minimum(x, 0.5), max=0.5),
    case("clip", "long", lambda x: np.maximum(x, 1), min=1),
    case("rsqrt", "positive", lambda x: x**-0.5),
    *(case(op, inputs, ACTIVATIONS[op]) for op in ["relu", "sigmoid", "tanh", "gelu"] for inputs in ["x", "extreme"]),
    *(case("softplus", inputs, partial(np.logaddexp, 0)) for inputs in ["x", "extreme"]),
    case(
        "gelu",
        "x",
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        approximate="tanh",
    ),
    *(
        case(op, inputs, getattr(np, op))
        for op in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or"]
        for inputs in ["i j", "extreme zeros"]
    ),
    case("equal", ["long", 2**40], np.equal),
    case("greater", ["long", 2**40], np.greater),
    case("logical_not", "i", np.logical_not),
    case("select", "i x column", np.where),
    case("select", ["mask", 1, 0.5], np.where),
    case("select", "labels i j", np.where),
    *(case("cast", "x", partial(np.asarray, dtype=dtype), dtype=dtype) for dtype in ["int32", "int64", "bool"]),
    *(case("cast", "i", partial(np.asarray, dtype=dtype), dtype=dtype) for dtype in ["float32", "int64", "bool"]),
    case("cast", "long", lambda x: x != 0, dtype="bool"),
    *(case(op, inputs, np.copy) for op in ["identity", "stop_gradient"] for inputs in ["x", "long"]),
]


def sliced(inputs, text, index):
    return case("slice", inputs, lambda x: x[index], index=text)


def range_of(start, stop, step):
    text = ":".join("" if part is None else str(part) for part in (start, stop, step))
    return sliced("x", f":, {text}", np.s_[:, start:stop:step])


def take_or_zero(x, indices):
    inside = (-len(x) <= indices) & (indices < len(x))
    return np.where(inside[:, None], x[np.where(inside, indices, 0)], 0)


ENDS = [None, -9, -2, 0, 3, 6]
RANGES = [range_of(start, stop, step) for start in ENDS for stop in ENDS for step in [None, 2, -1, -4]]
INDEXING = [
    sliced("sequence", ":, -1", np.s_[:, -1]),
    sliced("sequence", "[:, 0::2, 1:]", np.s_[:, 0::2, 1:]),
    sliced("sequence", "..., 2", np.s_[..., 2]),
    sliced("sequence", ":, None, ::-1, ..., None", np.s_[:, None, ::-1, ..., None]),
    sliced("sequence", ":, 3:1, 0", np.s_[:, 3:1, 0]),
    sliced("image", ":, 1, ..., -2", np.s_[:, 1, ..., -2]),
    sliced("i", ":, 5:0:-2", np.s_[:, 5:0:-2]),
    *(
        case("split", "x", partial(np.split, indices_or_sections=how, axis=-1), indices_or_sections=how, axis=-1)
        for how in [1, 3, [], [1, 4], [-1], [4, 2, 9]]
    ),
    case("unstack", "sequence", lambda x: list(np.moveaxis(x, 1, 0)), axis=1),
    case("unstack", "column", lambda x: [x[:, 0]], axis=-1),
    *(
        case("take", "sequence", partial(np.take, indices=indices, axis=2), indices=indices, axis=2)
        for indices in [-1, [3, 0, 3, -2]]
    ),
    case("take", "matrix positions", partial(np.take, axis=0), axis=0),
    case("take", "matrix lengths", take_or_zero, axis=0),
    case("take", "matrix long", take_or_zero, axis=0),
    case("take_along_axis", "x positions", partial(np.take_along_axis, axis=1), axis=1),
    case("take_along_axis", "sequence places", partial(np.take_along_axis, axis=-1), axis=-1),
    case("take_along_axis", "i samples", partial(np.take_along_axis, axis=0), axis=0),
    *(
        case("take_along_axis", inputs, lambda x, at: take_or_zero(x[:, None], at)[:, 0], axis=0)
        for inputs in ["long lengths", "chances long"]
    ),
    case("sample_numbers", "", lambda: np.arange(SAMPLES)),
    case("sample_count", "", lambda: np.float64(SAMPLES)),
    case("sequence_mask", "lengths", lambda lengths: np.arange(4) < lengths[:, None], max_length=4),
    case("sequence_mask", "positions", lambda lengths: np.arange(3) < lengths[..., None], max_length=3),
    case("reshape", "image", lambda x: x.reshape(SAMPLES, 3, -1), shape=["batch", 3, -1]),
    case("transpose", "image", partial(np.transpose, axes=[0, 3, 1, 2]), axes=[0, -1, 1, 2]),
    case("broadcast", "column", lambda x: np.broadcast_to(x, (SAMPLES, 3)), shape=["batch", 3]),
    case("broadcast", "vector", lambda x: np.broadcast_to(x, (SAMPLES, 2, 6)), shape=["batch", 2, 6]),
    case("concat", "x i column", lambda *parts: np.concatenate(parts, 1), axis=1),
    *(case("stack", "x y x", lambda *parts, axis=axis: np.stack(parts, axis), axis=axis) for axis in [1, -1]),
    case("constant", "", lambda: np.array([[1, 2], [3, 4.5]]), value=[[1, 2], [3, 4.5]]),
    case("constant", "", lambda: np.array(2**40 + 1), value=2**40 + 1, dtype="int64"),
    case("constant", "", lambda: np.array([True, False]), value=[True, False], dtype="bool"),
]


def bce(logits, labels, weights=1):
    return np.mean(-weights * (labels * np.log(sigmoid(logits)) + (1 - labels) * np.log(sigmoid(-logits))))


def bce_of_probabilities(p, labels, weights=1):
    if_true, if_false = (np.log(np.maximum(chance, math.exp(-100))) for chance in (p, 1 - p))
    return np.mean(-weights * (labels * if_true + (1 - labels) * if_false))


def cross_entropy(logits, labels, weights=1):
    chances = labels if labels.shape == logits.shape else labels[..., None] == np.arange(logits.shape[-1])
    return np.mean(-weights * (chances * log_softmax(logits)).sum(-1))


def in_batch_softmax(queries, items, chances=1, ids=None, temperature=1):
    if ids is not None:
        real = ids != -1
        queries, items, chances, ids = queries[real], items[real], (chances * real)[real], ids[real]
    logits = queries @ items.T / temperature - np.log(chances)
    if ids is not None:
        logits[(ids[:, None] == ids) & ~np.eye(len(ids), dtype=bool)] = -np.inf
    return -np.mean(np.diag(log_softmax(logits)))


REDUCTIONS = [
    *(
        case(f"reduce_{name}", inputs, partial(getattr(np, name), axis=axes, keepdims=keep), axes=axes, keepdims=keep)
        for name in ["sum", "mean", "max", "min"]
        for inputs, axes, keep in [("dark", (0, -1), False), ("i", (1,), True), ("x", None, False)]
    ),
    *(
        case(op, inputs, partial(function, axis=axis), axis=axis)
        for op, function in {"softmax": softmax, "log_softmax": log_softmax}.items()
        for inputs, axis in [("extreme", -1), ("sequence", 1), ("x", 0)]
    ),
    case("bce_with_logits", "x labels", bce),
    case("bce_with_logits", "extreme labels positive", bce),
    case("bce_with_logits", "column chances", lambda logits, labels: bce(logits[:, 0], labels)),
    case("bce", "certain labels positive", bce_of_probabilities),
    case("bce", "scores scores", bce_of_probabilities),
    case("reduce_min", "ends", partial(np.min, axis=1), axes=[1]),
    case("reduce_prod", "short", partial(np.prod, axis=(1, 2)), axes=[1, 2]),
    case("reduce_prod", "i", partial(np.prod, axis=1, keepdims=True), axes=[-1], keepdims=True),
    case("mse", "x y", lambda x, y: np.mean((x - y) ** 2)),
    case("mse", "column lengths chances", lambda x, y, weights: np.mean(weights * (x[:, 0] - y) ** 2)),
    case("softmax_cross_entropy", "x classes", cross_entropy),
    case("softmax_cross_entropy", "extreme classes chances", cross_entropy),
    case("softmax_cross_entropy", "x positive", cross_entropy),
    case("in_batch_softmax", "x y", in_batch_softmax),
    case("in_batch_softmax", "x y chances", partial(in_batch_softmax, temperature=0.2), temperature=0.2),
    case("in_batch_softmax", "x y items", lambda x, y, ids: in_batch_softmax(x, y, ids=ids)),
    case("in_batch_softmax", "x y chances items", in_batch_softmax),
    case("in_batch_softmax", "x y padded chances", lambda x, y, ids, chances: in_batch_softmax(x, y, chances, ids)),
    case("in_batch_softmax", "x y nothing", lambda *_: np.float64(0)),
]


def argsort(x, axis=-1, descending=False, k=None):
    order = np.argsort(-np.float64(x) if descending else x, axis, kind="stable")
    return np.take(order, range(k or x.shape[axis]), axis)


def einsum(equation, inputs):
    return case("einsum", inputs, partial(np.einsum, equation), equation=equation)


ORDER = [
    *(
        case("argmax", inputs, partial(np.argmax, axis=axis, keepdims=keep), axis=axis, keepdims=keep)
        for inputs, axis, keep in [("many", -1, False), ("sequence", 1, True), ("column", 1, False)]
    ),
    *(
        case("argsort", inputs, partial(argsort, descending=descending, **keys), descending=descending, **keys)
        for inputs, keys in [("many", {}), ("many", {"k": 3}), ("image", {"axis": 1, "k": 4}), ("ends", {"k": 2})]
        for descending in [False, True]
    ),
    *(
        case("cumsum", inputs, partial(np.cumsum, axis=axis), axis=axis)
        for inputs, axis in [("many", -1), ("times", 1), ("image", 1), ("column", 1)]
    ),
]
EINSUMS = [
    einsum("bse, ed -> bds", "sequence matrix"),
    einsum("bse,bte->bts", "sequence short"),
    einsum("bse,btf->bfs", "sequence narrow"),
    einsum("be,ce->b", "x y"),
    einsum("be,bE->Ee", "x y"),
    einsum("be,be->b", "x column"),
    einsum("be,be->be", "column x"),
    einsum("be,e->", "x vector"),
    einsum("bhwc->bch", "image"),
]


def linear(parameters, x, units, bias=True):
    return parameters.linear("", x, units, bias)


def mlp(parameters, x, widths, activation="relu", final_activation="none", prefix=""):
    for number, units in enumerate(widths):
        x = parameters.linear(f"{prefix}{number}.", x, units)
        x = ACTIVATIONS[activation if number + 1 < len(widths) else final_activation](x)
    return x


def mmoe(parameters, x, experts, tasks, widths, activation="relu"):
    results = [mlp(parameters, x, widths, activation, activation, f"experts.{number}.") for number in range(experts)]
    gates = [softmax(parameters.linear(f"gates.{task}.", x, experts, bias=False)) for task in range(tasks)]
    return [sum(gate[..., [number]] * result for number, result in enumerate(results)) for gate in gates]


def cross(parameters, first, layers, rank=None):
    x, width = first, first.shape[-1]
    for n in range(layers):
        if rank:
            matrix = parameters(f"{n}.v", width, rank) @ parameters(f"{n}.u", rank, width)
        else:
            matrix = parameters(f"{n}.weight", width, width)
        x = first * (x @ matrix + parameters(f"{n}.bias", width)) + x
    return x


def dot_products(*inputs, triangle="upper"):
    features = np.concatenate([x.reshape(SAMPLES, -1, x.shape[-1]) for x in inputs], 1)
    count = features.shape[1]
    left, right = np.triu_indices(count, 1) if triangle == "upper" else np.tril_indices(count, -1)
    return (features[:, left] * features[:, right]).sum(-1)


def scaled_and_shifted(parameters, x):
    return x * parameters("weight", x.shape[-1]) + parameters("bias", x.shape[-1])


def layer_norm(parameters, x, eps=1e-5, elementwise_affine=True):
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)
    return scaled_and_shifted(parameters, normal) if elementwise_affine else normal


def batch_norm(parameters, x, eps=1e-5, affine=True):
    mean, variance = parameters("running_mean", x.shape[-1]), parameters("running_var", x.shape[-1], low=0.1)
    normal = (x - mean) / np.sqrt(variance + eps)
    return scaled_and_shifted(parameters, normal) if affine else normal


def dice(parameters, x, eps=1e-8):
    gate = sigmoid(batch_norm(parameters, x, eps, affine=False))
    return gate * x + (1 - gate) * parameters("alpha", x.shape[-1]) * x


def prelu(parameters, x, num_parameters=1):
    return np.where(x > 0, x, x * parameters("weight", num_parameters))


def l2_normalize(_, x, axis=-1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), eps)


DENSE = [
    layer("parameter", "", lambda parameters, shape: parameters("", *shape), shape=[2, 3]),
    layer("linear", "sequence", linear, units=3),
    layer("linear", "i", linear, units=2, bias=False),
    layer("mlp", "x", mlp, widths=[5, 3]),
    layer("mlp", "x", mlp, widths=[5, 4, 3], activation="gelu", final_activation="tanh"),
    layer("mmoe", "x", mmoe, experts=3, tasks=2, widths=[5, 4]),
    layer("mmoe", "sequence", mmoe, experts=1, tasks=1, widths=[2], activation="sigmoid"),
    *(case("matmul", inputs, np.matmul) for inputs in ["sequence matrix", "x vector", "image matrices"]),
    *EINSUMS,
    case("dropout", "x", np.copy, p=0.9),
    layer("cross", "x", cross, layers=2),
    layer("cross", "x", cross, layers=2, rank=2),
    case("dot_interaction", "x short y", dot_products),
    case("dot_interaction", "sequence", partial(dot_products, triangle="lower"), triangle="lower"),
    *(case("fm", inputs, lambda *x: dot_products(*x).sum(1, keepdims=True)) for inputs in ["sequence", "x short y"]),
    layer("layer_norm", "sequence", layer_norm),
    layer("layer_norm", "zeros", layer_norm),
    layer("layer_norm", "x", layer_norm, eps=0.5, elementwise_affine=False),
    layer("batch_norm", "sequence", batch_norm),
    layer("batch_norm", "x", batch_norm, eps=0.5, affine=False),
    layer("dice", "x", dice),
    layer("prelu", "x", prelu),
    layer("prelu", "sequence", prelu, num_parameters=6),
    layer("l2_normalize", "x", l2_normalize),
    layer("l2_normalize", "zeros", l2_normalize),
    layer("l2_normalize", "sequence", l2_normalize, axis=1, eps=2.5),
]


def real_keys(mask, length):
    return np.arange(length) < mask[:, None] if mask.ndim == 1 else mask != 0


def din_attention(parameters, query, keys, mask, widths=(80, 40), activation="sigmoid", softmax=False):
    queries, real = np.broadcast_to(query[:, None], keys.shape), real_keys(mask, keys.shape[1])
    pairs = np.concatenate([queries, keys, queries - keys, queries * keys], -1)
    scores = mlp(parameters, pairs, [*widths, 1], activation)[..., 0]
    result = np.einsum("bt,btd->bd", masked_softmax(scores, real) if softmax else scores * real, keys)
    assert not result[0].any(), "the first history is empty"
    return result


def attention(parameters, queries, keys, values, mask=None, *, num_heads, bias=True, is_causal=False):
    width = queries.shape[-1]
    visible = np.ones((SAMPLES, queries.shape[1], keys.shape[1]), bool)
    if mask is not None:
        visible &= mask != 0 if mask.ndim == 3 else real_keys(mask, keys.shape[1])[:, None]
    if is_causal:
        visible = np.tril(visible)
    projected = [
        np.split(parameters.linear(name, x, width, bias), num_heads, -1)
        for name, x in {"query.": queries, "key.": keys, "value.": values}.items()
    ]
    heads = [
        masked_softmax(q @ k.transpose(0, 2, 1) / math.sqrt(width / num_heads), visible) @ v
        for q, k, v in zip(*projected, strict=True)
    ]
    return parameters.linear("output.", np.concatenate(heads, -1), width, bias)


ATTENTION = [
    layer("din_attention", "x sequence mask", din_attention),
    layer("din_attention", "x sequence lengths", din_attention, widths=[3], activation="relu"),
    layer("din_attention", "x sequence mask", din_attention, widths=[3], softmax=True),
    layer("attention", "sequence sequence sequence", attention, num_heads=1),
    layer("attention", "sequence sequence sequence mask", attention, num_heads=2, is_causal=True),
    layer("attention", "short sequence narrow lengths", attention, num_heads=3, bias=False),
    layer("attention", "short narrow sequence pairs", attention, num_heads=2),
    layer("attention", "short sequence sequence", attention, num_heads=6, is_causal=True),
]


def cell(parameters, width, units, gates, bias):
    weights = [parameters("weight_ih", width, gates * units), parameters("weight_hh", units, gates * units)]
    return weights + [parameters(name, gates * units) if bias else 0 for name in ["bias_ih", "bias_hh"]]


def gru(parameters, x, mask=None, scores=1, *, units, bias=True):
    of_input, of_state, input_bias, state_bias = cell(parameters, x.shape[2], units, 3, bias)
    real = np.ones(x.shape[:2], bool) if mask is None else real_keys(mask, x.shape[1])
    state, states = np.zeros((len(x), units)), []
    for t in range(x.shape[1]):
        own, earlier = np.split(x[:, t] @ of_input + input_bias, 3, 1), np.split(state @ of_state + state_bias, 3, 1)
        reset, kept = sigmoid(own[0] + earlier[0]), sigmoid(own[1] + earlier[1])
        taken = (1 - kept) * (real * scores)[:, t, None]
        state = (1 - taken) * state + taken * np.tanh(own[2] + reset * earlier[2])
        states.append(state * real[:, t, None])
    return [np.stack(states, 1), state]


def lstm(parameters, x, mask=None, *, units, bias=True):
    of_input, of_state, input_bias, state_bias = cell(parameters, x.shape[2], units, 4, bias)
    real = np.ones(x.shape[:2], bool) if mask is None else real_keys(mask, x.shape[1])
    h, c, states = np.zeros((len(x), units)), np.zeros((len(x), units)), []
    for t in range(x.shape[1]):
        i, f, g, o = np.split(x[:, t] @ of_input + input_bias + h @ of_state + state_bias, 4, 1)
        c = np.where(real[:, t, None], sigmoid(f) * c + sigmoid(i) * np.tanh(g), c)
        h = np.where(real[:, t, None], sigmoid(o) * np.tanh(c), h)
        states.append(h * real[:, t, None])
    return [np.stack(states, 1), h, c]


def hstu(parameters, x, mask, times=None, *, num_heads, time_buckets=32):
    def norm(y):
        return (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-6)

    def silu(y):
        return y * sigmoid(y)

    samples, length, width = x.shape
    u, v, q, k = np.split(silu(norm(x) @ parameters("uvqk.weight", width, 4 * width)), 4, -1)
    real, attended = real_keys(mask, length), np.zeros(x.shape)
    by_position = parameters("position_bias", length)
    by_time = None if times is None else parameters("time_bias", time_buckets)
    for b, i, j in np.ndindex(samples, length, length):
        for head in np.split(np.arange(width), num_heads) if j <= i and real[b, j] else []:
            score = q[b, i, head] @ k[b, j, head] + by_position[i - j]
            if times is not None:
                score += by_time[min(int(times[b, i] - times[b, j]).bit_length(), time_buckets - 1)]
            attended[b, i, head] += silu(score) / length * v[b, j, head]
    return (x + parameters.linear("output.", norm(attended) * u, width)) * real[..., None]


SEQUENCES = [
    case("take_last", "sequence mask", lambda x, mask: x[range(SAMPLES), [0, 3, 3, 0, 3, 1, 3]] * mask.any(1)[:, None]),
    layer("gru", "short", gru, units=2),
    layer("gru", "sequence lengths", gru, units=3),
    layer("gru", "sequence mask scores", gru, units=3),
    layer("gru", "short", gru, units=2, bias=False),
    layer("lstm", "short", lstm, units=2, bias=False),
    layer("lstm", "sequence mask", lstm, units=3),
    layer("hstu", "sequence lengths", hstu, num_heads=1),
    layer("hstu", "sequence mask times", hstu, num_heads=2, time_buckets=40),
    layer("hstu", "sequence mask times", hstu, num_heads=3, time_buckets=6),
    case("bpr", "x y", lambda x, y: np.mean(np.logaddexp(0, y - x))),
    case("bpr", "column x chances", lambda own, x, w: np.mean(np.logaddexp(0, x - own).mean(1) * w)),
    case("bpr", "scores sequence", lambda own, x: np.mean(np.logaddexp(0, x - own[..., None]))),
]


def windows(image, filler, kernel_size, stride, padding="valid", dilation=1):
    """[B, rows, columns, channels, height, width]."""
    kernel, stride, dilation = (np.broadcast_to(pair, 2) for pair in (kernel_size, stride, dilation))
    reach, size = (kernel - 1) * dilation + 1, np.array(image.shape[1:3])
    if padding == "same":
        added = np.maximum(0, (-(-size // stride) - 1) * stride + reach - size)
    else:
        added = 2 * np.broadcast_to(0 if padding == "valid" else padding, 2)
    padded = np.pad(image, [(0, 0), *((n // 2, n - n // 2) for n in added), (0, 0)], constant_values=filler)
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    return every[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def conv2d(parameters, image, out_channels, bias=True, stride=1, **window):
    patches = windows(image, 0, stride=stride, **window)
    kernel = parameters("weight", *patches.shape[-2:], image.shape[-1], out_channels)
    return np.einsum("bijchw,hwco->bijo", patches, kernel) + (parameters("bias", out_channels) if bias else 0)


def max_pool(_, image, kernel_size, stride=None, **window):
    return windows(image, -np.inf, kernel_size, stride or kernel_size, **window).max((-2, -1))


GEOMETRIES = [
    {"kernel_size": 2},
    {"kernel_size": [5, 1]},
    {"kernel_size": [2, 4], "padding": "same"},
    {"kernel_size": 3, "stride": [3, 2], "padding": "same"},
    {"kernel_size": [3, 2], "stride": 2, "padding": [1, 0]},
    {"kernel_size": 2, "stride": 1, "dilation": [2, 3], "padding": 1},
]
WINDOWS = [
    *(layer("conv2d", "image", conv2d, out_channels=3, **geometry) for geometry in GEOMETRIES),
    layer("conv2d", "image", conv2d, out_channels=1, kernel_size=1, bias=False),
    # All of this image is negative, so padding that counted as 0 would win.
    *(layer("max_pool", "dark", max_pool, **geometry) for geometry in GEOMETRIES),
]

FAMILIES = {
    "math": MATH,
    "ranges": RANGES,
    "indexing": INDEXING,
    "reductions": REDUCTIONS + ORDER,
    "dense": DENSE,
    "attention": ATTENTION,
    "sequences": SEQUENCES,
    "windows": WINDOWS,
}


def operand(given):
    """An input as the expected values take it, with floats in double precision."""
    array = (DATA | CONSTANTS)[given] if isinstance(given, str) else np.array(given)
    return np.float64(array) if array.dtype == np.float32 else array


@pytest.mark.parametrize("devices", [3, *(pytest.param(count, marks=pytest.mark.full) for count in (1, 8))])
@pytest.mark.parametrize("family", FAMILIES)
def test_values(family, devices):
    nodes = [node(name, "constant", value=array.tolist()) for name, array in CONSTANTS.items()]
    weights, expected = {}, {}
    for number, entry in enumerate(FAMILIES[family]):
        name = f"{entry.op}{number}"
        nodes.append(node(name, entry.op, *entry.inputs, **entry.attributes))
        parameters = [Parameters(name if entry.op == "parameter" else f"{name}.", weights)] * entry.has_parameters
        result = entry.function(*parameters, *map(operand, entry.inputs))
        if isinstance(result, list):
            expected |= {f"{name}:{index}": part for index, part in enumerate(result)}
        elif result.shape[:1] == (SAMPLES,):
            expected[name] = result
        else:
            # `predict` writes a row for each sample.
            nodes.append(node(f"{name}.rows", "broadcast", name, shape=["batch", *result.shape]))
            expected[f"{name}.rows"] = np.broadcast_to(result, (SAMPLES, *result.shape))
    model = {"format": 1, "batch": BATCH, "inputs": inputs_for(DATA), "nodes": nodes, "outputs": list(expected)}
    write_json("model.json", model)
    write_arrays("data.safetensors", DATA)
    write_arrays("weights.safetensors", weights)

    actual = predict(f"model.json --cluster cpu:{devices} --init weights.safetensors --data data.safetensors")
    assert_all_close(actual, expected)
    for name, array in expected.items():
        assert actual[name].dtype.kind == array.dtype.kind, name
        if array.dtype.kind != "f":
            np.testing.assert_array_equal(actual[name], array, name)


def test_every_op_has_a_case():
    ops = read_json(ROOT / "configs/model.schema.json")["$defs"]["node"]["properties"]["op"]["enum"]
    in_the_reference_cases = {"embedding", "embedding_bag", "multi_field_embedding"}
    in_test_retrieval = {"top_k", "catalog_softmax", "sample_negatives"}
    in_test_op_edges = {"random"}
    here = {entry.op for family in FAMILIES.values() for entry in family}
    assert here == set(ops) - in_the_reference_cases - in_test_retrieval - in_test_op_edges
