"""A model that cannot fit says by how much, and its advice works."""

import json
import re

import pytest
from command import fail, run, succeed
from files import write_json
from models import CLICKS, edited, example

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
HOST = "host memory"
SGD = {"type": "sgd", "learning_rate": 0.1}


def refusal(model, flags=""):
    """The message, and the ways out that it lists, where no table may be in host memory."""
    write_json("model.json", model)
    message = fail(f"compile model.json {flags} --host-memory 0 -o out", "no plan fits", kind="no_fit")["message"]
    last = message.splitlines()[-1].strip()
    return message, re.split(", | or ", last.removeprefix("it fits ")) if last.startswith("it fits ") else []


def follow(advice, model):
    flags = ""
    if advice == "without the tables' pins":
        model = edited(model, {f"tables.{name}.sharding": "auto" for name in model["tables"]})
    elif advice == "with rowwise_adagrad for the tables":
        rowwise = {"type": "rowwise_adagrad", "learning_rate": 0.1}
        model = edited(model, {f"tables.{name}.optimizer": rowwise for name in model["tables"]})
    elif advice == "with the tables in bfloat16":
        model = edited(model, {"table_precision": "bfloat16"})
    elif advice == "with the tables in bfloat16 and rowwise_adagrad for them":
        return follow("with rowwise_adagrad for the tables", edited(model, {"table_precision": "bfloat16"}))
    elif advice.startswith("with tables in host memory"):
        write_json("advised.json", model)
        return succeed(f"compile advised.json {advice.partition('(')[2].removesuffix(')')}")
    elif advice.startswith("on "):
        flags = f"--cluster {advice.removeprefix('on ')}"
    else:
        flags = advice.removeprefix("with ")
    write_json("advised.json", model)
    return succeed(f"compile advised.json {flags} --host-memory 0")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (edited(example("mlperf_dlrm_dcnv2"), {"optimizer.type": "adagrad"}), [HOST, "rowwise_adagrad", "on v5e:4x4"]),
        (edited(CLICKS, {"tables.items": {"rows": 10**8, "dim": 128, "sharding": "table"}}), [HOST, "pins"]),
        (edited(CLICKS, {"tables.items": {"rows": 10**8, "dim": 128, "sharding": "replicated"}}), ["pins"]),
        pytest.param(
            edited(example("mlperf_dlrm_dcnv2"), {"batch": 2**20}), ["--batch", "on v5e:"], marks=pytest.mark.full
        ),
        (
            edited(CLICKS, {"tables.items": {"rows": 35 * 10**7, "dim": 128}, "optimizer": SGD}),
            [HOST, "bfloat16", "on v5e:4x4"],
        ),
        (
            edited(CLICKS, {"tables.items": {"rows": 35 * 10**7, "dim": 128}, "optimizer": SGD | {"type": "adagrad"}}),
            [HOST, "bfloat16 and rowwise_adagrad", "on v5e:4x8"],
        ),
    ],
    ids=["slots", "one_device", "replicated", "batch", "bfloat16", "bfloat16_and_slots"],
)
def test_each_way_out_works(model, expected):
    _, ways = refusal(model)
    assert len(ways) == len(expected), ways
    for way, part in zip(ways, expected, strict=True):
        assert part in way
        assert follow(way, model)["fits"] is True


def test_it_gives_the_totals_and_the_largest_tables():
    message, _ = refusal(edited(example("mlperf_dlrm_dcnv2"), {"optimizer.type": "adagrad"}))
    for part in ["v5e:2x4", "194.7 GiB", "126.0 GiB", '"table_0" 38.15 GiB']:
        assert part in message
    assert json.loads(run("compile model.json --host-memory 0 --json").stdout)["fits"] is False


def test_the_shortfall_is_what_is_missing():
    model = edited(CLICKS, {"tables.items": {"rows": 10**7, "dim": 128, "sharding": "row"}})
    write_json("model.json", model)
    need = succeed("compile model.json")["predicted"]["memory_bytes"]
    assert succeed(f"compile model.json --memory {need}")["fits"] is True
    message, _ = refusal(model, "--memory 500MiB")
    amount, unit = re.search(r"([\d.]+) (\w+) too little", message).groups()
    assert float(amount) * UNITS[unit] == pytest.approx(need - 500 * 2**20, rel=0.01)


def test_where_nothing_helps_it_says_so():
    message, ways = refusal(
        edited(CLICKS, {"tables.items": {"rows": 2**40, "dim": 128, "sharding": {"storage": "device"}}})
    )
    assert ways == []
    assert "smaller tables" in message
