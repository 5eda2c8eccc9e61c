"""Writing the command's inputs, and reading and comparing its outputs."""

import json
import re
from pathlib import Path

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "configs/models"


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_json(path, value):
    Path(path).write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def code_blocks(page, language):
    """The code in that language on a page such as "docs/data.md", block by block."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def read_arrays(path):
    return safetensors.numpy.load_file(path)


def read_metadata(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def write_arrays(path, arrays, metadata=None):
    safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path, metadata)


def snapshot(folder):
    """Everything under a folder, hidden files included: the bytes of each file, and None for each folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")
    }


def assert_close(actual, expected, what=""):
    """The shapes are equal, and each value is within 1e-5 * max(1, |expected|)."""
    expected = np.asarray(expected, np.float64)
    assert np.shape(actual) == expected.shape, f"{what}: the shape is {np.shape(actual)}, not {expected.shape}"
    scale = np.maximum(1, np.abs(expected))
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=1e-5, equal_nan=False, err_msg=what)


def assert_all_close(actual, expected):
    """The same for two sets of named arrays."""
    assert set(actual) == set(expected), f"only one side has {set(actual) ^ set(expected)}"
    for name, array in expected.items():
        assert_close(actual[name], array, name)
