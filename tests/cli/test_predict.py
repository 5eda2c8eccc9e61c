"""`predict` writes one row for each sample, in order. NumPy gives the expected values."""

import numpy as np
import pytest
from command import predict, succeed
from files import assert_all_close, read_arrays, write_arrays, write_json
from models import CLICKS, click_data, click_outputs, click_weights, edited

pytestmark = pytest.mark.usefixtures("clicks")
GIVEN = "--init weights.safetensors --data data.safetensors"


def expected(ids, *names):
    return {name: click_outputs(click_weights(), ids)[name] for name in names}


@pytest.mark.parametrize("samples", [0, 1, 4, 23])
def test_one_row_for_each_sample_without_labels(samples):
    ids = click_data(samples)["ids"]
    write_arrays("data.safetensors", {"ids": ids})
    report = succeed(f"predict out {GIVEN} -o logits.safetensors")
    assert (report["samples"], report["outputs"], report["out_of_range"]) == (samples, ["logit"], 0)
    assert_all_close(read_arrays("logits.safetensors"), expected(ids, "logit"))


def test_files_are_read_in_the_order_given():
    ids = click_data(17)["ids"]
    write_arrays("z.safetensors", {"ids": ids[:6]})
    write_arrays("a.safetensors", {"ids": ids[6:]})
    assert_all_close(
        predict("out --init weights.safetensors --data z.safetensors a.safetensors"), expected(ids, "logit")
    )


def test_outputs_chooses_other_nodes():
    assert_all_close(predict(f"out {GIVEN} --outputs pooled,logit"), expected(click_data()["ids"], "pooled", "logit"))


def test_only_the_parameters_of_the_outputs_are_needed():
    write_arrays("weights.safetensors", {"items": click_weights()["items"]})
    assert_all_close(predict(f"out {GIVEN} --outputs pooled"), expected(click_data()["ids"], "pooled"))


def test_slots_in_the_file_are_skipped():
    write_arrays("weights.safetensors", click_weights() | {"items/a": np.ones(11, np.float32)}, {"step": "5"})
    assert_all_close(predict(f"out {GIVEN}"), expected(click_data()["ids"], "logit"))


def test_int64_ids_are_not_narrowed_into_range():
    write_json("model.json", edited(CLICKS, {"inputs.ids.dtype": "int64"}))
    ids = click_data()["ids"].astype(np.int64)
    ids[[1, 5, 9], 0] = [2**32 + 3, -(2**32) + 3, 2**63 - 1]
    write_arrays("data.safetensors", {"ids": ids})
    report = succeed(f"predict model.json --cluster cpu:3 {GIVEN} --allow-out-of-range -o logits.safetensors")
    assert report["out_of_range"] == 3
    assert_all_close(read_arrays("logits.safetensors"), expected(ids, "logit"))
