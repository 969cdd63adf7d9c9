"""From the blocks and branches that a dispatch ran to its source lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from vkkit.runtime.observation import LineCode, Reached, Site
from vkkit.runtime.sim.code import Function


class LineTable:
    """Which bit of which line each block, and each way out of a branch, stands for."""

    def __init__(self, functions: Iterable[Function]) -> None:
        blocks: dict[Site, list[Hashable]] = defaultdict(list)
        ways: dict[Site, list[Hashable]] = defaultdict(list)
        for block in (block for function in functions for block in function.blocks):
            for site in block.sites:
                blocks[site].append(block)
            ways[block.branch] += [(block, target) for target in block.ways]
        self._unreached: Reached = {}
        self._bits: dict[Hashable, list[tuple[LineCode, int]]] = defaultdict(list)
        for site, own in blocks.items():
            line = site.file, site.line or 0, len(own), len(ways[site])
            self._unreached[line] = 0
            for position, part in enumerate([*own, *ways[site]]):
                self._bits[part].append((line, 1 << position))

    def reached(self, parts: Iterable[Hashable]) -> Reached:
        """`parts` are the blocks that ran and the ways that were taken."""
        found = dict(self._unreached)
        for part in parts:
            for line, bit in self._bits.get(part, ()):
                found[line] |= bit
        return found
