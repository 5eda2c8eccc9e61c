"""Trains a model in one JAX style, and prints each run's `losses` and `step_seconds`."""

import argparse

import jax

from benchmarks.model import Json, Model
from benchmarks.peers import timing
from benchmarks.peers.arrays import Arrays, map_arrays
from benchmarks.peers.in_jax.floor import Floor
from benchmarks.peers.in_jax.gspmd import Gspmd
from benchmarks.peers.in_jax.manual import Manual
from benchmarks.peers.in_jax.routed import Routed, fitted_chunk
from benchmarks.peers.in_jax.stacks import Tensors, stacks_of
from benchmarks.peers.in_jax.state import REPLICATED, SPLIT, Style, initial_state, sharding

WARM_UP_STEPS = 1


class Trainer:
    """Keeps the last program, since most styles do not depend on the ids. Compilation is not timed."""

    def __init__(self, model: Model, weights: Arrays) -> None:
        self._model = model
        self._weights = weights
        self._last: tuple[Style, jax.stages.Compiled] | None = None

    def run(self, style: Style, batches: list[Arrays], seconds: float) -> Json:
        state, split = initial_state(self._model, style, self._weights), sharding(SPLIT)

        def send(batch: Arrays) -> Tensors:
            sent: Tensors = jax.device_put(style.host_batch(batch), split)
            return sent

        if not self._last or self._last[0] != style:
            results = (jax.tree.map(lambda array: array.sharding, state), sharding(REPLICATED))
            jitted = jax.jit(style.step(), donate_argnums=0, out_shardings=results)
            self._last = style, jitted.lower(state, send(batches[0])).compile()
        compiled = self._last[1]

        def step(batch: Arrays) -> float:
            nonlocal state
            state, loss = jax.block_until_ready(compiled(state, send(batch)))
            return float(loss)

        jax.block_until_ready(state)
        return timing.time_steps(step, batches, seconds, WARM_UP_STEPS)


def style_of(options: argparse.Namespace, model: Model, batches: list[Arrays]) -> Style:
    stacks = stacks_of(model)
    match options.style:
        case "gspmd":
            return Gspmd(model, stacks)
        case "manual":
            return Manual(model, stacks)
        case "floor":
            return Floor(model, stacks)
    return Routed(model, stacks, {stack.name: options.chunk or fitted_chunk(stack, batches) for stack in stacks})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.in_jax", description=__doc__)
    parser.add_argument("style", choices=["gspmd", "manual", "routed", "floor"])
    parser.add_argument("--chunk", type=int, help="routed: ids for each owner in a round (default: fitted to the ids)")
    options, model = timing.parse_options(parser)
    jax.config.update("jax_num_cpu_devices", options.devices)

    trainer = Trainer(model, map_arrays(options.weights))
    runs = []
    for data in options.data:
        batches = timing.read_batches(data, model.batch, options.steps)
        runs.append(trainer.run(style_of(options, model, batches), batches, options.seconds))
    timing.print_runs(runs)


if __name__ == "__main__":
    main()
