"""Holds an imported module against PyTorch itself."""

import copy

import numpy as np
import torch
from torch.utils import _pytree as pytree

import shardwright as sw


def sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.05)


def listed(optimizer):
    return optimizer if isinstance(optimizer, list) else [optimizer]


def fresh(arguments):
    return pytree.tree_map_only(torch.Tensor, torch.clone, arguments, is_leaf=lambda x: hasattr(x, "weights_or_none"))


def step(module, optimizer, loss, arguments, label):
    module.zero_grad()
    value = loss(module(**fresh(arguments)), label)
    value.backward()
    with torch.sparse.check_sparse_tensor_invariants(enable=False):
        for own in listed(optimizer):
            own.step()
    return value.item()


def expect_predictions(session, module, arguments, tolerance=1e-4):
    module.eval()
    theirs = [leaf for leaf in pytree.tree_leaves(module(**fresh(arguments))) if leaf is not None and leaf.dim()]
    module.train()
    ours = session.predict(arguments)
    assert len(ours) == len(theirs)
    for name, expected in zip(session.compiled.model["outputs"], theirs, strict=True):
        np.testing.assert_allclose(ours[name], expected.detach(), rtol=tolerance, atol=tolerance, err_msg=name)


def expect_state(module, expected, tolerance=1e-4):
    for name, tensor in module.state_dict().items():
        np.testing.assert_allclose(tensor, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


def agree(module, batch, loss, optimizer=sgd, cluster="cpu:8", more=5, **options):
    """`batch(seed, size)` gives arguments and a label. The last of the three steps has a smaller batch."""
    start = copy.deepcopy(module.state_dict())
    arguments, label = batch(0, 24)
    own = optimizer(module)
    imported = sw.from_torch(module, arguments, loss=loss, label=label, optimizer=own, **options)
    expect_state(module, start, tolerance=0)
    with sw.Session(sw.compile(imported.model, cluster), init=imported.weights) as session:
        expect_predictions(session, module, batch(1, 24 + more)[0])
        for seed, size in [(2, 24), (3, 24), (4, 19)]:
            arguments, label = batch(seed, size)
            ours = session.train(arguments | {"label": label})
            np.testing.assert_allclose(ours, step(module, own, loss, arguments, label), rtol=1e-4, atol=1e-5)
        trained = copy.deepcopy(module.state_dict())
        assert any(not torch.equal(trained[name], start[name]) for name in start)
        module.load_state_dict(start)
        sw.to_torch(session, module)
        expect_state(module, trained)
        expect_predictions(session, module, batch(5, 24)[0])
    return imported
