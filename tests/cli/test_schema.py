"""configs/model.schema.json says what the loader does."""

import re

import pytest
from command import fail, run, succeed
from files import EXAMPLES, ROOT, read_json, write_json
from jsonschema import Draft202012Validator
from models import REMOVE, SGD, edited, node, tensor

SCHEMA = read_json(ROOT / "configs/model.schema.json")
DEFS = SCHEMA["$defs"]
VALIDATOR = Draft202012Validator(SCHEMA)
COMPILE = "compile model.json --cluster cpu:2"
# The loader lists its choices for a word that is near none of them.
UNKNOWN = "zzzzzzzzzzzz"

NODES = [
    node("embedding", "embedding", "ids", table="items"),
    node("embedding_bag", "embedding_bag", "ids", table="items", combiner="sum"),
    node("multi_field_embedding", "multi_field_embedding", "ids", "x", "ids", table="items", fields=2, combiner="max"),
    node("linear", "linear", "embedding_bag", units=3),
    node("mlp", "mlp", "x", widths=[4, 3]),
    node("cross", "cross", "x", layers=1),
    node("dot_interaction", "dot_interaction", "embedding"),
    node("bce_with_logits", "bce_with_logits", "linear", "x"),
    *(node(op, op, "x", "x") for op in ["add", "sub", "mul", "div"]),
    node("concat", "concat", "x", "x", axis=1),
    node("reshape", "reshape", "x", shape=["batch", -1]),
    *(node(op, op, "x") for op in ["reduce_sum", "reduce_mean", "reduce_max"]),
]
AT = {entry["op"]: f"nodes.{index}" for index, entry in enumerate(NODES)}
NEW_NODE = f"nodes.{len(NODES)}"
EVERY_OP = {
    "format": 1,
    "batch": 4,
    "inputs": {"ids": tensor("int32", 3, stats={}), "x": tensor("float32", 3)},
    "tables": {"items": {"rows": 8, "dim": 4, "sharding": {}}},
    "nodes": NODES,
    "loss": "bce_with_logits",
    "optimizer": SGD,
}
INITIALIZERS = {
    "uniform": {"low": 0, "high": 1},
    "normal": {"stddev": 1},
    "truncated_normal": {"stddev": 1},
    "constant": {"value": 1},
}


def resolve(reference):
    return DEFS[reference["$ref"].removeprefix("#/$defs/")]


def properties(schema):
    return schema.get("properties", {}) | (properties(resolve(schema)) if "$ref" in schema else {})


def variants(name, key):
    """The properties of each kind of node, optimizer or initializer."""
    return {
        word: properties(DEFS[name]) | properties(resolve(branch["then"]))
        for branch in DEFS[name]["allOf"]
        for word in branch["if"]["properties"][key]["enum"]
    }


# Each object of the format: its path, the changes that put it into EVERY_OP, and its properties.
OBJECTS = {
    "model": ("", {}, properties(SCHEMA)),
    "input": ("inputs.ids.", {}, properties(DEFS["input"])),
    "stats": ("inputs.ids.stats.", {}, properties(DEFS["stats"])),
    "table": ("tables.items.", {}, properties(DEFS["table"])),
    "grid": ("tables.items.sharding.", {}, properties(DEFS["pin_grid"])),
    **{op: (f"{AT[op]}.", {}, keys) for op, keys in variants("node", "op").items()},
    **{kind: ("optimizer.", {"optimizer.type": kind}, keys) for kind, keys in variants("optimizer", "type").items()},
    **{
        kind: ("tables.items.initializer.", {"tables.items.initializer": {"type": kind} | INITIALIZERS[kind]}, keys)
        for kind, keys in variants("initializer", "type").items()
    },
}


def loader_choices(changes):
    write_json("model.json", edited(EVERY_OP, changes))
    listed = fail(COMPILE, "; choose ")["message"].split("; choose ")[1]
    return {word.strip('"') for word in re.split(", | or ", listed)}


def verdicts(changes):
    """Whether the schema and the loader accept the changed model."""
    model = edited(EVERY_OP, changes)
    write_json("model.json", model)
    result = run(COMPILE)
    assert result.status in (0, 2), result.stderr
    return VALIDATOR.is_valid(model), result.status == 0


def test_is_a_schema_with_descriptions():
    Draft202012Validator.check_schema(SCHEMA)
    assert [name for name, schema in DEFS.items() if "description" not in schema] == []
    for name, (_, _, keys) in OBJECTS.items():
        assert [key for key, schema in keys.items() if not {"description", "$ref"} & set(schema)] == [], name


# The examples that v6e:2x4 cannot hold.
LARGER_SLICES = {
    "hugectr_180_tables": "v6e:8x8",
    "hugectr_510_tables": "v6e:8x8",
    "nvidia_medium": "v5p:2x2x2",
    "nvidia_jumbo": "v5p:4x4x8",
    "nvidia_colossal": "v5p:8x8x16",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_examples_validate_as_written_and_as_compiled(path):
    VALIDATOR.validate(read_json(path))
    succeed(f"compile '{path}' --cluster {LARGER_SLICES.get(path.stem, 'v6e:2x4')} -o out")
    VALIDATOR.validate(read_json("out/model.json"))


def test_compile_writes_words_in_lower_case():
    write_json("model.json", edited(EVERY_OP, {"optimizer.type": "Adam", "nodes.1.combiner": "SUM"}))
    succeed(f"{COMPILE} -o out")
    VALIDATOR.validate(read_json("out/model.json"))


@pytest.mark.parametrize("name", OBJECTS)
def test_keys_are_the_loaders(name):
    path, changes, keys = OBJECTS[name]
    changes = changes | {path + UNKNOWN: 1}
    assert loader_choices(changes) == set(keys)
    assert not VALIDATOR.is_valid(edited(EVERY_OP, changes))


@pytest.mark.parametrize("name", OBJECTS)
def test_defaults_are_the_loaders(name):
    path, changes, keys = OBJECTS[name]
    model = edited(EVERY_OP, changes | {"tables.items.sharding": REMOVE} if name == "table" else changes)
    write_json("model.json", model)
    succeed(f"{COMPILE} -o out")
    written = read_json("out/model.json")
    VALIDATOR.validate(written)
    for key in path.split(".")[:-1]:
        model, written = (owner[int(key) if key.isdigit() else key] for owner in (model, written))
    # These defaults depend on the rest of the model.
    filled = {key: value for key, value in written.items() if key not in {*model, "outputs", "initializer"}}
    assert filled == {key: schema["default"] for key, schema in keys.items() if "default" in schema}


WORDS = {
    "matmul_precision": SCHEMA["properties"]["matmul_precision"],
    "inputs.x.dtype": DEFS["input"]["properties"]["dtype"],
    "tables.items.sharding": DEFS["pin_word"],
    "tables.items.sharding.exchange": DEFS["pin_grid"]["properties"]["exchange"],
    "tables.items.initializer.type": DEFS["initializer"]["properties"]["type"],
    "optimizer.type": DEFS["optimizer"]["properties"]["type"],
    "nodes.0.op": DEFS["node"]["properties"]["op"],
    f"{AT['embedding_bag']}.combiner": DEFS["combiner"],
    f"{AT['multi_field_embedding']}.combiner": DEFS["combiner"],
    f"{AT['mlp']}.activation": DEFS["activation"],
    f"{AT['mlp']}.final_activation": DEFS["activation"],
    f"{AT['dot_interaction']}.triangle": DEFS["dot_interaction"]["properties"]["triangle"],
}


@pytest.mark.parametrize("path", WORDS)
def test_words_are_the_loaders(path):
    changes = {"tables.items.initializer": {"type": "constant", "value": 0}, path: UNKNOWN}
    assert loader_choices(changes) == set(WORDS[path]["enum"]) - {None}
    assert not VALIDATOR.is_valid(edited(EVERY_OP, changes))


@pytest.mark.parametrize(("name", "key"), [("node", "op"), ("optimizer", "type"), ("initializer", "type")])
def test_every_kind_has_its_keys(name, key):
    assert list(variants(name, key)) == DEFS[name]["properties"][key]["enum"]


@pytest.mark.parametrize("name", OBJECTS)
def test_both_agree_on_absent_keys_and_wrong_types(name):
    path, changes, keys = OBJECTS[name]
    for key in keys:
        for value in [None, REMOVE, -2.5e39, [[]]]:
            # Whether other parts of a model need these two is beyond a schema.
            if name == "model" and key in ("optimizer", "tables") and value in (None, REMOVE):
                continue
            model = edited(edited(EVERY_OP, changes | {path + key: None}), {path + key: value})
            write_json("model.json", model)
            assert run(COMPILE).status == (0 if VALIDATOR.is_valid(model) else 2), (key, value)


ACCEPTED = [
    {"$schema": "model.schema.json", "description": "text", "seed": 2**63 - 1},
    {"batch": 4.0},
    {"loss": REMOVE, "optimizer": REMOVE, "outputs": ["mlp"]},
    {"outputs": []},
    {"inputs.y{i}": tensor("int64", count=3)},
    {"inputs.y": tensor("int32", 1, 1, 1, 1, 1, 1, 1, count=1)},
    {"inputs." + "n" * 256: tensor("int32")},
    {"inputs.ids.stats": {"mean_length": 0, "zipf": 100}},
    {"tables.items.sharding": {"row_parts": 2, "column_parts": 1, "devices": [1, 0], "exchange": "fetch"}},
    {"optimizer": {"type": "adam", "learning_rate": 0, "beta1": 0, "lazy": False}},
    {NEW_NODE: node("twin", "linear", "embedding_bag", share="linear")},
    {NEW_NODE: node("twin", "mlp", "x", share="mlp")},
    {NEW_NODE: node("twin", "cross", "x", share="cross")},
    {NEW_NODE: node("copy{i}", "add", "x", "x", count=2)},
    {f"{AT['embedding']}.max_length": 2, f"{AT['embedding']}.max_norm": 0.5},
    {f"{AT['reduce_sum']}.axes": [-1, 0], f"{AT['reduce_sum']}.keepdims": True},
]
REFUSED = [
    {"format": 2},
    {"batch": 0},
    {"batch": 2**30 + 1},
    {"batch": 1.5},
    {"batch": "4"},
    {"seed": 2**63},
    {"loss": REMOVE, "outputs": []},
    {"outputs": ["mlp", "mlp"]},
    {"inputs.": tensor("int32")},
    {"inputs.__metadata__": tensor("int32")},
    {"inputs." + "n" * 257: tensor("int32")},
    {"inputs.y{i}": tensor("int32")},
    {"inputs.y": tensor("int32", count=2)},
    {"inputs.y{i}": tensor("int32", count=200_001)},
    {"inputs.y": {"dtype": "int32", "shape": [4, 3]}},
    {"inputs.y": {"dtype": "int32", "shape": []}},
    {"inputs.y": tensor("int32", 0)},
    {"inputs.y": tensor("int32", "batch")},
    {"inputs.y": tensor("int32", 1, 1, 1, 1, 1, 1, 1, 1)},
    {"inputs.x.stats": {"zipf": 1}},
    {"inputs.ids.stats.zipf": 101},
    {"tables.items.rows": 0},
    {"tables.items.rows": 2**48 + 1},
    {"tables.items.dim": 2**24 + 1},
    {"tables.more{i}": {"rows": 1, "dim": 1}},
    {"tables.items.sharding.devices": []},
    {"tables.items.sharding.devices": [-1]},
    {"tables.items.sharding.row_parts": 0},
    {"tables.items.initializer": {"type": "normal", "stddev": -1}},
    {"tables.items.initializer": {"type": "constant", "value": 0, "stddev": 1}},
    {"optimizer.learning_rate": -0.1},
    {"optimizer.epsilon": 0.1},
    {"optimizer.type": "adam", "optimizer.beta2": 1},
    {"optimizer.type": "adam", "optimizer.lazy": 1},
    {NEW_NODE: node("twin", "linear", "embedding_bag", share="linear", optimizer=SGD)},
    {NEW_NODE: node("copy{i}", "add", "x", "x")},
    {NEW_NODE: node("copy", "add", "x", "x", count=2)},
    {f"{AT['embedding']}.inputs": ["ids", "x", "x"]},
    {f"{AT['embedding']}.max_norm": 0},
    {f"{AT['embedding']}.combiner": "sum"},
    {f"{AT['multi_field_embedding']}.inputs": ["ids", "x"]},
    {f"{AT['mlp']}.widths": []},
    {f"{AT['cross']}.layers": 1025},
    {f"{AT['add']}.inputs": ["x"]},
    {f"{AT['add']}.optimizer": SGD},
    {f"{AT['concat']}.inputs": []},
    {f"{AT['reshape']}.shape": ["batch", -1, -1]},
    {f"{AT['reshape']}.shape": ["batch", 0]},
    {f"{AT['reduce_sum']}.axes": [1, 1]},
    {f"{AT['reduce_sum']}.axes": [8]},
]


def first_path(changes):
    return next(iter(changes))[:40]


@pytest.mark.parametrize("changes", ACCEPTED, ids=first_path)
def test_both_accept(changes):
    assert verdicts(changes) == (True, True)


@pytest.mark.parametrize("changes", REFUSED, ids=first_path)
def test_both_refuse(changes):
    assert verdicts(changes) == (False, False)
