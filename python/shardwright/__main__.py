"""The `shardwright` command, which here can also train on JAX's devices."""

import os
import signal
import sys

from shardwright import _core


def main() -> None:
    joined = False

    def open_jax(coordinator: str | None, processes: int | None, process: int | None) -> object:
        nonlocal joined
        from shardwright.jax.runtime import JaxRuntime, join

        if coordinator is not None:
            join(coordinator, processes, process)
            joined = True
        return JaxRuntime()

    # The command handles it, where it has something to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = _core.main([b"shardwright", *map(os.fsencode, sys.argv[1:])], open_jax)
    if joined and 0 < status < 128:
        # An ordinary exit would wait for the other processes, which may be gone, or waiting for this one.
        os._exit(status)
    sys.exit(status)


if __name__ == "__main__":
    main()
