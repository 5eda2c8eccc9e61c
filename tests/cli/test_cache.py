"""The cache of executables. XLA dumps what it compiles, which tells a miss from a hit."""

import os
import shutil
from pathlib import Path

import pytest
from command import succeed
from files import ROOT

pytestmark = pytest.mark.usefixtures("clicks")
PLUGIN = ROOT / ".deps/cpu/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
PLAIN_CODE = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"


def trained(**more):
    """The losses, and whether the step was compiled."""
    shutil.rmtree("dump", ignore_errors=True)
    env = {"SHARDWRIGHT_CACHE": "cache", "XLA_FLAGS": f"{PLAIN_CODE} --xla_dump_to=dump"} | more
    losses = succeed("train out --data data.safetensors --init weights.safetensors", env=env)["losses"]
    return losses, any(Path("dump").glob("*train*before_optimizations.txt"))


def test_a_second_run_compiles_nothing_unless_its_entry_is_damaged_or_not_private():
    losses, compiled = trained()
    assert compiled
    assert trained() == (losses, False)
    entry = max(Path("cache").iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert trained() == (losses, True)
    assert trained() == (losses, False)
    Path("cache").chmod(0o777)
    assert trained() == (losses, True)


def test_a_changed_plugin_or_program_is_noticed():
    plugin = Path(shutil.copy2(PLUGIN, "xla_cpu_pjrt.so")).resolve()
    try:
        losses, _ = trained(SHARDWRIGHT_CPU_PLUGIN=str(plugin))
        assert trained(SHARDWRIGHT_CPU_PLUGIN=str(plugin)) == (losses, False)
        before = plugin.stat()
        with plugin.open("r+b") as file:
            file.write(b"\x7f")
        os.utime(plugin, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert trained(SHARDWRIGHT_CPU_PLUGIN=str(plugin)) == (losses, True)
        succeed("compile model.json --cluster cpu:3 --batch 2 -o out")
        assert trained(SHARDWRIGHT_CPU_PLUGIN=str(plugin))[1]
    finally:
        plugin.unlink()


def test_a_run_needs_no_cache():
    assert trained(SHARDWRIGHT_CACHE="off") == trained(SHARDWRIGHT_CACHE="model.json/cache")
    assert not Path("off").exists()
