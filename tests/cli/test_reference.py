"""The values that MindSpore, TensorFlow, PyTorch and TorchRec computed, on any number of devices and under any pin.

Cases of one batch size share a model, in which each has its own table and inputs. The loss is the sum of theirs, so
their gradients stay apart.
"""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from command import predict, succeed, train
from files import ROOT, assert_all_close, assert_close, read_json, write_arrays, write_json
from models import PINS, inputs_for, node, sum_of


@dataclass(frozen=True)
class Plan:
    devices: int
    pin: str
    exchange: str | None

    def sharding(self, rows, dim, combiner=None, max_norm=None):
        """The pin of one table. It fetches where pooling would not be exact."""
        if self.pin == "replicated":
            return self.pin
        row_parts = min(rows, self.devices) if self.pin == "row" else 1
        column_parts = min(dim, self.devices) if self.pin == "column" else 1
        inexact = (combiner == "max" and row_parts > 1) or (max_norm and column_parts > 1)
        return {"row_parts": row_parts, "column_parts": column_parts, "exchange": "fetch" if inexact else self.exchange}


QUICK = [(8, "row"), (3, "column"), (3, "replicated")]


def for_plans(quick):
    """Every plan. Those whose devices and pin are not in `quick` are for the full suite."""
    plans = [
        pytest.param(
            Plan(devices, pin, exchange),
            marks=[] if (devices, pin) in quick else pytest.mark.full,
            id="-".join(filter(None, [str(devices), pin, exchange])),
        )
        for devices in (1, 3, 8)
        for pin in PINS
        for exchange in ([None] if pin == "replicated" else ["fetch", "pool"])
    ]
    return pytest.mark.parametrize("plan", plans)


every_plan = for_plans(QUICK)
START = "out --init start.safetensors --data data.safetensors"
DTYPES = {"ids": np.int32, "weights": np.float32, "field_ids": np.int32, "output_grad": np.float32}


def cases(file):
    return read_json(ROOT / f"tests/cli/reference/{file}.json")["cases"]


MULTI_FIELD_TRAINING = [case for case in cases("multi_field") if "steps" in case["inputs"]]
LOOKUPS = {
    "embedding_bag": cases("embedding_bag"),
    "multi_field": [case for case in cases("multi_field") if "steps" not in case["inputs"]],
}


def compile_lookups(lookups, plan):
    """Compiles lookups whose loss is sum(output * output_grad), and writes their tables and their batches."""
    data, start, tables, nodes = {}, {}, {}, []
    for case in lookups:
        name = case["name"]
        attributes = dict(case["parameters"])
        optimizer = attributes.pop("optimizer", {"type": "sgd", "learning_rate": 1})
        steps = case["inputs"].get("steps", [case["inputs"]])
        arrays = {
            f"{name}.{key}": np.concatenate([step[key] for step in steps]).astype(dtype)
            for key, dtype in DTYPES.items()
            if key in steps[0]
        }
        *operands, output_grad = arrays
        data |= arrays
        start[name] = np.float32(case["inputs"]["table"])
        rows, dim = start[name].shape
        sharding = plan.sharding(rows, dim, attributes.get("combiner"), attributes.get("max_norm"))
        tables[name] = {"rows": rows, "dim": dim, "sharding": sharding, "optimizer": optimizer}
        nodes += [
            node(name, attributes.pop("op"), *operands, table=name, **attributes),
            node(f"{name}.product", "mul", name, output_grad),
            node(f"{name}.loss", "reduce_sum", f"{name}.product"),
        ]
    nodes += sum_of("loss", [f"{name}.loss" for name in tables])
    model = {"format": 1, "batch": len(steps[0]["ids"]), "inputs": inputs_for(data), "tables": tables, "nodes": nodes}
    write_json("model.json", model | {"outputs": list(tables), "loss": "loss"})
    write_arrays("data.safetensors", data)
    ftrl = [name for name, table in tables.items() if table["optimizer"]["type"] == "ftrl"]
    write_arrays("start.safetensors", start | {f"{name}/z": np.zeros_like(start[name]) for name in ftrl})
    succeed(f"compile model.json --cluster cpu:{plan.devices} -o out")
    return start


@pytest.mark.sweep(2)
@every_plan
@pytest.mark.parametrize("file", LOOKUPS)
def test_lookups_and_their_gradients(file, plan):
    start = compile_lookups(LOOKUPS[file], plan)
    assert_all_close(predict(START), {case["name"]: case["expected"]["output"] for case in LOOKUPS[file]})
    _, saved = train(START)
    gradients = {name: table - saved[name] for name, table in start.items()}
    assert_all_close(gradients, {case["name"]: case["expected"]["table_grad"] for case in LOOKUPS[file]})


def check_training(lookups, plan):
    compile_lookups(lookups, plan)
    report, saved = train(START)
    losses = np.array([case["expected"]["losses"] for case in lookups])
    allowance = 1e-5 * np.maximum(1, np.abs(losses)).sum(axis=0)
    np.testing.assert_array_less(np.abs(report["losses"] - losses.sum(axis=0)), allowance)
    for case in lookups:
        assert_close(saved[case["name"]], case["expected"]["table"], case["name"])


@pytest.mark.sweep(2)
@every_plan
def test_multi_field_training(plan):
    check_training(MULTI_FIELD_TRAINING, plan)


@pytest.mark.parametrize("case", MULTI_FIELD_TRAINING, ids=lambda case: case["name"])
@pytest.mark.parametrize("exchange", ["fetch", pytest.param("pool", marks=pytest.mark.full)])
def test_multi_field_losses_one_by_one(case, exchange):
    check_training([case], Plan(3, "row", exchange))


def as_lookup(case):
    """An optimizer's case as a plain lookup, whose output's gradient is the rows' gradient.

    Steps are padded to one batch size. The padding has a gradient too, which must reach no row.
    """
    batch = max(len(step["ids"]) for step in case["inputs"]["steps"])
    steps = []
    for step in case["inputs"]["steps"]:
        padding = (0, batch - len(step["ids"]))
        ids = np.pad(step["ids"], padding, constant_values=-1)
        steps.append({"ids": ids, "output_grad": np.pad(step["row_grads"], [padding, (0, 0)], constant_values=1)})
    return case | {
        "parameters": {"op": "embedding", "optimizer": case["parameters"]},
        "inputs": {"table": case["inputs"]["table"], "steps": steps},
    }


@for_plans([(3, "column")])
def test_optimizers(plan):
    optimizers = [as_lookup(case) for case in cases("optimizers")]
    assert len(optimizers) == 13
    compile_lookups(optimizers, plan)
    for step in range(3):
        expected = {}
        for case in optimizers:
            after = case["expected"]["steps"][step]
            expected[case["name"]] = after["table"]
            expected |= {f"{case['name']}/{slot}": values for slot, values in after["slots"].items()}
        assert_all_close(train(f"{START} --steps {step + 1}")[1], expected)


TORCHREC_NAMES = {
    r"sparse_arch\.embedding_bag_collection\.embedding_bags\.(\w+)\.weight": r"\1",
    r"dense_arch\.model\._mlp\.(\d)\._linear\.(\w+)": r"bottom.\1.\2",
    r"inter_arch\.crossnet\.V_kernels\.(\d)": r"interaction.\1.v",
    r"inter_arch\.crossnet\.W_kernels\.(\d)": r"interaction.\1.u",
    r"inter_arch\.crossnet\.bias\.(\d)": r"interaction.\1.bias",
    r"over_arch\.model\.0\._mlp\.(\d)\._linear\.(\w+)": r"logit.\1.\2",
    r"over_arch\.model\.1\.(\w+)": r"logit.2.\1",
}


def renamed(torchrec_weights):
    return {
        match.expand(ours): np.float32(values)
        for name, values in torchrec_weights.items()
        for theirs, ours in TORCHREC_NAMES.items()
        if (match := re.fullmatch(theirs, name))
    }


def dlrm_model(parameters, data, plan):
    features = ["bottom", "pooled_{i}"]
    if "dcn_num_layers" in parameters:
        layers, rank = parameters["dcn_num_layers"], parameters["dcn_low_rank_dim"]
        interaction = [
            node("stacked", "concat", *features, axis=1),
            node("interaction", "cross", "stacked", layers=layers, rank=rank),
        ]
    else:
        interaction = [
            node("dots", "dot_interaction", *features),
            node("interaction", "concat", "bottom", "dots", axis=1),
        ]
    return {
        "format": 1,
        "batch": len(data["label"]),
        "inputs": inputs_for(data),
        "tables": {
            table["name"]: {
                "rows": table["rows"],
                "dim": table["dim"],
                "sharding": plan.sharding(table["rows"], table["dim"]),
            }
            for table in parameters["tables"]
        },
        "nodes": [
            node("bottom", "mlp", "dense", widths=parameters["dense_arch_layer_sizes"], final_activation="relu"),
            node("pooled_{i}", "embedding_bag", "t{i}", table="t{i}", combiner="sum", count=3),
            *interaction,
            node("logit", "mlp", "interaction", widths=parameters["over_arch_layer_sizes"]),
            node("loss", "bce_with_logits", "logit", "label"),
        ],
        "outputs": ["logit"],
        "loss": "loss",
        "optimizer": parameters["optimizer"],
    }


@pytest.mark.sweep(2)
@every_plan
@pytest.mark.parametrize("case", cases("dlrm"), ids=lambda case: case["name"])
def test_dlrm(case, plan):
    given, steps = case["inputs"], case["expected"]["steps"]
    data = {name: np.int32(ids) for name, ids in given["ids"].items()}
    data |= {"dense": np.float32(given["dense"]), "label": np.int32(given["labels"])}
    write_json("model.json", dlrm_model(case["parameters"], data, plan))
    write_arrays("data.safetensors", data)
    write_arrays("start.safetensors", renamed(given["model_weights"]))
    succeed(f"compile model.json --cluster cpu:{plan.devices} -o out")

    assert_close(predict(f"{START} --init-layout torch")["logit"][:, 0], steps[0]["logits"])
    first, _ = train(f"{START} --init-layout torch")
    resumed = "out --init saved.safetensors --data data.safetensors"
    assert_close(predict(resumed)["logit"][:, 0], steps[1]["logits"])
    second, saved = train(resumed)
    assert_close(first["losses"] + second["losses"], [step["loss"] for step in steps])
    in_torch_layout = {name: array if name in given["ids"] else array.T for name, array in saved.items()}
    assert_all_close(in_torch_layout, renamed(case["expected"]["model_weights"]))
