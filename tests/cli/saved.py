"""Reading and comparing checkpoints, with the code that docs/checkpoints.md gives."""

from pathlib import Path

from files import code_blocks, read_json


def documented_reader():
    scope = {}
    exec(code_blocks("docs/checkpoints.md", "python")[0], scope)
    return scope["read_tensor"]


read_tensor = documented_reader()


def checkpoints_in(folder):
    """Their names, oldest first."""
    return sorted(path.name for path in Path(folder).glob("run-*"))


def newest(folder):
    return Path(folder, checkpoints_in(folder)[-1])


def read_checkpoint(folder):
    """The whole tensors of a checkpoint, or of a run's newest one."""
    folder = Path(folder) if Path(folder, "index.json").exists() else newest(folder)
    return {name: read_tensor(folder, name) for name in read_json(folder / "index.json")["tensors"]}


def assert_identical(actual, expected):
    """Two sets of named arrays have the same types, shapes and bits."""
    assert set(actual) == set(expected), f"only one side has {set(actual) ^ set(expected)}"
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert actual[name].tobytes() == array.tobytes(), f"{name} is {actual[name]}, not {array}"
