"""The usual readers of each format, set up for speed and free to use all cores. Each gives the rows that it read."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json

from benchmarks.reading.files import COUNTS, IDS

BATCH = 2048
COLUMNS = ["label", *COUNTS, *IDS]
TSV = {
    "read_options": pyarrow.csv.ReadOptions(column_names=COLUMNS),
    "parse_options": pyarrow.csv.ParseOptions(delimiter="\t"),
}


def with_pandas(path: Path) -> int:
    """Only its Python engine takes a separator of two characters."""
    import pandas

    return len(pandas.read_csv(path, sep="::", names=COLUMNS, engine="python"))


def with_arrows_ipc(path: Path) -> int:
    """A mapped file would not be read at all."""
    with pa.OSFile(str(path)) as file:
        return len(pa.ipc.open_file(file).read_all())


def with_numpy(path: Path) -> int:
    with np.load(path) as arrays:
        return min(len(arrays[column]) for column in COLUMNS)


def with_tf_data(path: Path) -> int:
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], tf.float32, 0.0) for name in ["label", *COUNTS]}
    features |= {name: tf.io.FixedLenFeature([], tf.int64, -1) for name in IDS}
    records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "", buffer_size=1 << 20)
    batches = records.batch(BATCH).map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE)
    return sum(len(batch["label"]) for batch in batches.prefetch(tf.data.AUTOTUNE))


def with_scikit_learn(path: Path) -> int:
    from sklearn.datasets import load_svmlight_file

    return len(load_svmlight_file(str(path), dtype=np.float32, zero_based=True)[1])


READERS: dict[str, dict[str, Callable[[Path], int]]] = {
    "tsv": {
        "Arrow's stream": lambda path: sum(map(len, pyarrow.csv.open_csv(path, **TSV))),
        "Arrow's table": lambda path: len(pyarrow.csv.read_csv(path, **TSV)),
    },
    "colons": {"pandas": with_pandas},
    "jsonl": {
        "Arrow's stream": lambda path: sum(map(len, pyarrow.json.open_json(path))),
        "Arrow's table": lambda path: len(pyarrow.json.read_json(path)),
    },
    "parquet": {
        "Arrow's dataset": lambda path: sum(map(len, pyarrow.dataset.dataset(path, partitioning="hive").to_batches()))
    },
    "arrow": {"Arrow": with_arrows_ipc},
    "npz": {"NumPy": with_numpy},
    "tfrecord": {"tf.data": with_tf_data},
    "tfrecord.gz": {"tf.data": with_tf_data},
    "libsvm": {"scikit-learn": with_scikit_learn},
    "libffm": {"scikit-learn on libsvm": with_scikit_learn},
}


def time_readers(name: str, path: Path) -> dict[str, tuple[int, float]]:
    """The rows and the seconds of each."""
    results = {}
    for reader, read in READERS[name].items():
        start = time.perf_counter()
        results[reader] = (read(path), time.perf_counter() - start)
    return results
