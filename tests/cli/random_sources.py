"""Seeded random samples, and a model whose sources read them with each transform and whose outputs are its inputs."""

import datetime
import random

from echo import floats, ids
from models import SGD, node, sum_of, tensor
from writers import PARTITION, Column

ROWS = 997
WORDS = [
    "mug",
    "São Paulo",
    "a:b",
    "x,y",
    "007",
    "1.10",
    '12" record',
    "back\\slash",
    "日本",
    "😀",
    "True",
    "3.0",
    "#1",
]
# What the samples may hold. `numbers` has no text, and the last two have only the columns of their formats.
KINDS = ["any", "numbers", "libsvm", "libffm"]


class Case:
    def __init__(self, kind, seed, count):
        self.kind, self.count, self.rng = kind, count, random.Random(f"{kind} {seed}")
        self.samples, self.inputs, self.vocabularies = {}, {}, {}
        self.looked_up = []
        if kind in ("libsvm", "libffm"):
            self.add_sparse()
        else:
            self.add_ids()
            self.add_numbers()
            self.add_bags()
        if kind == "any":
            self.add_texts()

    def column(self, name, kind, draw, missing=0.0):
        values = [None if self.rng.random() < missing else draw() for _ in range(self.count)]
        self.samples[name] = Column(kind, values)
        return name

    def bags(self, name, kind, draw, lengths=None):
        lengths = lengths or [self.rng.choice([0, 0, 1, 1, 2, 3, 6]) for _ in range(self.count)]
        self.samples[name] = Column(kind, [[draw() for _ in range(length)] for length in lengths], True)
        return name

    def look_up(self, name, *sizes, **source):
        self.inputs[name] = ids(*sizes, **source)
        self.looked_up.append(name)

    def small_id(self):
        return self.rng.choice([0, 1, 7, self.rng.randrange(ROWS)])

    def large_id(self):
        return self.rng.choice([2**53 + 1, 2**63 - 1, -(2**63), self.rng.getrandbits(63), self.small_id()])

    def number(self):
        """Of few digits, as some formats have only float32."""
        return self.rng.choice([0.0, 0.1, 3.0, 1e-5, round(self.rng.uniform(-20, 99), 3)])

    def word(self):
        return self.rng.choice(WORDS)

    def numbering(self):
        if self.rng.random() < 0.5:
            return {"hash": ROWS}
        name = f"v{len(self.vocabularies)}"
        self.vocabularies[name] = {"size": self.rng.randint(3, 20), "min_count": self.rng.randint(1, 3)}
        return {"vocabulary": name}

    def cut(self):
        return {"split": "|", "truncate": self.rng.choice(["keep_first", "keep_last"])}

    def add_ids(self):
        rng = self.rng
        days = sorted(rng.choice([1, 2, 10, 99]) for _ in range(self.count))
        self.samples[PARTITION] = Column(int, [None if day == 99 else day for day in days])
        self.look_up(PARTITION, **self.numbering())
        self.look_up(self.column("small", int, self.small_id, 0.2), **rng.choice([{}, {"default": 5}]))
        # An array of integers has no missing value, and floats would round these.
        self.column("large", int, self.large_id, 0.2 * (self.kind == "any"))
        self.look_up("large", **self.numbering())
        self.look_up("pair", 2, columns=["small", "large"], per_column=True, **self.numbering())
        self.inputs["key"] = tensor("int64", source={"column": "large", "key": True})
        self.inputs["wide"] = tensor("int64", source={"column": self.column("wide", int, lambda: rng.getrandbits(63))})
        self.look_up("rest", column="wide", modulo=ROWS)
        self.column("ticks", int, lambda: rng.randrange(10**12, 2 * 10**12), 0.1)
        self.look_up("hour", column="ticks", time=rng.choice(["hour", "weekday"]), time_unit="ms")

    def add_numbers(self):
        rng = self.rng
        self.inputs[self.column("label", int, lambda: rng.randrange(2))] = floats()
        self.inputs[self.column("flag", bool, lambda: rng.random() < 0.3)] = floats()
        self.look_up("truth", column="flag", **self.numbering())
        self.inputs[self.column("x", float, self.number, 0.2)] = floats(default=rng.choice([0, -2.5]))
        self.column("n", int, lambda: rng.randint(-3, 500), 0.2)
        steps = rng.choice([{"log": True}, {"log": 2, "standardize": True}, {"standardize": {"mean": 3, "stddev": 2}}])
        # These are computed with in float64, so a file of float32 has the same samples only if it holds them exactly.
        self.column("eighths", float, lambda: rng.randint(-99, 999) / 8, 0.2)
        self.inputs["scaled"] = floats(2, columns=["eighths", "n"], default=0, clamp=[0, 50], **steps)
        self.look_up("bucket", column="x", buckets=[0, 0.1, 3])
        self.look_up("quantile", 2, columns=["x", "n"], buckets=rng.randint(2, 9), per_column=True)
        self.look_up("float_id", column="x", **self.numbering())
        self.look_up("crossed", cross=["small", {"column": "x", "buckets": [0.1], "default": 0}], hash=ROWS)
        self.inputs[self.bags("vector", float, self.number, [3] * self.count)] = floats(3, split="|")

    def add_bags(self):
        bags = self.samples[self.bags("items", int, self.small_id)].values
        self.bags("shares", float, self.number, [len(bag) for bag in bags])
        self.look_up("items", 4, weight_columns=["shares"], **self.cut())
        self.inputs["shares"] = floats(4, weights_of="items")
        self.inputs["length"] = ids(length_of="items")
        self.bags("history", int, self.large_id)
        self.look_up("history", 3, **self.cut(), **self.numbering())
        self.look_up("two_bags", 2, 2, columns=["items", "history"], **self.cut(), hash=ROWS)
        self.look_up("joined", 5, columns=["small", "history"], **self.cut(), **self.numbering())
        self.look_up("fields", 5, fields_of="joined")

    def add_texts(self):
        rng = self.rng
        self.look_up(
            self.column("word", str, self.word, 0.2), **self.numbering(), **rng.choice([{}, {"default": "mug"}])
        )
        self.vocabularies["listed"] = {"values": rng.sample(WORDS[:9], 4)}
        self.look_up("listed", column="word", vocabulary="listed")
        self.look_up(self.column("hex", str, lambda: f"{rng.getrandbits(64):x}", 0.2), hexadecimal=True, modulo=ROWS)
        self.column("answer", str, lambda: rng.choice(["no", "Yes"]))
        self.inputs["answer"] = floats(labels={"no": 0, "yes": 1})
        for bag in self.samples[self.bags("tags", str, self.word)].values:
            if len(bag) > 2 and rng.random() < 0.5:
                bag[1] = None
        self.look_up("tags", 4, **self.cut(), **self.numbering())
        tags = {"column": "tags", "split": "|"}
        self.look_up("crossed_bag", 3, cross=["word", tags], truncate="keep_first", **self.numbering())
        self.bags("rated", str, lambda: f"{self.word()}={self.number()}")
        self.look_up("rated", 3, weight_separator="=", **self.cut(), **self.numbering())
        self.inputs["ratings"] = floats(3, weights_of="rated")
        start = datetime.datetime.fromisoformat("2024-02-28")
        self.column("when", datetime.datetime, lambda: start + datetime.timedelta(hours=rng.randrange(99) / 4), 0.2)
        self.look_up("when", **self.numbering())
        self.look_up("weekday", column="when", time=rng.choice(["hour", "weekday"]))
        self.inputs["seconds"] = tensor("int64", source={"column": "when", "time": "seconds"})

    def add_sparse(self):
        rng = self.rng
        self.inputs[self.column("label", float, lambda: rng.choice([0.0, 1.0, -1.0, 2.5]))] = floats()
        bags = self.samples[self.bags("ids", int, self.small_id)].values
        bags[:] = [sorted(set(bag)) for bag in bags]
        lengths = [len(bag) for bag in bags]
        self.bags("weights", float, lambda: self.number() or 1.0, lengths)
        cut = self.cut()
        self.look_up("ids", 4, weight_columns=["weights"], **cut, **rng.choice([{}, {"modulo": 13}]))
        self.inputs["weights"] = floats(4, weights_of="ids")
        self.inputs["length"] = ids(length_of="ids")
        self.look_up("numbered", 3, column="ids", **self.cut(), **self.numbering())
        if self.kind == "libffm":
            self.look_up(self.bags("fields", int, lambda: rng.randrange(9), lengths), 4, **cut)
        else:
            self.look_up(self.column("qid", int, self.small_id), **self.numbering())

    def model(self):
        """Its loss depends on the samples of a batch, and through the tables on those of earlier ones."""
        nodes = [node(f"{name}.rows", "embedding", name, table=name) for name in self.looked_up]
        terms = [each["name"] for each in nodes]
        terms += [name for name, declared in self.inputs.items() if declared["dtype"] == "float32"]
        nodes += [node(f"{term}.mean", "reduce_mean", term) for term in terms]
        bag = "ids" if "ids" in self.inputs else "items"
        nodes += [
            node("pooled", "embedding_bag", bag, table=bag, combiner="mean"),
            node("score", "reshape", "pooled", shape=["batch"]),
            node("error", "mse", "score", "label"),
        ]
        nodes += sum_of("loss", ["error", *(f"{term}.mean" for term in terms)])
        return {
            "format": 1,
            "batch": 16,
            "inputs": self.inputs,
            "vocabularies": self.vocabularies,
            "tables": {name: {"rows": ROWS, "dim": 1} for name in self.looked_up},
            "nodes": nodes,
            "outputs": list(self.inputs),
            "loss": "loss",
            "optimizer": SGD,
        }
