"""configs/model.schema.json says what the loader does."""

import json
import re

import pytest
from command import fail, run, succeed
from files import EXAMPLES, ROOT, read_json, write_json
from jsonschema import Draft202012Validator, validators
from models import REMOVE, SGD, edited, node, tensor

SCHEMA = read_json(ROOT / "configs/model.schema.json")
DEFS = SCHEMA["$defs"]
VALID_PARTS = set()


def check_reference(validator, reference, part, schema):
    """The models here differ in a key or two, so a part that a definition has accepted is not checked again."""
    key = (reference, json.dumps(part))
    if key in VALID_PARTS:
        return []
    errors = list(Draft202012Validator.VALIDATORS["$ref"](validator, reference, part, schema))
    if not errors:
        VALID_PARTS.add(key)
    return errors


VALIDATOR = validators.extend(Draft202012Validator, {"$ref": check_reference})(SCHEMA)
COMPILE = "compile model.json --cluster cpu:2 --threads 1"
# The loader lists its choices for a word that is near none of them.
UNKNOWN = "zzzzzzzzzzzz"

OPS = DEFS["node"]["properties"]["op"]["enum"]
# What the examples of the ops are applied to, as in tools/op_examples.cpp.
INPUTS = {
    **dict.fromkeys(["x", "y", "positive"], tensor("float32", 4)),
    **dict.fromkeys(["weights", "mask"], tensor("float32", 2)),
    "ids": tensor("int32", 2, stats={}),
    "fields": tensor("int32", 2),
    "lengths": tensor("int32"),
    "chances": tensor("float32"),
    "probabilities": tensor("float32", 4),
    "sequence": tensor("float32", 2, 4),
    "queries": tensor("float32", 4),
    "states": tensor("float32", 2, 4),
    "image": tensor("float32", 4, 4, 2),
}
PARAMETERS = {"vector": [4], "matrix": [4, 2], "matrices": [4, 2, 6]}
MODEL = {
    "format": 1,
    "batch": 4,
    "inputs": {name: INPUTS[name] for name in ["ids", "x"]},
    "tables": {"items": {"rows": 8, "dim": 4, "sharding": {}}},
    "nodes": [
        node("pooled", "embedding_bag", "ids", table="items", combiner="sum"),
        node("loss", "mse", "pooled", "x"),
    ],
    "loss": "loss",
    "optimizer": SGD,
}


def adding(*nodes):
    """The changes that give MODEL these nodes, from NEW on, and what they are applied to."""
    used = [name for entry in nodes for name in entry.get("inputs", [])]
    sources = [node(name, "parameter", shape=shape) for name, shape in PARAMETERS.items() if name in used]
    inputs = {f"inputs.{name}": INPUTS[name] for name in used if name in INPUTS}
    return inputs | {"nodes": [*MODEL["nodes"], *nodes, *sources]}


NEW = f"nodes.{len(MODEL['nodes'])}"
# These examples cut axis 1, and without it would cut the batch, which is beyond a schema.
ON_A_MATRIX = ["split", "unstack"]


def example_of(op, **changes):
    inputs = {"inputs": ["matrix"]} if op in ON_A_MATRIX else {}
    return {"name": op, "op": op} | DEFS[f"op.{op}"]["examples"][0] | inputs | changes


def with_op(op, **changes):
    return adding(example_of(op, **changes))


def with_twin(op, **changes):
    return adding(example_of(op), node("twin", op, *example_of(op).get("inputs", []), share=op, **changes))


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


# Each object of the format: its path, the changes that put it into MODEL, and its properties.
OBJECTS = {
    "model": ("", {}, properties(SCHEMA)),
    "input": ("inputs.ids.", {}, properties(DEFS["input"])),
    "stats": ("inputs.ids.stats.", {}, properties(DEFS["stats"])),
    "table": ("tables.items.", {}, properties(DEFS["table"])),
    "grid": ("tables.items.sharding.", {}, properties(DEFS["pin_grid"])),
    "quantization": (
        "tables.items.quantization.",
        {"tables.items.quantization": {"buckets": 4, "lower": -1, "upper": 1}},
        properties(DEFS["quantization"]),
    ),
    "parameter_group": (
        "parameter_groups.0.",
        {"parameter_groups": [{"parameters": ["items"]}]},
        properties(DEFS["parameter_group"]),
    ),
    **{f"op.{op}": (f"{NEW}.", with_op(op), keys) for op, keys in variants("node", "op").items()},
    **{kind: ("optimizer.", {"optimizer.type": kind}, keys) for kind, keys in variants("optimizer", "type").items()},
    **{
        kind: ("tables.items.initializer.", {"tables.items.initializer": {"type": kind} | INITIALIZERS[kind]}, keys)
        for kind, keys in variants("initializer", "type").items()
    },
}
# The same for those that say how data is read. A compiled model has them as they were written.
SOURCE = properties(DEFS["source"])
DATA_OBJECTS = {
    "data": ("data.", {"data": {}}, properties(DEFS["data"])),
    "vocabulary": ("vocabularies.v.", {"vocabularies": {"v": {"size": 2}}}, properties(DEFS["vocabulary"])),
    "source": ("inputs.ids.source.", {"inputs.ids.source": {}}, SOURCE),
    "crossed": (
        "inputs.ids.source.cross.0.",
        {"inputs.ids.source": {"cross": [{"column": "a"}, "b"], "hash": 8}},
        properties(SOURCE["cross"]["items"]),
    ),
    "moments": (
        "inputs.x.source.standardize.",
        {"inputs.x.source": {"standardize": {"mean": 0, "stddev": 1}}},
        properties(SOURCE["standardize"]),
    ),
}
ALL_OBJECTS = OBJECTS | DATA_OBJECTS


def assert_choices(changes, expected):
    """The loader offers these words, or some of them and the number of the rest."""
    write_json("model.json", edited(MODEL, changes))
    listed = fail(COMPILE, "; choose ")["message"].split("; choose ")[1]
    *words, last = [word.strip('"') for word in re.split(", | or ", listed)]
    if more := re.fullmatch(r"one of (\d+) more", last):
        assert set(words) < expected
        assert len(words) + int(more[1]) == len(expected)
    else:
        assert {*words, last} == expected


def verdicts(changes):
    """Whether the schema and the loader accept the changed model."""
    model = edited(MODEL, changes)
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


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.full] * (path.stem in LARGER_SLICES))
        for path in sorted(EXAMPLES.glob("*.json"))
    ],
)
def test_examples_validate_as_written_and_as_compiled(path):
    VALIDATOR.validate(read_json(path))
    succeed(f"compile '{path}' --cluster {LARGER_SLICES.get(path.stem, 'v6e:2x4')} -o out")
    VALIDATOR.validate(read_json("out/model.json"))


def test_compile_writes_words_in_lower_case():
    write_json("model.json", edited(MODEL, {"optimizer.type": "Adam", "nodes.0.combiner": "SUM"}))
    succeed(f"{COMPILE} -o out")
    VALIDATOR.validate(read_json("out/model.json"))


@pytest.mark.parametrize("name", ALL_OBJECTS)
def test_keys_are_the_loaders(name):
    path, changes, keys = ALL_OBJECTS[name]
    changes = changes | {path + UNKNOWN: 1}
    assert_choices(changes, set(keys))
    assert not VALIDATOR.is_valid(edited(MODEL, changes))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", OBJECTS)
def test_defaults_are_the_loaders(name):
    path, changes, keys = OBJECTS[name]
    model = edited(MODEL, changes | {"tables.items.sharding": REMOVE} if name == "table" else changes)
    write_json("model.json", model)
    succeed(f"{COMPILE} -o out")
    written = read_json("out/model.json")
    VALIDATOR.validate(written)
    for key in path.split(".")[:-1]:
        model, written = (owner[int(key) if key.isdigit() else key] for owner in (model, written))
    # These defaults depend on the rest of the model.
    filled = {key: value for key, value in written.items() if key not in {*model, "outputs", "initializer"}}
    assert filled == {
        key: schema["default"] for key, schema in keys.items() if "default" in schema and key not in model
    }


WORDS = {
    "matmul_precision": SCHEMA["properties"]["matmul_precision"],
    "exchange_precision": SCHEMA["properties"]["exchange_precision"],
    "table_precision": SCHEMA["properties"]["table_precision"],
    "tables.items.precision": DEFS["table"]["properties"]["precision"],
    "inputs.x.dtype": DEFS["input"]["properties"]["dtype"],
    "tables.items.sharding": DEFS["pin_word"],
    "tables.items.sharding.exchange": DEFS["pin_grid"]["properties"]["exchange"],
    "tables.items.initializer.type": DEFS["initializer"]["properties"]["type"],
    "optimizer.type": DEFS["optimizer"]["properties"]["type"],
    "nodes.0.op": DEFS["node"]["properties"]["op"],
}


@pytest.mark.parametrize("path", WORDS)
def test_words_are_the_loaders(path):
    changes = {"tables.items.initializer": {"type": "constant", "value": 0}, path: UNKNOWN}
    assert_choices(changes, set(WORDS[path]["enum"]) - {None})
    assert not VALIDATOR.is_valid(edited(MODEL, changes))


ATTRIBUTES = {(op, key): schema for op in OPS for key, schema in DEFS[f"op.{op}"]["properties"].items()}


@pytest.mark.parametrize(("op", "key"), [place for place, schema in ATTRIBUTES.items() if "enum" in schema])
def test_words_of_ops_are_the_loaders(op, key):
    changes = with_op(op, **{key: UNKNOWN})
    assert_choices(changes, set(ATTRIBUTES[op, key]["enum"]) - {None})
    assert not VALIDATOR.is_valid(edited(MODEL, changes))


@pytest.mark.parametrize("op", OPS)
def test_both_accept_an_ops_examples(op):
    examples = [{"name": f"example{n}", "op": op} | keys for n, keys in enumerate(DEFS[f"op.{op}"]["examples"])]
    assert verdicts(adding(*examples)) == (True, True)


@pytest.mark.parametrize("op", [op for op in OPS if "share" in OBJECTS[f"op.{op}"][2]])
def test_both_let_a_node_that_shares_leave_out_its_sizes(op):
    assert verdicts(with_twin(op, **({"num_heads": 2} if op in ("attention", "hstu") else {}))) == (True, True)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("op", OPS)
def test_both_count_inputs(op):
    limits = ATTRIBUTES[op, "inputs"]
    for count in {limits["minItems"] - 1, limits.get("maxItems", -1) + 1} - {-1}:
        assert verdicts(with_op(op, inputs=["x"] * count)) == (False, False), count


def beyond(schema):
    """Numbers just outside the range of a key."""
    is_whole = "integer" in schema.get("type", "")
    for limit, direction in [("minimum", -1), ("maximum", 1)]:
        if limit in schema:
            yield schema[limit] + direction * (1 if is_whole else abs(schema[limit]) / 100 or 1e-9)


NUMBERS = {
    f"{name}.{key}": (changes, path + key, list(beyond(schema)))
    for name, (path, changes, keys) in ALL_OBJECTS.items()
    for key, schema in keys.items()
    if any(True for _ in beyond(schema))
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", NUMBERS)
def test_both_refuse_numbers_out_of_range(name):
    changes, path, values = NUMBERS[name]
    for value in values:
        assert verdicts(changes | {path: value}) == (False, False), value


@pytest.mark.parametrize(("name", "key"), [("node", "op"), ("optimizer", "type"), ("initializer", "type")])
def test_every_kind_has_its_keys(name, key):
    assert list(variants(name, key)) == DEFS[name]["properties"][key]["enum"]


# Every op reads its name, its count and what concerns its parameters with the same code.
COMMON_KEYS = {*properties(DEFS["node"]), *properties(DEFS["parameters"])} - {"inputs"}
# Whether other parts of a model need these is beyond a schema.
NEEDED_ELSEWHERE = {("model", "optimizer"), ("model", "tables"), ("vocabulary", "size"), ("op.reduce_prod", "axes")}


@pytest.mark.sweep(6)
@pytest.mark.parametrize("name", ALL_OBJECTS)
def test_both_agree_on_absent_keys_and_wrong_types(name):
    path, changes, keys = ALL_OBJECTS[name]
    for key in [key for key in keys if name == "op.linear" or not name.startswith("op.") or key not in COMMON_KEYS]:
        for value in [None, REMOVE, -2.5e39, [[]]]:
            if (name, key) in NEEDED_ELSEWHERE and value in (None, REMOVE):
                continue
            model = edited(edited(MODEL, changes | {path + key: None}), {path + key: value})
            write_json("model.json", model)
            assert run(COMPILE).status == (0 if VALIDATOR.is_valid(model) else 2), (key, value)


ACCEPTED = [
    {"$schema": "model.schema.json", "description": "text", "seed": 2**63 - 1},
    {"batch": 4.0},
    {"loss": REMOVE, "optimizer": REMOVE, "outputs": ["pooled"]},
    {"outputs": []},
    {"inputs.y{i}": tensor("int64", count=3)},
    {"inputs.y": tensor("int32", 1, 1, 1, 1, 1, 1, 1, count=1)},
    {"inputs." + "n" * 256: tensor("int32")},
    {"inputs.ids.stats": {"mean_length": 0, "zipf": 100}},
    {"stats": {"ids": {"mean_length": 1.5, "zipf": 1}}},
    {"data": {"columns": "c{1..3}", "separator": "tab", "decimal": ",", "quotes": False, "skip_rows": 1000}},
    {"data": {"comment": "#", "missing": "?"}},
    {"vocabularies": {"v{i}": {"count": 2, "values": ["a", 7]}}, "inputs.ids.source": {"vocabulary": "v1"}},
    {"inputs.ids.source": {"columns": ["a", "b"], "buckets": 4, "per_column": True, "log": 2, "default": 0}},
    {"inputs.ids.source": {"cross": ["a", {"column": "b", "split": "|", "buckets": [1]}], "hash": 8}},
    {"inputs.x.source": {"clamp": [0, None], "log": True, "standardize": True, "truncate": "keep_last"}},
    {"tables.items.sharding": {"row_parts": 2, "column_parts": 1, "devices": [1, 0], "exchange": "fetch"}},
    {"optimizer": {"type": "adam", "learning_rate": 0, "beta1": 0, "lazy": False}},
    adding(node("copy{i}", "add", "x", "x", count=2)),
    adding(node("scaled", "mul", 2, 0.5)),
    with_op("embedding", max_length=2, max_norm=0.5),
    with_op("reduce_sum", axes=[-1, 0], keepdims=True),
    with_op("constant", value=["inf", "-inf", 0]),
    with_op("constant", value=[[True], [False]], dtype="bool"),
    with_op("constant", value=[]),
    with_op("conv2d", kernel_size=[1, 2], stride=[2, 1], padding=[0, 1], dilation=2),
    with_op("take", inputs=["x"], axis=1, indices=-1),
    with_op("linear", frozen=True, optimizer=SGD, initializer={"type": "constant", "value": 0}),
    {"loss": {"loss": -0.5}},
    {"parameter_groups": []},
    {"parameter_groups": [{"parameters": ["i*"], "optimizer": SGD, "frozen": True}]},
    {"optimizer.learning_rate": {"input": "main"}},
    {"optimizer.learning_rate": {"schedule": [[0, 0], [2**31 - 1, 1]], "input": None}},
    {"optimizer.clip_gradient": [None, None], "optimizer.clip_weight": [-1, None], "optimizer.weight_decay": 0},
    {"optimizer.type": "adagrad_momentum", "optimizer.beta2": 1, "optimizer.momentum": 0},
    {"optimizer.momentum": 0.9, "optimizer.nesterov": True},
    {"optimizer.type": "adam", "optimizer.epsilon_after_correction": True},
    {"optimizer.type": "adagrad", "optimizer.learning_rate_decay": 0.1},
    {"inputs.ids.source": {"offsets": "starts", "include_last_offset": True}},
]
REFUSED = [
    {"format": 2},
    {"batch": 0},
    {"batch": 2**30 + 1},
    {"batch": 1.5},
    {"batch": "4"},
    {"seed": 2**63},
    {"loss": REMOVE, "outputs": []},
    {"outputs": ["pooled", "pooled"]},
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
    {"stats": {"ids": {"zipf": 101}}},
    {"data": {"decimal": ";"}},
    {"data": {"columns": []}},
    {"data": {"comment": ""}},
    {"data": {"missing": [0]}},
    {"vocabularies": {"v": {"values": ["a", "a"]}}},
    {"vocabularies": {"v": {"values": [0.5]}}},
    {"inputs.ids.source": "column"},
    {"inputs.ids.source": {"cross": ["a"], "hash": 8}},
    {"inputs.ids.source": {"buckets": []}},
    {"inputs.ids.source": {"labels": {}}},
    {"inputs.ids.source": {"split": ""}},
    {"inputs.ids.source": {"truncate": "first"}},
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
    {"optimizer.momentum": 1},
    {"inputs.ids.source": {"lengths": ""}},
    {"optimizer.type": "adam", "optimizer.beta2": 1},
    {"optimizer.type": "adam", "optimizer.lazy": 1},
    {"optimizer.type": "adagrad_momentum", "optimizer.momentum": 1},
    {"optimizer.type": "ftrl", "optimizer.epsilon": 0.1},
    {"optimizer.type": "ftrl", "optimizer.learning_rate": 0},
    {"optimizer.learning_rate": {}},
    {"optimizer.learning_rate": {"input": ""}},
    {"optimizer.learning_rate": {"input": "main", "schedule": [[0, 1]]}},
    {"optimizer.learning_rate": {"schedule": []}},
    {"optimizer.learning_rate": {"schedule": [[0, 1]] * 257}},
    {"optimizer.learning_rate": {"schedule": [[0.5, 1]]}},
    {"optimizer.learning_rate": {"schedule": [[0, -1]]}},
    {"optimizer.learning_rate": {"schedule": [[0, 1, 2]]}},
    {"optimizer.clip_gradient": 1},
    {"optimizer.clip_weight": [0, 1, 2]},
    {"loss": {}},
    {"loss": {"loss": None}},
    {"parameter_groups": [{"parameters": "items"}]},
    with_twin("linear", optimizer=SGD),
    with_twin("linear", frozen=False),
    adding(node("copy{i}", "add", "x", "x")),
    adding(node("copy", "add", "x", "x", count=2)),
    with_op("embedding", max_norm=0),
    with_op("embedding", combiner="sum"),
    with_op("mlp", widths=[]),
    with_op("mlp", widths=[0]),
    with_op("add", optimizer=SGD),
    with_op("add", inputs=["x", True]),
    with_op("reshape", shape=["batch", -1, -1]),
    with_op("reshape", shape=["batch", 0]),
    with_op("broadcast", shape=[-1, 4]),
    with_op("parameter", shape=[1] * 9),
    with_op("constant", value="nan"),
    with_op("reduce_sum", axes=[1, 1]),
    with_op("reduce_sum", axes=[8]),
    with_op("split", indices_or_sections=0),
    with_op("conv2d", kernel_size=[1, 1, 1]),
    with_op("conv2d", stride=0),
    with_op("max_pool", padding="full"),
    with_op("max_pool", padding=-1),
]


def first_path(changes):
    """Or the op of the first node that is added."""
    return changes["nodes"][len(MODEL["nodes"])]["op"] if "nodes" in changes else next(iter(changes))[:40]


@pytest.mark.parametrize("changes", ACCEPTED, ids=first_path)
def test_both_accept(changes):
    assert verdicts(changes) == (True, True)


@pytest.mark.parametrize("changes", REFUSED, ids=first_path)
def test_both_refuse(changes):
    assert verdicts(changes) == (False, False)
