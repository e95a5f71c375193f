"""Seeds that are the same on every machine and in every process."""

import hashlib


def derive_seed(seed: int, name: str) -> int:
    """Return a seed of 63 bits for the purpose that `name` stands for."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8], "big") >> 1
