"""Writes train.csv and test.csv of made-up clicks, for configs/models/quickstart.json.

Each item has a genre and an appeal. People mostly view one genre, and click on appealing items of that genre.
"""

import argparse
import math
import random
from pathlib import Path

ITEMS, GENRES, USERS, COUNTRIES = 2_000, 8, 1_000_000, 30


def draw_item(rng: random.Random, genre: int) -> int:
    return int(ITEMS // GENRES * rng.random() ** 2) * GENRES + genre


def draw_row(rng: random.Random) -> str:
    user = rng.randrange(USERS)
    taste = rng.randrange(GENRES)
    history = [
        draw_item(rng, taste if rng.random() < 0.8 else rng.randrange(GENRES)) for _ in range(rng.randint(4, 20))
    ]
    item = draw_item(rng, taste if rng.random() < 0.4 else rng.randrange(GENRES))
    logit = (1.5 if item % GENRES == taste else -2) + 1.5 * math.sin(item)
    clicked = rng.random() < 1 / (1 + math.exp(-logit))
    return f"{user},{item},{'|'.join(map(str, history))},{user % COUNTRIES},{clicked:d}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for name, rows in (("train.csv", 100_000), ("test.csv", 10_000)):
        (folder / name).write_text("user,item,history,country,clicked\n" + "".join(draw_row(rng) for _ in range(rows)))


if __name__ == "__main__":
    main()
