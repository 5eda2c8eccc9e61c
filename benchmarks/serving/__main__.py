"""Times `serve` on Criteo Kaggle: beside ONNX Runtime behind MLServer, beside a bare prediction, and with reloads."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.serving import parts
from benchmarks.serving.setting import Setting

PARTS = {"throughput": parts.throughput, "latency": parts.latency, "soak": parts.soak}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/shardwright"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--candidates", type=int, default=100, help="the rows of a request")
    parser.add_argument("--seconds", type=int, default=10, help="of each timed run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=10, help="of the soak")
    parser.add_argument("--max-rows", type=int, help="cuts the tables down")
    arguments = vars(parser.parse_args())
    chosen, binary = arguments.pop("parts"), arguments.pop("binary").resolve()
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(binary, Path(scratch), **arguments)
        setting.write_files(with_onnx="throughput" in chosen)
        for part in chosen:
            print(PARTS[part](setting), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
