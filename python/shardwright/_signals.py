"""Ctrl-C at a time of the library's choosing."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_ctrl_c() -> Iterator[Callable[[], None]]:
    """Holds Ctrl-C back until the end, or until the function that it gives is called. A second one is not held.

    Otherwise the interpreter raises KeyboardInterrupt in whatever Python code the library is running, such as a
    callback or JAX, in the middle of a step.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    held: list[FrameType | None] = []

    def deliver() -> None:
        if held:
            handler(signal.SIGINT, held.pop())

    def hold(_: int, frame: FrameType | None) -> None:
        if held:
            deliver()
        else:
            held.append(frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
