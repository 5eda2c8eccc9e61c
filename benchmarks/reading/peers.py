"""The usual readers of each format, set up for speed and free to use all cores."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json

from benchmarks.reading import Timing
from benchmarks.reading.batches import BATCH, PART, Batch, from_arrays, from_arrow, from_matrix, from_tensors
from benchmarks.reading.files import COUNTS, IDS

COLUMNS = ["label", *COUNTS, *IDS]
TEXT = pa.schema([(name, pa.string() if name in IDS else pa.float32()) for name in COLUMNS])
TSV = {
    "read_options": pyarrow.csv.ReadOptions(column_names=COLUMNS),
    "parse_options": pyarrow.csv.ParseOptions(delimiter="\t"),
    "convert_options": pyarrow.csv.ConvertOptions(column_types=TEXT, strings_can_be_null=True),
}
JSON = {"parse_options": pyarrow.json.ParseOptions(explicit_schema=TEXT)}


@dataclass(frozen=True)
class Reader:
    load: Callable[[Path], Iterable[Any]]
    """Gives the file's columns, whole or in parts."""
    convert: Callable[[Iterable[Any]], Iterator[Batch]] = from_arrow


def with_pandas(path: Path) -> Any:
    """Only its Python engine takes a separator of two characters."""
    import pandas

    frame = pandas.read_csv(path, sep="::", names=COLUMNS, dtype=dict.fromkeys(IDS, str), engine="python")
    return pa.Table.from_pandas(frame).to_batches()


def with_arrows_ipc(path: Path) -> Iterator[pa.RecordBatch]:
    """A mapped file would not be read at all where it is only loaded."""
    with pa.OSFile(str(path)) as file:
        batches = pa.ipc.open_file(file)
        yield from map(batches.get_batch, range(batches.num_record_batches))


def with_numpy(path: Path) -> list[dict[str, np.ndarray]]:
    with np.load(path) as arrays:
        return [dict(arrays)]


def with_tf_data(path: Path) -> Any:
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], tf.float32, 0.0) for name in ["label", *COUNTS]}
    features |= {name: tf.io.FixedLenFeature([], tf.int64, -1) for name in IDS}
    records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "", buffer_size=1 << 20)
    batches = records.batch(BATCH).map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE)


def with_scikit_learn(path: Path) -> Any:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(str(path), dtype=np.float32, zero_based=True)


READERS = {
    "tsv": {
        "Arrow's stream": Reader(lambda path: pyarrow.csv.open_csv(path, **TSV)),
        "Arrow's table": Reader(lambda path: pyarrow.csv.read_csv(path, **TSV).to_batches()),
    },
    "colons": {"pandas": Reader(with_pandas)},
    "jsonl": {
        "Arrow's stream": Reader(lambda path: pyarrow.json.open_json(path, **JSON)),
        "Arrow's table": Reader(lambda path: pyarrow.json.read_json(path, **JSON).to_batches()),
    },
    "parquet": {
        "Arrow's dataset": Reader(
            lambda path: pyarrow.dataset.dataset(path, partitioning="hive").to_batches(batch_size=PART)
        )
    },
    "arrow": {"Arrow": Reader(with_arrows_ipc)},
    "npz": {"NumPy": Reader(with_numpy, lambda loaded: from_arrays(*loaded))},
    "tfrecord": {"tf.data": Reader(with_tf_data, from_tensors)},
    "tfrecord.gz": {"tf.data": Reader(with_tf_data, from_tensors)},
    "libsvm": {"scikit-learn": Reader(with_scikit_learn, lambda loaded: from_matrix(loaded, has_fields=False))},
    "libffm": {
        "scikit-learn on libsvm": Reader(with_scikit_learn, lambda loaded: from_matrix(loaded, has_fields=True))
    },
}


def time_reader(reader: Reader, path: Path) -> Timing:
    """The first pass also warms it up."""
    total = sum(float(array.sum(dtype=np.float64)) for batch in reader.convert(reader.load(path)) for array in batch)
    start = time.perf_counter()
    deque(reader.load(path), maxlen=0)
    loaded = time.perf_counter()
    rows = sum(len(batch[0]) for batch in reader.convert(reader.load(path)))
    return Timing(rows, total, time.perf_counter() - loaded, loaded - start)


def time_readers(name: str, path: Path) -> dict[str, Timing]:
    return {label: time_reader(reader, path) for label, reader in READERS[name].items()}
