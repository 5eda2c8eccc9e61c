"""`serve`: the scores of `predict` over HTTP, for Triton's own client and for plain requests."""

import json
import re
import signal
import socket
import struct
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import tritonclient.http as triton
from command import fail, predict, succeed
from echo import MODEL, floats, hashed, ids, learn, write_csv, write_echo
from files import assert_all_close, assert_close, code_blocks, write_arrays, write_json
from models import CLICKS, RECOMMENDERS, click_weights, edited, example, node, tensor
from served import repeating, serving, tensor_of, wait_until
from test_export import random_inputs
from tritonclient.utils import InferenceServerException

EXPORTED = "served --init served/weights.safetensors"
RAW = {
    "age": floats(1, default=30, standardize=True),
    "dense": tensor("float32", 2),
    "city": ids(1, vocabulary="cities"),
    "user": ids(1, hash=1000),
    "tags": ids(3, split="|", hash=1000, truncate="keep_last"),
    "items": tensor("int32", 3),
}
CELLS = {
    "age": ["20,5", "", "?", " 70 "],
    "city": ["Köln", "Oslo", "?", "new"],
    "user": ["7", "-1", "12,0", "True"],
    "tags": ["1|2", "", "3|4|5|6", "7"],
}
ARRAYS = {
    "dense": np.arange(8, dtype=np.float32).reshape(4, 2) / 3,
    "items": np.array([[1, 2, 3], [4, -1, -1], [-1, -1, -1], [999, 0, -1]], np.int32),
}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """A server of a model whose outputs are its inputs, and what `predict` makes of CELLS in a CSV file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("echo"))
        keys = {"name": "echo", "batch": 8, "data": {"missing": ["?"], "decimal": ","}}
        keys["vocabularies"] = {"cities": {"size": 9}}
        of_cells = {name: RAW[name] for name in CELLS}
        write_csv("data.csv", CELLS, delimiter=";")
        write_csv("taught.csv", {name: cells[:3] for name, cells in CELLS.items()} | {"age": [1, 2, 9]}, delimiter=";")
        write_echo(of_cells, **keys)
        learn("taught.csv")
        expected = predict(f"{MODEL} --init weights.safetensors --data data.csv") | ARRAYS
        Path("weights.safetensors").rename("learned.safetensors")
        write_echo(RAW, ["items"], **keys, outputs=[*RAW, "items.rows"])
        np.save("t.npy", np.zeros((1000, 1), np.float32))
        succeed("export model.json --init learned.safetensors t=t.npy -o served")
        with serving("served --max-rows 50 --max-request-bytes 100000") as served:
            served.expected = expected | {"items.rows": np.zeros((4, 3, 1))}
            yield served


def inputs_with(*changed, rows=4):
    """The echo's inputs as JSON, with these in place of their namesakes."""
    usual = [tensor_of(name, "BYTES", cells[:rows]) for name, cells in CELLS.items()]
    usual += [tensor_of("dense", "FP32", ARRAYS["dense"][:rows].tolist(), [rows, 2])]
    usual += [tensor_of("items", "INT32", ARRAYS["items"][:rows].tolist(), [rows, 3])]
    return [each for each in usual if each["name"] not in [own["name"] for own in changed]] + list(changed)


def echoed(echo, changed, name=None):
    status, answer = echo.post({"inputs": inputs_with(changed), "outputs": [{"name": name or changed["name"]}]})
    assert status == 200, answer
    (output,) = answer["outputs"]
    return np.reshape(output["data"], output["shape"]).tolist()


def test_health_and_metadata(echo):
    with echo.client() as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("echo")
        assert client.is_model_ready("echo", "1")
        assert not client.is_model_ready("echo", "2")
        assert not client.is_model_ready("echoes")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("echo", "1")
        with pytest.raises(InferenceServerException, match='no model "other"'):
            client.get_model_metadata("other")
    assert (metadata["name"], metadata["versions"]) == ("echo", ["1"])
    assert [tuple(each.values()) for each in metadata["inputs"]] == [
        ("age", "FP32", [-1, 1]),
        ("dense", "FP32", [-1, 2]),
        *((name, "BYTES", [-1, 1]) for name in ("city", "user", "tags")),
        ("items", "INT32", [-1, 3]),
    ]
    assert metadata["outputs"][-1] == {"name": "items.rows", "datatype": "FP32", "shape": [-1, 3, 1]}
    assert echo.call("/v2/models/echo/infer")[0].getheader("Allow") == "POST"
    assert [echo.call(path)[0].status for path in ("/", "/v2/models/echo/config", "/v2?x=1")] == [404, 404, 200]


@pytest.mark.parametrize("binary", [True, False])
def test_cells_mean_what_they_do_in_a_file(echo, binary):
    assert_all_close(echo.infer(CELLS | ARRAYS, binary, list(echo.expected)), echo.expected)


def test_other_columns_are_ignored_and_names_match_in_any_case(echo):
    columns = {name.upper(): np.reshape(cells, (4, 1)) for name, cells in CELLS.items()}
    assert_all_close(echo.infer(columns | ARRAYS | {"label": [1.0]}), echo.expected)


@pytest.mark.parametrize("binary", [True, False])
def test_every_datatype_gives_a_value_its_id(echo, binary):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    cases = [np.array([7, 100, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in integers]
    cases += [np.array([7, -1, 0.1, 2.5], dtype) for dtype in ("float16", "float32", "float64")]
    for values in [*cases, np.array([True, False, True, True])]:
        expected = [[hashed(str(value).lower().removesuffix(".0"), 1000)] for value in values]
        assert echo.infer(CELLS | ARRAYS | {"user": values}, binary)["user"].tolist() == expected, values.dtype


def test_bfloat16(echo):
    own = {"name": "dense", "datatype": "BF16", "shape": [1, 2], "parameters": {"binary_data_size": 4}}
    header = json.dumps({"inputs": inputs_with(own, rows=1), "outputs": [{"name": "dense"}]}).encode()
    body = header + struct.pack("<2H", 0x3FC0, 0xC000)
    assert echo.post(body, {"Inference-Header-Content-Length": len(header)})[1]["outputs"][0]["data"] == [1.5, -2]


def test_bags_as_lists(echo):
    tags = echo.expected["tags"].tolist()
    numbers = [[1, 2, -1, -1], [-1] * 4, [3, 4, 5, 6], [7, -1, -1, -1]]
    texts = [[str(each) if each > 0 else "" for each in row] for row in numbers]
    assert echoed(echo, tensor_of("tags", "INT64", numbers)) == tags
    assert echoed(echo, tensor_of("tags", "BYTES", texts)) == tags
    assert echoed(echo, tensor_of("tags", "INT64", [[-1], [-1], [-1], [7]])) == [tags[1]] * 3 + [tags[3]]
    assert echoed(echo, tensor_of("tags", "INT64", [], [4, 0])) == [tags[1]] * 4
    assert echoed(echo, tensor_of("items", "INT32", [5, None, 6, 7], [4, 1])) == [
        [each, -1, -1] for each in (5, -1, 6, 7)
    ]


def test_null_and_nan_are_missing(echo):
    assert_close(echoed(echo, tensor_of("age", "FP64", [20.5, None, np.nan, 70])), echo.expected["age"])


def test_id_and_outputs(echo):
    outputs = [{"name": "user"}, {"name": "dense", "parameters": {"binary_data": False}}]
    request = {"id": 'é"1', "parameters": {"binary_data_output": True}, "inputs": inputs_with(), "outputs": outputs}
    response, body = echo.call("/v2/models/echo/versions/1/infer", request)
    length = int(response.getheader("Inference-Header-Content-Length"))
    result = triton.InferenceServerClient.parse_response_body(body, header_length=length)
    answer = result.get_response()
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ('é"1', "echo", "1")
    assert [(each["name"], "data" in each) for each in answer["outputs"]] == [("user", False), ("dense", True)]
    for name in ("user", "dense"):
        np.testing.assert_array_equal(result.as_numpy(name), echo.expected[name])


def test_requests_of_any_size(echo):
    for rows in (0, 1, 9, 50):
        order = np.arange(rows) % 4
        actual = echo.infer({name: np.asarray(values)[order] for name, values in (CELLS | ARRAYS).items()})
        assert_all_close(actual, {name: values[order] for name, values in echo.expected.items()})


@pytest.mark.parametrize(
    ("changed", "status", "parts"),
    [
        (tensor_of("age", "BYTES", ["1", "2", "old", "4"]), 400, ['row 2, column "age"', '"old"']),
        (tensor_of("age", "FP32", [1, "2", 3, 4]), 400, ['row 1, column "age"', "no FP32"]),
        (tensor_of("age", "INT8", [1, 2, 3, 128]), 400, ['row 3, column "age"', "128"]),
        (tensor_of("age", "INT32", [1, 2.5, 3, 4]), 400, ['row 1, column "age"', "2.5"]),
        (tensor_of("age", "FLOAT", [1, 2, 3, 4]), 400, ['column "age"', "FP32"]),
        (tensor_of("age", "FP32", [1, 2, 3]), 400, ["4 rows", '"age" has 3']),
        (tensor_of("age", "FP32", [1, 2, 3], [4]), 400, ['column "age"', "needs 4 values"]),
        (tensor_of("age", "FP32", [1] * 5, [4]), 400, ['column "age"', "has more"]),
        (tensor_of("age", "FP32", [1] * 51), 413, ["51 rows", "--max-rows"]),
        (tensor_of("age", "FP32", [], [2**32, 2**32]), 413, ["more elements"]),
        (tensor_of("age", "FP32", [], [4, 9999, 0]), 400, ["empty lists"]),
        (tensor_of("age", "FP32", [], [-1]), 400, ["at least 0"]),
        (tensor_of("user", "FP32", [1, 2**24 + 1, 3, 4]), 400, ['row 1, column "user"', "cannot be an id"]),
        (tensor_of("dense", "FP32", [[1, 2], [3], [4, 5], [6, 7]], [4, 2]), 400, ['row 1, column "dense"']),
        (tensor_of("dense", "FP32", [[1]] * 4), 400, ['row 0, column "dense"', "needs 2"]),
        (tensor_of("dense", "FP32", [[1, 2]] * 3 + [[1, None]]), 400, ['row 3, column "dense"', "missing"]),
        (tensor_of("dense", "FP32", [[1, 2]] * 3 + [[1, 1e39]]), 400, ['row 3, column "dense"', "too large"]),
        (tensor_of("items", "INT64", [[1], [2], [1000], [3]]), 400, ['row 2, column "items"', "1000 is out of range"]),
        (tensor_of("items", "INT64", [[1, 2, 3, 4]] * 4), 400, ['row 0, column "items"', "holds 3"]),
        ({"name": "age", "datatype": "FP32", "shape": [4]}, 400, ['column "age"', '"data"']),
        ({"name": "age", "datatype": "FP32", "shape": [4], "parameters": {"binary_data_size": 16}}, 400, ["0 bytes"]),
    ],
)
def test_a_bad_column(echo, changed, status, parts):
    echo.refuses(inputs_with(changed), status, *parts)


def test_a_bad_request(echo):
    before = echo.metric("requests_total", status=413)
    echo.refuses(inputs_with()[1:], 400, 'column "age"', "missing")
    echo.refuses(inputs_with() + inputs_with()[:1], 400, 'column "age"', "more than once")
    echo.refuses({"inputs": inputs_with(), "outputs": [{"name": "users"}]}, 400, 'did you mean "user"')
    echo.refuses('{"inputs": [}', 400, "byte 12")
    echo.refuses("{}", 400, "has 2 bytes", headers={"Inference-Header-Content-Length": "3"})
    echo.refuses("{}", 415, "gzip", headers={"Content-Encoding": "gzip"})
    echo.refuses('{"x": ' + "[" * 9999, 413, "nested")
    echo.refuses('{"inputs": [{"data": ' + "[" * 9999, 413, "nested")
    echo.refuses(b" " * 5_000_000, 413, "100,000 bytes")
    echo.refuses(iter([b" " * 60_000] * 2), 413, "100,000 bytes")
    assert echo.metric("requests_total", status=413) == before + 4
    with pytest.raises(InferenceServerException, match=r'row 1, column "city".*not UTF-8'):
        echo.infer(CELLS | ARRAYS | {"city": np.array([b"a", b"K\xf6ln", b"c", b"d"], object)})


def test_a_foreign_page_is_refused(echo):
    echo.refuses(inputs_with(), 403, "Host", headers={"Host": f"example.test:{echo.port}"})
    echo.refuses(inputs_with(), 403, "web page", headers={"Origin": "http://example.test"})
    assert echo.post(inputs_with(), {"Host": "localhost:9", "Origin": "http://localhost:9"})[0] == 200


def test_what_cannot_be_served(echo):
    fail(f"serve . --port {echo.port}", "in use", place="--port")
    fail("serve . --port 0", "not an exported folder")
    fail("serve . --port 0 --max-rows 0", place="--max-rows")


def export_clicks(changes=None, weights=None, flags=""):
    write_json("model.json", edited(CLICKS, {"batch": 32} | (changes or {})))
    write_arrays("weights.safetensors", click_weights() if weights is None else weights)
    succeed(f"export model.json --init weights.safetensors -o served {flags}")


def logits_of(bags, weights):
    rows = np.where(np.asarray(bags)[..., None] < 0, 0, weights["items"][bags])
    return rows.sum(1) @ weights["logit.weight"] + weights["logit.bias"]


@pytest.mark.full
def test_a_small_request_cannot_ask_for_gigabytes_of_outputs():
    wide = node("wide", "broadcast", "logit", shape=["batch", 100_000])
    export_clicks({"nodes": [*CLICKS["nodes"], wide], "outputs": ["wide"]})
    with serving("served") as served:
        served.refuses([tensor_of("ids", "INT32", [[1]] * 16_000)], 413, "16,000 rows", "at most 671 ")
        assert served.infer({"ids": [[1], [2]]})["wide"].shape == (2, 100_000)


def test_requests_share_batches_and_only_the_bad_ones_fail():
    weights = click_weights()
    weights["items"][10, :2], weights["logit.weight"][:2] = 3e38, [[1], [-1]]
    nodes = [node("next", "add", "ids", 1), *edited(CLICKS, {"nodes.0.inputs": ["next"]})["nodes"]]
    export_clicks({"nodes": nodes}, weights)
    with serving("served") as served:

        def ask(number):
            bags = np.random.default_rng().integers(0, 9, (70 + number, 3))
            if number < 2:
                bags[37] = 9 + number
                parts = [['"logit" is NaN'], ['column "ids"', "out of range"]][number]
                served.refuses([tensor_of("ids", "INT64", bags.tolist())], 400, "row 37:", *parts)
                return
            status, answer = served.post([tensor_of("ids", "INT64", bags.tolist())])
            assert status == 200, answer
            assert_close(answer["outputs"][0]["data"], logits_of(bags + 1, weights)[:, 0])

        with repeating(ask, 8) as failures:
            wait_until(lambda: failures or served.metric("requests_total", status=400) > 30)
        assert served.metric("request_seconds_count") == served.metric("requests_total", status=200) > 0
        assert served.metric("batch_rows_bucket", le=32) == served.metric("batch_rows_count")
        assert served.metric("queue_rows") == 0


def test_a_model_that_mixes_samples_scores_each_request_alone_and_its_queue_is_limited():
    nodes = [node("mean", "reduce_mean", "x"), node("y", "sub", "x", "mean")]
    write_json("model.json", {"format": 1, "batch": 4, "inputs": {"x": floats(1)}, "nodes": nodes, "outputs": ["y"]})
    write_arrays("weights.safetensors", {})
    succeed("export model.json --init weights.safetensors -o served")
    with serving("served --max-queue 1500") as served:
        assert "scored alone" in served.messages[0]

        def ask(number):
            request = {"inputs": [tensor_of("x", "FP32", [number, number + 2] * 301)]}
            response, body = served.call("/v2/models/model/infer", request)
            if response.status == 503:
                assert response.getheader("Retry-After") == "1"
                assert b"--max-queue" in body
            else:
                assert json.loads(body)["outputs"][0]["data"] == [-1, 1] * 301

        with repeating(ask, 6) as failures:
            wait_until(lambda: failures or min(served.metric("requests_total", status=each) for each in (200, 503)) > 5)


def test_top_k_gives_the_values_of_its_vocabulary():
    name = 'a/b "ü" 100%'
    model = {"format": 1, "name": name, "batch": 1, "inputs": {"seen": ids(2, split="|", vocabulary="films")}}
    model["vocabularies"] = {"films": {"values": ["Up", 'Léon "2"', "Heat"]}}
    model["tables"] = {"t": {"rows": 4, "dim": 1}}
    model["nodes"] = [
        node("taste", "embedding_bag", "seen", table="t", combiner="sum"),
        node("best", "top_k", "taste", "seen", table="t", k=2),
    ]
    write_json("model.json", model | {"outputs": ["best:0", "best:1"]})
    write_arrays("weights.safetensors", {"t": np.array([[9], [1], [3], [2]], np.float32)})
    succeed("export model.json --init weights.safetensors -o served")
    with serving("served") as served:
        served.name = name
        for binary in (True, False):
            actual = served.infer({"seen": ["Up", "Up|Heat"]}, binary, ["best:0", "best:1"])
            assert actual["best:0"].tolist() == [[3, 2], [9, -np.inf if binary else np.finfo(np.float32).min]]
            films = [each.decode() if binary else each for each in actual["best:1"].flat]
            assert films == ['Léon "2"', "Heat", 'Léon "2"', ""]
        assert served.call(f"/v2/models/{quote(name, safe='')}/ready")[0].status == 200
        assert 'rows_total{model="a/b \\"ü\\" 100%"} 4\n' in served.call("/metrics")[1].decode()


def test_sigterm_lets_a_request_finish():
    export_clicks()
    body = json.dumps({"inputs": [tensor_of("ids", "INT32", [[1, 2, 11]])]}).encode()
    with serving("served --allow-out-of-range") as served, served.connect() as idle, served.connect() as begun:
        idle.connect()
        begun.putrequest("POST", "/v2/models/clicks/infer")
        begun.putheader("Content-Length", len(body))
        begun.endheaders(body[:9])
        served.process.send_signal(signal.SIGTERM)
        assert idle.sock.recv(1) == b""
        begun.send(body[9:])
        answer = json.load(begun.getresponse())
        assert_close(answer["outputs"][0]["data"], logits_of([[1, 2]], click_weights())[0])
        served.process.wait()


def test_the_manuals_request():
    request = json.loads(code_blocks("docs/serving.md", "json")[0])
    write_echo({"age": floats(1), "tags": ids(3, split="|", hash=9), "history": ids(5, modulo=9)}, batch=1)
    succeed("export model.json --init weights.safetensors -o served")
    with serving("served") as served:
        assert served.post(request)[0] == 200


@pytest.mark.full
def test_flat_bags_and_columns_within_an_array():
    inputs = {"bag": ids(3, offsets="starts", modulo=9), "second": floats(1, column="pair[1]")}
    write_echo(inputs, batch=4)
    succeed("export model.json --init weights.safetensors -o served")
    with serving("served") as served:
        actual = served.infer({"bag": [5, 6, 7], "starts": [0, 2, 2], "pair": np.arange(6.0).reshape(3, 2)})
    assert actual["second"].tolist() == [[1], [3], [5]]
    assert actual["bag"].tolist() == [[5, 6, -1], [-1] * 3, [7, -1, -1]]


@pytest.mark.full
@pytest.mark.parametrize("name", RECOMMENDERS)
def test_a_sharded_recommender_scores_as_predict_does(name):
    model = example(name) | {"batch": 40}
    write_json("model.json", model)
    data = random_inputs(model, 53)
    write_arrays("data.safetensors", data)
    succeed(f"train {MODEL} --steps 0 --save run")
    succeed("export model.json --init run -o served")
    expected = predict(f"{EXPORTED} --data data.safetensors")
    with serving("served --cluster cpu:3") as served:
        assert "3 CPU devices, in batches of 3, 9, 33 or 40" in served.messages[0]
        for rows in (1, 9, 30, 53):
            actual = served.infer({name: values[:rows] for name, values in data.items()})
            assert_all_close(actual, {name: values[:rows] for name, values in expected.items()})


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("--cluster cpu:2 --memory 1MiB", "int8"),
        pytest.param("", "int4", marks=pytest.mark.full),
        pytest.param("--cluster v5e:1x2 --backend cpu --memory 2MiB", "float32", marks=pytest.mark.full),
    ],
)
def test_tables_that_are_rounded_or_stay_on_the_host(flags, precision):
    random = np.random.default_rng(0)
    weights = click_weights() | {"items": random.normal(size=(300_000, 5)).astype(np.float32)}
    export_clicks({"tables.items.rows": 300_000, "batch": 8}, weights)
    bags = random.integers(0, 300_000, (3000, 3)).astype(np.int32)
    write_arrays("data.safetensors", {"ids": bags})
    expected = predict(f"{EXPORTED} --data data.safetensors --table-precision {precision}")["logit"]
    with serving(f"served {flags} --table-precision {precision}") as served:
        for rows in (1, 3000, 2):
            assert_close(served.infer({"ids": bags[-rows:]})["logit"], expected[-rows:])
        maps = Path(f"/proc/{served.process.pid}/maps").read_text()
        unnamed_copy = re.search(r"/#\d+ \(deleted\)", maps)
        assert bool(unnamed_copy) == bool(flags)


@pytest.mark.full
def test_idle_connections_starve_nobody():
    export_clicks()
    with serving("served") as served:
        idle = [socket.create_connection(("127.0.0.1", served.port)) for _ in range(900)]
        assert served.post([tensor_of("ids", "INT32", [[1]])])[0] == 200
    for each in idle:
        assert each.recv(1) == b""
        each.close()
