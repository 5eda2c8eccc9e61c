"""SparseCore's buffers and calls, beside those of Google's jax-tpu-embedding."""

import json
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from command import PROGRAM, succeed
from files import read_arrays, read_json, write_arrays, write_json
from jax.extend.mlir import ir
from jax.interpreters import mlir
from models import node, tensor

pytest.importorskip("jax_tpu_embedding", reason="it has wheels for x86-64 only")

from jax_tpu_embedding.sparsecore.lib.nn import embedding, embedding_spec

from benchmarks.peers.tpu_embedding import BUFFERS, Stack

BATCH = 128
ROWS = {"a": 5000, "b": 70, "c": 900_000}
# The table, and a sample's shape.
LOOKUPS = {"a1": ("a", (9,)), "a2": ("a", (2, 3)), "b1": ("b", (4,)), "c1": ("c", (1,)), "c2": ("c", (12,))}
OPTIMIZERS = {
    "sgd": ({}, embedding_spec.SGDOptimizerSpec()),
    "adagrad": ({}, embedding_spec.AdagradOptimizerSpec()),
    "adam": ({"lazy": True}, embedding_spec.AdamOptimizerSpec()),
    # With minibatches, Google's own names a target that no other optimizer does. Ours is the usual call with two slots.
    "adagrad_momentum": ({"momentum": 0.9}, embedding_spec.AdamOptimizerSpec()),
    "ftrl": ({"l1": 0.01}, embedding_spec.FTRLOptimizerSpec()),
}


def compile_stack(cluster, combiner="sum", optimizer="sgd"):
    nodes, inputs = [], {}
    for name, (table, shape) in LOOKUPS.items():
        inputs |= {name: tensor("int32", *shape), f"{name}w": tensor("float32", *shape)}
        nodes.append(node(f"{name}.bag", "embedding_bag", name, f"{name}w", table=table, combiner=combiner))
        nodes.append(node(f"{name}.flat", "reshape", f"{name}.bag", shape=["batch", -1]))
    nodes.append(node("all", "concat", *(f"{name}.flat" for name in LOOKUPS), axis=1))
    pin = {"exchange": "sparsecore"}
    model = {
        "format": 1,
        "batch": BATCH,
        "inputs": inputs,
        "tables": {name: {"rows": rows, "dim": 13, "sharding": pin} for name, rows in ROWS.items()},
        "nodes": [*nodes, node("loss", "reduce_mean", "all")],
        "loss": "loss",
        "optimizer": {"type": optimizer, "learning_rate": 0.1, **OPTIMIZERS[optimizer][0]},
    }
    write_json("model.json", model)
    succeed(f"compile model.json --cluster {cluster} --sparsecore -o out")
    (stack,) = Stack.all_of(Path("out"), OPTIMIZERS[optimizer][1])
    return stack


def random_batch(seed, stride=1):
    """Bags with padding and repeats. The ids are multiples of `stride`."""
    random = np.random.default_rng(seed)
    batch = {}
    for name, (table, shape) in LOOKUPS.items():
        ids = random.integers(0, ROWS[table], (BATCH, *shape), np.int32) // stride * stride
        ids[..., -1] = np.where(random.random(ids.shape[:-1]) < 0.3, ids[..., 0], ids[..., -1])
        ids[random.random(ids.shape) < 0.2] = -1
        batch |= {name: ids, f"{name}w": random.uniform(0.1, 2, ids.shape).astype(np.float32)}
    return batch


def prepare_both(stack, batch):
    write_arrays("batch.safetensors", batch)
    tool = PROGRAM.with_name("shardwright_sparsecore_benchmark")
    subprocess.run([tool, "out", "batch.safetensors", "buffers.safetensors", "1"], check=True, capture_output=True)

    def ragged(name, suffix):
        ids, values = (batch[key].reshape(-1, batch[key].shape[-1]) for key in (name, name + suffix))
        return np.fromiter((row[kept] for row, kept in zip(values, ids >= 0, strict=True)), object)

    prepared = stack.prepare(*({name: ragged(name, suffix) for name in LOOKUPS} for suffix in ("", "w")))
    return read_arrays("buffers.safetensors"), stack.named(prepared)


@pytest.mark.parametrize(
    ("cluster", "combiner"), [("v5p:2x2x2", "sum"), ("v6e:2x4", "mean"), ("tpu7x:2x2x1", "sqrtn"), ("v6e:1x2", "sum")]
)
def test_the_buffers_are_equal(cluster, combiner):
    stack = compile_stack(cluster, combiner)
    for seed in range(3):
        ours, theirs = prepare_both(stack, random_batch(seed))
        for name, array in theirs.items():
            assert ours[name].shape == array.shape, name
        assert (ours["arena0/minibatches"] == 1).all()
        for device in range(stack.devices):
            *integers, gains = zip(stack.in_use(ours, device), stack.in_use(theirs, device), strict=True)
            for own, other in integers:
                np.testing.assert_array_equal(own, other)
            np.testing.assert_allclose(*gains, rtol=1e-6)


def partitions(stack, buffers):
    """The (row, sample, gain) entries by (device, core, minibatch, owner)."""
    owners = stack.devices * stack.cores
    found = {}
    for device in range(stack.devices):
        pointers, *arrays = stack.in_use(buffers, device)
        starts = -(-np.concatenate([[0], pointers[:-1]]) // 8) * 8
        places = np.ndindex(stack.cores, buffers["arena0/minibatches"][device, 0], max(owners, 8))
        for place, start, stop in zip(places, starts, pointers, strict=True):
            found[device, *place] = list(zip(*(array[start:stop].tolist() for array in arrays), strict=True))
    return found


def test_a_batch_that_overflows_has_the_same_entries_in_minibatches_of_our_own():
    stack = compile_stack("v6e:2x2")
    limits = stack.features[0].table_spec.stacked_table_spec
    ours, theirs = (partitions(stack, buffers) for buffers in prepare_both(stack, random_batch(0, stride=8)))

    def merged(found):
        return sorted((device, core, owner, *each) for (device, core, _, owner), run in found.items() for each in run)

    assert merged(ours) == merged(theirs)
    minibatch_of = {}
    for (_, _, minibatch, owner), entries in ours.items():
        assert entries == sorted(entries)
        assert len(entries) <= limits.max_ids_per_partition
        assert len({row for row, *_ in entries}) <= limits.max_unique_ids_per_partition
        assert all(minibatch_of.setdefault((owner, row), minibatch) == minibatch for row, *_ in entries)
    assert len(set(minibatch_of.values())) > 1


def walk(operation):
    yield operation
    for region in operation.regions:
        for block in region:
            for inner in block:
                yield from walk(inner.operation)


def read_calls(text):
    """By target: the call's operands, results and attributes, and the function that it names."""
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        module.operation.verify()
        every = list(walk(module.operation))
        functions = {each.attributes["sym_name"].value: each for each in every if each.name == "func.func"}
        calls = {}
        for each in every:
            if each.name != "stablehlo.custom_call":
                continue
            # The short syntax leaves out attributes that have their defaults.
            attributes = {name: each.attributes[name] for name in each.attributes}
            called = [functions[symbol.value] for symbol in attributes.get("called_computations", [])]
            users = [use.owner for use in each.result.uses] if called else []
            calls[each.attributes["call_target_name"].value] = {
                "operands": [str(operand.type) for operand in each.operands],
                "result": str(each.result.type),
                "api_version": str(attributes.get("api_version", "1 : i32")),
                "config": json.loads(each.attributes["backend_config"].value),
                "users": sorted((user.name, str(user.attributes["mhlo.frontend_attributes"])) for user in users),
                "arguments": [
                    str(value.type) for function in called for value in function.regions[0].blocks[0].arguments
                ],
                "returns": [str(function.attributes["function_type"].value.results[0]) for function in called],
                "ops": {inner.name for function in called for inner in walk(function)},
            }
        return calls


def lower_theirs(stack):
    """One device's lookup and update."""
    spec = stack.features[0].table_spec.stacked_table_spec
    prepared = stack.prepare({each.name: np.zeros(each.input_shape, np.int32) for each in stack.features})
    own = jax.tree.map(lambda array: array[0], prepared)
    table = jax.ShapeDtypeStruct((spec.stack_vocab_size // stack.devices, spec.stack_embedding_dim), np.float32)
    slots = jax.tree.map(lambda _: table, spec.optimizer.slot_variables_initializers())
    state = {stack.name: embedding.EmbeddingVariables(table, slots)}
    given = {"global_device_count": stack.devices, "num_sc_per_device": stack.cores, "enable_minibatching": True}

    def step(inputs, state):
        results = embedding.tpu_sparse_dense_matmul(inputs, state, stack.features, **given)
        limits = {stack.name: (-1.0, None)}
        return embedding.tpu_sparse_dense_matmul_grad(
            results, inputs, state, stack.features, step=0, embedding_var_limits=limits, **given
        )

    return read_calls(jax.jit(step).lower(own, state).as_text())


UPDATE = "SparseDenseMatmulGradOptimizerUpdateWithMinibatchingOp"
# All that Google's own optimizers use.
KNOWN_OPS = {"func.func", "func.return"} | {
    f"stablehlo.{name}"
    for name in (
        *("add", "subtract", "multiply", "divide", "negate", "power", "sqrt", "maximum", "minimum", "compare"),
        *("select", "constant", "broadcast_in_dim", "tuple"),
    )
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_calls_are_equal(optimizer):
    stack = compile_stack("v5p:2x2x2", optimizer=optimizer)
    ours, theirs = read_calls(Path("out/train.mlir").read_text()), lower_theirs(stack)
    assert ours[UPDATE].pop("ops") <= KNOWN_OPS
    del theirs[UPDATE]["ops"]
    # Our function has all settings but the rate built in.
    config = theirs[UPDATE]["config"]["sparse_dense_matmul_config"]
    for _ in range(config["num_hyperparameters"] - 1):
        assert theirs[UPDATE]["operands"].pop() == "tensor<f32>"
        theirs[UPDATE]["arguments"].pop()
    config["num_hyperparameters"] = 1
    assert ours == theirs

    ports = read_json("out/manifest.json")["programs"]["train"]["arguments"]
    assert [port["name"] for port in ports if port["role"] == "sparsecore"][:4] == [f"arena0/{b}" for b in BUFFERS]
    state = [port for port in ports if port.get("layout") == "{1,0:T(8)}"]
    assert len(state) == 1 + config["num_slot_variables"]
    assert Path("out/train.mlir").read_text().count('mhlo.layout_mode = "{1,0:T(8)}"') == 2 * len(state)
