"""The same samples give the same batches in every format that can hold them, through every transform."""

import numpy as np
import pytest
import writers
from command import predict, succeed
from files import assert_close, read_arrays, write_json
from random_sources import KINDS, Case
from test_hosts import hosts  # noqa: F401

full = pytest.mark.full
CSV = "plain.csv"
MODEL = "model.json --cluster cpu:1"
SEEDS = range(1, 7)


def holds(name, case):
    if name.endswith(".npz"):
        return case.kind != "any"
    if name.endswith("svm"):
        return case.kind == "libsvm"
    if name.endswith("ffm"):
        return case.kind == "libffm"
    return "partitions" not in name or writers.PARTITION in case.samples


def write_case(case):
    """The names of its files, of which CSV is the first."""
    write_json("model.json", case.model())
    names = [name for name in writers.OWN if holds(name, case)]
    for name in names:
        writers.OWN[name](name, case.samples)
    return names


def assert_batches_of_csv(case, paths):
    """One run reads all the files, with what CSV has taught."""
    succeed(f"train {MODEL} --data {CSV} --steps 0 --save weights.safetensors")
    arrays = predict(f"{MODEL} --init weights.safetensors --data {CSV} {' '.join(map(str, paths))}")
    assert set(arrays) == set(case.inputs)
    for name, array in arrays.items():
        assert len(array) == case.count * (1 + len(paths))
        expected, *others = np.split(array, 1 + len(paths))
        assert len(np.unique(expected)) > 1, f"{name} would hide a fault"
        for path, actual in zip(paths, others, strict=True):
            np.testing.assert_array_equal(actual, expected, f"{name} from {path}")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=full) for seed in SEEDS)])
def test_batches(kind, seed):
    # The last seed's files have many pieces.
    case = Case(kind, seed, 6000 if seed == SEEDS[-1] else 50 + 31 * seed)
    assert_batches_of_csv(case, write_case(case)[1:])


@pytest.fixture(scope="module")
def foreign_files(tmp_path_factory):
    if not (writers.READERS / "installed.txt").exists():
        pytest.skip("TensorFlow, pandas and Polars are not installed; run scripts/setup readers")
    found = {}
    for kind in KINDS:
        for seed in SEEDS[:2]:
            case, folder = Case(kind, seed, 50 + 31 * seed), tmp_path_factory.mktemp(kind)
            found[kind, seed] = case, [folder / name for name in writers.FOREIGN if holds(name, case)]
    writers.write_foreign([(path, case.samples) for case, paths in found.values() for path in paths])
    return found


@full
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_batches_from_the_files_of_other_libraries(foreign_files, kind, seed):
    case, paths = foreign_files[kind, seed]
    write_json("model.json", case.model())
    writers.OWN[CSV](CSV, case.samples)
    assert_batches_of_csv(case, paths)


def each_format_once(kind, names):
    """Those that an earlier kind of samples does not reach."""
    earlier = [Case(other, 0, 1) for other in KINDS[: KINDS.index(kind)]]
    return [name for name in names[1:] if not any(holds(name, case) for case in earlier)]


@full
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", ["", "--shuffle --shuffle-buffer 40 --holdout 0.2"], ids=["in_order", "shuffled"])
def test_learning_and_losses_across_a_resume(kind, order):
    names = write_case(Case(kind, 1, 150))
    succeed(f"compile {MODEL} -o model")
    expected = succeed(f"train model --data {CSV} {order} --steps 24 --save expected.safetensors")
    assert len(set(expected["losses"])) == 24
    for name in each_format_once(kind, names):
        line = f"train model --data {name} {order} --save run_{name}.d --resume"
        first, second = succeed(f"{line} --steps 5"), succeed(f"{line} --steps 24")
        assert first["losses"] + second["losses"] == expected["losses"], name
        assert not order or second["metrics"] == expected["metrics"], name
        succeed(f"train model --init run_{name}.d --steps 0 --save actual.safetensors")
        np.testing.assert_equal(read_arrays("actual.safetensors"), read_arrays("expected.safetensors"), name)


@full
@pytest.mark.parametrize("kind", KINDS)
def test_two_hosts(hosts, kind):  # noqa: F811
    """All formats follow each other in one run, and it is resumed among them."""
    case = Case(kind, 2, 75)
    names = each_format_once(kind, write_case(case))
    succeed("compile model.json --cluster cpu:2 -o model")
    steps = case.count * len(names) // 16 + 3
    for number, order in enumerate(["", "--shuffle --holdout 0.2"]):
        expected = succeed(f"train model --data {' '.join([CSV] * len(names))} {order} --steps {steps}")
        line = f"--data {' '.join(names)} {order} --save run{number} --resume"
        losses = [loss for last in (steps // 2, steps) for loss in hosts.train(f"{line} --steps {last}")["losses"]]
        assert_close(losses, expected["losses"])
