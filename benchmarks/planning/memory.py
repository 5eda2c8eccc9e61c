"""Sets the predicted peak memory of a device beside what the cluster's own compiler allots."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

from benchmarks.planning import markdown, models
from benchmarks.planning.command import Json, Rejected, Shardwright, progress
from benchmarks.planning.markdown import Section

Pair = tuple[Path, str]
"""A model and a cluster."""

PAIRS: list[Pair] = [
    (models.example("dlrm_criteo_kaggle"), "v5e:2x4"),
    (models.example("dlrm_criteo_terabyte"), "v4:2x2x2"),
    (models.example("mlperf_dlrm_dcnv2"), "v5e:2x4"),
    (models.example("mlperf_dlrm_dcnv2"), "v6e:2x4"),
    (models.example("nvidia_tiny"), "v6e:2x4"),
    (models.example("nvidia_small"), "v5p:2x2x2"),
    # Small tables and a large batch: nearly all of its memory is activations.
    (models.example("wide_and_deep"), "v5e:2x4"),
]
MOST_ERROR = 0.05
HEADER = ["model", "cluster", "predicted", "compiler's", "error", "target", "temporaries", "error by program"]


def _error(program: Json) -> float:
    return float(program["predicted_bytes"] / program["compiler_bytes"]) - 1


def _peak_program(programs: dict[str, Json]) -> Json:
    """The largest program. Where we and the compiler name different ones, that with the larger error."""
    largest = [max(programs.values(), key=itemgetter(key)) for key in ("predicted_bytes", "compiler_bytes")]
    return max(largest, key=lambda program: abs(_error(program)))


def _figures(programs: dict[str, Json]) -> list[str]:
    peak = _peak_program(programs)
    return [
        markdown.gibibytes(peak["predicted_bytes"]),
        markdown.gibibytes(peak["compiler_bytes"]),
        f"{_error(peak):+.1%}",
        markdown.verdict(f"within {MOST_ERROR:.0%}", abs(_error(peak)) <= MOST_ERROR),
        f"{peak['temporary_bytes'] / peak['compiler_bytes']:.0%}",
        ", ".join(f"`{name}` {_error(program):+.1%}" for name, program in programs.items()),
    ]


def report(shardwright: Shardwright, pairs: Sequence[Pair]) -> Section:
    rows, faults = [], []
    for model, cluster in pairs:
        progress(f"checking {model.stem} on {cluster}, which may take minutes")
        try:
            figures = _figures(shardwright.check(model, cluster).report["programs"])
        except Rejected as error:
            figures = ["fits", "rejected", "", markdown.verdict("never rejected", False), "", ""]
            faults.append(f"`{model.stem}` was said to fit {cluster}, but {error}")
        rows.append([f"`{model.stem}`", f"`{cluster}`", *figures])
    blocks = [
        markdown.paragraph(
            "A device's peak memory in its largest program, as **predicted** and as **compiled** by the cluster's "
            "own compiler in `check`. Nothing was run. Temporaries, which are activations and exchange buffers, are "
            "given as a share of the compiler's figure."
        ),
        markdown.table(HEADER, rows),
    ]
    return Section("Predicted memory beside the compiler's", blocks, faults)
