"""What bfloat16 does to MLPerf's predicted memory, traffic and step, and to the AUC of the two examples with data."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import REPOSITORY, CommandError, Shardwright, report_of
from benchmarks.planning.markdown import gibibytes, milliseconds, table
from benchmarks.workload import EXAMPLES

KEYS = ("table_precision", "exchange_precision", "matmul_precision")
VARIANTS = {"nothing": (), "tables": KEYS[:1], "exchanges": KEYS[1:2], "matmuls": KEYS[2:], "all three": KEYS}
# The training file, the held-out one, and the epochs.
TASKS = {"adult": ("adult.data.gz", "adult.test.gz", 2), "retail": ("retail_train.csv.gz", "retail_test.csv.gz", 1)}


def write_variant(name: str, keys: tuple[str, ...], path: Path) -> Path:
    path.write_text(json.dumps(json.loads((EXAMPLES / f"{name}.json").read_text()) | dict.fromkeys(keys, "bfloat16")))
    return path


def measure(binary: Path, data: Path, scratch: Path, keys: tuple[str, ...]) -> list[str]:
    model = scratch / "model.json"
    plan = Shardwright.compile(binary, write_variant("mlperf_dlrm_dcnv2", keys, model), scratch / "plan", "v5e:2x4")
    report = json.loads((plan.directory / "plan.json").read_text())["report"]
    sent = sum(each["bytes"] * each["predicted_times"] for each in report["collectives"])
    predicted = report["predicted"]
    cells = [gibibytes(predicted["memory_bytes"]), gibibytes(sent), milliseconds(predicted["step_seconds"])]
    for name, (training, held_out, epochs) in TASKS.items():
        flags = ("--data", data / training, "--eval", data / held_out, "--shuffle", "--epochs", epochs, "--json")
        split = ("--cluster", "cpu:8", "--strategy", "row_wise")
        cells.append(
            f"{report_of(binary, 'train', write_variant(name, keys, model), *split, *flags)['metrics']['auc']:.4f}"
        )
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the files that docs/data.md names")
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
            places = (options.binary.resolve(), options.data.resolve(), Path(scratch))
            rows = [[name, *measure(*places, keys)] for name, keys in VARIANTS.items()]
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    print("MLPerf's figures are predicted, for a device of v5e:2x4. The AUCs were run on 8 CPU devices.\n")
    print(table(["in bfloat16", "memory", "sent in a step", "step", "AUC on Adult", "on Retail"], rows))


if __name__ == "__main__":
    main()
