"""Shows that a change only moved code: two builds must emit the same plans, programs and messages, byte for byte.

    python3 scripts/compare_builds.py BEFORE/bin AFTER/bin

Each folder has `shardwright` and `shardwright_tests`. Both builds compile and explain the example models for several
clusters and in both modes. Searches miss rare paths, so the fingerprints of random plans and of every op
are compared too.
"""

import argparse
import hashlib
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = Path(__file__).resolve().parents[1] / "configs/models"
CLUSTERS = ["cpu:1", "cpu:3", "v5e:2x4", "v6e:2x4 --sparsecore", "h100:16", "trainium2:4x4"]
Outputs = dict[str, str]


def compiled(build: Path, model: Path, flags: str) -> tuple[Outputs, float]:
    """All that `compile` and `explain` print and write, and the CPU seconds of the two."""
    outputs = {}
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    with tempfile.TemporaryDirectory() as folder:
        for command in (["compile", str(model), "-o", "plan", "--cluster", *flags.split()], ["explain", "plan"]):
            done = subprocess.run([build / "shardwright", *command], cwd=folder, capture_output=True, text=True)
            outputs[command[0]] = f"{done.returncode}\n{done.stdout}{done.stderr}"
        for file in Path(folder).glob("plan/**/*.*"):
            outputs[str(file.relative_to(folder))] = hashlib.sha256(file.read_bytes()).hexdigest()
    return outputs, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def fingerprints(build: Path, plans: int) -> Outputs:
    with tempfile.NamedTemporaryFile() as report:
        command = [f"{build}/shardwright_tests", "--gtest_filter=Fingerprints.*", f"--gtest_output=json:{report.name}"]
        subprocess.run(command, env=os.environ | {"SHARDWRIGHT_RANDOM_CASES": str(plans)}, check=True)
        tests = json.load(report)["testsuites"][0]["testsuite"]
    return {name: value for test in tests for name, value in test.items() if name.startswith(("random plan", "the op"))}


def differ(case: str, before: Outputs, after: Outputs) -> bool:
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    if changed:
        print(f"{case}: {', '.join(changed[:8])}", flush=True)
    return bool(changed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("builds", nargs=2, type=lambda name: Path(name).resolve())
    parser.add_argument("--models", nargs="+", type=Path, default=sorted(MODELS.glob("*.json")))
    parser.add_argument("--random-plans", type=int, default=300)
    options = parser.parse_args()

    verdicts = []
    seconds = [0.0, 0.0]
    for model, cluster, mode in itertools.product(options.models, CLUSTERS, ["", " --mode predict"]):
        results = [compiled(build, model.resolve(), cluster + mode) for build in options.builds]
        seconds = [total + own for total, (_, own) in zip(seconds, results, strict=True)]
        verdicts.append(differ(f"{model.name} on {cluster}{mode}", *(outputs for outputs, _ in results)))
    if options.random_plans:
        verdicts.append(differ("fingerprints", *(fingerprints(each, options.random_plans) for each in options.builds)))
    print(f"{sum(verdicts)} of {len(verdicts)} cases differ.")
    print(f"Planning took {seconds[0]:.1f} s, and then {seconds[1]:.1f} s.")
    sys.exit(any(verdicts))


if __name__ == "__main__":
    main()
