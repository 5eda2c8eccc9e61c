"""Google's jax-tpu-embedding, set up for the stacks of a compiled folder. Its preparation runs on any host."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jax_tpu_embedding.sparsecore.lib.nn import embedding, embedding_spec, table_stacking
from numpy.typing import NDArray

from benchmarks.model import Model

Arrays = dict[str, NDArray[Any]]
BUFFERS = ("row_pointers", "embedding_ids", "sample_ids", "gains")


@dataclass
class Stack:
    """Google's code stacks the tables and numbers the samples. It is told only their order, rotation and limits."""

    name: str
    devices: int
    cores: int
    features: list[Any]

    @staticmethod
    def all_of(folder: Path, optimizer: Any = None) -> list["Stack"]:
        model = Model.read(folder / "model.json")
        manifest = json.loads((folder / "manifest.json").read_text())
        arguments = {argument["name"]: argument for argument in manifest["programs"]["train"]["arguments"]}
        names = [name.removesuffix("/row_pointers") for name, argument in arguments.items() if "stack" in argument]
        optimizer = optimizer or embedding_spec.SGDOptimizerSpec()
        return [Stack._of(name, model, manifest["devices"], arguments, optimizer) for name in names]

    @staticmethod
    def _of(name: str, model: Model, devices: int, arguments: dict[str, Any], optimizer: Any) -> "Stack":
        ours = arguments[f"{name}/row_pointers"]["stack"]
        lookups = {(lookup.table, lookup.ids): lookup for lookup in model.lookups}
        tables: dict[str, Any] = {}
        features = []
        for entry in ours["lookups"]:
            table = model.tables[entry["table"]]
            combiner = lookups[entry["table"], entry["ids"]].combiner
            spec = embedding_spec.TableSpec(
                name=entry["table"],
                vocabulary_size=table.rows,
                embedding_dim=table.dim,
                initializer=None,
                optimizer=optimizer,
                combiner=combiner,
            )
            shape = model.inputs[entry["ids"]].sample_shape
            bags = model.batch * int(np.prod(shape[:-1]))
            features.append(
                embedding_spec.FeatureSpec(
                    name=entry["ids"],
                    table_spec=tables.setdefault(entry["table"], spec),
                    input_shape=(bags, shape[-1]),
                    output_shape=(bags, table.dim),
                )
            )
        order = [table for table in model.tables if table in tables]
        table_stacking.stack_tables(features, order, devices, ours["cores"], stack_name=name)
        limits = embedding.SparseDenseMatmulInputStats(
            max_ids_per_partition={name: np.array([ours["max_ids_per_partition"]])},
            max_unique_ids_per_partition={name: np.array([ours["max_unique_ids_per_partition"]])},
            required_buffer_size_per_sc={name: np.array([arguments[f"{name}/gains"]["shape"][0] // ours["cores"]])},
        )
        embedding.update_preprocessing_parameters(features, limits, ours["cores"])
        for feature, entry in zip(features, ours["lookups"], strict=True):
            placed = feature.id_transformation
            feature.id_transformation = type(placed)(placed.row_offset, placed.col_offset, entry["first_core"])
        return Stack(name, devices, ours["cores"], features)

    def prepare(self, ids: Arrays, weights: Arrays | None = None) -> Any:
        """Both are by the name of the ids, with a row for each bag."""
        return embedding.preprocess_sparse_dense_matmul_input(
            [ids[feature.name] for feature in self.features],
            weights and [weights[feature.name] for feature in self.features],
            self.features,
            self.devices,
            self.devices,
            num_sc_per_device=self.cores,
            has_leading_dimension=True,
            enable_minibatching=True,
        )[0]

    def named(self, prepared: Any) -> Arrays:
        """As our programs name their arguments."""
        arrays = [each[self.name] for each in prepared.sparse_dense_matmul_input] + [prepared.num_minibatches]
        return {f"{self.name}/{part}": array for part, array in zip((*BUFFERS, "minibatches"), arrays, strict=True)}

    def in_use(self, buffers: Arrays, device: int) -> list[NDArray[Any]]:
        """A device's `BUFFERS`, without their ends, which neither side writes."""
        pointers, *others = (buffers[f"{self.name}/{part}"][device] for part in BUFFERS)
        runs = self.cores * int(buffers[f"{self.name}/minibatches"][device, 0])
        pointers = pointers[: runs * max(self.devices * self.cores, 8)]
        return [pointers, *(other[: -(-pointers[-1] // 8) * 8] for other in others)]
