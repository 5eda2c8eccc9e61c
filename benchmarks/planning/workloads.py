"""The models whose plans are judged, each with the slice and the batch that it is planned for."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.planning import described, models


@dataclass(frozen=True)
class Workload:
    """`limited` says that the targets for the time and memory of a compilation apply."""

    model: Path
    cluster: str
    batch: int = 65_536
    variant: str = ""
    limited: bool = False

    @property
    def label(self) -> str:
        return f"`{self.model.stem}`" + (f", {self.variant}" if self.variant else "")


def published(scratch: Path) -> list[Workload]:
    """The published models. Each slice holds its model in float32, by a worst-case estimate."""
    mlperf = models.example("mlperf_dlrm_dcnv2")
    return [
        Workload(models.example("dlrm_criteo_kaggle"), "v5e:2x4", 4_096),
        Workload(models.example("dlrm_criteo_terabyte"), "v5e:2x4", 2_048),
        Workload(models.example("wide_and_deep"), "v5e:2x4", 128_000),
        Workload(mlperf, "v5e:2x4", variant="row-wise Adagrad"),
        Workload(models.write_with_optimizer(mlperf, "adagrad", scratch / mlperf.name), "v6e:2x4", variant="Adagrad"),
        Workload(models.example("nvidia_tiny"), "v5e:2x4"),
        Workload(models.example("nvidia_small"), "v5e:2x4"),
        Workload(models.example("nvidia_medium"), "v5p:2x2x2"),
        Workload(models.example("nvidia_jumbo"), "v5p:4x4x8"),
        Workload(models.example("nvidia_colossal"), "v5p:8x8x16", limited=True),
        Workload(models.example("hugectr_180_tables"), "v6e:8x8"),
        Workload(models.example("hugectr_510_tables"), "v6e:8x8"),
    ]


def from_description(path: Path, scratch: Path) -> Workload:
    """The described tables on 128 devices, as a model that is written under `scratch`."""
    folder = scratch / "described"
    folder.mkdir()
    model = models.write_bags_into_mlp(described.read_tables(path), folder / path.name)
    return Workload(model, "v5p:4x4x8", limited=True)


def next_larger(cluster: str) -> str:
    """The slice with twice the devices: v5e:2x4 gives v5e:4x4, and that gives v5e:4x8."""
    chip, shape = cluster.split(":")
    shortest, *others = sorted(int(size) for size in shape.split("x"))
    return f"{chip}:{'x'.join(str(size) for size in sorted([2 * shortest, *others]))}"
