"""The parts of plan.json's report agree with each other, with `explain`, and with figures worked out by hand."""

from collections import Counter

import pytest
from browser import MIXED, compile_into, sent
from command import succeed
from models import CLICKS, RECOMMENDERS, SHOP, edited, example, node
from plans import grid, step_seconds

# The report's times have six digits.
ROUNDING = 1e-4
CASES = {
    "searched": (SHOP, "--cluster h100:4"),
    "mixed": (SHOP, "--cluster v5e:2x2", MIXED),
    "uneven": (SHOP, "--cluster h100:3 --strategy table_wise_round_robin"),
    "rings": (SHOP, "--cluster v5p:4x4x4 --batch 4096 --strategy row_wise"),
    "hosts": (SHOP, "--cluster h100:16"),
    "predict": (SHOP, "--cluster v5e:2x4 --mode predict"),
    "one device": (CLICKS, "--cluster cpu:1"),
}
EXAMPLES = [
    *((name, cluster) for name in RECOMMENDERS for cluster in ["v5e:2x4", "tpu7x:2x2x2"]),
    ("mlperf_dlrm_dcnv2", "v5e:2x4"),
    ("many_tables", "v5p:4x4x8"),
]


@pytest.fixture(
    scope="module",
    params=[
        *(pytest.param(case, id=name) for name, case in CASES.items()),
        *(
            pytest.param((example(name), f"--cluster {cluster}"), id=f"{name} {cluster}", marks=pytest.mark.full)
            for name, cluster in EXAMPLES
        ),
    ],
)
def report(request, tmp_path_factory):
    return compile_into(tmp_path_factory.mktemp("report") / "out", *request.param)["report"]


def handed_to(report, op):
    return sum(use["bytes"] * use["predicted_times"] for use in report["collectives"] if use["op"] == op)


def seconds_by_cause(entries):
    totals = Counter()
    for entry in entries:
        totals[entry["cause"]] += entry["seconds"]
    return dict(+totals)


def test_the_parts_of_memory_add_up_on_every_device(report):
    for parts, device in zip(report["memory"]["devices"], report["devices"], strict=True):
        assert min(parts.values()) >= 0
        assert sum(parts.values()) == device["memory_bytes"] == report["predicted"]["memory_bytes"]
        assert parts["tables"] == device["table_bytes"]


def test_the_timeline_is_the_steps_work(report):
    timeline = report["timeline"]
    assert min(span["seconds"] for span in timeline) >= 0
    step, hidden = (report["predicted"][key] for key in ("step_seconds", "hidden_seconds"))
    assert sum(span["seconds"] for span in timeline) == pytest.approx(step + hidden, rel=ROUNDING)
    assert max(span["start"] + span["seconds"] for span in timeline) == pytest.approx(step, rel=ROUNDING)
    assert seconds_by_cause(timeline) == pytest.approx(seconds_by_cause(report["work"]), rel=ROUNDING)
    on_network = [work for work in report["work"] if work["resource"] in ["link_bytes", "collectives"]]
    in_lane = [span for span in timeline if span["lane"] == "network"]
    assert seconds_by_cause(in_lane) == pytest.approx(seconds_by_cause(on_network), rel=ROUNDING)


def test_the_timelines_peak_is_the_devices(report):
    peak = max(span["activations"] + span["exchange_buffers"] for span in report["timeline"])
    live = [each["bytes"] for each in report["memory"]["live_at_peak"]]
    assert live == sorted(live, reverse=True)
    assert sum(live) == pytest.approx(peak, abs=len(live)) or (len(live) == 12 and sum(live) < peak)
    if report["memory"]["program"] != "init":
        assert {parts["activations"] + parts["exchange_buffers"] for parts in report["memory"]["devices"]} == {peak}


def test_no_device_is_busy_for_longer_than_the_step(report):
    busy = [owner["busy_seconds"] for owner in report["owners"]]
    assert len(busy) == len(report["devices"])
    assert 0 < min(busy) <= max(busy) <= report["predicted"]["step_seconds"]


def test_no_link_carries_more_than_is_priced(report):
    links = report["links"]
    priced = sum(work["amount"] for work in report["work"] if work["resource"] == "link_bytes")
    busiest = max([links["local"], *(load for axis in links["along"] for load in axis)])
    assert busiest <= priced * (1 + ROUNDING) + 1
    assert links["between_hosts"] / links["host_bandwidth"] <= (priced * (1 + ROUNDING) + 1) / links["bandwidth"]
    assert (busiest > 0) == bool(report["collectives"])


def test_the_payload_fits_in_the_buffers(report):
    owners = report["owners"]
    payload = max(owner["bytes_from_each"] for owner in owners) + max(owner["bytes_to_each"] for owner in owners)
    assert min(owner[key] for owner in owners for key in ["bytes_from_each", "bytes_to_each"]) >= 0
    if len(owners) > 1:
        assert payload <= 1.01 * handed_to(report, "all_to_all") / len(owners) + 1


def test_the_graph_is_in_order(report):
    edges = [(edge["from"], to) for to, scope in enumerate(report["graph"]) for edge in scope.get("inputs", [])]
    assert edges
    assert all(source < to for source, to in edges)
    assert {scope["table"] for scope in report["graph"] if "table" in scope} == set(range(len(report["tables"])))


@pytest.mark.parametrize(
    ("cluster", "along", "local"),
    [("cpu:4", [], 1.5), ("v5e:1x4", [[], [1.5] * 3], 0), ("v5e:2x2", [[0.75], [0.75]], 0)],
)
def test_the_links_of_an_all_reduce(cluster, along, local):
    """A ring of four sends 3/4 of the operand twice. Two axes share that."""
    model = edited(CLICKS, {"tables.items.sharding": "replicated", "batch": 65536})
    report = compile_into("out", model, f"--cluster {cluster} --strategy data_parallel")["report"]
    assert {use["op"] for use in report["collectives"]} == {"all_reduce"}
    operands = handed_to(report, "all_reduce")
    assert report["links"]["along"] == [[share * operands for share in axis] for axis in along]
    assert (report["links"]["local"], report["links"]["between_hosts"]) == (local * operands, 0)


def test_the_links_of_an_all_to_all_on_a_line():
    """Each of four chips has a quarter for each other. 1 × 3 quarters cross an outer link, and 2 × 2 the middle one."""
    report = compile_into("out", CLICKS, "--cluster v5e:1x4 --batch 4096 --strategy row_wise")["report"]
    assert {use["op"] for use in report["collectives"]} == {"all_to_all", "all_reduce"}
    quarter, ring = handed_to(report, "all_to_all") / 4, 1.5 * handed_to(report, "all_reduce")
    assert report["links"]["along"] == [[], pytest.approx([ring + pairs * quarter for pairs in [3, 4, 3]], abs=1)]


def test_what_a_device_sends_for_each_collective():
    plan = compile_into("out", *CASES["mixed"])
    uses = plan["report"]["collectives"]
    assert len({use["op"] for use in uses}) >= 3 and len({tuple(use["axes"]) for use in uses}) >= 2
    assert [use["sent_bytes"] for use in uses] == pytest.approx([sent(plan, use) for use in uses], abs=0.5)


def test_the_payload_of_a_whole_table():
    """For each of 16 samples, the owner receives 3 ids, their bags and a gradient of 5 floats, and sends 5 floats."""
    hints = {"tables": {"items": grid(1, 1, [2], "pool")}}
    # The relu keeps the first layer away from the owner.
    model = edited(
        CLICKS, {"nodes.1": node("logit", "relu", "pooled"), "nodes.2": node("loss", "reduce_mean", "logit")}
    )
    owners = compile_into("out", model, "--cluster cpu:4 --batch 64", hints)["report"]["owners"]
    expected = [(0, 0), (0, 0), (16 * 4 * (3 + 3 + 5), 16 * 4 * 5), (0, 0)]
    assert [(owner["bytes_from_each"], owner["bytes_to_each"]) for owner in owners] == expected


@pytest.mark.parametrize("case", ["searched", "mixed"])
def test_the_runners_up_are_those_of_explain(case):
    def form(sharding):
        return sharding | {"devices": None} if isinstance(sharding, dict) else sharding

    plan = compile_into("out", *CASES[case])
    weights = [each for each in plan["report"]["parameters"] if each["name"] in ["top.0.weight", "top.1.weight"]]
    for entry in plan["report"]["tables"] + weights:
        explained = succeed(f"explain out {entry['name']}")
        assert (entry["chosen_by"], step_seconds(plan)) == (explained["chosen_by"], explained["step_seconds"])
        assert len(entry["runners_up"]) == min(len(explained["runners_up"]), 3)
        for other, same_rank in zip(entry["runners_up"], explained["runners_up"], strict=False):
            same = next(each for each in explained["runners_up"] if form(each["sharding"]) == form(other["sharding"]))
            assert other["step_seconds"] == pytest.approx(same["step_seconds"], rel=0.01)
            assert other["step_seconds"] == pytest.approx(same_rank["step_seconds"], rel=0.01)
            assert other.get("ruled_out", False) == (same["ruled_out_by"] is not None)
