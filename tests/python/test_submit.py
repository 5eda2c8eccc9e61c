"""Steps that are queued, and whose losses are read later or never."""

import numpy as np
import pytest
from files import assert_all_close, assert_close
from models import CLICKS, click_data, click_training, click_weights
from saved import assert_identical

import shardwright as sw

DATA, WEIGHTS = click_data(), click_weights()
LOSSES, TRAINED = click_training(WEIGHTS, DATA, 3)
BATCHES = [{name: column[first : first + 4] for name, column in DATA.items()} for first in (0, 4, 8)]
# Only the devices can find what is wrong with this one: the sum of its rows is infinite, with both signs.
OVERFLOWING = {"ids": np.full((4, 3), 10), "label": np.zeros((4, 1))}
SOUND = {"ids": np.full((4, 3), 1), "label": np.zeros((4, 1))}


@pytest.fixture(scope="module")
def compiled():
    return sw.compile(CLICKS, "cpu:3")


def started(compiled, weights):
    session = sw.Session(compiled)
    for name, values in weights.items():
        session.set_weights(name, values)
    return session


def weights_of(session):
    return {name: session.weights(name) for name in WEIGHTS}


@pytest.fixture
def fragile(compiled):
    weights = click_weights()
    weights["items"][10, :2] = 3e38
    weights["logit.weight"][:2] = [[1], [-1]]
    with started(compiled, weights) as session:
        yield session


def test_submitted_steps_give_what_train_gives_and_their_losses_outlive_the_session(compiled):
    with started(compiled, WEIGHTS) as session:
        pending = []
        for batch in BATCHES:
            own = {name: column.copy() for name, column in batch.items()}
            pending.append(session.submit(own))
            own["ids"][:] = 0
        assert session.steps_done == 3
        assert_all_close(weights_of(session), TRAINED)
        assert_close(pending[2].result(), LOSSES[2])
        pending.append(session.submit(BATCHES[0]))
    assert_close([float(loss) for loss in pending[:3]], LOSSES)
    assert np.isfinite(pending[3].result())


def test_a_refused_step_holds_back_the_one_behind_it(fragile):
    before = weights_of(fragile)
    refused, behind = fragile.submit(OVERFLOWING), fragile.submit(SOUND)
    with pytest.raises(sw.OutOfOrderError, match="queued behind step 1"):
        behind.result()
    with pytest.raises(sw.DivergedError, match=r"step 1: the loss is NaN.*queued behind it changed nothing"):
        refused.result()
    assert_identical(weights_of(fragile), before)
    assert np.isfinite(fragile.train(SOUND))
    assert fragile.steps_done == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda session: [session.submit(SOUND) for _ in range(2)],
        lambda session: session.train(SOUND),
        lambda session: session.predict(SOUND),
        lambda session: session.save("weights.safetensors"),
    ],
    ids=["submit", "train", "predict", "save"],
)
def test_a_refusal_that_nobody_reads_is_raised_once_by_a_later_call(fragile, call):
    fragile.submit(OVERFLOWING)
    with pytest.raises(sw.DivergedError, match="step 1: the loss is NaN"):
        call(fragile)
    assert fragile.steps_done == 0
    call(fragile)


def test_closing_warns_of_a_refusal_that_nobody_read(fragile, caplog):
    fragile.submit(OVERFLOWING)
    fragile.close()
    assert "nobody read its loss: step 1: the loss is NaN" in caplog.text
