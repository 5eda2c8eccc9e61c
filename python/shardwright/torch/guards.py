"""Tells the lines that only validate or print a value from those whose result depends on it."""

import ast
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import FrameType

from shardwright.torch.places import is_ours, is_users

_REPORTS = {"print", "warn", "warning", "debug", "info", "error"}
_LEAVES = (ast.Return, ast.Break, ast.Continue, ast.Yield)


def _reports(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    function = statement.value.func
    return getattr(function, "id", getattr(function, "attr", "")) in _REPORTS


def _raises(block: Sequence[ast.stmt]) -> bool:
    may_leave = any(isinstance(node, _LEAVES) for statement in block for node in ast.walk(statement))
    return bool(block) and isinstance(block[-1], ast.Raise) and not may_leave


def _guards(node: ast.AST) -> Iterator[tuple[int, ast.expr]]:
    """The first line of each, and its expression. An error that is caught again is a branch."""
    if isinstance(node, ast.Assert):
        yield node.lineno, node.test
    elif isinstance(node, ast.Expr) and _reports(node):
        yield node.lineno, node.value
    elif isinstance(node, ast.If) and (
        _raises(node.body) or _raises(node.orelse) or all(map(_reports, [*node.body, *node.orelse]))
    ):
        yield node.lineno, node.test
    if not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from _guards(child)


@lru_cache(maxsize=32)
def _guard_lines(source: str) -> frozenset[int]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return frozenset()
    return frozenset(
        line
        for first, test in _guards(tree)
        if not any(isinstance(node, ast.NamedExpr) for node in ast.walk(test))
        for line in range(first, (test.end_lineno or first) + 1)
    )


def is_in_guard() -> bool:
    """Whether the running op serves an `assert`, an `if` that raises or a `print`, in the user's code or PyTorch's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not is_ours(file) and frame.f_lineno in _guard_lines("".join(linecache.getlines(file, frame.f_globals))):
            return True
        frame = None if is_users(file) else frame.f_back
    return False


def is_cutting_keys() -> bool:
    """Whether TorchRec is counting the ids of each key, to cut them apart. We check such a cut by itself."""
    return any(
        frame.f_code.co_name == "_maybe_compute_length_per_key" for frame, _ in traceback.walk_stack(sys._getframe())
    )
