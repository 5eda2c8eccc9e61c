"""Planning a model for a cluster. This needs no devices, and all its figures are predicted."""

import html
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from shardwright import _core
from shardwright._convert import Json, StrPath, as_file, plan_options, tell, to_json
from shardwright.errors import BadInputError


@dataclass(frozen=True, repr=False)
class Report:
    """What a command prints: its `text`, and as `data` what it gives with --json."""

    text: str
    data: dict[str, Any]

    @classmethod
    def _of(cls, text_and_json: tuple[str, str]) -> "Report":
        return cls(text_and_json[0], json.loads(text_and_json[1]))

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Page:
    """A page of the viewer, as one file of HTML. A notebook shows it."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;min-height:640px;border:0"
        allowed = "allow-scripts allow-downloads"
        return f'<iframe sandbox="{allowed}" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


class FitReport(Report):
    def page(self) -> Page:
        """A chart of the predicted step against the number of chips, for each kind of chip."""
        return Page(_core.fit_page(json.dumps(self.data)))


class ParameterInfo(NamedTuple):
    """A table or a dense tensor that is kept from step to step."""

    shape: tuple[int, ...]
    torch_axes: tuple[int, ...]
    """`array.transpose(torch_axes)` gives PyTorch's layout."""
    slots: tuple[str, ...]
    """Its optimizer's, such as "m" for the tensor "NAME/m"."""
    is_table: bool


class Compiled:
    """A model with its plan and its programs. It never changes."""

    def __init__(self, core: _core.Compiled) -> None:
        self._core = core

    def summary(self) -> str:
        return self._core.summary()

    @property
    def report(self) -> dict[str, Any]:
        """`fits`, `predicted`, `baselines`, `devices` and `programs`."""
        return dict(json.loads(self._core.report()))

    @cached_property
    def _plan_text(self) -> str:
        """It is kept, since its advice takes several searches."""
        return self._core.plan()

    @property
    def plan(self) -> dict[str, Any]:
        """All of plan.json. Edit it, and `compile(model, plan=...)` prices the result."""
        return dict(json.loads(self._plan_text))

    @property
    def model(self) -> dict[str, Any]:
        """The model file, with its defaults filled in."""
        return dict(json.loads(self._core.model()))

    @property
    def parameters(self) -> dict[str, ParameterInfo]:
        return {
            name: ParameterInfo(tuple(shape), tuple(axes), tuple(slots), is_table)
            for name, (shape, axes, slots, is_table) in self._core.parameters().items()
        }

    @property
    def warnings(self) -> list[str]:
        """What the model declares to no effect. `compile` and `open_compiled` log these."""
        return self._core.warnings()

    def stablehlo(self, program: str = "train") -> str:
        return self._core.program(program)[0]

    def write(self, folder: StrPath) -> None:
        self._core.write(folder)

    def explain(self, name: str = "") -> Report:
        """Why a table, a parameter or a node is where it is, or without a name an overview."""
        return Report._of(self._core.explain(name))

    def diff(self, after: "Compiled") -> Report:
        return Report._of(self._core.diff(core_of(after)))

    def page(self, after: "Compiled | None" = None) -> Page:
        """With `after`, it compares the two plans."""
        return Page(_core.page(self._plan_text, None if after is None else core_of(after).plan()))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()


def core_of(compiled: Compiled) -> _core.Compiled:
    if not isinstance(compiled, Compiled):
        raise TypeError(f"give what compile or open_compiled returns, not a {type(compiled).__name__}")
    return compiled._core


def _with_warnings(core: _core.Compiled) -> Compiled:
    for warning in core.warnings():
        logging.getLogger("shardwright").warning("%s", warning)
    return Compiled(core)


def compile(
    model: Json | StrPath,
    cluster: str | None = None,
    *,
    batch: int | None = None,
    memory: str | int | None = None,
    host_memory: str | int | None = None,
    mode: Literal["train", "predict"] = "train",
    hints: Json | StrPath | None = None,
    strategy: str | None = None,
    plan: Json | StrPath | None = None,
    stats: Json | StrPath | None = None,
    sparsecore: bool = False,
    trust_estimate: bool = False,
    threads: int = 0,
) -> Compiled:
    """Searches for a plan, or prices the given one, and emits its programs. The options are the command's flags."""
    if mode not in ("train", "predict"):
        raise BadInputError(f"it is {mode!r}; choose train or predict", "mode")
    with as_file(plan, "plan.json") as plan_file, as_file(stats, "stats.json") as stats_file:
        options = plan_options(cluster, memory, host_memory, hints, batch=batch, predict_only=mode == "predict")
        options |= {"strategy": strategy, "threads": threads}
        options |= {"plan": plan_file, "stats": stats_file, "sparsecore": sparsecore, "trust_estimate": trust_estimate}
        if isinstance(model, Mapping):
            return _with_warnings(_core.compile_text(to_json(model), options))
        return _with_warnings(_core.compile_file(model, options))


def open_compiled(folder: StrPath) -> Compiled:
    return _with_warnings(_core.open_compiled(folder, tell))


def fit(
    model: Json | StrPath,
    chips: Sequence[str] = (),
    *,
    batch: int | None = None,
    memory: str | int | None = None,
    host_memory: str | int | None = None,
    hints: Json | StrPath | None = None,
    sparsecore: bool = False,
    slices: int = 4,
) -> FitReport:
    """The smallest slice of each chip that holds the model, and larger ones up to `slices` in all."""
    with as_file(model, "model.json") as file:
        text, data = _core.fit(
            file or "",
            [chips] if isinstance(chips, str) else list(chips),
            slices,
            plan_options(None, memory, host_memory, hints, batch=batch, sparsecore=sparsecore),
            tell,
        )
    return FitReport(text, json.loads(data))
