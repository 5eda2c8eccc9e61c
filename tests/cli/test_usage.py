"""Help, wrong flags, missing back ends and writes that fail."""

import re
from pathlib import Path

import pytest
from command import fail, run
from files import write_json

pytestmark = pytest.mark.usefixtures("clicks")
COMMANDS = ["compile", "verify", "check", "train", "predict"]
ALL_COMMANDS = (
    "init, compile, view, verify, check, train, predict, stats, calibrate, checkpoint, import, export, serve, "
    "explain, diff or fit"
)
REPORTS = ["explain", "diff", "fit"]
GIVEN = "--init weights.safetensors --data data.safetensors"
PREDICT = f"predict out {GIVEN} -o predicted.safetensors"


def test_help_lists_the_commands():
    result = run("--help")
    assert result.status == 0
    assert {*COMMANDS, *REPORTS, "stats", "calibrate", "checkpoint", "import", "export"} <= set(result.stdout.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    result = run(f"{command} --help")
    assert result.status == 0
    assert {"--json", "--cluster", "--batch", "--memory", "--mode", "--threads"} <= set(result.stdout.split())


@pytest.mark.parametrize("command", REPORTS)
def test_each_report_has_help(command):
    result = run(f"{command} --help")
    assert result.status == 0
    assert {"--json", "--hints", "--batch", "--memory", "--mode", "--threads"} <= set(result.stdout.split())


def test_stats_has_help():
    result = run("stats --help")
    assert result.status == 0
    assert {"--json", "--data", "--batch", "--init", "--separator", "--decimal"} <= set(result.stdout.split())


def test_version():
    assert re.fullmatch(r"shardwright \d+\.\d+\.\d+\n", run("--version").stdout)


# The command line, the place, and parts of the message.
WRONG_USAGE = [
    ("", "", ALL_COMMANDS),
    ("compiel model.json", "", "compiel", "--help"),
    ("compile", "", "MODEL", "shardwright compile --help"),
    ("compile model.json --clustre cpu:2", "", "--clustre", "shardwright compile --help"),
    ("compile absent.json", "absent.json", "cannot read", "check the path"),
    ("compile out", "out", "folder", "out/model.json"),
    ("compile model.json --cluster v9:8", "--cluster", '"v9"', "v5e"),
    ("compile model.json --cluster v5e", "--cluster", "v5e:8"),
    ("compile model.json --cluster cpu:0", "--cluster", '"0"', "cpu:8"),
    ("compile model.json --cluster v5e:2x", "--cluster", '"2x"', "v5e:2x4"),
    ("compile model.json --cluster v5e:2x2x2", "--cluster", "3 axes", "v5e:2x4"),
    ("compile model.json --cluster v5e:4294967296x4294967296", "--cluster", "limit", "smaller"),
    ("compile model.json --cluster absent.json", "absent.json", "cannot read"),
    ("compile model.json --batch 0", "--batch", "from 1 to"),
    ("compile model.json --batch 1.5", "--batch", '"1.5"', "whole number"),
    ("compile model.json --batch 99999999999999999999", "--batch", "whole number"),
    ("compile model.json --memory lots", "--memory", '"lots"', "40GiB"),
    ("compile model.json --threads -1", "--threads", "-1", "from 1 to"),
    ("compile model.json --mode serve", "", "serve", "train", "predict"),
    ("compile model.json -o data.safetensors", "data.safetensors", "not a folder"),
    ("compile model.json -o .", ".", "model.json would be overwritten", "empty folder"),
    ("train .", ".", "not a compiled folder", "shardwright compile"),
    ("train out --steps -1", "--steps", "-1"),
    ("train out --steps 1 --epochs 1", "--steps", "--epochs", "one of them"),
    ("train out --weights-only", "", "--weights-only", "--init"),
    ("train out --init weights.safetensors --init-layout keras", "", "keras", "torch"),
    ("train out --save weights.npz", "weights.npz", ".safetensors"),
    ("train out --data data.safetensors --save data.safetensors", "data.safetensors", "would be lost"),
    ("train out --shuffle", "", "--shuffle", "--data"),
    (f"train out {GIVEN} --shuffle --shuffle-buffer 0", "--shuffle-buffer", "0"),
    (f"train out {GIVEN} --eval-every 2", "--eval-every", "--holdout", "--eval"),
    (f"train out {GIVEN} --eval data.safetensors --eval-every 0", "--eval-every", "0"),
    (f"train out {GIVEN} --eval data.safetensors --recall-at 1,0", "--recall-at", "0"),
    (f"train out {GIVEN} --metrics model.json", "model.json", ".jsonl"),
    (f"train out {GIVEN} --separator ''", "--separator", "whitespace"),
    (f"train out {GIVEN} --format excel", "--format", "parquet"),
    (f"train out {GIVEN} --decimal x", "--decimal", '"x"'),
    (f"train out {GIVEN} --skip-rows -1", "--skip-rows", "-1"),
    ("stats model.json", "", "--data"),
    ("compile model.json --stats absent.json", "absent.json", "cannot read"),
    ("verify out --steps 0", "--steps", "from 1 to"),
    ("predict out --data data.safetensors -o p.safetensors", "", "--init"),
    ("predict out --init weights.safetensors -o p.safetensors", "", "--data"),
    (f"predict out {GIVEN}", "", "--output"),
    (f"predict out {GIVEN} -o weights.safetensors", "weights.safetensors", "would be lost"),
    (f"{PREDICT} --outputs poled", "--outputs", 'did you mean "pooled"?'),
    (f"{PREDICT} --outputs loss", "", '"loss"', "row for each sample"),
]


@pytest.mark.parametrize("case", WRONG_USAGE, ids=lambda case: case[0])
def test_wrong_usage(case):
    line, place, *parts = case
    fail(line, *parts, place=place)


@pytest.mark.parametrize("line", ["verify out", "check out", "train out", PREDICT], ids=COMMANDS[1:])
@pytest.mark.parametrize("flag", ["--cluster cpu:3", "--batch 4", "--memory 1GiB", "--mode train", "--threads 1"])
def test_a_compiled_folder_takes_no_compile_flags(line, flag):
    fail(f"{line} {flag}", "already compiled", "out/model.json", place=flag.split()[0])


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"base": "v9"}, "v5e"),
        ({"memory_gb": 3}, 'did you mean "memory_gib"?'),
        ({"link_bandwidth": 0}, "above 0"),
        ({"shape": None}, '"shape" is missing'),
    ],
)
def test_bad_chip_profile(changes, part):
    write_json("chip.json", {"format": 1, "base": "h100", "shape": 2} | changes)
    fail("compile model.json --cluster chip.json", part, place="chip.json")


@pytest.mark.parametrize("command", ["train", "check", "verify"])
def test_a_plugin_that_is_absent(command):
    fail(f"{command} out --backend absent.so", '"absent.so"', "cpu", kind="missing_backend", place="--backend")


def test_a_file_that_is_no_plugin():
    Path("text.so").write_text("not a library")
    error = fail("train out --backend text.so", kind="missing_backend")
    assert "text.so" in error["place"] + error["message"]


@pytest.mark.parametrize(("command", "chip"), [("train", "trainium2"), ("train", "ascend910b")])
def test_a_chip_without_a_back_end_offers_the_cpu(command, chip):
    fail(f"{command} model.json --cluster {chip}:8", chip, "--backend cpu", kind="missing_backend")


def test_a_wrong_path_to_libtpu():
    fail(
        "check model.json",
        '"libtpu-is-withheld"',
        "unset",
        kind="missing_backend",
        place="TPU_LIBRARY_PATH",
        libtpu=True,
        env={"TPU_LIBRARY_PATH": "libtpu-is-withheld"},
    )


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("compile model.json -o out", "out"),
        ("compile model.json -o fresh", "fresh"),
        ("compile model.json -o fresh/nested", "fresh/nested"),
        (f"train out {GIVEN} --save weights.safetensors", "weights.safetensors"),
        (PREDICT, "predicted.safetensors"),
    ],
)
def test_a_write_that_fails_halfway_changes_nothing(line, place):
    fail(line, "cannot write", "make room", kind="write_failed", place=place, prefix=["prlimit", "--fsize=100"])


def test_an_unwritable_place_is_found_before_training():
    result = run("train out --save model.json/saved.safetensors")
    assert result.status == 1
    assert result.stderr.startswith("error: model.json/saved.safetensors: cannot write")
