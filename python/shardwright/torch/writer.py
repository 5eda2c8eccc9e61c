"""A traced graph as a model file, in which nodes have the names of their modules and parameters their own."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from shardwright.torch.example import Example
from shardwright.torch.graph import Node, Stored, Value
from shardwright.torch.places import Place
from shardwright.torch.tracing import Traced

_MOST_WRITTEN_ELEMENTS = 4096
_TRANSPOSING = ("linear", "gru", "lstm")


@dataclass(frozen=True)
class Weight:
    stored: Stored
    is_table: bool = False
    is_transposed: bool = False
    is_statistic: bool = False

    def in_our_layout(self, tensor: torch.Tensor) -> torch.Tensor:
        """Of the weight, or of a slot of its optimizer."""
        own = tensor.detach().to(torch.float32)
        return (own.T if self.is_transposed else own).contiguous()


@dataclass
class Written:
    model: dict[str, Any]
    weights: dict[str, Weight] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    """Those of the model's nodes, but for its results."""


def _elements(value: object) -> object:
    if isinstance(value, list):
        return [_elements(item) for item in value]
    if isinstance(value, float):
        # The shortest text that gives the same float32.
        return str(value) if math.isinf(value) else float(str(torch.tensor(value).numpy()))
    return value


def _only_value(tensor: torch.Tensor) -> float | None:
    if tensor.is_meta or not tensor.numel():
        return None
    first = tensor[(0,) * tensor.dim()]
    return float(first) if first.isfinite() and (tensor == first).all() else None


class _Writer:
    def __init__(self, traced: Traced, has_weights: bool) -> None:
        self.nodes = traced.nodes()
        self.has_weights = has_weights
        self.written = Written({})
        self.names: dict[Node, str] = {}
        self.taken = set(traced.outputs)
        self.repeats: Counter[str] = Counter()
        self.owners: dict[tuple[str, ...], str] = {}
        self.tables: dict[str, Any] = {}
        self.entries: list[dict[str, Any]] = []

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.repeats[wish] += 1
            name = f"{wish}_{self.repeats[wish] + 1}"
        self.taken.add(name)
        return name

    def name_nodes(self) -> None:
        """The inputs choose first, and then the nodes that have parameters."""
        listed = [node for node in self.nodes if node.op != "constant" or not self._is_inline_everywhere(node)]
        kinds = {(node.place.module, node.op) for node in listed if node.op not in ("constant", "input")}
        kinds_by_module = Counter(module for module, _ in kinds)
        for node in sorted(listed, key=lambda node: (node.op != "input", not node.holds)):
            module = node.place.module
            if node.op == "input":
                self.names[node] = node.attributes["name"]
                self.taken.add(node.attributes["name"])
            elif node.holds:
                self.names[node] = self.fresh(self._stem(node) or node.op)
            elif module and kinds_by_module[module] == 1 and node.op != "constant":
                self.names[node] = self.fresh(module)
            else:
                self.names[node] = self.fresh(f"{module}/{node.op}" if module else node.op)

    @staticmethod
    def _stem(node: Node) -> str:
        name = next(iter(node.holds.values())).name
        return name if node.op == "parameter" else name.rpartition(".")[0]

    def _is_inline_everywhere(self, node: Node) -> bool:
        return all(self._is_inline(value, user) for value, user in self._uses.get(node, [(None, None)]))

    def _is_inline(self, value: Value | None, user: Node | None) -> bool:
        """A whole number in a node's inputs is an int32, so it needs an operand beside it that says otherwise."""
        if value is None or user is None or value.constant is None or value.rank or value.dtype == "bool":
            return False
        if value.dtype == "float32":
            return bool(value.constant.isfinite())
        return any(other.constant is None and other.dtype == value.dtype for other in user.inputs)

    def find_uses(self, roots: Iterable[Value]) -> None:
        self._uses: dict[Node, list[tuple[Value | None, Node | None]]] = {root.node: [(None, None)] for root in roots}
        for node in self.nodes:
            for value in node.inputs:
                self._uses.setdefault(value.node, []).append((value, node))

    def reference(self, value: Value, user: Node | None = None) -> object:
        if self._is_inline(value, user):
            assert value.constant is not None
            return _elements(value.constant.item())
        return self.names[value.node] + ("" if value.result is None else f":{value.result}")

    def add(self, node: Node) -> None:
        if node.op == "input" or node not in self.names:
            return
        entry: dict[str, Any] = {"name": self.names[node], "op": node.op}
        if node.inputs:
            entry["inputs"] = [self.reference(value, node) for value in node.inputs]
        entry |= {key: list(value) if isinstance(value, tuple) else value for key, value in node.attributes.items()}
        if node.constant is not None:
            entry |= self._constant(node.constant, entry["name"])
        elif table := node.holds.get("table"):
            self.tables[table.name] = dict(zip(("rows", "dim"), table.tensor.shape, strict=True))
            self.written.weights[table.name] = Weight(table, is_table=True)
            entry["table"] = table.name
        elif node.holds:
            entry |= self._parameters(node, entry["name"])
        self.entries.append(entry)
        self.written.places.append(node.place)

    def _constant(self, tensor: torch.Tensor, name: str) -> dict[str, Any]:
        if tensor.is_floating_point() and not tensor.dim() and tensor.isnan():
            return {"op": "div", "inputs": [0.0, 0.0]}
        is_large = tensor.numel() > _MOST_WRITTEN_ELEMENTS and tensor.is_floating_point()
        if is_large and self.has_weights and tensor.isfinite().all():
            self.written.weights[name] = Weight(Stored(name, tensor, False))
            return {"op": "parameter", "shape": list(tensor.shape), "frozen": True}
        dtype = str(tensor.dtype).removeprefix("torch.")
        return {"value": _elements(tensor.tolist())} | ({} if dtype == "float32" else {"dtype": dtype})

    def _parameters(self, node: Node, name: str) -> dict[str, Any]:
        owner = self.owners.setdefault(tuple(own.name for own in node.holds.values()), name)
        if owner != name:
            return {"share": owner}
        keys: dict[str, Any] = {}
        for suffix, own in node.holds.items():
            is_transposed = node.op in _TRANSPOSING and own.tensor.dim() == 2
            self.written.weights[own.name] = Weight(own, False, is_transposed, suffix.startswith("running_"))
            if own.name != (f"{name}.{suffix}" if suffix else name):
                keys.setdefault("parameter_names", {})[suffix] = own.name
            if node.op == "parameter" and not own.is_parameter:
                keys |= {"frozen": True, "initializer": {"type": "constant", "value": 0}}
            elif node.op == "parameter" and (value := _only_value(own.tensor.detach())) is not None:
                keys["initializer"] = {"type": "constant", "value": _elements(value)}
        return keys


def write_model(traced: Traced, example: Example, name: str, has_weights: bool) -> Written:
    """Without optimizers."""
    writer = _Writer(traced, has_weights)
    writer.find_uses([*traced.outputs.values(), *filter(None, [traced.loss])])
    read = {node.attributes["name"] for node in writer.nodes if node.op == "input"}
    # Inputs and nodes share their names.
    outputs = {f"output:{key}" if key in read else key: value for key, value in traced.outputs.items()}
    writer.taken |= read | set(outputs)
    loss = traced.loss and writer.fresh("loss")
    writer.name_nodes()
    for node in writer.nodes:
        writer.add(node)
    results = outputs | ({loss: traced.loss} if loss and traced.loss else {})
    writer.entries += [
        {"name": key, "op": "identity", "inputs": [writer.reference(own)]} for key, own in results.items()
    ]

    inputs = {column.name: column.declaration() for column in example.columns.values() if column.name in read}
    model = {"format": 1, "name": name, "batch": example.batch, "inputs": inputs, "tables": writer.tables}
    writer.written.model = model | {"nodes": writer.entries} | ({"outputs": list(outputs)} if outputs else {})
    writer.written.model |= {"loss": loss} if loss else {}
    writer.written.outputs = list(outputs)
    return writer.written
