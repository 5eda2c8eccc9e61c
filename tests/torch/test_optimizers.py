"""Optimizers, their groups and their state carry over, in both directions."""

import copy

import pytest
import torch
from beside_pytorch import agree, expect_state, step
from small_modules import MODULES, batch, clicks
from torch import optim

import shardwright as sw


def tables_and_others(module):
    return [module.items.weight], [own for own in module.parameters() if own is not module.items.weight]


def in_groups(module):
    tables, others = tables_and_others(module)
    groups = [{"params": tables, "lr": 0.1, "weight_decay": 0}, {"params": others[:-1], "betas": (0.5, 0.9)}]
    return optim.AdamW(groups, lr=0.01, weight_decay=0.1, eps=1e-3)


def sparse_adam(module):
    module.items.sparse = True
    tables, others = tables_and_others(module)
    return [optim.SparseAdam(tables, lr=0.05, eps=1e-3), optim.Adam(others, lr=0.01, eps=1e-3)]


def sparse_momentum(module):
    module.items.sparse = True
    return optim.SGD(module.parameters(), lr=0.05, momentum=0.9)


OPTIMIZERS = {
    "momentum": lambda module: optim.SGD(module.parameters(), lr=0.05, momentum=0.8, nesterov=True, weight_decay=0.1),
    "sparse momentum": sparse_momentum,
    "adagrad": lambda module: optim.Adagrad(module.parameters(), lr=0.1, initial_accumulator_value=0.01),
    "adam": lambda module: optim.Adam(module.parameters(), lr=0.02, eps=1e-3, weight_decay=0.01),
    "adamw in groups": in_groups,
    "sparse adam": sparse_adam,
}


def few_rows(seed, size):
    """Each step leaves out rows that another one looks up, on which lazy optimizers differ from the others."""
    arguments, label = batch(seed, size)
    return arguments | {"ids": (arguments["ids"] % 9 + 5 * seed) * (arguments["ids"] > 0)}, label


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_gives_pytorchs_weights(name):
    module, loss = MODULES["masked_mean"]()
    agree(module, few_rows, loss, OPTIMIZERS[name])


@pytest.mark.parametrize("name", ["momentum", "adagrad", "adamw in groups", "sparse adam"])
def test_a_run_goes_from_pytorch_to_us_and_back_as_if_it_had_stayed(name):
    staying, loss = MODULES["masked_mean"]()
    moving = copy.deepcopy(staying)
    of_staying, of_moving = OPTIMIZERS[name](staying), OPTIMIZERS[name](moving)
    batches = [few_rows(seed, 24) for seed in range(5)]
    for arguments, label in batches:
        step(staying, of_staying, loss, arguments, label)

    for arguments, label in batches[:2]:
        step(moving, of_moving, loss, arguments, label)
    imported = sw.from_torch(moving, batches[0][0], loss=loss, label=batches[0][1], optimizer=of_moving)
    with sw.Session(sw.compile(imported.model, "cpu:2"), init=imported.weights) as session:
        for arguments, label in batches[2:4]:
            session.train(arguments | {"label": label})
        sw.to_torch(session, moving, of_moving)
    step(moving, of_moving, loss, *batches[4])
    expect_state(moving, staying.state_dict())


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance = torch.nn.Parameter(torch.zeros(()))

    def forward(self, output, label):
        return clicks(output, label) / self.log_variance.exp() + self.log_variance


def test_a_loss_has_parameters_which_may_have_joined_late():
    def after_two_steps():
        module, loss = MODULES["masked_mean"]()[0], Weighted().requires_grad_(False)
        optimizer = optim.Adam([*module.parameters(), *loss.parameters()], lr=0.02, eps=1e-3)
        for seed in range(2):
            step(module, optimizer, loss, *batch(seed, 24))
        return module, optimizer, loss.requires_grad_()

    staying, (module, optimizer, loss) = after_two_steps(), after_two_steps()
    arguments, label = batch(2, 24)
    imported = sw.from_torch(module, arguments, loss=loss, label=label, optimizer=optimizer, check=False)
    with sw.Session(sw.compile(imported.model, "cpu:1"), init=imported.weights) as session:
        session.train(arguments | {"label": label})
        sw.to_torch(session, module, optimizer, loss=loss)
    step(*staying, arguments, label)
    for own in (staying, (module, optimizer, loss)):
        own[1].zero_grad()
        step(*own, *batch(3, 24))
    expect_state(module, staying[0].state_dict())
    expect_state(loss, staying[2].state_dict())


def test_adam_on_a_large_table_is_kept_and_the_gain_of_lazy_is_priced():
    module = torch.nn.Sequential(torch.nn.EmbeddingBag(200_000, 8), torch.nn.Linear(8, 1))
    arguments, label = batch(0, 24)
    options = {"loss": lambda output, label: (output[:, 0] - label).square().mean(), "label": label}
    imported = sw.from_torch(module, [arguments["ids"]], optimizer=optim.Adam(module.parameters()), **options)
    assert imported.model["optimizer"]["lazy"] is False
    (line,) = imported.not_carried_over
    assert "all 200,000 rows of 0.weight" in line and '"lazy": true' in line
    lazy, faithful = (float(word) for word in line.split("predicted")[1].split() if word[0].isdigit())
    assert lazy < faithful


def test_what_an_optimizer_does_and_we_do_not_is_listed():
    module, loss = MODULES["masked_mean"]()
    tables, others = tables_and_others(module)
    arguments, label = batch(0, 24)
    optimizers = [optim.RMSprop(tables), optim.Adam(others, amsgrad=True), optim.SGD([torch.zeros(1)], dampening=0.1)]
    with pytest.raises(sw.BadInputError, match=r"(?s)4 places.*RMSprop.*amsgrad.*dampening.*does not have"):
        sw.from_torch(module, arguments, loss=loss, label=label, optimizer=optimizers)


def test_a_schedule_is_named():
    module, loss = MODULES["masked_mean"]()
    optimizer = optim.SGD(module.parameters(), lr=0.1)
    optim.lr_scheduler.StepLR(optimizer, 10)
    arguments, label = batch(0, 24)
    imported = sw.from_torch(module, arguments, loss=loss, label=label, optimizer=optimizer, check=False)
    assert any("schedule" in line for line in imported.not_carried_over)
