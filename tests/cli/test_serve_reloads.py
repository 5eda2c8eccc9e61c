"""`serve` moves to new weights with no request failed or mixed, and stays with the old ones if the new are bad."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import predict, succeed
from echo import MODEL, floats, ids, write_csv
from files import assert_close, read_arrays, read_json, read_metadata, write_arrays, write_json
from models import CLICKS, click_weights, edited, node
from served import repeating, serving, tensor_of, wait_until
from test_serve import export_clicks, logits_of

BAGS = np.arange(120).reshape(40, 3) % 11


def weights_of(version):
    return {name: values * np.float32(version) for name, values in click_weights().items()}


def check_scores(served):
    """Each version has other weights."""
    status, answer = served.post([tensor_of("ids", "INT32", BAGS.tolist())])
    assert status == 200, answer
    assert_close(answer["outputs"][0]["data"], logits_of(BAGS, weights_of(int(answer["model_version"])))[:, 0])


def replace(name, content):
    Path("next").write_bytes(content)
    Path("next").replace(f"served/{name}")


def test_exports_follow_each_other_under_load():
    export_clicks(weights=weights_of(1))
    with serving("served") as served, repeating(lambda _: check_scores(served), 3):
        for version, changes in [(2, {}), (3, {"batch": 8}), (4, {})]:
            export_clicks(changes, weights_of(version))
            served.await_version(version)
            check_scores(served)
        assert served.metric("reloads_total") == 3
        assert served.call("/v2/models/clicks/versions/3/ready")[0].status == 404

        # A thread that a reload starts would keep its low priority.
        def priorities():
            try:
                return {os.getpriority(os.PRIO_PROCESS, int(each.name)) for each in tasks.iterdir()}
            except ProcessLookupError:
                return None

        tasks = Path(f"/proc/{served.process.pid}/task")
        wait_until(lambda: priorities() == {os.nice(0)})


def test_a_bad_export_is_refused_once_and_the_old_one_goes_on():
    export_clicks(weights=weights_of(1))
    good, model = Path("served/weights.safetensors").read_bytes(), Path("served/model.json").read_bytes()
    arrays, metadata = read_arrays("served/weights.safetensors"), read_metadata("served/weights.safetensors")

    def with_arrays(changed):
        write_arrays("changed", {name: own for name, own in (arrays | changed).items() if own is not None}, metadata)
        return Path("changed").read_bytes()

    with_nan = arrays["items"].copy()
    with_nan[7, 3] = np.nan
    overflowing = {"items": np.full((11, 5), 3e38, np.float32), "logit.weight": np.float32([[1], [-1], [0], [0], [0]])}
    with serving("served") as served, repeating(lambda _: check_scores(served), 1):
        for content, part in [
            (good[:-9], "weights.safetensors"),
            (with_arrays({"logit.bias": None}), '"logit.bias" is missing'),
            (with_arrays({"items": with_nan}), "holds NaN"),
            (with_arrays(overflowing), "gives NaN"),
        ]:
            replace("weights.safetensors", content)
            served.await_refusal("version 1 goes on", part)
        replace("model.json", model[:-9])
        served.await_refusal("model.json")
        export_clicks({"name": "other"})
        served.await_refusal('named "other"')
        shutil.rmtree("served")
        served.await_refusal()
        export_clicks(weights=weights_of(2))
        served.await_version(2)
    assert len(served.refusals()) == served.refused


ON_HOST = {"tables.items.rows": 2000, "tables.items.sharding": {"storage": "host", "cache_rows": 128}}


def host_weights(version):
    return weights_of(version) | {"items": np.resize(weights_of(version)["items"], (2000, 5))}


def mapped(served, folder):
    lines = Path(f"/proc/{served.process.pid}/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if f"{Path(folder).resolve()}/" in line}


def test_a_weight_file_may_be_written_over_in_place():
    contents = {}
    for version in (3, 2, 1):
        export_clicks(ON_HOST, host_weights(version))
        contents[version] = Path("served/weights.safetensors").read_bytes()

    def check_rows_that_are_not_cached(version, first):
        bags = np.arange(first, first + 120).reshape(40, 3)
        assert_close(served.infer({"ids": bags})["logit"], logits_of(bags, host_weights(version)))

    with serving("served") as served, repeating(lambda _: check_scores(served), 1):
        # As cp does.
        with Path("served/weights.safetensors").open("wb") as file:
            check_rows_that_are_not_cached(1, 1000)
            file.write(contents[2])
        served.await_version(2)
        # As rsync --inplace does. Meanwhile the file is well formed, and of neither version.
        with Path("served/weights.safetensors").open("r+b", buffering=0) as file:
            file.write(contents[3][:20_000])
            wait_until(lambda: "has closed" in served.messages[-1] or served.metric("model_version") > 2)
            check_rows_that_are_not_cached(2, 500)
            file.write(contents[3][20_000:])
        served.await_version(3)
        check_rows_that_are_not_cached(3, 1500)
    assert not served.refusals()


@pytest.mark.full
def test_the_private_copies_go_with_their_versions_and_can_be_switched_off():
    export_clicks(ON_HOST, host_weights(1))
    with serving("served", {"SHARDWRIGHT_COPY_WEIGHTS": "0"}) as served:
        assert mapped(served, "served") == {str(Path("served/weights.safetensors").resolve())}
    with serving("served") as served:
        first = mapped(served, "served")
        export_clicks(ON_HOST, host_weights(2))
        served.await_version(2)
        wait_until(lambda: len(mapped(served, "served")) == 1)
        assert mapped(served, "served") != first
        assert "weights.safetensors" not in mapped(served, "served").pop()


@pytest.mark.full
def test_a_delta_shares_the_copy_of_the_large_file_before_it():
    write_json("model.json", edited(CLICKS, ON_HOST | {"tables.items.rows": 1_000_000}))
    write_arrays("weights.safetensors", click_weights() | {"items": np.ones((1_000_000, 5), np.float32)})
    write_arrays("data.safetensors", {"ids": BAGS.astype(np.int32), "label": np.zeros((40, 1), np.float32)})
    given = "--init weights.safetensors --data data.safetensors"
    succeed(f"train {MODEL} {given} --save run --save-every 1 --deltas 3 --steps 2")
    first, second = sorted(Path("run").glob("run-1-*"))
    second.rename("delta")
    succeed("export model.json --init run -o served")
    with serving("served --init run") as served:
        before = mapped(served, first)
        Path("delta").rename(second)
        served.await_version(2)
        wait_until(lambda: len(mapped(served, first)) == len(before))
        assert len(before & mapped(served, first)) == 1


def test_a_checkpoint_that_is_copied_in_with_its_index_first_is_taken():
    write_json("model.json", CLICKS)
    write_arrays("data.safetensors", {"ids": BAGS.astype(np.int32), "label": np.ones((40, 1), np.float32)})
    succeed(f"train {MODEL} --data data.safetensors --save run --save-every 1 --steps 2 --keep 2")
    first, second = sorted(Path("run").glob("run-1-*"))
    shutil.copytree(first, Path("copy", first.name))
    succeed("export model.json --init copy -o served")
    with serving("served --init copy") as served:
        Path("next").mkdir()
        shutil.copy(second / "index.json", "next")
        Path("next").rename(Path("copy", second.name))
        served.await_refusal("missing")
        for part in second.glob("*.safetensors"):
            shutil.copy(part, Path("copy", second.name))
        wait_until(lambda: served.metric("weights_step") == 2)


@pytest.mark.full
def test_an_export_that_does_not_fit_is_refused():
    export_clicks(weights=weights_of(1))
    with serving("served --memory 1MiB") as served:
        nodes = [CLICKS["nodes"][0], node("logit", "linear", "pooled", units=100_000)]
        wide = {"logit.weight": np.zeros((5, 100_000), np.float32), "logit.bias": np.zeros(100_000, np.float32)}
        export_clicks({"nodes": [*nodes, node("loss", "reduce_mean", "logit")]}, click_weights() | wide)
        served.await_refusal("fits")
        check_scores(served)


@pytest.mark.parametrize("keyed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_run_is_followed_with_its_deltas_and_its_vocabulary(keyed):
    changes = {"inputs": {"ids": ids(1, vocabulary="words"), "label": floats(1)}, "vocabularies": {"words": {}}}
    if keyed:
        changes = {
            "inputs.ids": ids(1, key=True) | {"dtype": "int64"},
            "tables.items": {"keyed": {"capacity": 99}, "dim": 5},
        }
    # Only training needs this layer.
    nodes = [*CLICKS["nodes"][:2], node("scaled", "linear", "logit", units=1), node("loss", "mse", "scaled", "label")]
    write_json("model.json", edited(CLICKS, changes | {"nodes": nodes, "optimizer.learning_rate": 0.05}))
    write_csv("first.csv", {"ids": list("aaabbc") * 4, "label": [1, 0] * 12})
    write_csv("second.csv", {"ids": list("dddccb") * 4, "label": [0, 1] * 12})
    write_csv("asked.csv", {"ids": list("abcd")})
    first = f"train {MODEL} --data first.csv --save run --save-every 2 --deltas 3"
    succeed(f"{first} --steps 2")
    succeed("export model.json --init run -o served")

    def check(step):
        wait_until(lambda: served.metric("weights_step") == step or served.refusals())
        expected = predict(f"{MODEL} --init run --data asked.csv")["logit"]
        assert_close(served.infer({"ids": list("abcd")})["logit"], expected)

    with serving("served --init run") as served:
        check(2)
        succeed(f"{first} --steps 6 --resume")
        assert read_json(max(Path("run").glob("run-1-*/index.json")))["parent"]
        check(6)
        succeed(f"train {MODEL} --data second.csv --save run --steps 3")
        check(3)


@pytest.mark.full
@pytest.mark.parametrize("flags", ["", "--cluster cpu:2 --memory 2MiB"])
def test_memory_does_not_grow_with_reloads(flags):
    rows = {"tables.items.rows": 500_000}
    weights = click_weights() | {"items": np.ones((500_000, 5), np.float32)}
    export_clicks(rows, weights)
    with serving(f"served {flags}") as served, repeating(lambda _: served.infer({"ids": BAGS}), 1):
        status, resident = Path(f"/proc/{served.process.pid}/status"), []
        for version in range(2, 42):
            export_clicks(rows | {"batch": 32 + version % 3}, weights)
            served.await_version(version)
            resident.append(int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]) * 1024)
    assert min(resident[-8:]) - min(resident[8:16]) < weights["items"].nbytes / 2, resident
