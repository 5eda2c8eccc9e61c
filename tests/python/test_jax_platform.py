"""Programs are prepared for the devices that JAX really has, whatever they were planned for."""

import jax
import numpy as np
import pytest

from shardwright.embedding import SGD, Engine, FeatureConfig, TableConfig
from shardwright.jax import Tables
from shardwright.jax.runtime import JaxRuntime

# Tests are collected before any of them starts JAX.
jax.config.update("jax_num_cpu_devices", 4)

# Two widths have a loop with collectives each, and neither needs the other.
FEATURES = {f"f{dim}": FeatureConfig(TableConfig(20, dim, name=f"t{dim}"), max_ids=2) for dim in (2, 4)}
HINTS = {"format": 1, "tables": {"*": {"row_parts": 2, "exchange": "fetch"}}}
IDS = {name: np.int32([[1, 2], [3, -1]]) for name in FEATURES}


def programs_of_a_step(cluster):
    """Those that `Tables` hands to JAX, and the same as they were emitted."""
    with Tables(FEATURES, SGD(0.1), batch=2, cluster=cluster, hints=HINTS) as tables:
        jax.eval_shape(lambda state: tables.lookup(state, IDS)[0], tables.init())
        given = {program.name: program.stablehlo for program in tables._programs.values()}
        names = ("lookup", "update")
        return [given[name] for name in names], [tables.compiled._core.program(name)[0] for name in names]


@pytest.mark.parametrize("cluster", ["v5e:1x2", "cpu:2"])
def test_tables_on_cpu_devices_get_the_ordered_collectives_that_a_session_gets(cluster, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_KERNELS", "off")
    given, emitted = programs_of_a_step(cluster)
    assert given[0] != emitted[0]
    assert given[1] != emitted[1]

    compiled, compile_for_jax = [], JaxRuntime.compile
    monkeypatch.setattr(JaxRuntime, "compile", lambda *words: compiled.append(words[1]) or compile_for_jax(*words))
    monkeypatch.setattr(JaxRuntime, "platform", lambda _: "")
    with Engine(FEATURES, SGD(0.1), cluster=cluster, backend="jax", hints=HINTS) as engine:
        engine.build(2)
        engine.enqueue(IDS)
        engine.dequeue()
    assert compiled[-1] == given[0]


def test_a_plan_for_cpu_devices_gets_the_kernels_and_is_stored_without():
    given, emitted = programs_of_a_step("cpu:2")
    assert "shardwright_route" in given[0]
    assert "shardwright_update_rows" in given[1]
    assert "custom_call" not in "".join(emitted)


def test_accelerators_get_them_as_they_were_emitted(monkeypatch):
    runtime = JaxRuntime()
    runtime.open(2)
    assert runtime.platform() == "cpu"
    monkeypatch.setattr(JaxRuntime, "platform", lambda _: "tpu")
    given, emitted = programs_of_a_step("v5e:1x2")
    assert given == emitted
