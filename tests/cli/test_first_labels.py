"""What `init` takes a label for."""

import numpy as np
import pytest
from drafts import follow, init, sources_of, write_table

# The label's values, which repeat, the flags, the task, and what its source maps.
LABELS = [
    ([0, 1], "", "binary", None),
    (["True", "false"], "", "binary", None),
    (["-1", "+1"], "", "binary", {"-1": 0, "+1": 1, "1": 1}),
    (["1.0", "2.0"], "", "binary", {"1": 0, "2": 1}),
    (["yes", "yes", "no"], "", "binary", {"no": 0, "yes": 1}),
    (["ham", "ham", "Ham.", "spam"], "", "binary", {"Ham.": 0, "ham": 0, "spam": 1}),
    ([0, 1, "?", ""], "", "binary", {"0": 0, "1": 1, "?": -1, "(no label)": -1}),
    (["none", "mild", "severe"], "", "classes", {"mild": 0, "none": 1, "severe": 2}),
    ([0, 1, 2], "", "classes", {"0": 0, "1": 1, "2": 2}),
    ([0, 1, 2], "--task number", "number", None),
    ([1, 2, 5], "--task classes", "classes", {"1": 0, "2": 1, "5": 2}),
    ([1, 2, 3, 4, 5], "", "number", None),
    ([1e5, 2.5e5, 4e5, "", "?"], "", "number", None),
]


def write_labels(values):
    """A noisy copy of the label's place among the values is the one feature."""
    places = np.arange(300) % len(values)
    write_table(
        {"label": [values[i] for i in places], "x": (places + np.random.default_rng(0).normal(0, 0.6, 300)).round(2)}
    )


@pytest.mark.parametrize(("values", "flags", "task", "mapped"), LABELS)
def test_labels(values, flags, task, mapped):
    write_labels(values)
    report = init(f"data.csv --label label {flags}")
    assert (report["task"], sources_of(report)["label"].get("labels")) == (task, mapped)


@pytest.mark.full
@pytest.mark.parametrize(("values", "flags", "task"), [LABELS[i][:3] for i in (2, 6, 7, 11, 12)])
def test_each_task_is_learned(values, flags, task):
    write_labels(values)
    metrics = follow(init(f"data.csv --label label {flags}"))
    if task == "number":
        assert metrics["mse"] < 0.6 * np.var([value for value in values if not isinstance(value, str)])
    else:
        assert metrics["auc"] > 0.75 if task == "binary" else metrics["accuracy"] > 0.55


def test_a_word_at_the_end_of_a_line_may_have_a_full_stop():
    write_table({"x": np.arange(90) % 7 / 2, "label": ["low", "low", "high"] * 30})
    assert sources_of(init())["label"]["labels"] == {"low": 0, "low.": 0, "high": 1, "high.": 1}
