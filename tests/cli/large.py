"""A model with a table that can be in host memory and a keyed one, and data for it."""

import numpy as np
from files import write_arrays, write_json
from models import edited, node, tensor

ROWS, BATCH = 500, 8
LEAST_CACHE = {"storage": "host", "cache_rows": 2 * BATCH * 3}
EXTREMES = [np.iinfo(np.int64).min, np.iinfo(np.int64).max, 0, -2, 2**32, 2**53 + 1]
VISITS = {
    "format": 1,
    "name": "visits",
    "batch": BATCH,
    "inputs": {"ids": tensor("int32", 3), "user": tensor("int64", 1), "label": tensor("float32", 1)},
    "tables": {
        "items": {"rows": ROWS, "dim": 6, "sharding": LEAST_CACHE},
        "users": {"dim": 4, "keyed": {"capacity": 20, "min_count": 2, "expire_after": 6}},
    },
    "nodes": [
        node("what", "embedding_bag", "ids", table="items", combiner="mean"),
        node("who", "embedding_bag", "user", table="users", combiner="sum"),
        node("both", "concat", "what", "who", axis=1),
        node("logit", "linear", "both", units=1),
        node("loss", "bce_with_logits", "logit", "label"),
    ],
    "outputs": ["logit"],
    "loss": "loss",
    "optimizer": {"type": "adagrad", "learning_rate": 0.3, "initial_accumulator": 0.1},
}


def visits(steps, seed=0):
    random, samples = np.random.default_rng(seed), steps * BATCH
    users = np.array([*EXTREMES, -1, *np.random.default_rng(1).integers(-(2**62), 2**62, 40)])
    return {
        "ids": random.integers(-1, ROWS, (samples, 3), np.int32),
        "user": random.choice(users, (samples, 1)),
        "label": random.integers(0, 2, (samples, 1)).astype(np.float32),
    }


def write_visits(changes=None, steps=12):
    """As model.json and data.safetensors. It returns the data."""
    write_json("model.json", edited(VISITS, changes or {}))
    data = visits(steps)
    write_arrays("data.safetensors", data)
    return data


def follow_keys(keys, capacity, min_count=1, expire_after=10**9):
    """The manual's rules on dictionaries: the keys that are left with their last steps, and the counts."""
    live, waiting, counts = {}, {}, {"admitted": 0, "expired": 0, "evicted": 0}
    for step, batch in enumerate(keys.reshape(-1, BATCH).tolist(), 1):
        counts["expired"] += sum(step - seen > expire_after for seen in live.values())
        live = {key: seen for key, seen in live.items() if step - seen <= expire_after}
        waiting = {key: own for key, own in waiting.items() if step - own[1] <= expire_after}
        for key in (key for key in batch if key != -1):
            count = waiting.pop(key, (0,))[0] + 1
            if key in live or count >= min_count:
                counts["admitted"] += key not in live
                live[key] = step
            else:
                waiting[key] = (count, step)
        for key in sorted(live, key=lambda key: (live[key], key))[: max(len(live) - capacity, 0)]:
            del live[key]
            counts["evicted"] += 1
    return dict(sorted(live.items())), counts | {"live": len(live)}
