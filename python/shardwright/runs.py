"""What the commands of the same names do, from files to files. The options are their flags."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from shardwright import _core
from shardwright._convert import Files, Json, StrPath, Weights, as_file, device_options, file_list, tell, weight_options
from shardwright._signals import deferred_ctrl_c, deferred_termination
from shardwright.compiler import Compiled, Page, Report, core_of

Rate: TypeAlias = float | Callable[[int], float] | Callable[[], float]


class TextOptions(TypedDict, total=False):
    """How data files are read. `format` is for files whose endings name none, and the others are for CSV."""

    format: str
    separator: str
    decimal: str
    skip_rows: int


@dataclass(frozen=True)
class BestEvaluation:
    step: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class TrainResult:
    losses: list[float] = field(repr=False)
    """One for each step, before its update."""
    samples: int
    step: int
    out_of_range: int
    step_seconds: float
    metrics: dict[str, float]
    data: dict[str, Any]
    """The `rows` that were read, and `counts` of what was skipped, filled in or cut, also as `text`."""
    eval_data: dict[str, Any]
    saved: Path | None
    stopped: bool
    """Whether another process asked for the run to stop."""
    ran_on: str
    cache: dict[str, dict[str, int]]
    """For each table in host memory, its `hits` and `misses`."""
    keys: dict[str, dict[str, int]]
    """For each keyed table, the keys that are `live`, and those that were `admitted`, `expired` and `evicted`."""
    profiled: Compiled | None = field(repr=False)
    """With `profile`: the same plan, whose report and page have the measured times beside the predicted ones."""
    best: BestEvaluation | None
    """With `early_stop`: the evaluation at which that metric was best."""
    stopped_early: bool


@dataclass(frozen=True)
class ExportResult:
    outputs: list[str]
    parameters: list[str]
    table_bytes: int
    float32_table_bytes: int
    metrics_before: dict[str, float]
    """On `eval`, with the given weights."""
    metrics_after: dict[str, float]
    """With the exported ones."""


@dataclass(frozen=True)
class PredictResult:
    outputs: list[str]
    samples: int
    out_of_range: int
    data: dict[str, Any]
    ran_on: str
    batch_seconds: float


@dataclass(frozen=True)
class VerifyResult:
    ok: bool
    max_error: float
    tolerance: float
    worst: str
    rows_cut_to: int | None
    batch_cut_to: int | None
    ran_on: str


@dataclass(frozen=True)
class CheckResult:
    ok: bool
    compiler: str
    programs: dict[str, dict[str, Any]]
    linted: bool


def of_the_step(rate: Rate) -> Callable[[Any], Any]:
    """A function of the finished updates, from one of those, of nothing, or a constant."""
    if not callable(rate):
        return lambda _: rate
    function: Callable[..., float] = rate
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return function
    return lambda _: function()


def on_host(rate: Rate) -> Callable[[int], float]:
    function = of_the_step(rate)
    return lambda step: float(function(step))


def _data_options(data: Files | None, text: TextOptions) -> dict[str, Any]:
    if unknown := text.keys() - TextOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    return {"data": file_list(data), "on_message": tell, **text}


def init(
    data: Files,
    label: str,
    output: StrPath | None = None,
    *,
    task: str | None = None,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    trust: Sequence[str] = (),
    batch: int | None = None,
    max_bytes: int | None = None,
    force: bool = False,
    **text: Unpack[TextOptions],
) -> Report:
    """Makes a first model for the data. The report's `data["model"]` is for `compile`."""
    options = _data_options(data, text) | {"label": label, "output": output, "force": force, "task": task}
    options |= {"columns": columns, "ignore": ignore, "trust": trust, "batch": batch, "max_bytes": max_bytes}
    return Report._of(_core.init(options, tell))


def train(
    compiled: Compiled,
    data: Files | None = None,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    shuffle: bool = False,
    shuffle_buffer: int | None = None,
    rates: Mapping[str, Rate] | None = None,
    eval: Files | None = None,
    eval_every: int | None = None,
    recall_at: Sequence[int] | None = None,
    holdout: float | None = None,
    early_stop: str | None = None,
    patience: int | None = None,
    group_by: str | None = None,
    catalog: Files | None = None,
    metrics: StrPath | None = None,
    init: StrPath | Weights | None = None,
    save: StrPath | None = None,
    save_every: int | None = None,
    deltas: int | None = None,
    keep: int | None = None,
    resume: bool = False,
    profile: bool = False,
    backend: str | None = None,
    allow_out_of_range: bool = False,
    on_step: Callable[[int, float], object] | None = None,
    on_eval: Callable[[int, dict[str, float]], object] | None = None,
    **text: Unpack[TextOptions],
) -> TrainResult:
    """`on_step` gets each step and its loss. Whatever ends the run, such as Ctrl-C or an exception, it saves first."""
    options = _data_options(data, text) | device_options(backend)
    options |= {"steps": steps, "epochs": epochs, "shuffle": shuffle, "shuffle_buffer": shuffle_buffer}
    options |= {"eval": file_list(eval), "eval_every": eval_every, "recall_at": recall_at, "metrics": metrics}
    options |= {"holdout": holdout, "early_stop": early_stop, "patience": patience, "group_by": group_by}
    options |= {"save": save, "save_every": save_every, "keep": keep, "resume": resume, "profile": profile}
    options |= {
        "rates": {name: on_host(rate) for name, rate in (rates or {}).items()},
        "init": None if init is None else weight_options(init),
        "allow_out_of_range": allow_out_of_range,
        "deltas": deltas,
        "catalog": file_list(catalog),
        "on_step": on_step,
        "on_eval": on_eval and (lambda step, found: on_eval(step, dict(found))),
    }
    with deferred_ctrl_c() as deliver, deferred_termination(save is not None) as terminate:
        result = _core.train(core_of(compiled), options | {"deliver_ctrl_c": lambda: (terminate(), deliver())[1]})
    profiled, best = result.pop("profiled"), result.pop("best")
    return TrainResult(**result, profiled=profiled and Compiled(profiled), best=best and BestEvaluation(**best))


def predict(
    compiled: Compiled,
    data: Files,
    output: StrPath,
    *,
    init: StrPath | Weights,
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    catalog: Files | None = None,
    top: int | None = None,
    item: str | None = None,
    table_precision: str | None = None,
    backend: str | None = None,
    allow_out_of_range: bool = False,
    **text: Unpack[TextOptions],
) -> PredictResult:
    options = _data_options(data, text) | {
        "output": output,
        "init": weight_options(init) | {"table_precision": table_precision},
        "keep": keep,
        "outputs": outputs,
        "catalog": file_list(catalog),
        "top": top,
        "item": item,
    }
    return PredictResult(
        **_core.predict(core_of(compiled), options | {"backend": backend, "allow_out_of_range": allow_out_of_range})
    )


def verify(compiled: Compiled, *, steps: int = 3, backend: str = "cpu") -> VerifyResult:
    """Runs the programs on random batches, and compares them with a plain one-device evaluator."""
    return VerifyResult(**_core.verify(core_of(compiled), steps, backend, tell))


def check(compiled: Compiled, *, backend: str | None = None) -> CheckResult:
    """Has the target's own compiler compile the programs. Nothing is run."""
    return CheckResult(**_core.check(core_of(compiled), backend or "", tell))


def calibrate(cluster: str, output: StrPath | None = None, *, backend: str | None = None) -> Report:
    """Measures this machine's devices. The file is a profile, for `compile(model, cluster=output)`."""
    return Report._of(_core.calibrate({"cluster": cluster, "output": output, "backend": backend, "on_message": tell}))


def stats(
    model: Json | StrPath,
    data: Files,
    *,
    batch: int | None = None,
    output: StrPath | None = None,
    **text: Unpack[TextOptions],
) -> Report:
    """Measures the ids. The report's `data` is for `compile(stats=...)`."""
    with as_file(model, "model.json") as file:
        return Report._of(_core.stats(file or "", _data_options(data, text) | {"batch": batch, "output": output}))


def export(
    model: Json | StrPath,
    output: StrPath,
    *,
    init: StrPath | Weights,
    outputs: Sequence[str] = (),
    batch: int | None = None,
    onnx: bool = False,
    table_precision: str | None = None,
    eval: Files | None = None,
    **text: Unpack[TextOptions],
) -> ExportResult:
    """Writes whole weights, and a compiled folder that predicts on one device."""
    options = _data_options(None, text) | {
        "output": output,
        "init": weight_options(init) | {"table_precision": table_precision},
        "outputs": outputs,
        "batch": batch,
        "onnx": onnx,
        "eval": file_list(eval),
    }
    with as_file(model, "model.json") as file:
        return ExportResult(**_core.export(file or "", options))


def inspect_checkpoint(path: StrPath) -> Report:
    return Report._of(_core.inspect_checkpoint(path))


def runs_page(files: Files) -> Page:
    """Charts of the loss, the held-out metrics and the speed, from the `metrics` files of `train`, side by side."""
    return Page(_core.runs_page(file_list(files)))
