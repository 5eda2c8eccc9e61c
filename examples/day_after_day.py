"""Trains retail_keyed.json day after day, beside a hash and a vocabulary of the same size.

The rows of the files are in the order of time, and are cut into equal parts that each stand for a day. Each day's
training starts from the weights of the day before, and is judged on the day after.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

MODEL = Path(__file__).with_name("retail_keyed.json")
WAYS = ["keyed", "hash", "vocabulary"]


def model_with(way: str, seed: int) -> dict[str, Any]:
    model: dict[str, Any] = json.loads(MODEL.read_text()) | {"seed": seed}
    if way == "keyed":
        return model
    table = model["tables"]["items"]
    table["rows"] = table.pop("keyed")["capacity"]
    for name in ("item", "history"):
        source = model["inputs"][name]["source"]
        del source["key"]
        source[way] = table["rows"] if way == "hash" else "items"
    return model | ({"vocabularies": {"items": {}}} if way == "vocabulary" else {})


def write_days(files: list[Path], count: int, folder: Path) -> list[Path]:
    tables = [gzip.decompress(file.read_bytes()).decode().splitlines(keepends=True) for file in files]
    rows = [row for table in tables for row in table[1:]]
    days = [folder / f"day_{number}.csv" for number in range(count)]
    for number, day in enumerate(days):
        day.write_text("".join([tables[0][0], *rows[number * len(rows) // count : (number + 1) * len(rows) // count]]))
    return days


def mean_auc(command: str, model: dict[str, Any], days: list[Path]) -> float:
    path, weights = days[0].with_name("model.json"), days[0].with_name("weights.safetensors")
    aucs: list[float] = []
    path.write_text(json.dumps(model))
    for today, tomorrow in pairwise(days):
        flags = ["--cluster", "cpu:2", "--data", today, "--eval", tomorrow, "--shuffle", "--save", weights, "--json"]
        start = ["--init", weights] if aucs else []
        done = subprocess.run(list(map(str, [command, "train", path, *flags, *start])), check=True, capture_output=True)
        aucs.append(json.loads(done.stdout)["metrics"]["auc"])
    return statistics.mean(aucs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="the rows, as .csv.gz files, the earliest first")
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--command", default="shardwright")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        days = write_days(arguments.files, arguments.days, Path(folder))
        for way in WAYS:
            aucs = [mean_auc(arguments.command, model_with(way, seed), days) for seed in range(arguments.seeds)]
            print(f"{way:10}  mean AUC {statistics.mean(aucs):.4f}, from {min(aucs):.4f} to {max(aucs):.4f}")


if __name__ == "__main__":
    main()
