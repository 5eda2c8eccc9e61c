"""`import`: HugeCTR's models against NumPy, TorchRec's tables and plans, and what is refused."""

import copy
from pathlib import Path

import numpy as np
import pytest
from command import fail, predict, run, succeed, train
from files import assert_close, read_json, write_arrays, write_json

BATCH = 6


def imported(value, flags=""):
    write_json("foreign.json", value)
    return succeed(f"import foreign.json -o imported.json {flags}")


def notes_of(report):
    return "\n".join(report["not_carried_over"])


def changed(value, path, new):
    """A copy with another value at a path such as "layers/1/type"."""
    result = inner = copy.deepcopy(value)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in parents:
        inner = inner[key]
    inner[last] = new
    return result


def layer(kind, bottom, top, **keys):
    return {"name": top if isinstance(top, str) else kind, "type": kind, "bottom": bottom, "top": top, **keys}


def embedding(kind, bottom, top, **keys):
    return layer(f"{kind}SlotSparseEmbeddingHash", bottom, top, sparse_embedding_hparam=keys)


def hugectr(layers, sparse, optimizer=None):
    data = {
        "name": "data",
        "type": "Data",
        "source": "files.txt",
        "label": {"top": "label", "label_dim": 1},
        "dense": {"top": "dense", "dense_dim": 2},
        "sparse": sparse,
    }
    return {
        "solver": {"batchsize": BATCH, "gpu": [0], "max_iter": 10},
        "optimizer": optimizer or {"type": "SGD", "sgd_hparam": {"learning_rate": 0.5}},
        "layers": [data, *layers, layer("BinaryCrossEntropyLoss", ["logit", "label"], "loss")],
    }


EVERY_LAYER = hugectr(
    [
        embedding("Localized", "ids", "own", embedding_vec_size=4, combiner="mean", slot_size_array=[5, 7, 3]),
        embedding("Distributed", "keys", "hashed", embedding_vec_size=3, combiner=0, max_vocabulary_size_per_gpu=9),
        layer("FusedInnerProduct", "dense", "bottom", fc_param={"num_output": 4}),
        layer("Interaction", ["bottom", "own"], ["pairs", "pairs_grad"]),
        layer("Reshape", "hashed", "by_slot", leading_dim=3),
        layer("Slice", "by_slot", ["second", "first"], ranges=[[0, 2], [2, 3]]),
        layer("Reshape", "second", "vectors", leading_dim=4),
        layer("Reshape", "first", "scalars", leading_dim=2),
        layer("Reshape", "own", "chosen", selected=[2, 0]),
        layer("WeightMultiply", "dense", "scaled", weight_dims=[2, 2]),
        layer("Concat", ["vectors", "scaled"], "joined"),
        layer("FmOrder2", "joined", "fm", out_dim=2),
        layer("MultiCross", "joined", "cross", mc_param={"num_layers": 2}),
        layer("MultiCross", "joined", "low_rank", mc_param={"num_layers": 1, "projection_dim": 3}),
        layer("ElementwiseMultiply", ["cross", "chosen"], "product"),
        layer("Sub", ["product", "low_rank"], "difference"),
        layer("Sigmoid", "difference", "squashed"),
        layer("ReduceMean", "squashed", "mean", axis=1),
        layer("Add", ["fm", "scalars", "dense"], "added"),
        layer("ReduceSum", "added", "summed", axis=1),
        layer(
            "MLP",
            ["pairs", "pairs_grad"],
            "top",
            mlp_param={"num_outputs": [5, 3], "activations": ["Relu", "None"], "biases": [True, False]},
        ),
        layer("ReLU", "top", "positive"),
        layer("Dropout", "positive", "dropped", rate=0.25),
        layer("InnerProduct", "dropped", "deep", fc_param={"num_output": 1}),
        layer("Add", ["deep", "summed", "mean"], "logit"),
    ],
    [{"top": "ids", "slot_num": 3, "nnz_per_slot": [2, 1, 3]}, {"top": "keys", "slot_num": 2, "nnz_per_slot": 2}],
)


def pooled(table, ids, mean=False):
    real = (ids >= 0)[..., None]
    return (table[ids] * real).sum(-2) / (np.maximum(real.sum(-2), 1) if mean else 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_every_layer_computes_its_formula():
    random = np.random.default_rng(0)
    shapes = {"own_0": (5, 4), "own_1": (7, 4), "own_2": (3, 4), "hashed": (9, 3), "scaled.weight": (2, 2)}
    shapes |= {"bottom.weight": (2, 4), "bottom.bias": (4,), "deep.weight": (3, 1), "deep.bias": (1,)}
    shapes |= {"top.0.weight": (11, 5), "top.0.bias": (5,), "top.1.weight": (5, 3)}
    shapes |= {"cross.0.weight": (8, 1), "cross.0.bias": (8,), "cross.1.weight": (8, 1), "cross.1.bias": (8,)}
    shapes |= {"low_rank.0.v": (8, 3), "low_rank.0.u": (3, 8), "low_rank.0.bias": (8,)}
    w = {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    data = {f"ids_{i}": random.integers(-1, 3, (BATCH, length)) for i, length in enumerate([2, 1, 3])}
    data["keys"] = random.integers(-1, 9, (BATCH, 2, 2))
    dense = data["dense"] = random.normal(size=(BATCH, 2)).astype(np.float32)
    write_arrays("weights.safetensors", w)
    write_arrays("data.safetensors", data)

    own = [pooled(w[f"own_{i}"], data[f"ids_{i}"], mean=True) for i in range(3)]
    hashed = pooled(w["hashed"], data["keys"])
    features = [np.maximum(dense @ w["bottom.weight"] + w["bottom.bias"], 0), *own]
    products = [(features[i] * features[j]).sum(1) for i in range(4) for j in range(i)]
    pairs = np.column_stack([features[0], *products, np.zeros(BATCH)])
    slots = np.concatenate([hashed[..., :2], dense[..., None] * w["scaled.weight"]], 1)
    fm = sum(slots[:, i] * slots[:, j] for i in range(4) for j in range(i))
    cross = joined = slots.reshape(BATCH, 8)
    for i in range(2):
        cross = joined * (cross @ w[f"cross.{i}.weight"]) + w[f"cross.{i}.bias"] + cross
    low_rank = joined * (joined @ w["low_rank.0.v"] @ w["low_rank.0.u"] + w["low_rank.0.bias"]) + joined
    mean = sigmoid(cross * np.hstack([own[2], own[0]]) - low_rank).mean(1, keepdims=True)
    top = np.maximum(pairs @ w["top.0.weight"] + w["top.0.bias"], 0) @ w["top.1.weight"]
    deep = np.maximum(top, 0) @ w["deep.weight"] + w["deep.bias"]
    logit = deep + (fm + hashed[..., 2] + dense).sum(1, keepdims=True) + mean
    expected = {
        "pairs": pairs,
        "fm": fm,
        "cross": cross,
        "mean": mean,
        "top.1": top,
        "loss.probability": sigmoid(logit),
    }

    report = imported(EVERY_LAYER)
    assert (report["from"], report["kind"], report["model"]) == ("hugectr", "model", read_json("imported.json"))
    given = "--init weights.safetensors --data data.safetensors"
    actual = predict(f"imported.json --cluster cpu:2 {given} --outputs {','.join(expected)}")
    for name, array in expected.items():
        assert_close(actual[name], array, name)
    succeed("verify imported.json --cluster cpu:2 --steps 1")


def small(spelling="new", optimizer=None):
    adam = {"type": "Adam", "update_type": "Global", "adam_hparam": {"learning_rate": 0.01, "epsilon": 1e-6}}
    sparse = {"nnz_per_slot": 2, "is_fixed_length": False}
    table = {"combiner": "mean", "workspace_size_per_gpu_in_mb": 3}
    scale = [layer("WeightMultiply", "dense", "scaled", weight_dims=[2, 3])]
    if spelling == "old":
        adam = {"type": "Adam", "global_update": True, "adam_hparam": {"alpha": 0.01, "epsilon": 1e-6}}
        sparse = {"max_feature_num_per_sample": 5, "type": "DistributedSlot"}
        table = {"combiner": 1, "max_vocabulary_size_per_gpu": 2**16}
        scale = [
            layer("Slice", "dense", ["copy", "spare"], ranges=[[0, 2], [0, 2]]),
            layer("Multiply", "copy", "scaled", weight_dims=[2, 3]),
        ]
    layers = [
        embedding("Distributed", "ids", "table", embedding_vec_size=4, **table),
        layer("Reshape", "table", "flat", leading_dim=12),
        *scale,
        layer("Concat", ["flat", "scaled"], "joined"),
        layer("InnerProduct", "joined", "logit", fc_param={"num_output": 1}),
    ]
    return hugectr(layers, [{"top": "ids", "slot_num": 3, **sparse}], optimizer or adam)


def test_both_spellings_give_one_model():
    old, new = imported(small("old")), imported(small())
    assert old["model"] == new["model"]
    assert new["model"]["inputs"]["ids"] == {"dtype": "int32", "shape": ["batch", 3, 2]}
    assert new["model"]["optimizer"].items() >= {"learning_rate": 0.01, "epsilon": 1e-6, "lazy": False}.items()
    assert "bags of 2 are assumed" in notes_of(old)


def test_the_solver_sizes_tables_and_the_rest_is_named():
    solver = {"batchsize": 8, "gpu": [[0, 1], [0, 1]], "input_key_type": "I64", "mixed_precision": 1024}
    foreign = changed(small("old") | {"solver": solver, "extra": 1}, "layers/2/colour", "red")
    report = imported(foreign, "--batch 32")
    model = report["model"]
    assert (model["batch"], model["tables"]["table"]["rows"], model["inputs"]["ids"]["dtype"]) == (32, 2**18, "int64")
    for part in ['"mixed_precision"', '"extra"', '"source"', 'layers[2] "flat": left out "colour"', "hash table"]:
        assert part in notes_of(report)

    printed = run("import foreign.json --batch 32")
    assert printed.stdout == Path("imported.json").read_text(encoding="utf-8")
    assert all(line in printed.stderr for line in report["not_carried_over"])


def test_the_data_layer_sizes_slots_and_an_embedding_keeps_its_optimizer():
    own = {"type": "AdaGrad", "adagrad_hparam": {"learning_rate": 3, "initial_accu_value": 0.5, "epsilon": 0.25}}
    report = imported(changed(changed(small(), "layers/0/slot_size_array", [4, 9, 2]), "layers/1/optimizer", own))
    tables = report["model"]["tables"]
    assert {name: table["rows"] for name, table in tables.items()} == {"table_0": 4, "table_1": 9, "table_2": 2}
    expected = {"type": "adagrad", "learning_rate": 0.01, "initial_accumulator": 0, "epsilon": 0.25, "lazy": True}
    assert tables["table_1"]["optimizer"] == expected
    assert "its own learning rate" in notes_of(report)
    assert 'an accumulator of 0 from an "initial_accu_value" of 0.5' in notes_of(report)
    assert 'left out "workspace_size_per_gpu_in_mb"' in notes_of(report)


def test_a_graph_without_solver_and_optimizer_only_predicts():
    report = imported({"layers": small()["layers"]})
    assert "loss" not in report["model"]
    assert "only predicts" in notes_of(report)
    assert "4096 is assumed" in notes_of(report)


def test_a_dumped_cross_layer_must_say_its_version():
    dumped = {"layers": EVERY_LAYER["layers"]}
    write_json("foreign.json", dumped)
    fail("import foreign.json", '"projection_dim"', "DCN-v1 or DCN-v2", place='layers[13] "cross"')
    for rank, op in [(0, "add"), (2, "cross")]:
        nodes = imported(changed(dumped, "layers/13/mc_param/projection_dim", rank))["model"]["nodes"]
        assert [node["op"] for node in nodes if node["name"] == "cross"] == [op]


def test_dense_layers_start_as_hugectrs_do():
    layers = [
        layer("InnerProduct", "dense", "inner", fc_param={"num_output": 400}),
        layer("MultiCross", "inner", "cross", mc_param={"num_layers": 1, "projection_dim": 50}),
        layer("MLP", "cross", "logit", mlp_param={"num_outputs": [300, 1]}),
    ]
    imported(hugectr(layers, []))
    _, start = train("imported.json --cluster cpu:1 --steps 0")
    deviations = {"inner.weight": (2 / 402) ** 0.5 / 0.88, "inner.bias": 1 / 20, "cross.0.bias": 0}
    deviations |= dict.fromkeys(["cross.0.u", "cross.0.v"], (2 / 450) ** 0.5)
    deviations |= dict.fromkeys(["logit.0.weight", "logit.0.bias"], 1 / 20 / 3**0.5)
    assert {name: start[name].std() for name in deviations} == pytest.approx(deviations, rel=0.1)
    assert np.abs(start["logit.0.weight"]).max() <= 1 / 20


def uniform(limit):
    return pytest.approx({"type": "uniform", "low": -limit, "high": limit})


def normal(deviation):
    return pytest.approx({"type": "normal", "stddev": deviation})


ZERO = {"type": "constant", "value": 0}
WIDENED = 1 / 0.87962566


def starts_of(kind, *, dumped=False, **keys):
    """The nodes of a layer "it" with 8 inputs, and the notes."""
    layers = [
        layer("InnerProduct", "dense", "wide", fc_param={"num_output": 8}),
        layer(kind, "wide", "it", **keys),
        layer("InnerProduct", "it", "logit", fc_param={"num_output": 1}),
    ]
    file = hugectr(layers, [])
    report = imported({"layers": file["layers"]} if dumped else file)
    return {node["name"]: node for node in report["model"]["nodes"]}, notes_of(report)


@pytest.mark.parametrize(
    ("name", "weights", "biases", "first", "second"),
    [
        ("Uniform", uniform(1 / 12), uniform(1 / 4), uniform(8**-0.5), uniform(4**-0.5)),
        ("XavierUniform", uniform(0.5**0.5), uniform(1.5**0.5), uniform(0.5**0.5), uniform(1.5**0.5)),
        ("XavierNorm", *[normal(WIDENED / 6**0.5), normal(WIDENED / 2**0.5)] * 2),
        ("Zero", ZERO, ZERO, ZERO, ZERO),
    ],
)
def test_a_named_initializer_has_the_fans_that_its_layer_gives_it(name, weights, biases, first, second):
    named = {"weight_init": name, "bias_init": name}
    nodes, _ = starts_of("InnerProduct", fc_param={"num_output": 4} | named)
    assert (nodes["it"]["initializer"], nodes["it"]["bias_initializer"]) == (weights, biases)
    nodes, _ = starts_of("MLP", mlp_param={"num_outputs": [4, 2]} | named)
    for key in ("initializer", "bias_initializer"):
        assert (nodes["it.0"][key], nodes["it.1"][key]) == (first, second)


def test_each_input_of_a_weight_multiply_counts_as_all_of_its_outputs():
    nodes, _ = starts_of("WeightMultiply", weight_dims=[8, 2])
    assert nodes["it.weight"]["initializer"] == uniform((6 / (8 + 16)) ** 0.5)


@pytest.mark.parametrize(("dumped", "weights"), [(False, uniform((3 / 8) ** 0.5)), (True, normal(8**-0.5))])
def test_dcn_v1_starts_as_in_the_hugectr_of_its_file(dumped, weights):
    nodes, _ = starts_of("MultiCross", dumped=dumped, mc_param={"num_layers": 1, "projection_dim": 0})
    assert (nodes["it.0.weight"]["initializer"], nodes["it.0.bias"]["initializer"]) == (weights, ZERO)


@pytest.mark.parametrize("zeros", [["weight_init"], ["bias_init"], ["weight_init", "bias_init"]])
def test_both_factors_of_dcn_v2_are_zero_only_where_hugectrs_are(zeros):
    nodes, notes = starts_of(
        "MultiCross", mc_param={"num_layers": 2, "projection_dim": 2} | dict.fromkeys(zeros, "Zero")
    )
    assert nodes["it"]["initializer"] == (ZERO if len(zeros) == 2 else normal(0.2**0.5))
    assert ("clears one of the two" in notes) == (len(zeros) == 1)


@pytest.mark.parametrize(("length", "tolerance"), [(10, 1e-12), (1000, 2e-4)])
def test_warm_up_and_decay(length, tolerance):
    settings = {"learning_rate": 2, "warmup_steps": 4, "decay_start": 7, "decay_steps": length, "end_lr": 0.1}
    report = imported(small(optimizer={"type": "SGD", "sgd_hparam": settings}))
    update = np.arange(1, length + 20)
    decayed = np.maximum(2 * np.clip((7 + length - update) / length, 0, 1) ** 2, 0.1)
    steps, rates = np.transpose(report["model"]["optimizer"]["learning_rate"]["schedule"])
    actual = np.interp(update - 1, steps, rates)
    np.testing.assert_allclose(actual, np.where(update <= 4, update / 2, decayed), rtol=0, atol=tolerance)
    assert ("straight lines" in notes_of(report)) == (length > 64)


@pytest.mark.parametrize(("kind", "key"), [("MomentumSGD", "momentum_sgd_hparam"), ("Nesterov", "nesterov_hparam")])
def test_momentum_and_the_regularizer_take_hugectrs_steps(kind, key):
    optimizer = {"type": kind, key: {"learning_rate": 0.5, "momentum_factor": 0.75}}
    foreign = hugectr([layer("InnerProduct", "dense", "logit", fc_param={"num_output": 1})], [], optimizer)
    foreign["layers"][-1] |= {"regularizer": "L2", "lambda": 0.6}
    imported(foreign)
    random = np.random.default_rng(1)
    x = np.column_stack([random.normal(size=(BATCH, 2)), np.ones(BATCH)]).astype(np.float32)
    label, w = random.integers(0, 2, (BATCH, 1)).astype(np.float32), random.normal(size=(3, 1)).astype(np.float32)
    write_arrays("data.safetensors", {"dense": x[:, :2], "label": label})
    write_arrays("weights.safetensors", {"logit.weight": w[:2], "logit.bias": w[2]})
    _, saved = train("imported.json --cluster cpu:1 --data data.safetensors --init weights.safetensors --steps 3")
    velocity = 0
    for _ in range(3):
        gradient = (x.T @ (sigmoid(x @ w) - label) + 0.6 * w) / BATCH
        before, velocity = velocity, 0.75 * velocity - 0.5 * gradient
        w = w + (velocity if kind == "MomentumSGD" else 1.75 * velocity - 0.75 * before)
    assert_close(np.vstack([saved["logit.weight"], saved["logit.bias"]]), w)


TABLES = [
    {
        "type": "EmbeddingBagConfig",
        "name": "items",
        "num_embeddings": 16,
        "embedding_dim": 6,
        "feature_names": ["item", "history"],
        "pooling": "PoolingType.MEAN",
        "bag_length": {"history": 3},
        "data_type": "FP16",
        "init_fn": "<function>",
        "need_pos": False,
        "input_dim": None,
    },
    {"name": "tags", "num_embeddings": 4, "embedding_dim": 2, "pooling": "sum", "is_weighted": True, "bag_length": 2},
    {
        "type": "EmbeddingConfig",
        "name": "steps",
        "num_embeddings": 16,
        "embedding_dim": 4,
        "feature_names": ["history"],
        "weight_init_min": 0.5,
        "weight_init_max": 1,
    },
]


def test_torchrec_tables_look_up():
    report = imported(TABLES, f"--batch {BATCH}")
    assert report["from"] == "torchrec_tables"
    assert imported({"tables": TABLES}, f"--batch {BATCH}") == report
    starts = [
        (table["initializer"]["low"], table["initializer"]["high"]) for table in report["model"]["tables"].values()
    ]
    assert starts == [(-0.25, 0.25), (-0.5, 0.5), (0.5, 1)]
    for part in ['"FP16"', '"init_fn"', 'feature "item": bags of 1 id are assumed']:
        assert part in notes_of(report)

    random = np.random.default_rng(2)
    w = {t["name"]: random.normal(size=(t["num_embeddings"], t["embedding_dim"])).astype(np.float32) for t in TABLES}
    data = {name: random.integers(0, 4, (BATCH, length)) for name, length in [("item", 1), ("history", 3), ("tags", 2)]}
    data["tags.weights"] = random.normal(size=(BATCH, 2)).astype(np.float32)
    write_arrays("weights.safetensors", w)
    write_arrays("data.safetensors", data)
    actual = predict("imported.json --cluster cpu:2 --init weights.safetensors --data data.safetensors")
    assert_close(actual["item@items"], w["items"][data["item"][:, 0]])
    assert_close(actual["history@items"], w["items"][data["history"]].mean(1))
    assert_close(actual["tags@tags"], (w["tags"][data["tags"]] * data["tags.weights"][..., None]).sum(1))
    assert_close(actual["history@steps"], w["steps"][data["history"]])


GRID = [[8, 8, 4, 2, 0], [0, 8, 0, 4, 3], [0, 8, 4, 2, 1], [8, 8, 0, 4, 2], [16, 0, 0, 6, 1]]
PLAN = {
    "estimated_ms": 1.5,
    "shard_fields": ["row_offset", "rows", "column_offset", "columns", "rank"],
    "tables": [
        {"sharding": "grid_shard", "shards": GRID},
        {"sharding": "data_parallel", "shards": [[0, 4, 0, 2, rank] for rank in range(4)]},
        {"sharding": "column_wise", "compute_kernel": "fused_uvm", "shards": [[0, 16, 0, 2, 2], [0, 16, 2, 2, 2]]},
    ],
}
PINS = {
    "items": {"row_parts": 2, "column_parts": 2, "devices": [3, 1, 2, 0]},
    "tags": "replicated",
    "steps": {"row_parts": 1, "column_parts": 2, "devices": [2, 2]},
}


@pytest.fixture
def model():
    write_json("tables.json", TABLES)
    succeed("import tables.json --batch 8 -o model.json")


@pytest.mark.usefixtures("model")
def test_a_plan_keeps_its_ranks():
    report = imported(PLAN, "--model model.json")
    assert (report["from"], report["kind"], report["hints"]["tables"]) == ("torchrec_plan", "hints", PINS)
    for part in ['"estimated_ms"', "contiguous", "widths of the column shards", '"fused_uvm"']:
        assert part in notes_of(report)
    succeed("compile model.json --cluster cpu:4 --hints imported.json -o out")
    placed = read_json("out/plan.json")["tables"]
    for name in ["items", "steps"]:
        assert placed[name]["sharding"].items() >= PINS[name].items()
    assert imported(PLAN, "--model out")["hints"] == report["hints"]


@pytest.mark.usefixtures("model")
def test_a_plan_with_names_needs_no_model():
    tables = [
        table | {"name": name, "shards": [[*shard[1:], shard[0]] for shard in table["shards"]]}
        for name, table in zip(PINS, PLAN["tables"], strict=True)
    ]
    plan = {"shard_fields": [*PLAN["shard_fields"][1:], "row_offset"], "tables": tables[::-1]}
    assert imported(plan)["hints"]["tables"] == PINS
    assert '"steps": not in the plan' in notes_of(imported(plan | {"tables": tables[:2]}, "--model model.json"))


# The file, a path in it, the value to put there, the place of the error, and parts of its message.
REFUSED = [
    (small(), "layers/2/type", "GRU", 'layers[2] "flat"', '"GRU"', "InnerProduct"),
    (small(), "layers/2/bottom", "tables", "layers[2]", 'did you mean "table"'),
    (small(), "layers/2/top", "dense", "layers[2]", "rename"),
    (small(), "layers/2/leading_dim", 5, "layers[2]", "leading_dim is 5", "12 elements"),
    (small(), "layers/2/leading_dim", 0, "layers[2]", "graph_to_json", '"shape"'),
    (small(), "layers/2/leading_dim", 4, 'layers[4] "joined"', "[3, 4] and [1, 6]"),
    (small(), "layers/3/weight_dims", [3, 3], "layers[3]", "width, 2"),
    (small(), "layers/1/bottom", "dense", "layers[1]", "sparse top"),
    (small(), "layers/1/sparse_embedding_hparam/combiner", 2, "layers[1]", "combiner is 2"),
    (small(), "layers/1/sparse_embedding_hparam/workspace_size_per_gpu_in_mb", None, "layers[1]", "size the table"),
    (small(), "layers/0/slot_size_array", [4, 4], "layers[0]", "3 slots"),
    (small(), "layers/6/regularizer", "L1", "layers[6]", '"L1"', "L2"),
    (small(), "optimizer/update_type", "LazyGlobal", "foreign.json", '"LazyGlobal"', "Local or Global"),
    (small(), "solver/lr_policy", "step", "foreign.json", '"step"', "fixed"),
    (small(), "layers", [], "foreign.json", "Data layer"),
    (EVERY_LAYER, "layers/4/bottom", ["dense", "own"], "layers[4]", "same width"),
    (EVERY_LAYER, "layers/20/axis", 0, "layers[20]", "axis is 0"),
    (TABLES, "0/pooling", "MAX", 'tables[0] "items"', '"MAX"', "SUM, MEAN or NONE"),
    (TABLES, "0/data_type", "INT4", "tables[0]", '"INT4"', "FP32"),
    (TABLES, "0/need_pos", True, "tables[0]", "is_weighted"),
    (TABLES, "0/is_weighted", True, "tables[0]", "SUM"),
    (TABLES, "0/bag_length", {"histroy": 3}, "tables[0]", '"history"'),
    (TABLES, "1/name", "items", "tables[1]", "rename"),
    (TABLES, "2/bag_length", 4, "tables[2]", "a length of 3"),
    (PLAN, "estimated_ms", 2, "tables[0]", "--model"),
    ({}, "nodes", [], "foreign.json", "HugeCTR", "TorchRec"),
    ({}, "format", 1, "foreign.json", "compile"),
]


@pytest.mark.parametrize("case", REFUSED, ids=[f"{case[1]}={case[2]}" for case in REFUSED])
def test_refused(case):
    value, path, new, place, *parts = case
    write_json("foreign.json", changed(value, path, new))
    fail("import foreign.json -o imported.json", *parts, place=place)


@pytest.mark.usefixtures("model")
def test_a_plan_must_suit_its_model():
    for path, new, *parts in [
        ("tables", PLAN["tables"][:2], "2 tables", "model 3"),
        ("tables", PLAN["tables"][::-1], "[16, 4]", '"items" is [16, 6]'),
        ("tables/0/name", "itmes", 'did you mean "items"'),
        ("tables/0/shards", GRID[:3], "grid"),
        ("tables/0/shards", [*GRID, GRID[0]], "same part"),
        ("tables/2/shards/1", [0, 16, 3, 1, 0], "column 3"),
        ("tables/2/sharding", "diagonal", "row_wise"),
    ]:
        write_json("foreign.json", changed(PLAN, path, new))
        fail("import foreign.json --model model.json", *parts, place="foreign.json")


@pytest.mark.usefixtures("model")
def test_wrong_flags():
    write_json("plan.json", PLAN)
    fail("import plan.json --model model.json --batch 8", "compile", place="--batch")
    fail("import plan.json --model model.json -o model.json", "another name")
    fail("import tables.json -o ./tables.json", "another name")
    fail("import tables.json --model model.json", "plan", place="--model")
    fail("import tables.json --batch 0", "from 1", place="--batch")


def test_a_pt2_file_needs_the_python_command_and_a_folder():
    fail("import model.PT2 -o out", 'pip install ".[torch]"', kind="missing_backend", place="model.PT2")
    fail("import model.pt2", "name a folder", place="-o")
    fail("import model.pt2 -o out --model other.json", "leave it out", place="--model")
    fail("import model.pt2 -o out --batch 0", place="--batch")
    assert "can run code" in run("import --help").stdout
