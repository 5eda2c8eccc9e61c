"""Turns a log with the columns user, item and time into the files of the sequence models in configs/models/.

Each user's last item is the test, the one before it validates, and the others train. For sasrec, gru4rec and hstu it
writes train.csv, valid.csv and test.csv, and users.csv, whose whole histories are for recommending. For dien it writes
the same three with clicks_ before their names, in which each item is paired with one that the user never had.
"""

import argparse
import csv
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

LONGEST = 200  # Of a history that is written.
SPREADSHEET_DAYS = (25569, 73051)  # The years 1970 to 2099.
Events = list[tuple[float, str]]  # Seconds and items.


def seconds_of(text: str) -> float:
    if text.replace(".", "", 1).isdigit() and not re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text):  # Not 20240301.
        if float(text) > 1e11:
            raise ValueError(f"the time {text} is too large for seconds since 1970; divide it down to those")
        return float(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read_log(path: Path) -> dict[str, Events]:
    """Events of the same time keep the log's order."""
    users: dict[str, Events] = defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        header = file.readline().lower()
        separator = max(",;\t", key=header.count)
        names = [name.strip(' "\r\n') for name in header.split(separator)]
        if not {"user", "item", "time"} <= set(names):
            raise SystemExit(f"error: {path}: its first line names {names}, and must name user, item and time")
        rows = csv.DictReader(file, names, restval="", delimiter=separator)
        for row in rows:
            user, item, time = (row[name].strip() for name in ("user", "item", "time"))
            try:
                if (user or item or time) and (not user or not item or "|" in item):
                    raise ValueError('each row needs a user, and an item without "|"')
                if user:
                    users[user].append((seconds_of(time), item))
            except ValueError as error:
                raise SystemExit(f"error: {path}: line {rows.line_num + 1}: {error}") from None
    if not users:
        raise SystemExit(f"error: {path}: it has no events below its first line")
    times = [seconds for events in users.values() for seconds, _ in events]
    if SPREADSHEET_DAYS[0] <= min(times) and max(times) < SPREADSHEET_DAYS[1]:
        raise SystemExit(
            f"error: {path}: its times, from {min(times):g} to {max(times):g}, look like a spreadsheet's day numbers; "
            "save them as ISO dates, such as 2024-03-01"
        )
    return {user: sorted(events, key=lambda event: event[0]) for user, events in users.items()}


def items(events: Events) -> str:
    return "|".join(item for _, item in events[-LONGEST:])


def minutes(events: Events) -> str:
    return "|".join(str(int(seconds // 60)) for seconds, _ in events[-LONGEST:])


def clicks(users: dict[str, Events], catalog: list[str], only_last: bool) -> Iterator[Sequence[object]]:
    rng = random.Random(0)
    for user, events in users.items():
        had = {item for _, item in events}
        for end in range(len(events) - 1 if only_last else 1, len(events)):
            history = items(events[max(end - LONGEST, 0) : end])
            yield user, history, events[end][1], 1
            if others := [item for item in rng.choices(catalog, k=8) if item not in had]:
                yield user, history, others[0], 0


def write(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(header + "\r\n")
        csv.writer(file).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a CSV or TSV file; times are seconds since 1970, or ISO dates")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if not arguments.log.is_file():
        parser.error(f"{arguments.log} is no file")
    users, folder = read_log(arguments.log), arguments.folder
    catalog = sorted({item for events in users.values() for _, item in events})
    folder.mkdir(parents=True, exist_ok=True)
    for name, hidden in (("train", 2), ("valid", 1), ("test", 0)):
        seen = {user: events[: len(events) - hidden] for user, events in users.items() if len(events) - hidden > 1}
        rows = ((user, items(own[:-1]), items(own[1:]), minutes(own[:-1])) for user, own in seen.items())
        write(folder / f"{name}.csv", "user,history,next,times", rows)
        write(folder / f"clicks_{name}.csv", "user,history,item,clicked", clicks(seen, catalog, name != "train"))
    write(folder / "users.csv", "user,history,times", ((user, items(own), minutes(own)) for user, own in users.items()))
    print(f"Wrote {folder}. Users: {len(users):,}. Items: {len(catalog):,}.")


if __name__ == "__main__":
    main()
