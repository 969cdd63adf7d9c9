"""Foreseeing from small cases that a 32-bit offset will wrap on a tensor of gigabytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from vkkit.checking.finding import place_text
from vkkit.runtime.job import Job
from vkkit.runtime.observation import Observed, Site

_LEAST_BYTES = 1024  # below it, a constant part of an offset would blur how it grows
_STEADY = 1.5


class Offsets:
    """32-bit values that a shader widens to 64 bits, beside the size of its tensors.

    No hunt can afford 4 GB, but an offset that keeps in proportion to small tensors will wrap on large ones.
    """

    def __init__(self) -> None:
        # For each place and size of the largest tensor: the share of its range that the value has reached.
        self._shares: dict[Site, dict[int, float]] = defaultdict(dict)
        self._bytes_each = 0.0  # of the largest tensor, for each element of the whole case

    def note(self, job: Job, observed: Observed, elements: int) -> None:
        size = max((part.size for buffer in job.buffers for part in buffer.segments), default=0)
        if size >= _LEAST_BYTES and observed.finished:
            self._bytes_each = max(self._bytes_each, size / max(elements, 1))
            for site, share in observed.widened.items():
                self._shares[site][size] = max(share, self._shares[site].get(size, 0))

    def warnings(self, most_elements: float) -> Iterator[str]:
        """Of the places that wrap within the family's range."""
        for site, shares in self._shares.items():
            large = max(shares)
            small = max((size for size in shares if 4 * size <= large), default=0)
            if not small or not shares[small] or not shares[large]:
                continue
            wraps_at, by_small = large / shares[large], small / shares[small]
            if 1 / _STEADY < wraps_at / by_small < _STEADY and wraps_at < most_elements * self._bytes_each:
                yield (
                    f"{place_text(*site)} widens an offset that was computed in 32 bits. It will wrap when "
                    f"the largest tensor passes about {wraps_at / 2**30:.2g} GiB: widen before you multiply"
                )
