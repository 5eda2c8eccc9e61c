"""The multi-field example: a 32 x 64 table, [64, 64] inputs and Adam, on 8 devices."""

import numpy as np
import pytest
from command import fail, succeed
from files import assert_close, read_arrays, read_json, write_arrays, write_json
from models import edited, example

GRIDS = {"batch_slice": None, "table_row_slice": (8, 1), "table_column_slice": (1, 8)}
COMBINERS = ["sum", "mean", "max"]
ONE_OF_EACH = list(zip(GRIDS, COMBINERS, strict=True))


def compile_example(pin, combiner, fields, **changes):
    changes |= {"tables.items.sharding": pin, "nodes.0.combiner": combiner, "nodes.0.fields": fields}
    write_json("model.json", edited(example("multi_field"), changes))
    succeed("compile model.json --cluster cpu:8 -o out")


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("pin", "combiner", "fields"),
    [
        pytest.param(
            pin, combiner, fields, marks=[] if fields == 10 or (pin, combiner) in ONE_OF_EACH else pytest.mark.full
        )
        for pin in GRIDS
        for combiner in COMBINERS
        for fields in (10, 9, 1)
    ],
)
def test_matches_the_reference_evaluator(pin, combiner, fields):
    compile_example(pin, combiner, fields)
    placed = read_json("out/plan.json")["tables"]["items"]["sharding"]
    assert (None if placed == "replicated" else (placed["row_parts"], placed["column_parts"])) == GRIDS[pin]
    report = succeed("verify out")
    assert 0 < report["max_error"] <= report["tolerance"] <= 1e-4
    assert (report["steps"], report["rows_cut_to"], report["batch_cut_to"]) == (3, None, None)


def pool(rows, weights, combiner):
    if len(rows) == 0:
        return np.zeros(rows.shape[1])
    weighted = weights[:, None].astype(np.float64) * rows
    if combiner == "max":
        return weighted.max(axis=0)
    return weighted.sum(axis=0) / (np.abs(weights).sum() if combiner == "mean" else 1)


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("pin", GRIDS)
def test_field_ids_out_of_range_count_as_padding(pin, combiner):
    compile_example(pin, combiner, 1, outputs=["pooled"])
    random = np.random.default_rng(0)
    table = random.normal(size=(32, 64)).astype(np.float32)
    ids = random.integers(0, 32, (64, 64), np.int32)
    weights = random.uniform(-1, 1, (64, 64)).astype(np.float32)
    fields = random.integers(-2, 4, (64, 64), np.int32)
    fields[0, :3] = [0, 0, 1]
    fields[5] = 1
    write_arrays("start.safetensors", {"items": table})
    write_arrays("data.safetensors", {"ids": ids, "weights": weights, "fields": fields})
    line = "predict out --init start.safetensors --data data.safetensors -o pooled.safetensors"

    assert succeed(f"{line} --allow-out-of-range")["out_of_range"] == np.count_nonzero(fields)
    expected = [[pool(table[ids[i, real]], weights[i, real], combiner)] for i, real in enumerate(fields == 0)]
    assert_close(read_arrays("pooled.safetensors")["pooled"], expected)
    if (pin, combiner) in ONE_OF_EACH:
        fail(line, "field id 1", "1 field", "--allow-out-of-range", place='"fields": sample 0, position 2')
