"""Replay: prioritised for a few large experiences, and uniform for many small ones."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

Experience = dict[str, Tensor]


@dataclass
class Entry:
    """One experience, with what its priority is made of."""

    experience: Experience
    loss: float
    draws: int = 0


class Replay:
    """Favours experiences that were seldom drawn or badly predicted, and evicts the least favoured."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.entries: list[Entry] = []

    def __len__(self) -> int:
        return len(self.entries)

    def _largest_loss(self) -> float:
        return max((entry.loss for entry in self.entries), default=0.0)

    def priorities(self) -> np.ndarray:
        freshness = 1 / (1 + np.array([entry.draws for entry in self.entries]))
        losses = np.array([entry.loss for entry in self.entries])
        return freshness / freshness.max() + 4 * losses / max(losses.max(), 1e-12)

    def add(self, experience: Experience) -> None:
        """Store an experience with the highest priority, so that it is drawn soon."""
        entry = Entry(experience, self._largest_loss())
        if len(self.entries) == self.capacity:
            del self.entries[int(self.priorities().argmin())]
        self.entries.append(entry)

    def draw(self, rng: np.random.Generator) -> Entry:
        """Draw by the softmax of priority."""
        weights = np.exp(self.priorities())
        entry = self.entries[rng.choice(len(weights), p=weights / weights.sum())]
        entry.draws += 1
        return entry

    def report(self, entry: Entry, loss: float) -> None:
        """Record how badly a drawn entry was predicted. The loss is at least 0."""
        entry.loss = loss if np.isfinite(loss) else self._largest_loss()

    def state_dict(self) -> dict[str, Any]:
        return {"entries": [asdict(entry) for entry in self.entries]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.entries = [Entry(**entry) for entry in state["entries"]]


class UniformReplay:
    """Many small experiences as rows of tensors: first in, first out, and all equally likely to be drawn."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.added = capacity, 0
        self.rows: Experience = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, batch: Experience) -> None:
        count = len(next(iter(batch.values())))
        places = torch.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        self.rows = self.rows or {name: part.new_zeros(self.capacity, *part.shape[1:]) for name, part in batch.items()}
        for name, part in batch.items():
            self.rows[name][places] = part[-self.capacity :]
        self.added += count

    def draw(self, count: int, rng: np.random.Generator) -> Experience:
        places = torch.from_numpy(rng.integers(len(self), size=count))
        return {name: part[places] for name, part in self.rows.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "added": self.added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.added = state["rows"], state["added"]
