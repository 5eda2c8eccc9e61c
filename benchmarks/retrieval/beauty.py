"""configs/models/sasrec.json on Amazon's Beauty reviews: its speed beside PyTorch, and its quality."""

import gzip
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.contenders import PEER_ENVIRONMENT, REPOSITORY, TORCHREC_PYTHON, report_of
from benchmarks.retrieval.scans import Bench, beside_a_peer

MODEL = REPOSITORY / "configs/models/sasrec.json"
MOST_EPOCHS = 40


def write_files(source: Path, folder: Path) -> None:
    """The source has a line for each user, with the items in order and without times."""
    text = gzip.decompress(source.read_bytes()).decode() if source.suffix == ".gz" else source.read_text()
    users = (line.split() for line in text.splitlines())
    rows = (f"{user},{item},{place}\n" for user, *items in users for place, item in enumerate(items))
    (folder / "log.csv").write_text("user,item,time\n" + "".join(rows))
    subprocess.check_output([sys.executable, REPOSITORY / "examples/make_sequences.py", folder / "log.csv", folder])


def epoch(bench: Bench) -> str:
    data = bench.folder / "train.csv"
    theirs: list[float] = []
    ours: dict[int, list[float]] = {devices: [] for devices in bench.devices}
    for _ in range(bench.repeats):
        peer = report_of(TORCHREC_PYTHON, "-m", "benchmarks.peers.in_torch.sasrec", data, environment=PEER_ENVIRONMENT)
        theirs.append(peer["seconds"])
        for devices, seconds in ours.items():
            seconds.append(
                bench.run("train", MODEL, "--cluster", f"cpu:{devices}", "--data", data, "--shuffle")["seconds"]
            )
    return beside_a_peer("An epoch of SASRec on Beauty (run). PyTorch", theirs, ours, decimals=1)


def quality(bench: Bench) -> str:
    lines = ["SASRec on Beauty, ranking all items (run). The validation items choose the epoch."]
    train, valid, test = (bench.folder / f"{name}.csv" for name in ("train", "valid", "test"))
    for devices in bench.devices:
        model = ("train", MODEL, "--cluster", f"cpu:{devices}")
        weights = bench.folder / f"{devices}.safetensors"
        start = time.perf_counter()
        stopping = ("--eval", valid, "--early-stop", "ndcg@10", "--epochs", MOST_EPOCHS)
        run = bench.run(*model, "--data", train, "--shuffle", *stopping, "--save", weights)
        found = bench.run(*model, "--init", weights, "--steps", 0, "--eval", test)["metrics"]
        lines.append(
            f"  cpu:{devices}: test HR@10 {found['recall@10']:.4f}, NDCG@10 {found['ndcg@10']:.4f}; validation "
            f"{run['best']['metrics']['recall@10']:.4f}, {run['best']['metrics']['ndcg@10']:.4f} after step "
            f"{run['best']['step']:,} of {run['step']:,}; {(time.perf_counter() - start) / 60:.1f} minutes in all"
        )
    return "\n".join(lines)
