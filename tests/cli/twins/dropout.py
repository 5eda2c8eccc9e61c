"""Dropout with Shardwright's masks, which are a hash of the seed, the node's name, the step and the position."""

import math

import numpy as np


def fnv1a(text):
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def halves(value):
    """The low and the high 32 bits."""
    return np.array([[value % 2**32], [value >> 32]], np.uint32)


def mix(x):
    """MurmurHash3's finalizer."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def random_words(shape, seed, name, step):
    """The last axis has the columns, and the others number the rows."""
    (seed_low, seed_high), (name_low, name_high) = halves(seed), halves(fnv1a(f"{name}/noise"))
    key0 = mix(name_low ^ mix(seed_low))
    key1 = mix(name_high ^ mix(seed_high + key0))
    row0 = mix(np.arange(math.prod(shape[:-1]), dtype=np.uint32)[:, None] ^ key0)
    row1 = mix((np.uint32(step) ^ key1) + row0)
    return mix(mix(row0 + np.arange(shape[-1], dtype=np.uint32) * np.uint32(0x9E3779B9)) ^ row1).reshape(shape)


def uniform(shape, seed, name, step):
    """On (0, 1)."""
    return ((random_words(shape, seed, name, step) >> 9) + 0.5) / 2**23


def dropout(x, p, name, step, seed=0):
    """In prediction `step` is None, and nothing is dropped."""
    return x if step is None else x * (uniform(x.shape, seed, name, step) > p) / (1 - p)
