"""Names are data: no character in one breaks a program, a file or a message."""

import shlex

import pytest
from command import fail, predict, succeed, train
from files import assert_all_close, read_json, write_arrays, write_json
from models import CLICKS, click_data, click_outputs, click_training, click_weights, node

NAMES = {
    "quotes": "a \"b\" 'c' \\ \\22",
    "slashes": "../../up/./and\\down/",
    "scripts": "商品 товар منتج 🛒",
    "syntax": '%v0 {} {0} %s ") loc(" // #a @main\n\t\x00',
}


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_odd_names_go_through_every_command(name):
    ids, label, pooled, logit, loss = (name + suffix for suffix in ["i", "y", "p", "z", "l"])
    model = CLICKS | {
        "name": name,
        "inputs": {ids: CLICKS["inputs"]["ids"], label: CLICKS["inputs"]["label"]},
        "tables": {name: CLICKS["tables"]["items"]},
        "nodes": [
            node(pooled, "embedding_bag", ids, table=name, combiner="sum"),
            node(logit, "linear", pooled, units=1),
            node(loss, "bce_with_logits", logit, label),
        ],
        "outputs": [logit],
        "loss": loss,
    }
    parameters = {"items": name, "logit.weight": f"{logit}.weight", "logit.bias": f"{logit}.bias"}
    data = click_data()
    write_json("model.json", model)
    write_arrays("data.safetensors", {ids: data["ids"], label: data["label"]})
    write_arrays("start.safetensors", {parameters[key]: array for key, array in click_weights().items()})

    folder = "папка \"a\" 'b'"
    quoted = shlex.quote(folder)
    assert succeed(f"compile model.json --cluster cpu:3 -o {quoted}")["output"] == folder
    assert list(read_json(f"{folder}/plan.json")["tables"]) == [name]
    assert read_json(f"{folder}/devices/0.json")["tables"][0]["table"] == name

    _, weights = click_training(click_weights(), data, 3)
    _, saved = train(f"{quoted} --init start.safetensors --data data.safetensors")
    assert_all_close(saved, {parameters[key]: array for key, array in weights.items()})
    predicted = predict(f"{quoted} --init saved.safetensors --data data.safetensors")
    assert_all_close(predicted, {logit: click_outputs(weights, data["ids"])["logit"]})

    write_arrays("data.safetensors", {ids: data["ids"]})
    assert "\n" not in fail(f"train {quoted} --data data.safetensors", 'y" is missing')["message"]
