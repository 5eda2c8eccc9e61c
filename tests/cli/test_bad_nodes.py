"""A misused op, optimizer, group or loss gets one message, with the place and a way out."""

import pytest
from command import fail
from files import write_json
from models import CLICKS, SGD, edited, node, tensor

COMPILE = "compile model.json --cluster cpu:3 -o out"
SHAPES = {"x": [6], "y": [7], "sequence": [2, 6], "longer": [3, 6], "image": [3, 3, 2]}
MODEL = edited(CLICKS, {f"inputs.{name}": tensor("float32", *sizes) for name, sizes in SHAPES.items()})
X, Y, SEQUENCE, LONGER, IMAGE = (f"[batch, {', '.join(map(str, sizes))}]" for sizes in SHAPES.values())


def bad(op, inputs, *parts, **attributes):
    return pytest.param(node("bad", op, *inputs.split(), **attributes), parts, id=f"{op}-{parts[-1]}")


@pytest.mark.parametrize(
    ("entry", "shapes"),
    [
        *(bad(op, "x y", X, Y) for op in ["add", "pow", "maximum", "less", "logical_or", "matmul", "fm", "mse"]),
        *(bad(op, "x y", X, Y) for op in ["dot_interaction", "bce_with_logits", "in_batch_softmax"]),
        bad("select", "x x y", X, Y),
        bad("stack", "x y", X, Y, axis=1),
        bad("concat", "sequence longer", SEQUENCE, LONGER, axis=2),
        bad("broadcast", "x", X, Y, shape=["batch", 7]),
        bad("broadcast", "x", X, "[batch, 1]", shape=["batch", 1]),
        bad("softmax_cross_entropy", "x y", X, Y),
        bad("mse", "x x y", X, Y),
        bad("din_attention", "y sequence label", Y, SEQUENCE),
        bad("din_attention", "x sequence y", SEQUENCE, Y),
        bad("attention", "sequence sequence longer", SEQUENCE, LONGER, num_heads=2),
        bad("attention", "sequence sequence sequence y", SEQUENCE, Y, num_heads=2),
        bad("conv2d", "image", IMAGE, "[4, 2]", out_channels=1, kernel_size=[4, 2]),
        bad("max_pool", "sequence", SEQUENCE, "[batch, height, width, channels]", kernel_size=1),
        bad("embedding_bag", "ids x", "[batch, 3]", X, table="items", combiner="sum"),
    ],
)
def test_a_shape_error_names_the_op_and_both_shapes(entry, shapes):
    write_json("model.json", edited(MODEL, {"nodes.3": entry}))
    assert fail(COMPILE, *shapes, place='nodes[3] "bad"')["message"].startswith(f"{entry['op']}: ")


@pytest.mark.parametrize(
    ("entry", "parts"),
    [
        bad("slice", "x", X, "the batch", index="0"),
        bad("slice", "x", X, "write :", index="::-1"),
        bad("slice", "x", X, "no position 6", "from -6 to 5", index=":, 6"),
        bad("slice", "x", X, "at most one entry for each axis", index=":, :, :"),
        bad("slice", "x", "step cannot be 0", index=":, ::0"),
        bad("slice", "x", "1.5", "start:stop:step", index=":, 1.5"),
        bad("split", "x", X, "divisor of 6", indices_or_sections=4, axis=1),
        bad("split", "x", X, "the batch", indices_or_sections=2),
        bad("unstack", "x", X, "the batch"),
        bad("take", "x", X, "no position -7", axis=1, indices=[0, -7]),
        bad("take", "x y", "float32", "cast", axis=1),
        bad("take", "x ids", "indices once", axis=1, indices=[0]),
        bad("sequence_mask", "x", "float32", "cast", max_length=2),
        bad("transpose", "sequence", SEQUENCE, "all its axes", axes=[0, 1]),
        bad("softmax", "x", X, "from -2 to 1", axis=2),
        bad("attention", "sequence sequence sequence", SEQUENCE, "divisor of 6", num_heads=4),
        bad("din_attention", "x longer ids", "ids or flags", "greater_equal"),
        bad("prelu", "x", X, "1 or 6", num_parameters=3),
        bad("in_batch_softmax", "x x label label", "float probabilities and integer ids"),
        bad("constant", "", "2 items", value=[[1, 2], [3]]),
        bad("select", "x x", "2 inputs", "condition, a, b"),
        bad("linear", "x", "logit.weight", "[6, 1]", '"logit" needs [5, 1]', share="logit"),
        bad("linear", "pooled", "[5, 2]", "[5, 1]", "same sizes", share="logit", units=2),
        bad("mlp", "pooled", "another mlp node", share="logit"),
        bad("linear", "pooled", 'did you mean "logit"?', share="logi"),
        bad("linear", "pooled", "no parameters of its own", share="bad"),
        bad("linear", "pooled", "set them there", share="logit", frozen=True),
        bad("relu", "x", '"frozen"', frozen=True),
        bad("einsum", "x y", X, Y, "differ in e", equation="be,be->b"),
        bad("einsum", "x", '"->"', equation="be"),
        bad("einsum", "x", "by a letter", equation="...e->e"),
        bad("einsum", "image", "h stands twice", equation="bhhc->bc"),
        bad("einsum", "x", X, "2 letters", equation="b->b"),
        bad("einsum", "x", "1 input", equation="be,be->b"),
        bad("einsum", "x", "the result's z", equation="be->bz"),
        bad("take_along_axis", "sequence ids", SEQUENCE, "as many axes", axis=1),
        *(bad(op, "x", X, "the batch", axis=0) for op in ["argmax", "argsort", "cumsum"]),
        bad("argsort", "x", X, "only 6 positions", k=7),
        bad("reduce_prod", "x", X, "the batch"),
        bad("embedding", "ids", "-11 to 10", table="items", padding_idx=11),
        bad("embedding", "ids", "leave one of them out", table="items", padding_idx=0, max_length=2),
        bad("linear", "x", 'did you mean "weight"?', units=1, parameter_names={"weigth": "w"}),
        bad("linear", "x", '"logit.bias"', "rename one", units=1, parameter_names={"bias": "logit.bias"}),
        bad("linear", "x", "a node has that name", units=1, parameter_names={"bias": "pooled"}),
        bad("linear", "pooled", '"parameter_names" there', share="logit", parameter_names={"bias": "b"}),
    ],
)
def test_wrong_node(entry, parts):
    write_json("model.json", edited(MODEL, {"nodes.3": entry}))
    fail(COMPILE, *parts, place='nodes[3] "bad"')


HALVES = {"nodes.3": node("halves", "split", "x", indices_or_sections=2, axis=1)}
RATE = "optimizer.learning_rate"

# The changes to MODEL, and parts of the message.
EDITS = {
    "several_results_as_one": (HALVES | {"nodes.1.inputs": ["halves"]}, "2 results", '"halves:1"', '"halves:{i}"'),
    "a_result_too_many": (HALVES | {"outputs": ["halves:2"]}, "2 results", '"halves:0" to "halves:1"'),
    "a_results_name_is_taken": (HALVES | {"inputs.halves:1": tensor("int32")}, '"halves:1"', "rename"),
    "the_owner_lacks_a_shared_parameter": (
        {"nodes.1.bias": False, "nodes.3": node("twin", "linear", "pooled", share="logit", bias=True)},
        '"logit.bias"',
        "same attributes",
    ),
    "a_group_matches_nothing": (
        {"parameter_groups": [{"parameters": ["logit.weigth"], "frozen": True}]},
        "matches no table or dense parameter",
        'did you mean "logit.weight"?',
    ),
    "a_group_names_a_statistic": (
        {
            "nodes.3": node("normal", "batch_norm", "x"),
            "parameter_groups": [{"parameters": ["normal.running_mean"], "optimizer": SGD}],
        },
        "normal.running_mean",
        "can learn",
    ),
    "groups_overlap": (
        {
            "parameter_groups": [
                {"parameters": ["logit.*"], "frozen": True},
                {"parameters": ["*.bias"], "optimizer": SGD},
            ]
        },
        '"logit.*"',
        '"logit.bias"',
        "narrow one",
    ),
    "no_losses": ({"loss": {}}, "with their weights"),
    "an_unknown_loss": ({"loss": {"loss": 1, "los": 1}}, 'did you mean "loss"?'),
    "one_loss_is_no_scalar": ({"loss": {"loss": 1, "logit": 1}}, '"logit"', "[batch, 1]", "reduce_mean"),
    "a_weight_is_no_number": ({"loss": {"loss": "1"}}, "number"),
    "a_rate_of_two_kinds": ({RATE: {"input": "main", "schedule": [[0, 1]]}}, 'either "input" or "schedule"'),
    "a_schedule_runs_backwards": ({RATE: {"schedule": [[5, 1], [4, 1]]}}, "ascending"),
    "a_point_without_a_step": ({RATE: {"schedule": [[0.1]]}}, "[1000, 0.01]"),
    "ftrl_warms_up_from_zero": ({"optimizer.type": "ftrl", RATE: {"schedule": [[0, 0], [9, 1]]}}, "is 0"),
    "clipping_is_one_number": ({"optimizer.clip_gradient": [1]}, "[low, high]"),
    "clipping_is_backwards": ({"optimizer.clip_weight": [1, -1]}, "clip_weight", "-1"),
    "another_optimizers_key": ({"optimizer.type": "adagrad", "optimizer.momentum": 0.9}, '"momentum"'),
    "rowwise_decay_of_every_row": (
        {"optimizer": SGD | {"type": "rowwise_adagrad", "lazy": False, "weight_decay": 0.1}},
        "make it lazy, or use adagrad",
    ),
    "rowwise_decay_of_split_rows": (
        {"optimizer": SGD | {"type": "rowwise_adagrad", "weight_decay": 0.1}, "tables.items.sharding": "column"},
        "columns cannot be split",
        "split its rows instead",
    ),
    "quantization_is_backwards": ({"tables.items.quantization": {"buckets": 4, "lower": 1, "upper": 1}}, "above lower"),
}


@pytest.mark.parametrize("name", EDITS)
def test_wrong_setting(name):
    changes, *parts = EDITS[name]
    write_json("model.json", edited(MODEL, changes))
    assert fail(COMPILE, *parts)["place"].startswith("model.json")
