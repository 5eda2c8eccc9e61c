"""Each way to install gives something that compiles and trains a model where the checkout is not to be seen."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from files import ROOT, code_blocks

HIDE_CHECKOUT = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]


@pytest.fixture(autouse=True)
def as_a_user(monkeypatch):
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "SHARDWRIGHT_CPU_PLUGIN", "CMAKE_CXX_COMPILER_LAUNCHER"):
        monkeypatch.delenv(name, raising=False)
    shutil.copy(ROOT / "configs/models/quickstart.json", "model.json")
    yield
    # They are some hundred megabytes each, and pytest keeps the folders of earlier runs.
    for folder in ("moved", "venv", "build"):
        shutil.rmtree(folder, ignore_errors=True)


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_without_checkout(*words):
    if subprocess.run([*HIDE_CHECKOUT, "true"], capture_output=True).returncode == 0:
        return run(*HIDE_CHECKOUT, *words)
    warnings.warn("this system allows no mount namespace, so the checkout stays visible", stacklevel=2)
    return run(*words)


def assert_the_command_trains(command):
    run_without_checkout(command, "compile", "model.json", "--cluster", "cpu:2", "-o", "out")
    losses = json.loads(run_without_checkout(command, "train", "out", "--steps", "9", "--json"))["losses"]
    assert losses[8] < losses[0], "both are of the same batch"


def assert_the_example_runs():
    assert "quickstart fits v5e:2x4" in run_without_checkout("build/plan", "model.json", "v5e:2x4")
    assert "arrow" not in run("ldd", "build/plan")
    assert "item 3 scores" in run_without_checkout("build/train")


def assert_the_package_trains(requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", requirement)
    assert_the_command_trains("venv/bin/shardwright")
    script = "import shardwright as s; print(s.train(s.compile('model.json', 'cpu:2'), steps=2).ran_on, s.__file__)"
    ran_on, _, file = run_without_checkout("venv/bin/python", "-c", script).strip().rpartition(" ")
    assert ran_on == "2 CPU devices"
    assert Path(file).is_relative_to(Path("venv").resolve())
    assert Path(file).with_name("py.typed").exists()


def test_the_cmake_package_and_the_manuals_programs():
    run("cmake", "--install", ROOT / "build", "--prefix", "installed")
    Path("installed").rename("moved")
    assert_the_command_trains("moved/bin/shardwright")
    for header in Path("moved/include/shardwright").iterdir():
        includes = [line.split()[1] for line in header.read_text().splitlines() if line.startswith("#include")]
        assert all(name.startswith('"shardwright/') or "." not in name for name in includes), header

    shutil.copytree(ROOT / "examples/linked", "project")
    with Path("project/CMakeLists.txt").open("a") as project:
        for page in ("cpp", "engine"):
            (program,) = code_blocks(f"docs/{page}.md", "cpp")
            Path(f"project/{page}.cpp").write_text(program)
            project.write(
                f"add_executable({page} {page}.cpp)\ntarget_link_libraries({page} Shardwright::shardwright)\n"
            )
    run_without_checkout("cmake", "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={Path('moved').resolve()}")
    run_without_checkout("cmake", "--build", "build")
    assert_the_example_runs()
    run_without_checkout("build/cpp")
    run_without_checkout("build/engine")


def test_the_wheel():
    wheels = list(ROOT.glob("build-wheel/dist/*.whl"))
    assert wheels, "run make wheel"
    assert_the_package_trains(max(wheels, key=lambda wheel: wheel.stat().st_mtime))


@pytest.mark.full
def test_pip_from_a_git_url():
    assert_the_package_trains(f"git+{ROOT.as_uri()}")


@pytest.mark.full
def test_add_subdirectory_of_a_fresh_clone():
    run("git", "clone", "--quiet", ROOT, "clone")
    shutil.copytree(ROOT / "examples/linked", "project")
    run("cmake", "-S", "project", "-B", "build", f"-DSHARDWRIGHT_SOURCE={Path('clone').resolve()}")
    run("cmake", "--build", "build", "--parallel", "2")
    shutil.rmtree("clone")
    assert_the_example_runs()
