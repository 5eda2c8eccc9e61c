"""What Shardwright raises. Each has the `kind` that the command's --json gives, a `place` and a `message`."""

import re
from typing import ClassVar


class Error(Exception):
    kind: ClassVar[str] = "internal"

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class BadInputError(Error, ValueError):
    """A model, plan, batch or option is wrong."""

    kind = "bad_input"


class MissingBackendError(Error, RuntimeError):
    """The PJRT plugin or its hardware is absent."""

    kind = "missing_backend"


class NoFitError(Error, RuntimeError):
    """No plan fits the devices' memory."""

    kind = "no_fit"


class DivergedError(Error, ArithmeticError):
    """The loss or the weights are no longer numbers."""

    kind = "diverged"


class WriteFailedError(Error, OSError):
    """A result could not be stored. What was there before is intact."""

    kind = "write_failed"


class BackendError(Error, RuntimeError):
    """The back end refused a program or failed to run it."""

    kind = "backend"


class NotFoundError(Error, FileNotFoundError):
    """There is no checkpoint of that name."""

    kind = "not_found"


class OutOfOrderError(Error, RuntimeError):
    """The object is not in a state for this call."""

    kind = "out_of_order"


_KINDS = {error.kind: error for error in Error.__subclasses__()}

# A flag of the command, outside of quoted names and of whole command lines.
_FLAG = re.compile(r'"(?:[^"\\]|\\.)*"|shardwright [a-z]+ .*|(?<![^\s(])--([a-z][a-z-]*)')
_RENAMED = {"rate": "rates", "chip": "chips", "init-layout": "torch_layout"}


def with_keywords(text: str) -> str:
    """The text with each flag, such as --save-every, spelled as the keyword argument of that name."""
    return _FLAG.sub(lambda found: _RENAMED.get(found[1], found[1].replace("-", "_")) if found[1] else found[0], text)


def of_kind(kind: str, place: str, message: str) -> Error:
    return _KINDS.get(kind, Error)(with_keywords(message), with_keywords(place))
