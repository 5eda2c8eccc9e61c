"""A Shardwright model file, with every `count` spelled out."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Input:
    dtype: str
    sample_shape: tuple[int, ...]


@dataclass(frozen=True)
class Table:
    rows: int
    dim: int


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...]
    attributes: Json


@dataclass(frozen=True)
class Lookup:
    """A node that reads a table. It pools the `length` ids of a sample into `fields` vectors."""

    name: str
    op: str
    table: str
    combiner: str | None
    ids: str
    weights: str | None
    field_ids: str | None
    length: int
    fields: int


@dataclass(frozen=True)
class Model:
    """Lookups take their operands straight from inputs. `layers` are the other nodes, in the file's order."""

    batch: int
    inputs: dict[str, Input]
    tables: dict[str, Table]
    lookups: tuple[Lookup, ...]
    layers: tuple[Node, ...]
    loss: str
    optimizer: Json

    @staticmethod
    def read(path: Path) -> "Model":
        model = json.loads(path.read_text(encoding="utf-8"))
        named_inputs, named_tables = _named(model["inputs"]), _named(model["tables"])
        counts = {entry["name"]: entry["count"] for entry in (*named_inputs, *model["nodes"]) if "count" in entry}
        inputs = {each["name"]: Input(each["dtype"], tuple(each["shape"][1:])) for each in expanded(named_inputs)}
        nodes = [_node(entry, counts) for entry in expanded(model["nodes"])]
        return Model(
            batch=model["batch"],
            inputs=inputs,
            tables={each["name"]: Table(int(each["rows"]), each["dim"]) for each in expanded(named_tables)},
            lookups=tuple(_lookup(node, inputs) for node in nodes if "table" in node.attributes),
            layers=tuple(node for node in nodes if "table" not in node.attributes),
            loss=model["loss"],
            optimizer=model["optimizer"],
        )

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables.values())

    @property
    def dense_inputs(self) -> list[str]:
        """The inputs that layers read."""
        return [name for name in self.inputs if any(name in layer.inputs for layer in self.layers)]


def _named(section: Json) -> list[Json]:
    return [entry | {"name": name} for name, entry in section.items()]


def expanded(entries: Iterable[Json]) -> Iterator[Json]:
    for entry in entries:
        if "count" in entry:
            text = json.dumps(entry)
            yield from (json.loads(text.replace("{i}", str(i))) for i in range(entry["count"]))
        else:
            yield entry


def _node(entry: Json, counts: dict[str, int]) -> Node:
    inputs: list[str] = []
    for name in entry.get("inputs", []):
        inputs += [name.replace("{i}", str(i)) for i in range(counts[name])] if name in counts else [name]
    attributes = {key: value for key, value in entry.items() if key not in ("name", "op", "inputs", "count")}
    return Node(entry["name"], entry["op"], tuple(inputs), attributes)


def _lookup(node: Node, inputs: dict[str, Input]) -> Lookup:
    if computed := [name for name in node.inputs if name not in inputs]:
        raise ValueError(f'lookup "{node.name}" reads "{computed[0]}", and the benchmarks need that to be an input')
    ids, *others = node.inputs
    return Lookup(
        name=node.name,
        op=node.op,
        table=node.attributes["table"],
        combiner=node.attributes.get("combiner"),
        ids=ids,
        weights=others[0] if others else None,
        field_ids=others[1] if len(others) > 1 else None,
        length=(1, *inputs[ids].sample_shape)[-1],
        fields=node.attributes.get("fields", 1),
    )
