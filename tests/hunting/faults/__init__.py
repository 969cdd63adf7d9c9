"""Faults of the kinds that shader authors have shipped, each with a sound twin."""

from hunting.faults import grids, sharing, values, views

PAIRS = {
    name: pair
    for module in (grids, views, values, sharing)
    for name, pair in vars(module).items()
    if isinstance(pair, grids.Pair)
}
