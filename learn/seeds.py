"""Every random choice of a run derives from its seed and from where the choice is made."""

import hashlib

import numpy as np


def generator(seed: int, *place: int | str) -> np.random.Generator:
    digest = hashlib.sha256(repr((seed, *place)).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16], "big")))
