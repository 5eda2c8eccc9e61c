"""Tables inside a caller's own jax.jit."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from files import ROOT, assert_all_close, assert_close, code_blocks, write_arrays
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from models import CLICKS, click_data

import shardwright as sw
from shardwright.embedding import FTRL, SGD, Adagrad, AdagradMomentum, Adam, Engine, FeatureConfig, TableConfig
from shardwright.errors import BadInputError, DivergedError, MissingBackendError, NotFoundError, OutOfOrderError
from shardwright.jax import Tables
from shardwright.jax.runtime import JaxRuntime

# Tests are collected before any of them starts JAX.
jax.config.update("jax_num_cpu_devices", 4)

full = pytest.mark.full
ROWS = np.arange(40, dtype=np.float32).reshape(20, 2)
IDS = np.int32([[1, 2], [3, -1], [1, -1], [19, 0]])


def items(optimizer=None, cluster=None, **feature):
    table = TableConfig(20, 2, ROWS, combiner="sum", name="items", sharding="row")
    features = {"item": FeatureConfig(table, **{"max_ids": 2} | feature)}
    return Tables(features, optimizer or SGD(0.25), batch=4, cluster=cluster)


def counts(ids):
    return (ids[:, :, None] == np.arange(20)).sum(axis=1)


def after(steps, ids=IDS):
    """The table of `items` after steps of `descend`."""
    rows = ROWS
    for _ in range(steps):
        rows = rows - 0.25 * counts(ids).T @ counts(ids) @ rows
    return rows


def descend(tables, state, ids, weights=None, samples=None, rates=None):
    """A step on half the sum of squares, whose gradients are the activations."""
    activations, route = tables.lookup(state, ids, weights, samples=samples)
    return tables.update(state, route, activations, rates), activations


def jitted(function, tables):
    return jax.jit(partial(function, tables), donate_argnums=0)


def run_python(*words, **variables):
    done = subprocess.run(
        [sys.executable, *words], env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("optimizer", "devices", "video_row_0", "user_row_3"),
    [
        pytest.param(SGD(0.1), 1, [-0.8, -0.3, 0.2, 0.7], [5.4, 6.3], marks=full),
        (Adagrad(0.1), 4, [-0.099922, 0.900030, 1.900015, 2.900009], [5.900139, 6.900102]),
        pytest.param(
            Adam(0.1, epsilon=1e-7, bias_correction=False, sum_inside_sqrt=True),
            2,
            [-0.316228, 0.683772, 1.683772, 2.683772],
            [5.683772, 6.683772],
            marks=full,
        ),
        pytest.param(FTRL(0.1), 4, [-0.099922, 0.875712, 1.864884, 2.858766], [5.584349, 6.584196], marks=full),
        pytest.param(
            AdagradMomentum(0.1, momentum=0.9, nesterov=True, exponent=3, epsilon=0.1, beta2=0.9),
            2,
            [-0.814465, 0.039390, 0.928320, 1.836617],
            [5.262938, 6.222211],
            marks=full,
        ),
    ],
    ids=["sgd", "adagrad", "adam", "ftrl", "adagrad_momentum"],
)
def test_tpu_embedding_fixture(optimizer, devices, video_row_0, user_row_3):
    video = TableConfig(8, 4, np.arange(32.0).reshape(8, 4), combiner="sum", name="video")
    user = TableConfig(16, 2, np.arange(32.0).reshape(16, 2), combiner="mean", name="user")
    features = (FeatureConfig(video, max_ids=2), FeatureConfig(video, max_ids=2), FeatureConfig(user, max_ids=3))
    ids = (
        np.int32([[0, -1], [0, 1], [0, 1], [1, -1]]),
        np.int32([[0, 1], [1, -1], [0, -1], [0, 1]]),
        np.int32([[3, -1, -1], [0, 1, 2], [3, -1, -1], [0, 1, 2]]),
    )

    def step(tables, state, ids):
        activations, route = tables.lookup(state, ids)
        loss, gradients = jax.value_and_grad(lambda each: sum(jnp.sum(one**2) / 4 for one in each))(activations)
        return tables.update(state, route, gradients), loss

    with Tables(features, optimizer, batch=4, cluster=f"cpu:{devices}") as tables:
        state, loss = jitted(step, tables)(tables.init(), ids)
        assert_close(loss, 335)
        assert_close(tables.weights(state, "video")[0], video_row_0)
        assert_close(tables.weights(state, "user")[3], user_row_3)


@full
@pytest.mark.parametrize(
    "sharding",
    [*({"row_parts": 2, "exchange": each} for each in ("fetch", "pool")), "table", "column", "replicated", "auto"],
    ids=str,
)
def test_steps_equal_those_of_the_engine(sharding):
    goods = TableConfig(23, 4, name="goods", sharding=sharding, optimizer=Adagrad(lambda step: 0.5 / (1 + step)))
    places = TableConfig(9, 4, name="places", combiner="sqrtn", sharding=sharding, optimizer=Adam(0.1))
    features = {
        "wider": FeatureConfig(goods, max_ids=2),
        "sequence": FeatureConfig(goods, max_sequence_length=3),
        "weighted": FeatureConfig(places),
        "shaped": FeatureConfig(places, output_shape=[8, 2]),
        "frozen": FeatureConfig(TableConfig(5, 3, name="frozen")),
    }
    random = np.random.default_rng(0)
    with Tables(features, batch=8, seed=7) as tables, Engine(features, cluster="cpu:2", seed=7) as engine:
        engine.build(8)
        state, step = tables.init(), jitted(descend, tables)
        for samples in (8, 5, 1, 8):
            ids = {
                "wider": random.integers(-1, 23, (8, 5)),
                "sequence": random.integers(-1, 23, (8, 4)),
                "weighted": random.integers(-1, 9, (8, 3)),
                "shaped": random.integers(-1, 9, (8, 2, 2)),
                "frozen": random.integers(0, 5, 8),
            }
            weights = random.uniform(0.5, 2, (8, 3)).astype(np.float32)
            state, found = step(state, ids, {"weighted": weights}, samples)
            engine.enqueue({name: each[:samples] for name, each in ids.items()}, {"weighted": weights[:samples]})
            expected = engine.dequeue()
            engine.apply_gradients(expected)
            assert_all_close({name: np.asarray(each)[:samples] for name, each in found.items()}, expected)
        assert state.step == 4
        for name in ("goods", "goods/a", "places", "frozen"):
            assert_close(tables.weights(state, name), engine.weights(name), name)


def test_given_rates_replace_the_functions_without_another_trace():
    with items(SGD(lambda: pytest.fail("it was replaced"))) as tables:
        step, state = jax.jit(partial(descend, tables)), tables.init()
        for rate, steps in [(0.0, 0), (0.25, 1)]:
            state, _ = step(state, {"item": IDS}, rates=[rate])
            assert_close(tables.weights(state, "items"), after(steps))
        with pytest.raises(BadInputError, match="rates: there are 2; give one for each of 1"):
            step(state, {"item": IDS}, rates=[0.1, 0.2])


@full
def test_a_schedule_of_optax_is_a_rate():
    import optax

    with items(SGD(optax.piecewise_constant_schedule(0.25, {2: 0.0}))) as tables:
        step, state = jitted(descend, tables), tables.init()
        for _ in range(3):
            state, _ = step(state, {"item": IDS})
        assert_close(tables.weights(state, "items"), after(2))


def test_a_step_stays_on_the_devices_and_updates_in_place():
    rows, dim = 100_000, 8
    features = {"item": FeatureConfig(TableConfig(rows, dim, name="items", sharding="row"), max_ids=2)}
    with Tables(features, Adagrad(lambda step: 0.1 / (1 + step)), batch=4) as tables:
        state, ids = tables.init(), jax.device_put({"item": IDS}, tables.by_sample)
        lowered = jax.jit(partial(descend, tables), donate_argnums=0).lower(state, ids)
        assert not re.search("callback|infeed|outfeed|stablehlo.send|stablehlo.recv", lowered.as_text())
        step = lowered.compile()
        shard_bytes = rows * dim * 4 // 4
        assert step.memory_analysis().alias_size_in_bytes >= 2 * shard_bytes
        assert step.memory_analysis().temp_size_in_bytes < shard_bytes / 20

        def addresses(state):
            return {shard.data.unsafe_buffer_pointer() for each in state.buffers for shard in each.addressable_shards}

        before = addresses(state)
        with jax.transfer_guard("disallow_explicit"):
            for _ in range(2):
                state, activations = jax.block_until_ready(step(state, ids))
        assert addresses(state) == before
        assert activations["item"].sharding.is_equivalent_to(tables.by_sample, 2)


MESHES = {
    "named": lambda: Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y")),
    "explicit": lambda: jax.make_mesh((2, 2), ("x", "y")),
    "explicit data": lambda: jax.make_mesh((4,), ("data",)),
}


@pytest.mark.parametrize(
    ("kind", "is_set"),
    [
        pytest.param(kind, is_set, marks=[] if kind == "explicit" and is_set else full)
        for kind in MESHES
        for is_set in (False, True)
    ],
)
def test_a_mesh_of_the_callers_own(kind, is_set):
    mesh = MESHES[kind]()
    by_sample = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    def step(tables, state, ids, scales):
        activations, route = tables.lookup(state, ids)
        gradients = jax.grad(lambda each: jnp.sum(scales * each["item"] ** 2))(activations)
        return tables.update(state, route, gradients)

    with jax.set_mesh(mesh if is_set else None), items() as tables:
        state, call = tables.init(), jitted(step, tables)
        for _ in range(2):
            state = call(state, *jax.device_put(({"item": IDS}, np.full((4, 2), 0.5, np.float32)), by_sample))
        assert_close(tables.weights(state, "items"), after(2))
        assert_close(tables.weights(tables.load(tables.save(state, "run")), "items"), after(2))


@full
def test_steps_in_a_scan_and_a_second_lookup():
    def steps(tables, state, ids):
        state, _ = jax.lax.scan(partial(descend, tables), state, {"item": jnp.stack([ids] * 3)})
        return state, tables.lookup(state, {"item": ids[::-1]}, training=False)[0]

    with items() as tables:
        state, found = jitted(steps, tables)(tables.init(), IDS)
        assert state.step == 3
        assert_close(found["item"], counts(IDS[::-1]) @ after(3))


@full
def test_two_lookups_of_different_widths_and_their_updates_in_one_jit():
    wide = np.int32([[4, 5, 6], [7, -1, -1], [4, 4, 4], [-1, -1, -1]])

    def step(tables, state):
        first, first_route = tables.lookup(state, {"item": IDS})
        second, second_route = tables.lookup(state, {"item": wide})
        return tables.update(tables.update(state, first_route, first), second_route, second)

    with items() as tables:
        state = jitted(step, tables)(tables.init())
        assert_close(tables.weights(state, "items"), after(1) + after(1, wide) - ROWS)


@full
def test_outside_jit_the_old_state_stays_and_init_starts_anew():
    with items() as tables:
        first = tables.init()
        state, activations = descend(tables, first, {"item": IDS})
        assert_close(activations["item"], counts(IDS) @ ROWS)
        assert_close(tables.weights(state, "items"), after(1))
        for fresh in (first, tables.init()):
            assert fresh.step == 0
            assert_close(tables.weights(fresh, "items"), ROWS)


@full
def test_a_route_passes_from_one_jit_to_another():
    with items() as tables:
        state = tables.init()
        activations, route = jax.block_until_ready(jax.jit(tables.lookup)(state, {"item": IDS}))
        state = jax.jit(tables.update, donate_argnums=0)(state, route, activations)
        assert_close(tables.weights(state, "items"), after(1))


@full
def test_init_gives_the_same_random_values_after_its_state_was_donated():
    with Tables({"item": FeatureConfig(TableConfig(20, 2, name="items"))}, SGD(), batch=4, seed=2**40 + 3) as tables:
        state = tables.init()
        first = tables.weights(state, "items")
        jitted(descend, tables)(state, {"item": IDS})
        assert first.std() > 0.1
        np.testing.assert_array_equal(tables.weights(tables.init(), "items"), first)


@full
@pytest.mark.parametrize("path", ["run", "whole.safetensors"])
def test_a_checkpoint_goes_on_with_other_devices(path):
    with items(Adagrad(0.1)) as tables:
        step = jitted(descend, tables)
        state, _ = step(tables.init(), {"item": IDS})
        assert Path(tables.save(state, path)).exists()
        expected = tables.weights(step(state, {"item": IDS})[0], "items")
    with items(Adagrad(0.1), "cpu:1") as tables:
        state, _ = jitted(descend, tables)(tables.load(path), {"item": IDS})
        assert state.step == 2
        assert_close(tables.weights(state, "items"), expected)


def test_ids_out_of_range_count_as_padding_whatever_their_type():
    with items() as tables:
        state = tables.init()
        for ids, missed in [
            (np.int32([[1, 20], [-2, 3], [-1, -1], [2**31 - 1, 0]]), 3),
            (np.int64([[1, 2**32 + 1], [-(2**32) + 3, 3], [-1, -1], [2**32 - 1, 0]]), 3),
            (np.uint32([[1, 2**32 - 1], [2**31, 3], [20, 21], [22, 0]]), 5),
            (np.uint8([[1, 255], [128, 3], [20, 21], [22, 0]]), 5),
        ]:
            activations, route = tables.lookup(state, {"item": ids})
            assert_close(activations["item"], [ROWS[1], ROWS[3], [0, 0], ROWS[0]], str(ids.dtype))
            assert route.out_of_range == missed, ids.dtype


def test_put_ids_checks_what_jit_would_cut():
    with items() as tables:
        for ids, message in [
            (np.int64([[1, 2], [3, 2**32 + 1], [1, -1], [19, 0]]), "sample 1 has the id 4294967297, .* 20 rows"),
            (np.uint64([1, 2, 3, 2**64 - 1]), f"sample 3 has the id {2**64 - 1}"),
            (np.int8([1, -2, 3, 4]), "sample 1 has the id -2"),
            ([0, 1, 20, 3], "sample 2 has the id 20"),
            (IDS.astype(np.float64), "their type is float64"),
            (IDS[:3], r"they have the shape \(3, 2\)"),
        ]:
            with pytest.raises(BadInputError, match=f'the ids of "item": {message}'):
                tables.put_ids({"item": ids})
        for ids in (IDS.astype(np.int64), IDS.tolist(), np.ma.array(IDS.astype(np.uint64), mask=IDS < 0)):
            placed = tables.put_ids({"item": ids})["item"]
            assert placed.dtype == np.int32 and placed.sharding == tables.by_sample
            np.testing.assert_array_equal(placed, IDS)
        wild = tables.put_ids({"item": np.int64([1, 2**32 + 1, 20, -1])}, allow_out_of_range=True)
        assert wild["item"].tolist() == [1, -2, 20, -1]


def test_an_update_that_would_not_be_finite_changes_nothing(caplog):
    def step(tables, state, scale, rate):
        activations, route = tables.lookup(state, {"item": IDS})
        return tables.update(state, route, {"item": scale * activations["item"]}, [rate])

    with items(SGD(lambda: 1)) as tables:
        call, state = jitted(step, tables), tables.init()
        for scale, rate in [(np.nan, 0.25), (1.0, 0.25), (1e30, 1e10), (1.0, np.nan), (1.0, -1.0)]:
            state = call(state, scale, rate)
        assert (state.step, state.held_back) == (1, 4)
        assert_close(tables.weights(state, "items"), after(1))
        tables.save(state, "run")
        assert "4 of the tables' updates changed nothing" in caplog.text
        with pytest.raises(DivergedError, match="nothing was changed"):
            step(tables, state, np.nan, 0.25)


@full
def test_queued_steps_and_lookups_finish():
    """Each is slow enough for the caller to run ahead by more than XLA has room for."""
    script = """
import faulthandler, jax, jax.numpy as jnp, numpy as np
from shardwright.embedding import SGD, FeatureConfig, TableConfig
from shardwright.jax import Tables

feature = FeatureConfig(TableConfig(1000, 8, sharding="row"), max_ids=16)
tables = Tables(feature, SGD(1e-3), batch=256, cluster="v5e:2x2")

def step(state, ids):
    activations, route = tables.lookup(state, ids)
    return tables.update(state, route, activations), jnp.sum(activations**2)

state, ids = tables.init(), tables.put_ids(np.arange(4096).reshape(256, 16) % 1000)
step = jax.jit(step).lower(state, ids).compile()
faulthandler.dump_traceback_later(120, exit=True)
for _ in range(100):
    state, loss = step(state, ids)
losses = [step(state, ids)[1] for _ in range(100)]
print(state.step, losses[-1] < loss)
"""
    assert run_python("-c", script, JAX_NUM_CPU_DEVICES="4").split() == ["100", "True"]


@full
def test_with_64_bits_enabled():
    ids = np.int64([[1, 2**32 + 1], [3, -1], [1, -1], [19, 0]])
    with jax.enable_x64(True), items(SGD(lambda step: 0.25 + 0.0 * step)) as tables:
        state, _ = jitted(descend, tables)(tables.init(), {"item": ids}, {"item": np.ones((4, 2))})
        assert_close(tables.weights(state, "items"), after(1, ids))


def test_wrong_calls_say_what_to_give():
    with items() as tables:
        state = tables.init()

        def refused(message, function):
            with pytest.raises(BadInputError, match=message):
                jax.eval_shape(function, state)

        for ids, message in [
            ({}, "they are missing"),
            ({"item": IDS, "other": IDS}, "give it their structure"),
            ({"item": IDS.tolist()}, "give an array of integers"),
            ({"item": IDS.astype(np.float32)}, "give an array of integers"),
            ({"item": IDS[:3]}, r"shape \(3, 2\); give \(4,\)"),
            ({"item": IDS[:, :, None]}, r"shape \(4, 2, 1\)"),
        ]:
            refused(message, partial(tables.lookup, ids=ids))
        lookup = partial(tables.lookup, ids={"item": IDS})
        refused("give one for each id", partial(lookup, weights={"item": np.ones((4, 3))}))
        for samples in (5, -1, 1.5, np.ones(4, np.int32)):
            refused("samples: .* 0 to 4", partial(lookup, samples=samples))
        refused("not for training", lambda state: tables.update(state, lookup(state, training=False)[1], None))
        refused(r"that of the activation, \(4, 2\)", lambda state: tables.update(state, lookup(state)[1], {"item": 1}))
        refused("state: .* from init", lambda state: lookup(state.buffers))
        refused(
            "with respect to the activations",
            lambda state: jax.grad(lambda weights: lookup(state, weights={"item": weights})[0]["item"].sum())(
                np.ones((4, 2), np.float32)
            ),
        )
        with pytest.raises(BadInputError, match="nothing"):
            tables.weights(state, "nothing")
        with pytest.raises((NotFoundError, BadInputError), match="absent"):
            tables.load("absent")
        assert_close(tables.weights(state, "items"), ROWS)
        with pytest.raises(OutOfOrderError, match="engine"):
            items()
    with pytest.raises(OutOfOrderError, match="closed"):
        tables.init()


@full
def test_the_state_of_other_tables_is_refused():
    with items() as tables:
        state = tables.init()
    with items(Adagrad()) as tables:
        for call in (lambda: tables.lookup(state, {"item": IDS}), lambda: tables.save(state, "run")):
            with pytest.raises(BadInputError, match=r"state: .* from init"):
                call()


def test_tables_that_do_not_suit_the_devices_are_refused():
    features = FeatureConfig(TableConfig(20, 2))
    with pytest.raises(BadInputError, match="batch: it is 6; JAX needs a multiple of the 4 devices"):
        Tables(features, batch=6)
    with pytest.raises(MissingBackendError, match="for 8 devices, and JAX has 4"):
        Tables(features, batch=8, cluster="cpu:8")


def test_ctrl_c_waits_for_an_update_on_the_jax_back_end(ctrl_c, monkeypatch):
    session = sw.Session(sw.compile(CLICKS, "cpu:1"), backend="jax")
    feature = FeatureConfig(TableConfig(20, 2, ROWS, combiner="sum", name="items"), max_ids=2)
    with Engine(feature, SGD(0.25), cluster="cpu:1", backend="jax") as engine:
        engine.build(4)
        engine.enqueue(IDS)
        activations = engine.dequeue()
        execute = JaxRuntime.execute
        monkeypatch.setattr(JaxRuntime, "execute", lambda *arguments: (execute(*arguments), ctrl_c())[0])
        for update in (lambda: engine.apply_gradients(activations), lambda: session.train(click_data(4))):
            with pytest.raises(KeyboardInterrupt):
                update()
        assert engine.steps_done == session.steps_done == 1
        assert_close(engine.weights("items"), after(1))
        assert np.isfinite(session.weights("items")).all()


@full
def test_the_flax_example_learns():
    printed = run_python(ROOT / "examples/flax_model.py", JAX_NUM_CPU_DEVICES="2")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[0] > 0.5
    assert losses[-1] < 0.05


def test_the_manuals_example_runs():
    (block,) = code_blocks("docs/jax.md", "python")
    run_python("-c", block)
    assert list(Path("tables").iterdir())


def test_adam_takes_its_usual_first_step_from_weights_without_slots_and_from_a_new_state():
    write_arrays("old.safetensors", {"items": ROWS}, {"step": "3000"})
    with items(Adam(0.25)) as tables:
        for start in (partial(tables.load, "old.safetensors"), tables.init):
            state = start()
            for _ in range(2):
                activations, route = tables.lookup(state, {"item": IDS})
                state = tables.update(state, route, {"item": jnp.ones_like(activations["item"])})
            assert_close(tables.weights(state, "items")[3], ROWS[3] - 0.5)


def test_masked_ids_are_padding_and_ragged_ones_are_refused():
    with items() as tables:
        masked = np.ma.masked_where(IDS == -1, np.uint64(np.abs(IDS)))
        assert_close(tables.lookup(tables.init(), {"item": masked})[0]["item"], counts(IDS) @ ROWS)
        with pytest.raises(BadInputError, match="ragged"):
            tables.put_ids({"item": sw.Ragged([5, 6, 7, 8], [1, 1, 1, 1])})
