"""The `shardwright` command, which here can also train on JAX's devices, and import PyTorch's models."""

import os
import signal
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from shardwright import _core
from shardwright.errors import MissingBackendError

# JAX aborts the others once the coordinator is gone, so it gives them time to report a failure that they share.
_GRACE_SECONDS = 2


def _import_torch(file: Path, folder: Path, batch: int | None) -> list[str]:
    if not (find_spec("torch") and find_spec("safetensors")):
        raise MissingBackendError(
            'a .pt2 file needs PyTorch and safetensors; install them with: pip install ".[torch]"', str(file)
        )
    from shardwright.torch.saved import import_saved

    try:
        return import_saved(file, folder, batch)
    finally:
        # Only until this returns does standard output lead to standard error.
        sys.stdout.flush()


def main() -> None:
    joined = may_coordinate = False

    def open_jax(coordinator: str | None, processes: int | None, process: int | None) -> object:
        nonlocal joined, may_coordinate
        from shardwright.jax.runtime import JaxRuntime, join

        if coordinator is None:
            return JaxRuntime()
        local_rank = join(coordinator, processes, process)
        joined, may_coordinate = True, not process
        return JaxRuntime(local_rank)

    # The command handles it, where it has something to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = _core.main([b"shardwright", *map(os.fsencode, sys.argv[1:])], open_jax, _import_torch)
    if joined and 0 < status < 128:
        if may_coordinate:
            time.sleep(_GRACE_SECONDS)
        # An ordinary exit would wait for the other processes, which may be gone, or waiting for this one.
        os._exit(status)
    sys.exit(status)


if __name__ == "__main__":
    main()
