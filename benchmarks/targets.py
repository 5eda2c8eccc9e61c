"""The targets for the time of a step, and how near the measured times come."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.contenders import FLOOR, GSPMD, LIMITS, MANUAL, ROUTED, SHARDWRIGHT, TITLES, TORCHREC
from benchmarks.limits import cores
from benchmarks.results import Entry, Results
from benchmarks.workload import CRITEO_KAGGLE

SPEEDUPS = {CRITEO_KAGGLE.name: {GSPMD: 25, MANUAL: 2.5}}
SPEEDUPS_OVER_BEST: dict[str, dict[str, float]] = {
    CRITEO_KAGGLE.name: {TORCHREC: 1.8},
    "multi_field_large": {TORCHREC: 4},
}
LEAST_SPEEDUP_OVER_TORCHREC = 1.5
LEAST_MEAN_SPEEDUP = 2.2
LEAST_PREDICT_SPEEDUP = 2
MOST_OVER_LIMITS = 1.4
# Where the matmuls alone leave no room for the speed-up over TorchRec, this stands in for it.
MOST_OVER_BINDING_LIMITS = 1.15
MOST_OVER_FEW_DEVICES = 1.2
MOST_OVER_FLOOR = {CRITEO_KAGGLE.name: 1.2}
MOST_OF_PROTOTYPE = 0.5
MOST_OVER_BASELINE = 1.05


@dataclass(frozen=True)
class Verdict:
    """`ratio` is None where it has no meaning. `against` names the baseline that it was taken against."""

    ids: str
    devices: int
    measure: str
    target: str
    ratio: float | None
    met: bool
    against: str | None = None


def _verdicts_of(results: Results, ours: Entry) -> Iterator[Verdict]:
    """Ratios are to a peer on as many devices, unless they say "at its best"."""
    model, ids, devices, seconds = results.workload.name, ours.ids, ours.devices, results.seconds(ours)
    beside = {
        each.contender: results.seconds(each) for each in results.runs if (each.ids, each.devices) == (ids, devices)
    }

    def at_least(measure: str, ratio: float, bound: float) -> Verdict:
        return Verdict(ids, devices, measure, f"at least {bound:g}×", ratio, ratio >= bound)

    def at_most(measure: str, ratio: float | None, bound: float, against: str | None = None) -> Verdict:
        return Verdict(
            ids, devices, measure, f"at most {bound:g}×", ratio, ratio is not None and ratio <= bound, against
        )

    for peer in (GSPMD, MANUAL, ROUTED, TORCHREC):
        if best := results.best_entry(peer, ids):
            bound = SPEEDUPS_OVER_BEST.get(model, {}).get(peer, LEAST_SPEEDUP_OVER_TORCHREC if peer == TORCHREC else 1)
            yield at_least(f"speed over {TITLES[peer]} at its best", results.seconds(best) / seconds, bound)
    limits = [results.seconds(each) for each in results.runs if each.contender in LIMITS and each.ids == ids]
    torchrec = results.best_entry(TORCHREC, ids)
    if len(limits) == len(LIMITS):
        yield at_most("time over the two limits", seconds / sum(limits), MOST_OVER_LIMITS)
        if torchrec and results.seconds(torchrec) / LEAST_SPEEDUP_OVER_TORCHREC < MOST_OVER_BINDING_LIMITS * sum(
            limits
        ):
            yield at_most("the same, where they bind TorchRec too", seconds / sum(limits), MOST_OVER_BINDING_LIMITS)
    if devices > cores() and (few := replace(ours, devices=cores())) in results.runs:
        yield at_most(f"time over that on {cores()} devices", seconds / results.seconds(few), MOST_OVER_FEW_DEVICES)
    forwards = [results.predict_seconds(each) for each in results.runs if (each.contender, each.ids) == (TORCHREC, ids)]
    if (forward := min(filter(None, forwards), default=None)) and (predict := results.predict_seconds(ours)):
        yield at_least("speed of `predict` over TorchRec at its best", forward / predict, LEAST_PREDICT_SPEEDUP)
    for peer, bound in SPEEDUPS.get(model, {}).items():
        if peer in beside:
            yield at_least(f"speed over {TITLES[peer]}", beside[peer] / seconds, bound)
    if FLOOR in beside and ROUTED in beside:
        excess = beside[ROUTED] - beside[FLOOR]
        share = (seconds - beside[FLOOR]) / excess if excess > 0 else None
        yield at_most("time above the floor, over the prototype's", share, MOST_OF_PROTOTYPE)
    if FLOOR in beside and model in MOST_OVER_FLOOR:
        yield at_most("time over the floor", seconds / beside[FLOOR], MOST_OVER_FLOOR[model])
    if baselines := [name for name in beside if name not in TITLES]:
        name = min(baselines, key=beside.__getitem__)
        yield at_most("time over the best baseline", seconds / beside[name], MOST_OVER_BASELINE, name)


def verdicts(results: Results) -> list[Verdict]:
    """Those that the contenders that ran allow, for each distribution of ids and number of devices."""
    return [each for entry in results.runs if entry.contender == SHARDWRIGHT for each in _verdicts_of(results, entry)]


def mean_verdicts(measured: Sequence[Results]) -> list[Verdict]:
    """Over all the models."""
    speeds: dict[tuple[str, int], list[float]] = {}
    for results in measured:
        for ours in results.runs:
            if ours.contender == SHARDWRIGHT and (best := results.best_entry(TORCHREC, ours.ids)):
                speeds.setdefault((ours.ids, ours.devices), []).append(results.seconds(best) / results.seconds(ours))
    measure, target = "speed over TorchRec at its best", f"at least {LEAST_MEAN_SPEEDUP}×"
    means = {key: statistics.geometric_mean(each) for key, each in speeds.items()}
    return [Verdict(*key, measure, target, mean, mean >= LEAST_MEAN_SPEEDUP) for key, mean in means.items()]
