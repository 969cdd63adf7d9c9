"""The time that a search may take."""

from __future__ import annotations

import time


class Budget:
    """Seconds that run from the moment it is made. All time counts, unless it is refunded."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._started = time.perf_counter()

    @property
    def spent(self) -> float:
        return time.perf_counter() - self._started

    @property
    def share(self) -> float:
        """How much is spent: 1 or more once the budget is used up."""
        return self.spent / self.seconds

    def refund(self, seconds: float) -> None:
        self._started += seconds
