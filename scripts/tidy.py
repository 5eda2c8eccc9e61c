"""Runs clang-tidy on C++ sources in parallel, skipping those that passed and have not been recompiled since.

The build recompiles a source whenever it, a header or a flag changes, so the time of its object file stands for all
three. Run this from the top of the repository, after a build.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build")
PASSED = BUILD / "tidy"
COMMAND = ["clang-tidy-22", "--quiet", f"-p={BUILD}", "--extra-arg=-Wno-unknown-warning-option"]


def object_files() -> dict[Path, Path]:
    """The object file of each source that the build compiles."""
    objects = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        objects[Path(entry["file"]).resolve()] = Path(entry["directory"], words[words.index("-o") + 1])
    return objects


def fingerprint(source: Path, object_file: Path | None) -> str | None:
    """A digest of all that decides a source's verdict, or None for a source that was not built."""
    if object_file is None or not object_file.exists():
        return None
    configurations = [folder / ".clang-tidy" for folder in source.parents]
    digest = hashlib.sha256(f"{COMMAND} {object_file.stat().st_mtime_ns}".encode())
    for path in (source, *filter(Path.exists, configurations)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check(source: Path, object_file: Path | None) -> bool:
    """Whether a source passes. Prints the findings where it does not."""
    current = fingerprint(source, object_file)
    if current and (PASSED / current).exists():
        return True
    print(f"clang-tidy {source}", flush=True)
    result = subprocess.run([*COMMAND, source], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
        return False
    if current:
        (PASSED / current).touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    objects = object_files()
    PASSED.mkdir(exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda source: check(source, objects.get(source.resolve())), arguments.sources))
    if not all(verdicts):
        sys.exit(f"clang-tidy: {verdicts.count(False)} of {len(verdicts)} files have findings")


if __name__ == "__main__":
    main()
