"""The model as a PyTorch module."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchrec import EmbeddingBagCollection, KeyedJaggedTensor

from benchmarks.model import Model, Node
from benchmarks.peers import subset
from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_torch import features

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "none": lambda x: x,
}


def _dot_interaction(node: Node, operands: list[Tensor]) -> Tensor:
    samples, width = len(operands[0]), operands[0].shape[-1]
    vectors = torch.cat([each.flatten(1) for each in operands], 1).view(samples, -1, width)
    gram = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
    return gram.gather(1, torch.from_numpy(subset.pairs(node, vectors.shape[1])).expand(samples, -1))


class Network(nn.Module):  # type: ignore[misc]
    """Gives the mean loss of this rank's samples. Weights are [out, in], as in `nn.Linear`."""

    def __init__(self, model: Model, tables: EmbeddingBagCollection, names: list[str], weights: Arrays) -> None:
        super().__init__()
        self.model = model
        self.tables = tables
        self.places = {name: i for i, name in enumerate(names)}
        self.dense = nn.ParameterList(torch.empty(weights[name].T.shape) for name in names)

    def load_dense(self, weights: Arrays) -> None:
        for name in self.places:
            self._weight(name).detach().copy_(torch.from_numpy(weights[name].T))

    def forward(self, ids: KeyedJaggedTensor, inputs: dict[str, Tensor]) -> Tensor:
        # The exchange goes on until a layer needs its result.
        pending = self.tables(ids)
        values = dict(inputs)
        for node in self.model.layers:
            if not all(name in values for name in node.inputs):
                values |= self._lookups(pending.to_dict())
            values[node.name] = self._apply_node(node, [values[name] for name in node.inputs])
        return values[self.model.loss]

    def _lookups(self, pooled: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            lookup.name: torch.stack([pooled[name] for name in features.names_of(lookup)], 1)
            if lookup.field_ids
            else pooled[lookup.name]
            for lookup in self.model.lookups
        }

    def _weight(self, name: str) -> Tensor:
        return self.dense[self.places[name]]

    def _linear(self, x: Tensor, layer: str, matrix: str = "weight") -> Tensor:
        return functional.linear(x, self._weight(f"{layer}.{matrix}"), self._weight(f"{layer}.bias"))

    def _cross(self, node: Node, first: Tensor) -> Tensor:
        x = first
        for layer in (f"{node.name}.{i}" for i in range(node.attributes["layers"])):
            if "rank" in node.attributes:
                product = self._linear(functional.linear(x, self._weight(f"{layer}.v")), layer, "u")
            else:
                product = self._linear(x, layer)
            x = torch.addcmul(x, first, product)
        return x

    def _apply_node(self, node: Node, operands: list[Tensor]) -> Tensor:
        x = operands[0]
        match node.op:
            case "mlp":
                for i, activation in enumerate(subset.activations(node)):
                    x = ACTIVATIONS[activation](self._linear(x, f"{node.name}.{i}"))
                return x
            case "cross":
                return self._cross(node, x)
            case "dot_interaction":
                return _dot_interaction(node, operands)
            case "concat":
                return torch.cat(operands, node.attributes["axis"])
            case "reshape":
                return x.reshape(subset.reshaped(node, len(x)))
            case "bce_with_logits":
                return functional.binary_cross_entropy_with_logits(x, operands[1].float())
        raise NotImplementedError(node.op)
