"""What `export --table-precision` does to the bytes of the two examples with data, and to their AUC."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import REPOSITORY, CommandError, report_of
from benchmarks.planning.markdown import table
from benchmarks.precision import TASKS
from benchmarks.workload import EXAMPLES

PRECISIONS = ("bfloat16", "int8", "int4")


def measure(binary: Path, data: Path, scratch: Path, name: str, seeds: int) -> list[list[str]]:
    training, held_out, epochs = TASKS[name]
    model, weights = scratch / "model.json", scratch / "weights.safetensors"
    reports: dict[str, list[dict[str, float]]] = {precision: [] for precision in PRECISIONS}
    for seed in range(seeds):
        model.write_text(json.dumps(json.loads((EXAMPLES / f"{name}.json").read_text()) | {"seed": seed}))
        flags = ("--data", data / training, "--shuffle", "--epochs", epochs, "--save", weights, "--json")
        report_of(binary, "train", model, "--cluster", "cpu:1", *flags)
        for precision, own in reports.items():
            rounding = ("--table-precision", precision, "--eval", data / held_out)
            report = report_of(binary, "export", model, "--init", weights, *rounding, "-o", scratch / "out", "--json")
            before, after = report["metrics_before"]["auc"], report["metrics_after"]["auc"]
            share = report["table_bytes"] / report["float32_table_bytes"]
            own.append({"share": share, "before": before, "change": after - before})
    return [
        [
            name,
            precision,
            f"{own[0]['share']:.3f}",
            f"{sum(each['before'] for each in own) / seeds:.4f}",
            f"{max((each['change'] for each in own), key=abs):+.5f}",
        ]
        for precision, own in reports.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the files that docs/data.md names")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
            places = (options.binary.resolve(), options.data.resolve(), Path(scratch))
            rows = [row for name in TASKS for row in measure(*places, name, options.seeds)]
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Run on one CPU device, with {options.seeds} seeds.\n")
    print(table(["model", "tables", "of their bytes", "mean AUC in float32", "largest change"], rows))


if __name__ == "__main__":
    main()
