"""Predicting from small cases that a 32-bit offset will wrap on a tensor of gigabytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from vkkit.checking.finding import place_text
from vkkit.runtime.job import Job
from vkkit.runtime.observation import Observed, Site

_LEAST_BYTES = 1024  # below it, a constant part of an offset would blur how it grows
_AGREEMENT = 1.5  # the factor within which the predictions from two sizes must agree


class OffsetTracker:
    """Compares the 32-bit values that a shader widens to 64 bits with the size of its largest tensor.

    No hunt can afford 4 GB, but an offset that keeps in proportion to small tensors will wrap on large ones.
    """

    def __init__(self) -> None:
        # By source line and bytes of the largest tensor: how much of its 32-bit range the value used.
        self._shares: dict[Site, dict[int, float]] = defaultdict(dict)
        self._bytes_per_element = 0.0  # bytes of the largest tensor over elements of the whole case

    def record(self, job: Job, observed: Observed, elements: int) -> None:
        size = max((part.size for buffer in job.buffers for part in buffer.segments), default=0)
        if size >= _LEAST_BYTES and observed.finished:
            self._bytes_per_element = max(self._bytes_per_element, size / max(elements, 1))
            for site, share in observed.widened.items():
                self._shares[site][size] = max(share, self._shares[site].get(size, 0))

    def warnings(self, most_elements: float) -> Iterator[str]:
        """Yield a warning for each offset that would wrap in a case of up to `most_elements`."""
        for site, shares in self._shares.items():
            large = max(shares)
            small = max((size for size in shares if 4 * size <= large), default=0)
            if not small or not shares[small] or not shares[large]:
                continue
            wraps_at, by_small = large / shares[large], small / shares[small]
            proportional = 1 / _AGREEMENT < wraps_at / by_small < _AGREEMENT
            if proportional and wraps_at < most_elements * self._bytes_per_element:
                yield (
                    f"{place_text(*site)} widens an offset that was computed in 32 bits. It will wrap when "
                    f"the largest tensor passes about {wraps_at / 2**30:.2g} GiB: widen before you multiply"
                )
