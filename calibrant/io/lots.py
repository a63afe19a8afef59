"""Lots drawn by a hash, so that a patient's side of a split never changes as a cohort grows."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np

# Each split's hash of a seed and a key. Changing one would move patients across that split.
_HASHES: dict[str, Callable[[int, object], bytes]] = {
    "holdout": lambda _, key: hashlib.sha256(f"holdout {key}".encode()).digest()[:6],
    "validation": lambda seed, key: hashlib.sha256(f"{seed} {key}".encode()).digest()[:8],
    "split": lambda seed, key: _blake(f"split/{seed}/{key}", 8),
    "sample": lambda seed, key: _blake(f"sample/{seed}/{key}", 8),
    "classifier": lambda _, key: _blake(str(key), 4),
    "audit": lambda _, key: _blake(f"audit/{key}", 8),
    "image gate": lambda _, key: _blake(f"gate/{key}", 8),
}


def lots(split: str, keys: Iterable[object], seed: int = 0) -> np.ndarray:
    """For each key, a number that is uniform between 0 and 1."""
    digests = (_HASHES[split](seed, key) for key in keys)
    return np.array([int.from_bytes(digest) / 256 ** len(digest) for digest in digests], float)


def _blake(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()
