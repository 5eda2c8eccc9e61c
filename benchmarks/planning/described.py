"""Reads a description of tables, for a model that the repository does not hold.

    {"tables": [{"count": 2, "rows": 80000, "dim": 4, "ids_per_sample": [3.1]}, ...]}

Each entry stands for `count` equal tables (1 by default). `ids_per_sample` has a mean for each feature that reads the
table. A table gets one bag, of their sum rounded up and at least 1. Other keys are ignored.
"""

import math
from pathlib import Path

from benchmarks.planning import models
from benchmarks.planning.models import Table


class DescriptionError(Exception):
    """A file is not a description of tables."""


def read_tables(path: Path) -> list[Table]:
    try:
        return [
            Table(group["rows"], group["dim"], (max(1, math.ceil(sum(group["ids_per_sample"]))),))
            for group in models.read(path)["tables"]
            for _ in range(group.get("count", 1))
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DescriptionError(f"{path} is not a description of tables: {error!r}") from error
