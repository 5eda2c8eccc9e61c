"""Every optimizer's switches, on tables and on dense parameters, against the formulas of docs/models.md in NumPy."""

import numpy as np
import pytest
from command import fail, succeed, train
from files import assert_all_close, read_json, write_arrays, write_json
from models import CLICKS, edited, inputs_for, node, sum_of

ROWS, DIM, BATCH, STEPS = 7, 4, 4, 4
# Row 5 is touched only at first, and row 6 never. The last batch is partial.
IDS = np.int32([0, 5, 0, 2, 1, -1, 3, 1, 4, 2, 2, 2, 0, 3, 1])
GRADIENTS = np.float32(np.random.default_rng(4).uniform(-1, 1, (len(IDS), DIM)))
DATA = {"ids": IDS, "gradients": GRADIENTS, "uses": np.float32(IDS[:, None] == np.arange(ROWS))}
START = np.float32(np.random.default_rng(5).uniform(-1, 1, (ROWS, DIM)))
RATES = {"fast": 0.3, "slow": 0.05}

DEFAULTS = {
    "sgd": {},
    "adagrad": {"initial_accumulator": 0, "epsilon": 1e-10},
    "rowwise_adagrad": {"initial_accumulator": 0, "epsilon": 1e-8},
    "adagrad_momentum": {"initial_accumulator": 0, "epsilon": 1e-20, "momentum": 0, "exponent": 2, "beta2": 1},
    "adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "bias_correction": True},
    "ftrl": {"initial_accumulator": 0, "learning_rate_power": -0.5, "l1": 0, "l2": 0, "beta": 0},
}
SLOTS = {"sgd": "", "adagrad": "a", "rowwise_adagrad": "a", "adagrad_momentum": "am", "adam": "mv", "ftrl": "az"}
CLIPPED = {"clip_gradient": [-0.5, 0.3], "weight_decay": 0.2, "clip_weight": [-0.6, 0.7]}
ADAMW = {"type": "adam", "weight_decay": 0.5, "decoupled_weight_decay": True}
MOMENTUM = {"type": "sgd", "momentum": 0.9}
TORCH_ADAM = {"type": "adam", "epsilon_after_correction": True, "epsilon": 0.05}
WARM_UP = {"schedule": [[0, 0.01], [2, 0.3], [10, 0.02]]}

GROUPS = {
    "switches": [
        *({"type": kind} for kind in DEFAULTS),
        {"type": "adagrad_momentum", "momentum": 0.9, "initial_accumulator": 0.2},
        {"type": "adagrad_momentum", "momentum": 0.8, "nesterov": True, "exponent": 3, "beta2": 0.9, "epsilon": 0.1},
        {"type": "adam", "bias_correction": False, "epsilon": 0.05},
        {"type": "adam", "sum_inside_sqrt": True, "epsilon": 0.05, "beta1": 0, "beta2": 0.5},
        {"type": "ftrl", "l1": 1.5, "l2": 0.3, "beta": 0.2, "learning_rate_power": -0.7},
        {"type": "ftrl", "initial_accumulator": 0, "learning_rate_power": 0},
        {"type": "ftrl", "initial_accumulator": 0.1},
        MOMENTUM,
        MOMENTUM | {"nesterov": True, "weight_decay": 0.1},
        MOMENTUM | {"momentum": 0},
        TORCH_ADAM,
        {"type": "adagrad", "learning_rate_decay": 0.5},
    ],
    "clipping": [
        *({"type": kind} | CLIPPED for kind in DEFAULTS),
        {"type": "sgd", "clip_gradient": [None, 0.1]},
        {"type": "sgd", "clip_gradient": [0.2, None]},
        {"type": "sgd", "clip_weight": [0, None]},
        {"type": "sgd", "weight_decay": 0.5},
        ADAMW,
        ADAMW | CLIPPED | {"learning_rate": WARM_UP},
    ],
    "every_row": [
        *({"type": kind, "lazy": False} | CLIPPED for kind in DEFAULTS if kind != "rowwise_adagrad"),
        {"type": "rowwise_adagrad", "lazy": False},
        {"type": "adagrad_momentum", "lazy": False, "momentum": 0.9, "beta2": 0.9},
        {"type": "adam", "lazy": False, "clip_gradient": [-0.5, 0.3], "clip_weight": [-0.6, 0.7]},
        {"type": "ftrl", "lazy": False, "l1": 0.1},
        ADAMW | {"lazy": False},
        MOMENTUM | {"lazy": False},
        TORCH_ADAM | {"lazy": False},
    ],
    "rates": [
        *({"type": kind, "learning_rate": WARM_UP} for kind in ["sgd", "adam", "ftrl"]),
        {"type": "sgd"},
        {"type": "sgd", "learning_rate": {"schedule": [[1, 0.4], [2, 0]]}},
        {"type": "sgd", "learning_rate": {"schedule": [[2, 0.4], [2, 0.04]]}},
        {"type": "sgd", "learning_rate": {"schedule": [[5, 0.2]]}},
        *({"type": kind, "learning_rate": {"input": name}} for kind in ["sgd", "ftrl"] for name in RATES),
        {"type": "rowwise_adagrad", "learning_rate": {"input": "fast"}, "learning_rate_decay": 0.5},
    ],
}


def rate_at(rate, steps_done):
    if not isinstance(rate, dict):
        return rate
    return RATES[rate["input"]] if "input" in rate else np.interp(steps_done, *zip(*rate["schedule"], strict=True))


def updated(optimizer, state, g, t):
    """The weight "w" and the slots after step t, in which every element takes part."""
    o = DEFAULTS[optimizer["type"]] | optimizer
    w, lr, eps = state["w"], rate_at(o["learning_rate"], t - 1), o.get("epsilon")
    lr /= 1 + (t - 1) * o.get("learning_rate_decay", 0)
    g = np.clip(g, *o.get("clip_gradient", [-np.inf, np.inf]))
    if o.get("decoupled_weight_decay"):
        w = w * (1 - lr * o["weight_decay"])
    else:
        g = g + o.get("weight_decay", 0) * w
    match o["type"]:
        case "sgd" if o.get("momentum"):
            m = o["momentum"] * state["m"] + g
            new = {"w": w - lr * (g + o["momentum"] * m if o.get("nesterov") else m), "m": m}
        case "sgd":
            new = {"w": w - lr * g}
        case "adagrad" | "rowwise_adagrad":
            by_row = state["a"].shape != w.shape
            a = state["a"] + (np.mean(g**2, 1) if by_row else g**2)
            new = {"w": w - lr * g / (np.sqrt(a[:, None] if by_row else a) + eps), "a": a}
        case "adagrad_momentum":
            a = state["a"] + g**2 if o["beta2"] == 1 else o["beta2"] * state["a"] + (1 - o["beta2"]) * g**2
            s = g * (a + eps) ** (-1 / o["exponent"])
            m = o["momentum"] * state["m"] + s
            new = {"w": w - lr * (o["momentum"] * m + s if o.get("nesterov") else m), "a": a, "m": m}
        case "adam":
            m = o["beta1"] * state["m"] + (1 - o["beta1"]) * g
            v = o["beta2"] * state["v"] + (1 - o["beta2"]) * g**2
            correction = np.sqrt(1 - o["beta2"] ** t) / (1 - o["beta1"] ** t) if o["bias_correction"] else 1
            denominator = np.sqrt(v + eps**2) if o.get("sum_inside_sqrt") else np.sqrt(v) + eps
            if o.get("epsilon_after_correction"):
                correction, denominator = 1 / (1 - o["beta1"] ** t), np.sqrt(v / (1 - o["beta2"] ** t)) + eps
            new = {"w": w - lr * correction * m / denominator, "m": m, "v": v}
        case "ftrl":
            a, power = state["a"] + g**2, -o["learning_rate_power"]
            z = state["z"] + g - (a**power - state["a"] ** power) * w / lr
            quadratic = (a**power + o["beta"]) / lr + 2 * o["l2"]
            moved = np.divide(np.clip(z, -o["l1"], o["l1"]) - z, quadratic, out=w.copy(), where=a**power > 0)
            new = {"w": moved, "a": a, "z": z}
    return new | {"w": np.clip(new["w"], *o.get("clip_weight", [-np.inf, np.inf]))}


def trained(name, optimizer, is_table):
    """The arrays that a run saves. A dense parameter has the gradient that a table of its shape would."""
    kind = optimizer["type"]
    slots = "m" if kind == "sgd" and optimizer.get("momentum") else SLOTS[kind]
    state = {"w": np.float64(START)} | {slot: np.zeros(START.shape) for slot in slots}
    if "a" in state:
        shape = ROWS if is_table and kind == "rowwise_adagrad" else START.shape
        state["a"] = np.full(shape, (DEFAULTS[kind] | optimizer)["initial_accumulator"], np.float64)
    for step in range(STEPS):
        batch = slice(step * BATCH, (step + 1) * BATCH)
        uses = IDS[batch] == np.arange(ROWS)[:, None]
        rows = uses.any(1) | (not is_table or not optimizer.get("lazy", True))
        for key, array in updated(optimizer, state, uses @ np.float64(GRADIENTS[batch]), step + 1).items():
            state[key][rows] = array[rows]
    return {name if key == "w" else f"{name}/{key}": array for key, array in state.items()}


PLACES = {
    "dense": None,
    "replicated": "replicated",
    "row-fetch": {"row_parts": 3, "column_parts": 1, "exchange": "fetch"},
    "column-pool": {"row_parts": 1, "column_parts": 3, "exchange": "pool"},
    "row-pool": {"row_parts": 3, "column_parts": 1, "exchange": "pool"},
    "column-fetch": {"row_parts": 1, "column_parts": 3, "exchange": "fetch"},
    "table": "table",
}
QUICK = {
    "switches": ["dense", "row-fetch"],
    "clipping": ["dense", "column-pool"],
    "every_row": ["replicated", "row-fetch"],
    "rates": ["row-pool"],
}


def compile_group(group, place):
    """Compiles a table or a parameter for each optimizer, and gives the arrays that training must end with."""
    optimizers = {f"{own['type']}{n}": {"learning_rate": 0.1} | own for n, own in enumerate(GROUPS[group])}
    tables, nodes, expected = {}, sum_of("loss", [f"{name}.loss" for name in optimizers]), {}
    for name, optimizer in optimizers.items():
        if place.startswith("column") and optimizer["type"] == "rowwise_adagrad":
            # With decay, it refuses to split columns.
            optimizer.pop("weight_decay", None)
        if place == "dense":
            nodes.append(node(name, "parameter", shape=[ROWS, DIM], optimizer=optimizer))
            nodes.append(node(f"{name}.rows", "matmul", "uses", name))
        else:
            tables[name] = {"rows": ROWS, "dim": DIM, "sharding": PLACES[place], "optimizer": optimizer}
            nodes.append(node(f"{name}.rows", "embedding", "ids", table=name))
        nodes.append(node(f"{name}.product", "mul", f"{name}.rows", "gradients"))
        nodes.append(node(f"{name}.loss", "reduce_sum", f"{name}.product"))
        expected |= trained(name, optimizer, place != "dense")
    model = {"format": 1, "batch": BATCH, "inputs": inputs_for(DATA), "tables": tables, "nodes": nodes, "loss": "loss"}
    write_json("model.json", model)
    write_arrays("data.safetensors", DATA)
    write_arrays(
        "start.safetensors",
        dict.fromkeys(optimizers, START) | {name: np.zeros_like(START) for name in expected if name.endswith("/z")},
    )
    succeed("compile model.json --cluster cpu:3 -o out")
    return expected


RATE_FLAGS = " ".join(f"--rate {name}={rate}" for name, rate in RATES.items())


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("group", "place"),
    [
        pytest.param(group, place, marks=[] if place in QUICK[group] else pytest.mark.full)
        for group in GROUPS
        for place in PLACES
    ],
)
def test_updates(group, place):
    expected = compile_group(group, place)
    flags = RATE_FLAGS if group == "rates" else ""
    assert_all_close(train(f"out --init start.safetensors --data data.safetensors {flags}")[1], expected)


@pytest.mark.parametrize("place", ["dense", pytest.param("row-fetch", marks=pytest.mark.full)])
def test_schedules_go_on_from_the_saved_step(place):
    expected = compile_group("rates", place)
    train(f"out --init start.safetensors --data data.safetensors --steps 2 {RATE_FLAGS}")
    write_arrays("rest.safetensors", {name: array[2 * BATCH :] for name, array in DATA.items()})
    assert_all_close(train(f"out --init saved.safetensors --data rest.safetensors {RATE_FLAGS}")[1], expected)


def test_default_keys_move_rows_whose_gradients_are_tiny():
    """One sample of a million, behind layers that scale it by 0.004, has such a gradient."""
    kinds = [kind for kind in DEFAULTS if kind != "sgd"]
    data = {"ids": np.int32([0]), "gradients": np.float32([[4e-9]])}
    start = {"type": "constant", "value": 0.5}
    tables = {
        kind: {"rows": 1, "dim": 1, "initializer": start, "optimizer": {"type": kind, "learning_rate": 0.1}}
        for kind in kinds
    }
    nodes = [
        *(node(f"{kind}.rows", "embedding", "ids", table=kind) for kind in kinds),
        node("rows", "concat", *(f"{kind}.rows" for kind in kinds), axis=1),
        node("products", "mul", "rows", "gradients"),
        node("loss", "reduce_sum", "products"),
    ]
    model = {"format": 1, "batch": 10**6, "inputs": inputs_for(data), "tables": tables, "nodes": nodes, "loss": "loss"}
    write_json("model.json", model)
    write_arrays("data.safetensors", data)
    succeed("compile model.json --cluster cpu:1 -o out")
    _, saved = train("out/model.json --cluster cpu:1 --batch 1 --data data.safetensors")
    for kind in kinds:
        assert 0.07 < 0.5 - saved[kind].item() < 0.1001, kind


def test_epsilon_has_one_place():
    write_json("model.json", edited(CLICKS, {"optimizer": TORCH_ADAM | {"learning_rate": 1, "sum_inside_sqrt": True}}))
    fail("compile model.json --cluster cpu:1", "epsilon_after_correction", "sum_inside_sqrt")


def test_a_compiled_model_has_every_default_filled_in():
    places = {"optimizer": "adagrad", "tables.items.optimizer": "ftrl", "nodes.1.optimizer": "adagrad_momentum"}
    changes = {place: {"type": kind, "learning_rate": 1} for place, kind in places.items()}
    changes["parameter_groups"] = [{"parameters": ["*.bias"], "optimizer": {"type": "adam", "learning_rate": 1}}]
    write_json("model.json", edited(CLICKS, changes))
    succeed("compile model.json --cluster cpu:1 --mode predict -o out")
    model = read_json("out/model.json")
    for owner in (model, model["tables"]["items"], model["nodes"][1], model["parameter_groups"][0]):
        assert owner["optimizer"].items() >= DEFAULTS[owner["optimizer"]["type"]].items()
