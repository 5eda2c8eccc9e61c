"""Which parameters learn, by which optimizer, at which rate and from which losses. NumPy gives the expected values."""

import numpy as np
import pytest
import safetensors.numpy
from command import fail, predict, succeed, train
from files import assert_all_close, assert_close, read_json, write_arrays, write_json
from models import CLICKS, REMOVE, SGD, click_data, click_outputs, click_training, click_weights, edited, node
from plans import write_hints

GIVEN = "--init weights.safetensors --data data.safetensors"
ON_THREE = "model.json --cluster cpu:3"
DATA, WEIGHTS = click_data(4), click_weights()
[LOSS], AFTER_SGD = click_training(WEIGHTS, DATA, 1)
GRADIENTS = {name: (WEIGHTS[name] - after) / SGD["learning_rate"] for name, after in AFTER_SGD.items()}
ADAGRAD = {"type": "adagrad", "learning_rate": 0.1, "initial_accumulator": 0.1}


def prepare(changes):
    write_json("model.json", edited(CLICKS, changes))
    write_arrays("data.safetensors", DATA)
    write_arrays("weights.safetensors", WEIGHTS)


def sgd(rate):
    return {"type": "sgd", "learning_rate": {"input": rate} if isinstance(rate, str) else rate}


def group(*parameters, **settings):
    return {"parameters": list(parameters), **settings}


def moved(*rates):
    """The table, the weight and the bias after a step of SGD, each at its rate."""
    return {name: WEIGHTS[name] - rate * GRADIENTS[name] for name, rate in zip(WEIGHTS, rates, strict=True)}


# The changes to CLICKS, and the rates of its table, its weight and its bias.
CHOICES = {
    "a_table_has_its_own": ({"tables.items.optimizer": sgd(2)}, (2, 0.5, 0.5)),
    "a_node_has_its_own": ({"nodes.1.optimizer": sgd(2)}, (0.5, 2, 2)),
    "the_model_needs_none": (
        {"optimizer": REMOVE, "tables.items.frozen": True, "nodes.1.optimizer": sgd(2)},
        (0, 2, 2),
    ),
    "a_group_beats_tables_and_nodes": (
        {
            "tables.items.optimizer": sgd(2),
            "nodes.1.optimizer": sgd(3),
            "parameter_groups": [group("it?ms", "*.bias", optimizer=sgd(1))],
        },
        (1, 3, 1),
    ),
    "a_name_beats_patterns": (
        {"parameter_groups": [group("*", optimizer=sgd(1)), group("logit.bias", optimizer=sgd(2))]},
        (1, 1, 2),
    ),
    "a_frozen_layer_passes_gradients_on": ({"nodes.1.frozen": True}, (0.5, 0, 0)),
    "a_frozen_group": ({"parameter_groups": [group("items", "*.weight", frozen=True)]}, (0, 0, 0.5)),
    "frozen_beats_a_groups_optimizer": (
        {"nodes.1.frozen": True, "parameter_groups": [group("*", optimizer=sgd(1))]},
        (1, 0, 0),
    ),
    "all_are_frozen": ({"parameter_groups": [group("*", frozen=True)]}, (0, 0, 0)),
    "none_is_frozen": ({"tables.items.frozen": False, "nodes.1.frozen": False}, (0.5, 0.5, 0.5)),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_choice_of_optimizer(name):
    changes, rates = CHOICES[name]
    prepare(changes)
    report, saved = train(f"{ON_THREE} {GIVEN}")
    assert_close(report["losses"], [LOSS])
    assert_all_close(saved, moved(*rates))


@pytest.mark.parametrize("pin", ["replicated", "row", "column"])
def test_what_is_frozen_has_no_slots_and_does_not_decay(pin):
    prepare(
        {
            "optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": False, "weight_decay": 0.5},
            "tables.items.sharding": pin,
            "tables.items.frozen": True,
            "parameter_groups": [group("logit.weight", frozen=True)],
        }
    )
    _, saved = train(f"{ON_THREE} {GIVEN} --steps 3")
    assert set(saved) == {*WEIGHTS, "logit.bias/m", "logit.bias/v"}
    for name, start in WEIGHTS.items():
        assert np.array_equal(saved[name], start) == (name != "logit.bias"), name


def test_a_frozen_table_lies_beside_one_that_learns():
    prepare(
        {
            "tables.fixed": CLICKS["tables"]["items"] | {"frozen": True},
            "tables.items.optimizer": ADAGRAD,
            "nodes.1.inputs": ["both"],
            "nodes.3": node("other", "embedding_bag", "ids", table="fixed", combiner="sum"),
            "nodes.4": node("both", "add", "pooled", "other"),
        }
    )
    half = WEIGHTS["items"] / 2
    write_arrays("weights.safetensors", WEIGHTS | {"items": half, "fixed": half})
    total = 0.1 + GRADIENTS["items"] ** 2
    tables = {"fixed": half, "items": half - 0.1 * GRADIENTS["items"] / np.sqrt(total), "items/a": total}
    assert_all_close(train(f"{ON_THREE} {GIVEN}")[1], AFTER_SGD | tables)


TWIN = {
    "nodes.3": node("twin", "linear", "pooled", share="logit"),
    "nodes.4": node("twin_loss", "bce_with_logits", "twin", "label"),
}


def test_shared_parameters_get_one_update_from_the_summed_gradient():
    prepare(TWIN | {"loss": {"loss": 1, "twin_loss": 2}, "optimizer": ADAGRAD, "outputs": ["logit", "twin"]})
    logit = click_outputs(WEIGHTS, DATA["ids"])["logit"]
    assert_all_close(predict(f"{ON_THREE} {GIVEN}"), {"logit": logit, "twin": logit})
    expected = {}
    for name, gradient in GRADIENTS.items():
        total = 0.1 + (3 * gradient) ** 2
        expected |= {name: WEIGHTS[name] - 0.1 * 3 * gradient / np.sqrt(total), f"{name}/a": total}
    assert_all_close(train(f"{ON_THREE} {GIVEN}")[1], expected)


@pytest.mark.parametrize(("setting", "rate"), [({"nodes.1.optimizer": sgd(2)}, 2), ({"nodes.1.frozen": True}, 0)])
def test_shared_parameters_follow_an_owner_that_the_loss_does_not_use(setting, rate):
    prepare(TWIN | {"loss": "twin_loss"} | setting)
    assert_all_close(train(f"{ON_THREE} {GIVEN}")[1], moved(0.5, rate, rate))


def test_losses_are_added_with_their_weights():
    nodes = [
        node("guess", "parameter", shape=[1], initializer={"type": "constant", "value": 3}),
        node("guesses", "broadcast", "guess", shape=["batch", 1]),
        node("error", "mse", "guesses", "label"),
    ]
    prepare({"nodes": CLICKS["nodes"] + nodes, "loss": {"loss": 0.25, "error": -2}})
    report, saved = train(f"{ON_THREE} {GIVEN}")
    error = 3 - DATA["label"]
    assert_close(report["losses"], [0.25 * LOSS - 2 * np.mean(error**2)])
    assert_all_close(saved, moved(0.125, 0.125, 0.125) | {"guess": [3 + 0.5 * 2 * np.mean(2 * error)]})


NAMED_RATES = {
    "optimizer": sgd("dense"),
    "tables.items.optimizer": sgd("sparse"),
    "parameter_groups": [group("logit.bias", optimizer=sgd("sparse"))],
}


def test_named_rates_change_without_a_compilation():
    prepare(NAMED_RATES)
    succeed(f"compile {ON_THREE} -o out")
    assert_all_close(train(f"out {GIVEN} --rate dense=2 --rate sparse=0.25")[1], moved(0.25, 2, 0.25))
    assert_all_close(train(f"out {GIVEN} --rate sparse=1e0 --rate dense=0")[1], moved(1, 0, 1))


def test_only_steps_need_named_rates():
    prepare(NAMED_RATES)
    succeed(f"compile {ON_THREE} -o out")
    assert_all_close(train(f"out {GIVEN} --steps 0")[1], WEIGHTS)
    assert_close(predict(f"out {GIVEN}")["logit"], click_outputs(WEIGHTS, DATA["ids"])["logit"])
    report = succeed("verify out")
    assert 0 < report["max_error"] <= report["tolerance"]


def test_rates_are_numbered_by_first_use_with_tables_first():
    table = {"rows": 11, "dim": 5}
    tables = {name: table | {"optimizer": sgd(rate)} for name, rate in {"z": "w", "items": "c", "a": "w"}.items()}
    nodes = [
        node("logit", "linear", "hidden", units=1, optimizer=sgd("y")),
        node("hidden", "linear", "all", units=2, optimizer=sgd("b")),
        *(node(name, "embedding_bag", "ids", table=name, combiner="sum") for name in sorted(tables)),
        node("all", "concat", *sorted(tables), axis=1),
        CLICKS["nodes"][2],
    ]
    prepare({"tables": tables, "nodes": nodes})
    succeed(f"compile {ON_THREE} -o out")
    arguments = read_json("out/manifest.json")["programs"]["train"]["arguments"]
    assert [(entry["rates"], entry["shape"]) for entry in arguments if "rates" in entry] == [(list("wcyb"), [4])]


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("", ['"sparse"', "--rate", "sparse=0.01"]),
        ("--rate sparse=1", ['"dense"', "run time"]),
        ("--rate sparse=1 --rate dense=1 --rate dens=1", ['"dens"', 'did you mean "dense"?']),
        ("--rate sparse=1 --rate sparse=2", ['"sparse"', "twice"]),
        ("--rate sparse", ['"sparse"', "main=0.01"]),
        ("--rate sparse=", ['"sparse="', "main=0.01"]),
        ("--rate sparse=0.1x", ['"sparse=0.1x"', "main=0.01"]),
        ("--rate sparse=1 --rate dense=-1", ['"dense" is -1', "not negative"]),
        ("--rate sparse=1 --rate dense=nan", ['"dense" is nan']),
        ("--rate sparse=1 --rate dense=1e39", ['"dense" is 1e+39']),
        ("--rate sparse=0 --rate dense=1", ['"sparse" is 0', "ftrl"]),
    ],
)
def test_wrong_rates(flags, parts):
    prepare(NAMED_RATES | {"tables.items.optimizer.type": "ftrl"})
    fail(f"train {ON_THREE} {GIVEN} --save saved.safetensors {flags}", *parts, place="--rate")


def test_a_rate_for_a_model_that_names_none():
    prepare({})
    fail(f"train {ON_THREE} {GIVEN} --rate main=0.1", '"main"', '{"input": NAME}', place="--rate")


def test_parameters_go_by_the_names_that_their_node_gives_them():
    names = {"items": "items", "logit.weight": "head.w", "logit.bias": "logit.bias"}
    prepare(
        {
            "nodes.1.parameter_names": {"weight": "head.w"},
            "nodes.3": node("again", "linear", "pooled", share="logit"),
            "nodes.4": node("p{i}", "parameter", shape=[], count=1, frozen=True, parameter_names={"": "scales.{i}"}),
            "nodes.5": node("scaled", "mul", "again", "p0"),
            "outputs": ["scaled"],
            "parameter_groups": [group("head.*", optimizer=sgd(2))],
        }
    )
    scale = {"scales.0": np.float32([3]).reshape(())}
    safetensors.numpy.save_file({names[name]: array for name, array in WEIGHTS.items()} | scale, "weights.safetensors")
    write_hints({"tensors": {"head.w": [None, None]}})
    succeed(f"compile {ON_THREE} --hints hints.json -o out")
    succeed("compile model.json --plan out/plan.json -o again")
    succeed("explain out head.w")
    _, saved = train(f"out {GIVEN} --steps 1")
    assert_all_close(saved, {names[name]: array for name, array in moved(0.5, 2, 0.5).items()} | scale)
    succeed("export out --init saved.safetensors -o exported")
    scaled = predict("exported --init exported/weights.safetensors --data data.safetensors")["scaled"]
    assert_close(scaled, 3 * click_outputs(moved(0.5, 2, 0.5), DATA["ids"])["logit"])
