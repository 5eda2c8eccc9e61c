"""Runs clang-tidy on C++ sources in parallel, skipping those that passed and have not been recompiled since.

Sources are checked in the batches in which the build compiles them. The build recompiles a batch whenever a source, a
header or a flag changes, so the time of its object file stands for all three. Run this from the top of the repository,
after a build.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BUILD = Path("build")
PASSED = BUILD / "tidy"
CONFIGURATION = Path(".clang-tidy")
COMMAND = ["clang-tidy-22", "--quiet", f"-p={BUILD}", "--extra-arg=-Wno-unknown-warning-option"]


class Unit(NamedTuple):
    """What the compiler is given. One that the build does not compile has no object file."""

    file: Path
    object_file: Path | None = None


def built_units() -> dict[Path, Unit]:
    """The unit of each source that the build compiles."""
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file, words = Path(entry["file"]), shlex.split(entry["command"])
        unit = Unit(file, Path(entry["directory"], words[words.index("-o") + 1]))
        for source in re.findall(r'#include "(.+)"', file.read_text()) if file.parent.name == "Unity" else [file]:
            units[Path(source).resolve()] = unit
    return units


def fingerprint(unit: Unit) -> str | None:
    """A digest of all that decides a unit's verdict, or None for one that was not built."""
    if unit.object_file is None or not unit.object_file.exists():
        return None
    facts = f"{COMMAND} {unit.file} {unit.object_file.stat().st_mtime_ns} {CONFIGURATION.read_text()}"
    return hashlib.sha256(facts.encode()).hexdigest()


def check(unit: Unit) -> bool:
    """Whether a unit passes. Prints the findings where it does not."""
    current = fingerprint(unit)
    if current and (PASSED / current).exists():
        return True
    print(f"clang-tidy {os.path.relpath(unit.file)}", flush=True)
    result = subprocess.run([*COMMAND, unit.file], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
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

    built = built_units()
    units = dict.fromkeys(built.get(source.resolve(), Unit(source)) for source in arguments.sources)
    PASSED.mkdir(exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(check, units))
    if not all(verdicts):
        sys.exit(f"clang-tidy: {verdicts.count(False)} of {len(verdicts)} units have findings")


if __name__ == "__main__":
    main()
