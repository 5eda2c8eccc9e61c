"""The embedding engine: its values, the order of its calls, and its configuration."""

import gc
import json
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from files import assert_all_close, assert_close

import shardwright as sw
from shardwright.embedding import (
    FTRL,
    SGD,
    Adagrad,
    AdagradMomentum,
    Adam,
    Engine,
    FeatureConfig,
    Ragged,
    RowwiseAdagrad,
    TableConfig,
    serialize,
)

full = pytest.mark.full

# TensorFlow's TPUEmbedding fixture: each optimizer, and row 0 of video and row 3 of user after one step.
FIXTURE = {
    "sgd": (SGD(0.1), [-0.8, -0.3, 0.2, 0.7], [5.4, 6.3]),
    "adagrad": (Adagrad(0.1), [-0.099922, 0.900030, 1.900015, 2.900009], [5.900139, 6.900102]),
    "adam": (
        Adam(0.1, epsilon=1e-7, bias_correction=False, sum_inside_sqrt=True),
        [-0.316228, 0.683772, 1.683772, 2.683772],
        [5.683772, 6.683772],
    ),
    "ftrl": (FTRL(0.1), [-0.099922, 0.875712, 1.864884, 2.858766], [5.584349, 6.584196]),
    "adagrad_momentum": (
        AdagradMomentum(0.1, momentum=0.9, nesterov=True, exponent=3, epsilon=0.1, beta2=0.9),
        [-0.814465, 0.039390, 0.928320, 1.836617],
        [5.262938, 6.222211],
    ),
}
FIXTURE_IDS = ([[0], [0, 1], [0, 1], [1]], [[0, 1], [1], [0], [0, 1]], [[3], [0, 1, 2], [3], [0, 1, 2]])
QUICK = [("sgd", 1, "auto"), ("adagrad", 2, "auto"), ("adam", 8, "auto")]
SHARDINGS = {
    **{word: word for word in ["auto", "row", "column", "table", "replicated"]},
    "pool": {"row_parts": 2, "exchange": "pool"},
}


def refused(call, *parts, kind=sw.BadInputError, place=None):
    with pytest.raises(kind) as caught:
        call()
    assert place is None or caught.value.place == place
    for part in parts:
        assert part in caught.value.message


def out_of_order(call, *parts):
    refused(call, *parts, kind=sw.OutOfOrderError)


@pytest.mark.parametrize(
    ("name", "devices", "sharding"),
    [
        pytest.param(name, devices, sharding, marks=[] if (name, devices, sharding) in QUICK else full)
        for name in FIXTURE
        for devices in (1, 2, 8)
        for sharding in (SHARDINGS if devices > 1 else ["auto"])
    ],
)
def test_the_tpu_embedding_fixture(name, devices, sharding):
    optimizer, video_row, user_row = FIXTURE[name]
    pin = SHARDINGS[sharding]
    video = TableConfig(8, 4, np.arange(32).reshape(8, 4), combiner="sum", name="video", sharding=pin)
    user = TableConfig(16, 2, lambda shape: np.arange(32).reshape(shape), name="user", sharding=pin)
    features = (FeatureConfig(video), FeatureConfig(video), FeatureConfig(user))
    with Engine(features, optimizer, cluster=f"cpu:{devices}") as engine:
        engine.build(4)
        engine.enqueue(FIXTURE_IDS)
        activations = engine.dequeue()
        assert_close(sum(np.square(each).sum(axis=1).mean() for each in activations), 335)
        engine.apply_gradients([each / 2 for each in activations])
        assert_close(engine.weights("video")[0], video_row)
        assert_close(engine.weights("user")[3], user_row)
        assert_close(engine.weights("user")[4:], np.arange(8, 32).reshape(12, 2))


class Reference:
    """The same engine in NumPy, for padded ids."""

    def __init__(self, features, engine):
        self.features = features
        self.tables = {feature.table.name: feature.table for feature in features.values()}
        self.state = {name: engine.weights(name).astype(np.float64) for name in self.tables}
        self.steps = 0

    def terms(self, name, ids, weights):
        """For each entry: where its result goes, its row, what the row is multiplied by, and the result."""
        feature = self.features[name]
        table, rows = feature.table, self.state[feature.table.name]
        if levels := table.quantization:
            grid = np.linspace(levels["lower"], levels["upper"], levels["buckets"])
            rows = grid[np.abs(rows[..., None] - grid).argmin(axis=-1)]
        weights = np.ones(ids.shape) if weights is None else weights
        for bag in np.ndindex(ids.shape[:-1]):
            real = (ids[bag] != -1) & (weights[bag] != 0)
            own, scales = ids[bag][real], weights[bag][real, None]
            if feature.max_sequence_length:
                places = [(*bag, i) for i in range(feature.max_sequence_length)]
                yield from zip(places, own, scales, scales * rows[own], strict=False)
                continue
            if table.combiner == "max" and own.size:
                largest = scales * rows[own] == (scales * rows[own]).max(axis=0)
                scales = scales * largest / largest.sum(axis=0)
            scales = scales / {"mean": np.abs(scales).sum(), "sqrtn": np.linalg.norm(scales)}.get(table.combiner, 1)
            yield from zip([bag] * own.size, own, scales, scales * rows[own], strict=True)

    def lookup(self, ids, weights):
        activations = {}
        for name, feature in self.features.items():
            sequence = [feature.max_sequence_length] if feature.max_sequence_length else []
            activations[name] = np.zeros((*ids[name].shape[:-1], *sequence, feature.table.dim))
            for place, _, _, value in self.terms(name, ids[name], weights.get(name)):
                activations[name][place] += value
        return activations

    def update(self, ids, weights, gradients):
        summed = {name: {} for name in self.tables}
        for name, feature in self.features.items():
            rows = summed[feature.table.name]
            for place, row, scale, _ in self.terms(name, ids[name], weights.get(name)):
                rows[row] = rows.get(row, 0) + scale * gradients[name][place]
        for name, table in self.tables.items():
            if table.optimizer is None:
                continue
            for row in summed[name] if table.optimizer.settings.get("lazy", True) else range(table.vocabulary_size):
                self.state[name][row] -= self.change(table, row, summed[name].get(row, np.zeros(table.dim)))
        self.steps += 1

    def change(self, table, row, gradient):
        def slot(name, start, *width):
            return self.state.setdefault(f"{table.name}/{name}", np.full((table.vocabulary_size, *width), start))

        rate = table.optimizer.learning_rate
        rate = rate(self.steps) if callable(rate) else rate
        if isinstance(table.optimizer, SGD):
            return rate * gradient
        if isinstance(table.optimizer, Adagrad):
            squares = slot("a", 0.1, table.dim)
            squares[row] += gradient**2
            return rate * gradient / np.sqrt(squares[row])
        if isinstance(table.optimizer, RowwiseAdagrad):
            squares = slot("a", 0.0)
            squares[row] += np.mean(gradient**2)
            return rate * gradient / (np.sqrt(squares[row]) + 1e-8)
        m, v, t = slot("m", 0.0, table.dim), slot("v", 0.0, table.dim), self.steps + 1
        m[row] += 0.1 * (gradient - m[row])
        v[row] += 0.001 * (gradient**2 - v[row])
        return rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[row] / (np.sqrt(v[row]) + 1e-3)


def random_features(random, batch, devices):
    """Four tables that have every combiner, one of them frozen and one quantized, and six features."""
    optimizers = [
        SGD(lambda step: 0.3 / (1 + step)),
        Adagrad(0.2),
        RowwiseAdagrad(0.1),
        Adam(lambda step: 0.02 * (1 + step), epsilon=1e-3),
    ]
    optimizers = [None, Adam(0.05, epsilon=1e-3, lazy=False), *random.choice(optimizers, 2, replace=False)]
    pins = list(SHARDINGS.values()) if devices > 1 else ["auto"]
    quantized = random.integers(4)
    tables = [
        TableConfig(
            int(random.integers(5, 30)),
            int(random.integers(2, 7)),
            optimizer=optimizer,
            combiner=str(combiner),
            name=f"t{i}",
            sharding=pins[random.integers(len(pins) - (combiner == "max" and devices > 1))],
            quantization={"buckets": 8, "lower": -0.5, "upper": 0.625} if i == quantized else None,
        )
        for i, (optimizer, combiner) in enumerate(
            zip(optimizers, random.permutation(["sum", "mean", "sqrtn", "max"]), strict=True)
        )
    ]
    fetched = [table for table in tables if isinstance(table.sharding, str)] or tables
    shapes = [None, (batch, 2), (batch, 2, 3)]
    return {
        **{f"bag{i}": FeatureConfig(table, output_shape=shapes[random.integers(3)]) for i, table in enumerate(tables)},
        "shared": FeatureConfig(tables[random.integers(1, 4)], max_ids=3, weighted=True),
        "sequence": FeatureConfig(random.choice(fetched), 3, output_shape=shapes[random.integers(2)]),
    }


def random_batch(random, features, samples, longest, weighted):
    ids, weights = {}, {}
    for name, feature in features.items():
        shape = (samples, *(feature.output_shape or [0])[1:], longest + 2 * bool(feature.max_sequence_length))
        ids[name] = np.where(random.random(shape) < 0.3, -1, random.integers(0, feature.table.vocabulary_size, shape))
        if name in weighted:
            weights[name] = random.choice([0, 0.5, 1, 2, -1], shape)
    return ids, weights


def spelled(form, values, ids):
    """Padded ids, or their weights, in another form."""

    def lists(own, their_ids):
        return own[their_ids != -1].tolist() if own.ndim == 1 else list(map(lists, own, their_ids))

    if form == "ragged":
        return Ragged(values[ids != -1], (ids != -1).sum(axis=-1))
    return {"padded": values, "lists": lists(values, ids), "arrow": pa.array(lists(values, ids))}[form]


def in_any_form(random, ids, weights):
    forms = {name: random.choice(["padded", "ragged", "lists", "arrow"]) for name in ids}
    return [{name: spelled(forms[name], each[name], ids[name]) for name in each} for each in (ids, weights)]


# Seed 16 has a quantized table under `max`.
@pytest.mark.parametrize("seed", [1, 16, *(pytest.param(seed, marks=full) for seed in range(2, 16))])
def test_a_random_engine_equals_numpy_and_serves_without_devices(seed):
    random = np.random.default_rng(seed)
    batch, devices = int(random.integers(5, 10)), [1, 2, 3, 8][seed % 4]
    features = random_features(random, batch, devices)
    weighted = ["shared", *random.choice(list(features), 3)]
    with Engine(features, cluster=f"cpu:{devices}", seed=seed) as engine:
        engine.build(batch)
        reference = Reference(features, engine)
        for step, samples in enumerate([batch, batch - 2, 1, batch]):
            ids, weights = random_batch(random, features, samples, 2 if step == 0 else 4, weighted if step else [])
            engine.enqueue(*in_any_form(random, ids, weights))
            activations = engine.dequeue()
            assert_all_close(activations, reference.lookup(ids, weights))
            if step == 0:  # The programs grow between the halves of a step.
                longer = random_batch(random, features, batch, 4, weighted)
                assert_all_close(engine.lookup(*longer), reference.lookup(*longer))
            gradients = {name: random.normal(size=each.shape) for name, each in activations.items()}
            engine.apply_gradients(gradients)
            reference.update(ids, weights, gradients)
        assert_all_close({name: engine.weights(name) for name in reference.state}, reference.state)
        assert engine.steps_done == 4
        on_devices = engine.lookup(ids, weights)
        engine.save("folder")
        engine.save("whole.safetensors")

    many = random_batch(random, features, 3 * batch, 9, features)
    for source in ["folder", "whole.safetensors"]:
        served = Engine(features, backend="none")
        assert served.load(source) == []
        assert_all_close(served.lookup(*in_any_form(random, ids, weights)), on_devices)
        assert_all_close(served.lookup(*many), reference.lookup(*many))


@full
def test_a_table_of_more_than_2_to_the_31_rows_is_served():
    """From a sparse file, since it has 8 GiB."""
    rows = 2**31 + 8
    stored = np.lib.format.open_memmap("wide.npy", "w+", np.float32, (rows, 1))
    stored[[7, rows - 1]] = [[2], [3]]
    stored.flush()
    served = Engine(FeatureConfig(TableConfig(rows, 1, combiner="sum", name="wide")), backend="none")
    served.load(sw.Weights(arrays={"wide": "wide.npy"}))
    assert served.lookup([[rows - 1, 7], [2**31], [7]]).tolist() == [[5], [0], [2]]
    refused(lambda: served.lookup([[2**32 + 7]]), "out of range")


ROWS = np.arange(20.0).reshape(10, 2)
TABLE = TableConfig(10, 2, ROWS, combiner="sum", name="t", sharding="row")
FEATURES = {
    "bag": FeatureConfig(TABLE, max_ids=2, weighted=True),
    "pair": FeatureConfig(TABLE, output_shape=(4, 2)),
}
IDS = {"bag": [[1, 2], []], "pair": [[[3], []], [[4], [5]]]}
ACTIVATIONS = {"bag": [[6, 8], [0, 0]], "pair": [[[6, 7], [0, 0]], [[8, 9], [10, 11]]]}
ONES = {"bag": np.ones((2, 2)), "pair": np.ones((2, 2, 2))}
TOUCHED = np.isin(np.arange(10), [1, 2, 3, 4, 5])[:, None]


class TestOneEngine:
    """These share an engine, and so its programs."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls):
        rates = []
        with Engine(FEATURES, SGD(lambda step: rates[0](step)), cluster="cpu:2") as engine:
            engine.build()
            yield engine, rates

    @pytest.fixture
    def engine(self, shared):
        engine, self.rates = shared
        self.rates[:] = [lambda _: 1]
        engine.discard()
        engine.set_weights("t", ROWS)
        return engine

    def finish(self, engine):
        """The update that is due works, and is the first since the fixture."""
        steps = engine.steps_done
        engine.apply_gradients(ONES)
        assert_close(engine.weights("t"), ROWS - TOUCHED)
        assert engine.steps_done == steps + 1

    def test_calls_out_of_order_change_nothing(self, engine):
        engine.save("start")
        between = [lambda: engine.enqueue(IDS), lambda: engine.set_weights("t", 0 * ROWS), lambda: engine.load("start")]
        out_of_order(engine.build, "built already")
        out_of_order(engine.dequeue, "call enqueue")
        out_of_order(lambda: engine.apply_gradients(ONES), "call enqueue")
        engine.enqueue(IDS)
        for call in [*between, lambda: engine.apply_gradients(ONES)]:
            out_of_order(call, "call dequeue")
        assert_all_close(engine.dequeue(), ACTIVATIONS)
        for call in between:
            out_of_order(call, "call apply_gradients")
        out_of_order(engine.dequeue, "no batch is waiting")
        self.finish(engine)
        out_of_order(lambda: engine.apply_gradients(ONES), "call enqueue")

    def test_a_batch_that_is_not_for_training_or_is_discarded_takes_no_gradients(self, engine):
        engine.enqueue(IDS, training=False)
        assert_all_close(engine.dequeue(), ACTIVATIONS)
        out_of_order(lambda: engine.apply_gradients(ONES), "for training")
        engine.enqueue(IDS)
        engine.dequeue()
        engine.discard()
        out_of_order(lambda: engine.apply_gradients(ONES), "call enqueue")
        assert_close(engine.weights("t"), ROWS)

    @pytest.mark.parametrize(
        ("change", "weights", "place", "part"),
        [
            ({"bag": [[10], []]}, None, 'the ids of "bag"', "sample 0 has the id 10"),
            ({"bag": [[], [-2]]}, None, 'the ids of "bag"', "sample 1 has the id -2"),
            ({"bag": np.uint64([2**64 - 1, 0])}, None, 'the ids of "bag"', "out of range"),
            ({"bag": [[1.5], []]}, None, 'the ids of "bag"', "give integers"),
            ({"bag": [["a"], []]}, None, 'the ids of "bag"', "give numbers"),
            ({"bag": [[[1], [2]]]}, None, 'the ids of "bag"', "one bag"),
            ({"bag": Ragged([1, 2], [[1, 1]])}, None, 'the ids of "bag"', "one for each bag"),
            ({"bag": Ragged([1, 2], [1, 2])}, None, 'the ids of "bag"', "add up to 3"),
            ({"bag": Ragged([1, 2], [3, -1])}, None, 'the lengths of "bag"', "the length -1"),
            ({"bag": [[1]]}, None, 'the ids of "pair"', "the same number"),
            ({"pair": [[[1], [2], [3]], [[4]]]}, None, 'the ids of "pair"', "in the shape [2]"),
            ({"pair": np.zeros((2, 3), int)}, None, 'the ids of "pair"', "[2, 3]"),
            ({"pair": None}, None, "the ids", '"pair" is missing'),
            ({"other": [[1], [2]]}, None, "", "other"),
            ({"bag": [1] * 5, "pair": [[1, 2]] * 5}, None, "the batch", "room for 4"),
            ({}, {"bag": [[1], [1]]}, 'the weights of "bag"', "one for each id"),
            ({}, {"bag": np.ones((2, 2))}, 'the weights of "bag"', "one for each id"),
            ({}, {"bag": [[1, np.nan], []]}, 'the weights of "bag"', "sample 0 has NaN"),
        ],
    )
    def test_bad_ids_are_refused(self, engine, change, weights, place, part):
        for call in (engine.enqueue, engine.lookup):
            refused(lambda call=call: call(IDS | change, weights), part, place=place)
        out_of_order(engine.dequeue, "call enqueue")
        assert engine.out_of_range == 0

    @pytest.mark.parametrize(
        ("change", "weights"),
        [
            ({"bag": np.array([[-1, 2, -1, 1], [-1] * 4], ">i2")}, None),
            ({"bag": np.array([[1, -1], [2, -1]], np.int8).T}, None),
            ({"bag": np.ma.array(np.uint8([[1, 2], [3, 4]]), mask=[[0, 0], [1, 1]])}, None),
            ({"bag": ((1, 2), ())}, None),
            ({"bag": [np.array([1, 2]), np.array([], int)]}, None),
            ({"bag": pa.array([[9], [1, None, 2], None], pa.list_(pa.uint8()))[1:]}, None),
            ({"bag": pa.chunked_array([[[1, 2]], [[]]], pa.large_list(pa.int32()))}, None),
            ({"pair": [[3, -1], [4, 5]]}, None),
            ({"pair": Ragged([3, 4, 5], [1, 0, 1, 1])}, None),
            ({"pair": list(np.array([[[3], [-1]], [[4], [5]]]))}, None),
            ({"bag": [[1, 2], [7]]}, {"bag": [[1, 1], [None]]}),
            ({"bag": [[1, 2], [7, 8]]}, {"bag": np.array([[1, 1], [0, 0]])}),
            ({"bag": np.array([[1, 2], [7, 8]])}, {"bag": [[1, 1], [0, 0]]}),
        ],
    )
    def test_other_spellings_of_ids(self, engine, change, weights):
        assert_all_close(engine.lookup(IDS | change, weights), ACTIVATIONS)

    def test_an_arrow_table_has_a_column_for_each_feature(self, engine):
        for batch in (pa.table, pa.record_batch):
            assert_all_close(engine.lookup(batch(IDS | {"label": [0, 1]})), ACTIVATIONS)

    def test_a_lookup_of_no_samples(self, engine):
        activations = engine.lookup({"bag": [], "pair": []})
        assert (activations["bag"].shape, activations["pair"].shape) == ((0, 2), (0, 2, 2))
        refused(lambda: engine.enqueue({"bag": [], "pair": []}), "no samples")

    def test_a_refused_update_can_be_made_again(self, engine):
        engine.enqueue(IDS)
        engine.dequeue()
        refused(lambda: engine.apply_gradients(ONES | {"bag": np.ones((4, 2))}), "[2, 2]")
        refused(lambda: engine.apply_gradients(ONES | {"other": 1}), "other")
        refused(lambda: engine.apply_gradients(ONES["bag"]), "their structure")
        for bad in (-1, np.nan):
            self.rates[0] = lambda _, bad=bad: bad
            refused(lambda: engine.apply_gradients(ONES), "not negative")
        self.rates[0] = lambda _: 1 / 0
        with pytest.raises(ZeroDivisionError):
            engine.apply_gradients(ONES)
        self.rates[0] = lambda _: engine.weights("t")
        out_of_order(lambda: engine.apply_gradients(ONES), "another call is under way")
        self.rates[0] = lambda _: np.float32(1)
        self.finish(engine)

    def test_gradients_that_are_not_finite_change_nothing(self, engine):
        steps = engine.steps_done
        for bad, said in [(np.nan, "NaN"), (np.inf, "inf"), (1e37, r"1e\+37")]:
            engine.enqueue(IDS)
            engine.dequeue()
            with pytest.raises(sw.DivergedError, match=f'the gradient of "pair": sample 1 has {said}'):
                engine.apply_gradients(ONES | {"pair": np.array([1, bad])[:, None, None] * ONES["pair"]})
        assert engine.steps_done == steps
        np.testing.assert_array_equal(engine.weights("t"), ROWS)
        # That of an empty bag goes to no row.
        engine.apply_gradients(ONES | {"bag": [[1, 1], [np.nan, np.nan]]})
        assert_close(engine.weights("t"), ROWS - TOUCHED)

    def test_an_activation_that_is_no_number_is_an_error(self, engine):
        ids, weights = IDS | {"bag": [[], [8, 9]]}, {"bag": [[], [3e38, -3e38]]}
        served = Engine(FEATURES, backend="none")
        served.load(engine.save("tables"))
        engine.enqueue(ids, weights)
        for call in (engine.dequeue, lambda: engine.lookup(ids, weights), lambda: served.lookup(ids, weights)):
            with pytest.raises(sw.DivergedError, match='sample 1: the output "bag" is NaN'):
                call()
        engine.enqueue(IDS)
        engine.dequeue()
        self.finish(engine)

    def test_calls_wait_for_that_of_another_thread_or_for_ctrl_c(self, engine, ctrl_c):
        inside, may_end = threading.Event(), threading.Event()
        self.rates[0] = lambda _: (inside.set(), may_end.wait(60), 1)[-1]
        engine.enqueue(IDS)
        engine.dequeue()
        with ThreadPoolExecutor(3) as pool:
            update = pool.submit(engine.apply_gradients, ONES)
            assert inside.wait(60)
            lookup, plan = pool.submit(engine.lookup, IDS), pool.submit(lambda: engine.compiled)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, ctrl_c).start()
                engine.lookup(IDS)
            assert not lookup.done() and not plan.done()
            may_end.set()
        update.result()
        assert plan.result().report["fits"]
        assert_close(lookup.result()["bag"], [[4, 6], [0, 0]])

    def test_none_is_a_gradient_of_zeros(self, engine):
        engine.enqueue(IDS)
        engine.dequeue()
        engine.apply_gradients(ONES | {"pair": None})
        assert_close((ROWS - engine.weights("t"))[:, 0], [0, 1, 1, 0, 0, 0, 0, 0, 0, 0])

    def test_a_save_has_the_update_that_is_still_running(self, engine):
        for done in range(1, 6):
            engine.enqueue(IDS)
            engine.dequeue()
            engine.apply_gradients(ONES)
            engine.load(engine.save("tables"))
            assert_close(engine.weights("t"), ROWS - done * TOUCHED)

    def test_a_save_after_going_back_is_the_newest(self, engine):
        earlier = engine.save("tables")
        engine.enqueue(IDS)
        engine.dequeue()
        self.finish(engine)
        engine.save("tables")
        engine.load(earlier)
        engine.set_weights("t", -ROWS)
        assert engine.save("tables", keep=1).exists()
        engine.load("tables")
        assert_close(engine.weights("t"), -ROWS)

    def test_a_second_engine_is_refused_unless_it_has_no_devices(self, engine):
        out_of_order(lambda: Engine(FEATURES, SGD(), cluster="cpu:1"), "another engine has these devices")
        served = Engine(FEATURES, backend="none")
        served.load(engine.save("tables"))
        assert_all_close(served.lookup(IDS), ACTIVATIONS)
        assert served.lookup({"bag": [], "pair": []})["pair"].shape == (0, 2, 2)
        assert engine.compiled.report["fits"]


def calls_that_need_devices(engine):
    return [
        lambda: engine.enqueue(IDS),
        engine.dequeue,
        lambda: engine.apply_gradients(ONES),
        lambda: engine.weights("t"),
        lambda: engine.set_weights("t", ROWS),
        lambda: engine.save("tables"),
        lambda: engine.compiled,
    ]


def test_an_engine_that_is_not_built_or_is_closed():
    with Engine(FEATURES, SGD(), cluster="cpu:1") as engine:
        calls = [*calls_that_need_devices(engine), lambda: engine.lookup(IDS), lambda: engine.load("tables")]
        refused(lambda: engine.build(5), "output_shape starts with 4")
        for call in calls:
            out_of_order(call, "call build")
    for call in [*calls, engine.build, engine.discard]:
        out_of_order(call, "closed")


def test_an_engine_without_devices():
    engine = Engine(FEATURES, SGD(), backend="none")
    for call in [*calls_that_need_devices(engine), engine.build]:
        out_of_order(call, "no devices")
    out_of_order(lambda: engine.lookup(IDS), "call load")
    refused(lambda: engine.load("absent"), "No such file", place="absent")


def test_the_devices_are_free_once_an_engine_is_closed_or_gone():
    class Trainer:
        def __init__(self):
            self.engine = Engine(FEATURES, SGD(self.rate), cluster="cpu:1")

        def rate(self):
            return 1

    gc.disable()
    try:
        first = Trainer()
        out_of_order(Trainer, "another engine")
        first.engine.close()
        second = Trainer()
        del second  # It is garbage, in a cycle through its rate.
        with Trainer().engine:
            out_of_order(Trainer, "another engine")
    finally:
        gc.enable()


def test_sgd_has_momentum():
    with Engine([FeatureConfig(TableConfig(1, 1, [[0]], SGD(1, momentum=0.5), name="t"))], cluster="cpu:1") as engine:
        engine.build(1)
        for _ in range(2):
            engine.enqueue([np.array([0])])
            engine.dequeue()
            engine.apply_gradients([np.ones((1, 1), np.float32)])
        assert_close(engine.weights("t"), [[-2.5]])


def test_rates_are_numbered_by_first_use_and_called_once_in_a_step():
    calls = []

    def of_the_step(step):
        calls.append(step)
        return step + 1

    def of_nothing():
        calls.append("nothing")
        return 10

    rates = [of_nothing, 0.5, of_the_step, of_nothing]
    features = [FeatureConfig(TableConfig(1, 1, [[0]], SGD(rate))) for rate in rates]
    with Engine(features, cluster="cpu:1") as engine:
        numbered = [table["optimizer"]["learning_rate"] for table in json.loads(engine.serialize())["tables"]]
        assert numbered == [{"input": "0"}, 0.5, {"input": "1"}, {"input": "0"}]
        engine.build(1)
        for _ in range(2):
            engine.enqueue([[0]] * 4)
            engine.apply_gradients([np.ones_like(each) for each in engine.dequeue()])
        assert calls == ["nothing", 0, "nothing", 1]
        assert [engine.weights(f"table_{i}").item() for i in range(4)] == [-20, -1, -3, -20]


def test_frozen_tables_in_a_nest_with_ids_out_of_range():
    Pair = namedtuple("Pair", "left right")
    features = {"a": Pair(FeatureConfig(TABLE), [FeatureConfig(TABLE, 2)])}
    with Engine(features, cluster="cpu:2", allow_out_of_range=True) as engine:
        refused(engine.build, "give the global batch")
        engine.build(2)
        ids = {"a": ([10, 1], [[[-5, 2, 3, 4], []]])}
        refused(lambda: engine.enqueue(ids), "no table has an optimizer")
        refused(lambda: engine.lookup({"a": ([10, 1],)}), "their structure", place="a")
        found = engine.lookup(ids)["a"]
        assert found.left.tolist() == [[0, 0], [2, 3]]
        assert found.right[0].tolist() == [[[4, 5], [6, 7]], [[0, 0], [0, 0]]]
        assert engine.out_of_range == 2


def test_a_checkpoint_loads_on_other_devices_and_new_tables_start_as_configured():
    with Engine(FEATURES, Adagrad(), cluster="cpu:3") as engine:
        engine.build()
        engine.set_weights("t", -ROWS)
        engine.set_weights("t/a", ROWS)
        engine.save("tables")
    new = FeatureConfig(TableConfig(10, 2, 2 * ROWS, name="new"))
    with Engine(FEATURES | {"new": new}, Adagrad(), cluster="cpu:2") as engine:
        engine.build()
        assert engine.load("tables") == ["new", "new/a"]
        expected = {"t": -ROWS, "t/a": ROWS, "new": 2 * ROWS}
        assert_all_close({name: engine.weights(name) for name in expected}, expected)
    refused(lambda: Engine(new, backend="none").load(sw.Weights("tables", ignore_unknown=True)), "new")


def test_an_engine_whose_initializer_fails_is_closed():
    engine = Engine(FeatureConfig(TableConfig(10, 2, lambda _: ROWS.T)), cluster="cpu:1")
    refused(lambda: engine.build(2), "[10, 2]")
    out_of_order(lambda: engine.lookup([1]), "closed")


@pytest.mark.parametrize(
    ("features", "part"),
    [
        ([], "no features"),
        (FeatureConfig(TableConfig(0, 2)), "rows"),
        (FeatureConfig(TableConfig(10, 2, combiner="median")), "combiner"),
        (FeatureConfig(TableConfig(10, 2, ROWS.T)), "initializer has the shape [2, 10]"),
        (FeatureConfig(TableConfig(10, 2, optimizer=SGD(beta1=0.9))), "beta1"),
        ([FeatureConfig(TABLE, name="x"), FeatureConfig(TABLE, name="x")], "that name"),
        ([FeatureConfig(TableConfig(10, dim, name="t")) for dim in (1, 2)], "two tables that differ"),
        ([FeatureConfig(TableConfig(10, 2, rows, name="t")) for rows in (ROWS, -ROWS)], "two tables that differ"),
        ([FeatureConfig(TABLE, output_shape=[batch]) for batch in (2, 3)], "the global batch"),
    ],
)
def test_bad_configurations(features, part):
    with pytest.raises(sw.BadInputError) as caught:
        serialize(features)
    assert part in str(caught.value)


def test_what_is_no_optimizer_or_no_table_is_a_type_error():
    for optimizer in ("sgd", SGD):
        with pytest.raises(TypeError, match=r"such as SGD\(0.1\)"):
            serialize(FEATURES, optimizer)
    with pytest.raises(TypeError, match="TableConfig, not str"):
        FeatureConfig("t")
    assert repr(Adam(0.1, lazy=False)) == "Adam(0.1, lazy=False)"


def thirty_tables(seed=0, optimizer=None, feature=(), **last):
    tables = [TableConfig(100 + i, 4, optimizer=Adam(lambda: 0.1) if i % 2 else None) for i in range(29)]
    features = [FeatureConfig(table) for table in tables]
    features.append(FeatureConfig(TableConfig(**{"vocabulary_size": 5, "dim": 4} | last), **dict(feature)))
    return serialize(features, optimizer or Adagrad(1), seed=seed)


def test_equal_configurations_serialize_to_equal_bytes():
    first = thirty_tables()
    assert len(json.loads(first)["tables"]) == 30
    assert thirty_tables() == first
    assert thirty_tables(optimizer=Adagrad(1.0, epsilon=0, initial_accumulator=0.1), dim=np.int64(4)) == first
    assert serialize(FEATURES, SGD()) == Engine(FEATURES, SGD(), backend="none").serialize()


def test_configurations_that_differ_do_not():
    changes = [
        {},
        {"seed": 1},
        {"optimizer": Adagrad(0.5)},
        {"optimizer": Adagrad(1, epsilon=1e-30)},
        {"vocabulary_size": 6},
        {"dim": 5},
        {"name": "last"},
        {"combiner": "sum"},
        {"sharding": "row"},
        {"initializer": {"type": "constant", "value": 0}},
        {"quantization": {"buckets": 4, "lower": 0, "upper": 1}},
        *({"feature": {key: 2}} for key in ["max_sequence_length", "max_ids"]),
        {"feature": {"output_shape": [4, 2]}},
        {"feature": {"weighted": True}},
    ]
    assert len({thirty_tables(**change) for change in changes}) == len(changes)
