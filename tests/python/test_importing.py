"""Importing from Python. The classes here stand in for TorchRec's, with their names and fields."""

import enum
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from command import succeed
from files import write_json

import shardwright as sw

PoolingType = enum.Enum("PoolingType", {name: name for name in ["SUM", "MEAN", "NONE"]})
DataType = enum.Enum("DataType", {name: name for name in ["FP32", "FP16", "INT8"]})


def uniform_(tensor, a=0.0, b=1.0):
    raise AssertionError("importing initializes nothing")


@dataclass
class BaseEmbeddingConfig:
    num_embeddings: int
    embedding_dim: int
    name: str = ""
    data_type: DataType = DataType.FP32
    feature_names: list = field(default_factory=list)
    weight_init_max: float | None = None
    weight_init_min: float | None = None
    num_embeddings_post_pruning: int | None = None
    init_fn: object = None
    need_pos: bool = False
    input_dim: int | None = None
    total_num_buckets: int | None = None
    use_virtual_table: bool = False
    virtual_table_eviction_policy: object = None
    enable_embedding_update: bool = False

    def __post_init__(self):
        bound = self.num_embeddings**-0.5
        self.init_fn = self.init_fn or partial(
            uniform_, a=self.weight_init_min or -bound, b=self.weight_init_max or bound
        )


@dataclass
class EmbeddingBagConfig(BaseEmbeddingConfig):
    pooling: PoolingType = PoolingType.SUM


@dataclass
class EmbeddingConfig(BaseEmbeddingConfig):
    pass


@dataclass
class ParameterSharding:
    sharding_type: str
    compute_kernel: str
    ranks: list | None = None
    sharding_spec: object = None
    cache_params: object = None
    enforce_hbm: bool | None = None
    output_dtype: DataType | None = None


def sharded(kind, *shards, **more):
    """Each shard is its offsets, its sizes and its rank."""
    metadata = [
        SimpleNamespace(shard_offsets=offsets, shard_sizes=sizes, placement=SimpleNamespace(rank=lambda own=rank: own))
        for offsets, sizes, rank in shards
    ]
    return ParameterSharding(kind, "fused", [shard[2] for shard in shards], SimpleNamespace(shards=metadata), **more)


TABLES = [
    EmbeddingBagConfig(100, 8, "items", feature_names=["item", "history"], pooling=PoolingType.MEAN),
    EmbeddingBagConfig(16, 4, "users", weight_init_min=-0.5),
    EmbeddingConfig(4, 2, "words"),
]


def test_table_configs_become_a_model_that_predicts():
    model, left = sw.from_torchrec_tables(TABLES, batch=2, bag_length={"item": 1, "history": 3, "users": 1, "words": 2})
    assert left == []
    assert model["tables"]["users"] == {
        "rows": 16,
        "dim": 4,
        "initializer": {"type": "uniform", "low": -0.5, "high": 0.25},
    }
    session = sw.Session(sw.compile(model, "cpu:1"))
    found = session.predict({"item": [5], "history": [[1, 2]], "users": [3], "words": [[0, 3]]})
    assert found["history@items"][0] == pytest.approx(session.weights("items")[1:3].mean(axis=0), abs=1e-6)
    assert found["words@words"][0] == pytest.approx(session.weights("words")[[0, 3]])


def test_a_collection_keeps_its_weights_and_a_subclass_its_kind():
    bags = SimpleNamespace(embedding_bag_configs=lambda: TABLES[1:2], is_weighted=lambda: True)
    inputs = sw.from_torchrec_tables(bags, bag_length=5).result["inputs"]
    assert {name: each["shape"] for name, each in inputs.items()} == {
        "users": ["batch", 5],
        "users.weights": ["batch", 5],
    }
    own = type("Own", (EmbeddingConfig,), {})(4, 2, "words")
    model, _ = sw.from_torchrec_tables(SimpleNamespace(embedding_configs=lambda: [own]))
    assert [node["op"] for node in model["nodes"]] == ["embedding"]


def test_what_a_table_loses_is_named():
    table = EmbeddingBagConfig(4, 2, "t", DataType.FP16, init_fn=lambda tensor: tensor, total_num_buckets=2)
    left = "\n".join(sw.from_torchrec_tables([table]).not_carried_over)
    assert [part for part in ["FP16", "init_fn", "total_num_buckets", "bag_length"] if part not in left] == []


@pytest.mark.parametrize(
    "fields",
    [
        {"need_pos": True},
        {"data_type": DataType.INT8},
        {"use_virtual_table": True, "virtual_table_eviction_policy": object()},
    ],
)
def test_what_would_change_the_function_is_refused(fields):
    with pytest.raises(sw.BadInputError, match=next(iter(fields))):
        sw.from_torchrec_tables([EmbeddingBagConfig(4, 2, "t", **fields)])


def test_the_length_of_an_unknown_feature_is_refused():
    with pytest.raises(sw.BadInputError, match='bag_length: no table has the feature "items"'):
        sw.from_torchrec_tables(TABLES, bag_length={"items": 3})


def test_a_plan_becomes_hints():
    bags = {
        "items": sharded("row_wise", ([0, 0], [50, 8], 2), ([50, 0], [50, 8], 3), output_dtype=DataType.FP16),
        "users": sharded("column_wise", ([0, 0], [16, 2], 1), ([0, 2], [16, 2], 0), cache_params=object()),
    }
    plan = SimpleNamespace(plan={"ebc": bags, "ec": {"words": ParameterSharding("data_parallel", "dense", [0, 1])}})
    model = sw.from_torchrec_tables(TABLES, batch=8).result
    hints, left = sw.from_torchrec_plan(plan, model=model)
    assert hints["tables"] == {
        "items": {"row_parts": 2, "column_parts": 1, "devices": [2, 3]},
        "users": {"row_parts": 1, "column_parts": 2, "devices": [1, 0]},
        "words": "replicated",
    }
    assert [part for part in ["output_dtype", "cache_params", "fused"] if part not in "\n".join(left)] == []
    assert sw.compile(model, "cpu:4", hints=hints).report["fits"]
    assert list(sw.from_torchrec_plan(bags).result["tables"]) == ["items", "users"]
    with pytest.raises(sw.BadInputError, match=r"\[16, 4\]"):
        sw.from_torchrec_plan({"items": bags["users"]}, model=model)


def test_import_json_gives_what_the_command_does():
    write_json("tables.json", [{"name": "items", "num_embeddings": 100, "embedding_dim": 8}])
    report = succeed("import tables.json --batch 32")
    assert sw.import_json(Path("tables.json"), batch=32) == (report["model"], report["not_carried_over"])


@pytest.mark.parametrize("content", [None, b"\xff", b"{"])
def test_a_file_that_cannot_be_read_is_bad_input(content):
    if content:
        Path("source.json").write_bytes(content)
    with pytest.raises(sw.BadInputError) as caught:
        sw.import_json("source.json")
    assert "source.json" in caught.value.place
