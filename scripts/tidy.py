"""Runs clang-tidy on C++ sources in parallel, skipping those that passed and have not been recompiled since.

Each run of clang-tidy spends seconds on the libraries' headers, so all the sources of a CMake target are checked in
one. The build recompiles a source whenever it, a header or a flag changes, so the time of its object file stands for
all three. Run this from the top of the repository, after a build.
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
from dataclasses import dataclass, field
from pathlib import Path

BUILD = Path("build")
FOLDER = BUILD / "tidy"
CONFIGURATION = Path(".clang-tidy")
COMMAND = ["clang-tidy-22", "--quiet", "--experimental-custom-checks", f"--config-file={CONFIGURATION}"]
# clang-tidy can read the precompiled headers of its own release only.
SAME_RELEASE = "clang++-22"
PRECOMPILED = re.compile(r"(-Xclang )?-include(-pch)? (-Xclang )?(\"[^\"]*|\S*)cmake_pch\S*")


@dataclass
class Target:
    name: str
    flags: list[str]
    sources: list[Path] = field(default_factory=list)
    objects: list[Path] = field(default_factory=list)


def flags_of(command: str) -> list[str]:
    """What clang-tidy needs of a compiler's command line, which ends with `-o OBJECT -c SOURCE`."""
    if Path(shlex.split(command)[0]).name != SAME_RELEASE:
        command = PRECOMPILED.sub("", command)
    return [*shlex.split(command)[1:-4], "-w"]


def targets_of(sources: set[Path]) -> list[Target]:
    targets: dict[str, Target] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        compiled = re.findall(r'#include "(.+)"', file.read_text()) if file.parent.name == "Unity" else [file]
        if own := [Path(source) for source in compiled if Path(source).resolve() in sources]:
            flags, output = flags_of(entry["command"]), shlex.split(entry["command"])[-3]
            name = re.findall(r"CMakeFiles/([^/]+)\.dir/", output)[0]
            target = targets.setdefault(name, Target(name, flags))
            target.flags += [flag for flag in flags if flag.startswith("-D") and flag not in target.flags]
            target.sources += own
            target.objects.append(Path(entry["directory"], output))
    return list(targets.values())


def changed_at(files: list[Path]) -> int:
    return max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)


def fingerprint(target: Target, last_compiled: int) -> str:
    """A digest of all that decides a verdict. A target that is built only on request may depend on any change."""
    is_built = all(file.exists() for file in target.objects) and changed_at(target.objects) > changed_at(target.sources)
    times = changed_at(target.objects) if is_built else (last_compiled, changed_at(target.sources))
    return hashlib.sha256(f"{COMMAND} {target} {times} {CONFIGURATION.read_text()}".encode()).hexdigest()


def check(target: Target, current: str) -> bool:
    """Whether a target passes. Prints the findings where it does not."""
    unit, passed = FOLDER / f"{target.name}.cpp", FOLDER / f"{target.name}.passed"
    if passed.exists() and passed.read_text() == current:
        return True
    unit.write_text("".join(f'#include "{source}"\n' for source in target.sources))
    command = [*COMMAND, str(unit), "--", *target.flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
        return False
    passed.write_text(current)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    sources = {source.resolve() for source in arguments.sources}
    targets = targets_of(sources)
    if strays := sources - {source.resolve() for target in targets for source in target.sources}:
        sys.exit(f"clang-tidy: no CMakeLists.txt lists {', '.join(sorted(map(os.path.relpath, strays)))}")
    last_compiled = changed_at([file for target in targets for file in target.objects])
    # The largest go first, so that no core waits for one of them at the end.
    targets.sort(key=lambda target: -sum(source.stat().st_size for source in target.sources))
    FOLDER.mkdir(exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda target: check(target, fingerprint(target, last_compiled)), targets))
    if not all(verdicts):
        sys.exit(f"clang-tidy: {verdicts.count(False)} of {len(verdicts)} targets have findings")
    print(f"clang-tidy: no findings in {len(sources)} sources")


if __name__ == "__main__":
    main()
