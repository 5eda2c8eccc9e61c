"""Names, files, refusals and the check of an import."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from beside_pytorch import expect_predictions, sgd
from small_modules import MODULES, Reversed, Small, batch, clicks
from torch import nn

import shardwright as sw

ROOT = Path(__file__).parents[2]


def imported_from(module, loss=clicks, **options):
    arguments, label = batch(0, 24)
    return sw.from_torch(module, arguments, loss=loss, label=label, optimizer=sgd(module), **options)


def around(body, **parts):
    return Small(body, parts, 8)


def test_parameters_and_nodes_have_the_modules_names():
    module, _ = MODULES["masked_mean"]()
    model = imported_from(module, check=False).model
    compiled = sw.compile(model, "cpu:2", hints={"format": 1, "tables": {"items.weight": "row"}})
    assert set(compiled.parameters) == set(module.state_dict()) - {"dense.1.num_batches_tracked"}
    assert {"items", "dense.0", "dense.1", "dense.2", "head"} <= {node["name"] for node in model["nodes"]}
    assert "row" in compiled.explain("items.weight").text


def test_a_module_may_have_the_name_of_an_input_or_of_the_output():
    module = around(lambda m, ids, dense: m.output(m.dense(dense)), dense=nn.Linear(5, 3), output=nn.Linear(3, 8))
    parameters = sw.compile(imported_from(module).model, "cpu:1").parameters
    assert {"dense.weight", "output.bias"} <= set(parameters)


def test_the_module_and_the_random_numbers_are_left_as_they_were():
    def body(m, ids, dense):
        m.last, m.calls[0] = dense, m.calls[0] + 1
        ids.clamp_(max=9)
        return m.drop(m.norm(m.items(ids).sum(1))) + torch.randn(len(ids), 8) * torch.empty(8).bernoulli_(0.75)

    module = around(body, norm=nn.BatchNorm1d(8), drop=nn.Dropout(0.3), calls=np.zeros(1)).eval()
    arguments, label = batch(0, 24)
    state = torch.get_rng_state()
    model = sw.from_torch(module, arguments, loss=clicks, label=label, optimizer=sgd(module)).model
    assert torch.equal(torch.get_rng_state(), state) and arguments["ids"].max() > 9
    assert not module.training and not module.drop.training and not hasattr(module, "last") and module.calls == 0
    assert module.norm.num_batches_tracked == 0 and not module.norm.running_mean.any()
    assert all(parameter.grad is None for parameter in module.parameters())
    assert [node["p"] for node in model["nodes"] if node["op"] == "dropout"] == [0.3]
    assert [node["op"] for node in model["nodes"]].count("linear") == 1


def test_dropout_is_on_in_training_alone():
    module = around(
        lambda m, ids, dense: m.layer(m.items(ids)).mean(1),
        layer=nn.TransformerEncoderLayer(8, 2, 8, 0.5, batch_first=True),
    )
    imported = imported_from(module)
    session = sw.Session(sw.compile(imported.model, "cpu:2"), init=imported.weights)
    arguments, label = batch(1, 24)
    expect_predictions(session, module, arguments)
    without = clicks(module.eval()(**arguments), label).item()
    assert abs(session.train(arguments | {"label": label}) - without) > 1e-4
    assert [node["op"] for node in imported.model["nodes"]].count("dropout") == 4


def test_a_model_that_only_predicts_keeps_its_dropout_and_running_statistics():
    module = around(
        lambda m, ids, dense: m.rest(m.items(ids).sum(1)), rest=nn.Sequential(nn.BatchNorm1d(8), nn.Dropout())
    )
    model = sw.from_torch(module, batch(0, 24)[0]).model
    assert "loss" not in model and {"batch_norm", "dropout"} <= {node["op"] for node in model["nodes"]}


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-1, 1)


class Awkward(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            x = x + x.detach().numpy().max()
        torch.lgamma(x)  # Nothing depends on it.
        return torch.digamma(x) + x.cumsum(0) + Clipped.apply(x) + x[0]


def test_every_place_that_cannot_be_carried_over_is_named_at_once():
    module = around(lambda m, ids, dense: m.inner(m.items(ids).sum(1).abs()), inner=nn.Sequential(Awkward()))
    with pytest.raises(sw.BadInputError) as raised:
        imported_from(module)
    places = re.findall(r'\n  (\S+) in "inner.0" \(Awkward\), at (\S+):\d+: .*\n    (.*)', str(raised.value))
    assert {file for _, file, _ in places} == {__file__}
    sources = {op: source for op, _, source in places}
    assert set(sources) == {
        "aten.is_nonzero",
        "Tensor.numpy",
        "aten.digamma",
        "aten.cumsum",
        "Clipped.apply",
        "aten.select",
    }
    assert sources["aten.is_nonzero"] == "if x.sum() > 0:"


def counting(m, ids, dense):
    return m.items(ids).sum(1) * m.norm.running_var.mul_(0.5)


def remembering(m, ids, dense):
    m.earlier.append(m.items(ids).sum(1).detach())
    return m.items(ids).sum(1) + m.earlier[0].mean(0)


def catching(m, ids, dense):
    try:
        assert ids.max() < 99
    except AssertionError:
        ids = ids % 40
    return m.items(ids).sum(1)


def sharing_memory():
    module = around(lambda m, ids, _: m.items(ids).sum(1) + m.other(ids).sum(1), other=nn.Embedding(40, 8))
    module.other.weight.data = module.items.weight.data
    return module


class Merging(nn.Linear):
    def train(self, mode=True):
        self.weight.data += not mode
        return super().train(mode)


def scaled_by(factor):
    return lambda: around(lambda m, ids, dense: m.items(ids).sum(1) * factor(ids, dense))


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (lambda: around(lambda m, ids, _: m.own(ids[:, 0]), own=nn.Embedding(40, 8, max_norm=0.1)), "max_norm"),
        (lambda: around(lambda m, ids, _: m.own(ids[:, 0]), own=nn.Embedding(40, 8, scale_grad_by_freq=True)), "freq"),
        (lambda: around(lambda m, ids, _: m.own(m.items(ids[:, 0])), own=nn.BatchNorm1d(8, momentum=None)), "momentum"),
        (lambda: around(counting, norm=nn.BatchNorm1d(8)), 'reads "norm.running_var", which an earlier call'),
        (lambda: around(remembering, earlier=[]), r'reads "earlier\[0\]", which an earlier call'),
        (lambda: around(catching), "goes to Python"),
        (sharing_memory, 'shares its memory with "items.weight"'),
        (lambda: around(lambda m, ids, _: m.items(ids).sum(1), own=Merging(1, 1)), r"its train\(\) changes"),
        (scaled_by(lambda ids, dense: 1 + (random.random() < 1e-9)), "Python's random"),
        (scaled_by(lambda ids, dense: torch.tensor([dense.max()])), "torch.stack for a list"),
        (scaled_by(lambda ids, dense: len(ids) // 2), "from a size"),
        (scaled_by(lambda ids, dense: len(ids[ids >= 0])), "one of several sizes"),
        (scaled_by(lambda ids, dense: dense.repeat(1, 300).sort()[0][:, :1]), r"argsort in Small, at \S+:\d+.*1,024"),
        (scaled_by(lambda ids, dense: dense[:, :1].log()), "the loss is nan in PyTorch too"),
        (lambda: around(lambda m, ids, _: m.items(ids.view(6, -1).T).sum(1)), "mixes the samples"),
        (lambda: around(lambda m, ids, _: m.items(ids.view(24, 6)).sum(1)), "take the batch size from"),
    ],
)
def test_a_refusal_says_why_and_changes_no_weight(module, words):
    module = module()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    with pytest.raises(sw.BadInputError, match=words):
        imported_from(module)
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


def test_the_check_finds_what_the_trace_cannot_see():
    by_size = around(lambda m, ids, dense: m.items(ids).sum(1) * (2 if len(ids) < 30 else dense[:, :1]))
    with pytest.raises(sw.BadInputError, match=r'does not compute what the module does:\n  "output" at \[0, 0\]'):
        imported_from(by_size)
    hooked = around(lambda m, ids, dense: m.items(ids).sum(1))
    hooked.items.weight.register_hook(lambda gradient: gradient / 2)
    with pytest.raises(sw.BadInputError, match=r'the gradient of "items\.weight"'):
        imported_from(hooked)
    assert any("hooks" in line for line in imported_from(hooked, check=False).not_carried_over)
    reverse = Reversed.apply
    with pytest.raises(sw.BadInputError, match=r'the gradient of "items\.weight" has the norm 0'):
        imported_from(around(lambda m, ids, dense: reverse(m.items(ids).sum(1), 1)))


def test_what_is_left_out_is_named():
    def body(m, ids, dense):
        assert (ids >= 0).all()
        m.steps += 1
        m.norm.running_var += 1
        return m.items(ids).sum(1) * min(m.steps / 10, 1)

    lines = "\n".join(imported_from(around(body, steps=0, norm=nn.BatchNorm1d(1)), check=False).not_carried_over)
    assert re.search(r'(?s)assertion.*test_importing.*changes "steps".*buffer "norm.running_var"', lines)


def test_a_size_within_an_op_may_be_that_of_the_traced_batch():
    module = around(
        lambda m, ids, dense: m.conv(dense.repeat(1, 7)[:, None]).mean(2), conv=nn.Conv1d(1, 8, 3, padding=1)
    )
    imported_from(module)


def test_draws_follow_pytorchs_distributions():
    chances = torch.tensor([0.1, 0, 0.6, 0.3])

    class Drawing(nn.Module):
        def forward(self, x):
            count, each = len(x), x + chances
            return {
                "integers": torch.randint(2, 6, (count,)),
                "weighted": torch.multinomial(chances, count, replacement=True),
                "own": torch.multinomial(each, 1, replacement=True)[:, 0],
                "first": torch.multinomial(each, 2)[:, 0],
                "gumbel": nn.functional.gumbel_softmax(each.log()).argmax(1),
                "normal": torch.normal(x + 3, 2),
                "order": torch.randperm(count),
            }

    x = torch.zeros(1000, 1)
    drawn = sw.Session(sw.compile(sw.from_torch(Drawing(), x).model, "cpu:2")).predict({"x": x})
    np.testing.assert_allclose(np.bincount(drawn["integers"]) / 1000, [0, 0, *[0.25] * 4], atol=0.05)
    for name in ("weighted", "own", "first", "gumbel"):
        np.testing.assert_allclose(np.bincount(drawn[name]) / 1000, chances, rtol=0.3, err_msg=name)
    np.testing.assert_allclose([drawn["normal"].mean(), drawn["normal"].std()], [3, 2], atol=0.25)
    assert sorted(drawn["order"]) == list(range(1000)) != list(drawn["order"])


class AnyArguments(nn.Module):
    def forward(self, first, /, *others, scale, **named):
        return (first + others[1] * named["last"]) @ others[0].float() * scale


def test_arguments_are_taken_as_forward_takes_them():
    x, mask = torch.randn(7, 3), torch.ones(3, 3).tril().bool()
    arguments = {"first": x, "others": (mask, x * 2), "scale": torch.tensor(2.0), "last": x + 1}
    imported = sw.from_torch(AnyArguments(), arguments)
    assert set(imported.model["inputs"]) == {"first", "others.1", "last"}
    assert imported.not_carried_over == ["These arguments stay as they are in the example: others.0, scale."]
    with pytest.raises(sw.BadInputError, match="too many positional arguments"):
        sw.from_torch(nn.Identity(), (x, x))
    with pytest.raises(sw.BadInputError, match="SimpleNamespace that holds tensors"):
        sw.from_torch(nn.Identity(), SimpleNamespace(x=x))


def test_a_module_on_the_meta_device_has_no_weights_and_can_take_them_back():
    with torch.device("meta"):
        module, loss = MODULES["transformer"]()
    imported = imported_from(module, loss)
    assert imported.weights is None
    imported.write("out")
    assert [path.name for path in Path("out").iterdir()] == ["model.json"]
    session = sw.Session(sw.compile("out/model.json", "cpu:2"))
    sw.to_torch(session, module)
    expect_predictions(session, module, batch(1, 24)[0])


def test_weights_go_only_into_the_module_that_they_came_from():
    module, _ = MODULES["masked_mean"]()
    imported = imported_from(module, check=False)
    session = sw.Session(sw.compile(imported.model, "cpu:1"), init=imported.weights)
    with pytest.raises(sw.BadInputError, match=r'no "dense\.0\.weight"'):
        sw.to_torch(session, MODULES["gru"]()[0])


def test_an_imported_model_trains_from_a_file_and_has_metrics():
    def loss(output, label):
        return nn.functional.binary_cross_entropy(output.sigmoid().squeeze(1), label, reduction="sum")

    imported = imported_from(around(lambda m, ids, dense: m.items(ids).sum(1)), loss)
    imported.write("out")
    arguments, _ = batch(1, 480)
    Path("data").mkdir()
    np.save("data/ids.npy", arguments["ids"])
    np.save("data/label.npy", (arguments["ids"] < 10).logical_and(arguments["ids"] > 0).any(1).float())
    options = {"init": "out/weights.safetensors", "eval": "data", "epochs": 10}
    assert sw.train(sw.compile("out/model.json", "cpu:2"), "data", **options).metrics["auc"] > 0.9


def run_command(*words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(
        [sys.executable, "-m", "shardwright", *words], capture_output=True, text=True, env=environment
    )


@pytest.mark.parametrize("is_dynamic", [True, False])
@pytest.mark.parametrize("name", ["masked_mean", "transformer", "stopped_gradients", "padded_bags"])
def test_a_saved_program_predicts_on_any_batch(name, is_dynamic):
    from shardwright.torch.saved import import_saved

    module, _ = MODULES[name]()
    module.train(name == "masked_mean")
    if name == "transformer":
        module.body = lambda m, ids, dense: m.encoder(m.items(ids), src_key_padding_mask=ids == 0)[:, 0]
    # As many samples as a row has columns, so that the sizes do not tell which is which.
    arguments, _ = batch(0, 8)
    shapes = {key: {0: torch.export.Dim.DYNAMIC} for key in arguments} if is_dynamic else None
    torch.export.save(torch.export.export(module, (), arguments, dynamic_shapes=shapes), "model.pt2")
    import_saved(Path("model.pt2"), Path("out"), 16)
    compiled = sw.compile("out/model.json", "cpu:8")
    assert compiled.model["batch"] == 16 and "head" in {node["name"] for node in compiled.model["nodes"]}
    expect_predictions(sw.Session(compiled, init="out/weights.safetensors"), module, batch(1, 21)[0])


def test_the_command_imports_a_saved_program_and_names_the_line_that_it_cannot():
    arguments, _ = batch(0, 24)
    torch.export.save(torch.export.export(MODULES["gru"]()[0], (), arguments), "good.pt2")
    result = run_command("import", "good.pt2", "-o", "out", "--json")
    assert result.returncode == 0, result.stderr
    assert list(json.loads(result.stdout)["model"]["tables"]) == ["items.weight"]
    torch.export.save(
        torch.export.export(around(lambda m, ids, _: m.items(ids).sum(1).digamma()), (), arguments), "bad.pt2"
    )
    result = run_command("import", "bad.pt2", "-o", "other")
    assert result.returncode == 2 and "aten.digamma" in result.stderr and not Path("other").exists()


def test_a_file_that_is_no_program_is_refused():
    from shardwright.torch.saved import import_saved

    torch.save({}, "weights.pt2")
    with pytest.raises(sw.BadInputError, match=r"write it with torch\.export\.save"):
        import_saved(Path("weights.pt2"), Path("out"), None)


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_manuals_examples_run(page):
    def blocks(name):
        return re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)

    first, *others = blocks("docs/pytorch.md")
    own = others if page != "README.md" else [block for block in blocks(page) if "from_torch" in block]
    assert own
    exec("\n".join([first, *own]), {})
