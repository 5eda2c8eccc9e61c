"""Times the ops that read a whole table, beside FAISS and PyTorch, and trains SASRec to its published figure."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.retrieval import beauty, scans

SCANS = {"top_k": scans.top_k, "memory": scans.memory, "sampled": scans.sampled}
ON_BEAUTY = {"epoch": beauty.epoch, "quality": beauty.quality}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retrieval", description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/shardwright"))
    parser.add_argument("--parts", nargs="+", choices=SCANS | ON_BEAUTY, default=list(SCANS | ON_BEAUTY))
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--beauty", type=Path, help="data/Beauty.txt of RUCAIBox/CIKM2020-S3Rec, plain or gzipped")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            bench = scans.Bench(arguments.binary.resolve(), Path(scratch), arguments.devices, arguments.repeats)
            if part in SCANS:
                print(SCANS[part](bench), flush=True)
            elif arguments.beauty:
                beauty.write_files(arguments.beauty, bench.folder)
                print(ON_BEAUTY[part](bench), flush=True)
            else:
                print(f"{part}: left out, since --beauty was not given.")


if __name__ == "__main__":
    main()
