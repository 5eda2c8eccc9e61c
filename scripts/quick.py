"""Builds what one source folder's tests need, and runs those tests. `make quick FOLDER=NAME` calls this.

They are the C++ tests in tests/NAME, with the first seeds of each random sweep, and the Python tests listed here. Run
this from the top of the repository.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path("build")
SEEDS = 2
# These folders are tested mostly through the command or the Python module.
PYTHON_TESTS = {
    "arrays": ["cli/test_bad_arrays.py"],
    "checkpoint": ["cli/test_checkpoint_damage.py"],
    "cli": ["cli/test_usage.py"],
    "codegen": ["cli/test_compile.py"],
    "data": ["cli/test_transforms.py"],
    "drafting": ["cli/test_first_model.py", "cli/test_first_labels.py"],
    "driver": ["cli/test_explain.py", "cli/test_diff.py"],
    "importers": ["cli/test_import.py"],
    "onnx_writer": ["cli/test_onnx.py"],
    "python": ["python/test_package.py"],
    "run": ["cli/test_train.py"],
    "server": ["cli/test_what_if.py"],
    "serving": ["cli/test_serve.py"],
    "tools": ["cli/test_schema.py"],
    "viewer": ["cli/test_view_command.py"],
}


def run(*words: str | Path) -> None:
    if status := subprocess.run(words).returncode:
        sys.exit(status)


def cpp_tests(folder: str) -> list[str]:
    """The names of the tests that tests/FOLDER defines, less the later seeds of the sweeps."""
    with tempfile.NamedTemporaryFile() as listing:
        command = [str(BUILD / "bin/shardwright_tests"), "--gtest_list_tests", f"--gtest_output=json:{listing.name}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        suites = json.loads(Path(listing.name).read_text())["testsuites"]
    return [
        f"{suite['name']}.{test['name']}"
        for suite in suites
        for test in suite["testsuite"]
        if f"/tests/{folder}/" in f"/{test['file']}" and not is_later_seed(suite["name"], test["name"])
    ]


def is_later_seed(suite: str, test: str) -> bool:
    seed = test.rpartition("/")[2]
    return suite.startswith("Seeds/") and seed.isdigit() and int(seed) >= SEEDS


def pattern_of(tests: list[str]) -> str:
    """CTest refuses a long pattern, so each suite is named once, unless it is a sweep."""
    entries = {
        re.escape(test) + "$" if test.startswith("Seeds/") else re.escape(test.partition(".")[0] + ".")
        for test in tests
    }
    return f"^({'|'.join(sorted(entries))})"


def main() -> None:
    with_cpp = {file.relative_to("tests").parts[0] for file in Path("tests").rglob("*_test.cpp")}
    known = sorted(with_cpp | set(PYTHON_TESTS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a source folder, or any path inside one")
    parser.add_argument("--jobs", required=True)
    arguments = parser.parse_args()
    folder = next(iter(Path(arguments.folder.removeprefix("tests/")).parts), "")
    if folder not in known:
        sys.exit(f'make quick: FOLDER is "{arguments.folder}"; choose one of {", ".join(known)}')

    targets = ["shardwright_tests"] if folder in with_cpp else []
    if folder in PYTHON_TESTS:
        targets += ["shardwright_cli", "shardwright_python"]
    run("cmake", "--build", BUILD, "--parallel", arguments.jobs, "--target", *targets)
    if folder in with_cpp:
        options = ["--parallel", arguments.jobs, "--output-on-failure", "--no-tests=error", "--progress"]
        run("ctest", "--test-dir", BUILD, *options, "--tests-regex", pattern_of(cpp_tests(folder)))
    if folder in PYTHON_TESTS:
        files = [f"tests/{file}" for file in PYTHON_TESTS[folder]]
        run(sys.executable, "-m", "pytest", "-m", "not full", "--numprocesses", arguments.jobs, *files)


if __name__ == "__main__":
    main()
