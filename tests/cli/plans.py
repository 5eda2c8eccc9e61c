"""Steering a compilation, and reading what it decided."""

from command import succeed
from files import read_json, snapshot, write_json

TWO_AXES = [["data", 2], ["model", 2]]


def grid(row_parts, column_parts, devices, exchange):
    return {"row_parts": row_parts, "column_parts": column_parts, "devices": devices, "exchange": exchange}


def write_hints(hints):
    write_json("hints.json", {"format": 1} | hints)


def compile_with(flags, folder):
    """The plan that model.json gets."""
    succeed(f"compile model.json {flags} -o {folder}")
    return read_json(f"{folder}/plan.json")


def hinted(hints, cluster="cpu:4"):
    """The plan that model.json gets under these hints. It is compiled into hinted/."""
    write_hints(hints)
    return compile_with(f"--cluster {cluster} --hints hints.json", "hinted")


def placements(plan):
    return {name: table["sharding"] for name, table in plan["tables"].items()}


def parts(plan):
    """Each table's row parts and column parts, or "replicated"."""
    return {
        name: placement if placement == "replicated" else (placement["row_parts"], placement["column_parts"])
        for name, placement in placements(plan).items()
    }


def holders(plan, table):
    placement = placements(plan)[table]
    return set(range(len(plan["report"]["devices"])) if placement == "replicated" else placement["devices"])


def step_seconds(plan):
    return plan["report"]["predicted"]["step_seconds"]


def all_but_the_plan(folder):
    return {name: content for name, content in snapshot(folder).items() if name not in ("plan.json", "plan.html")}


def assert_verifies(folder):
    report = succeed(f"verify {folder}")
    assert 0 < report["max_error"] <= report["tolerance"]
