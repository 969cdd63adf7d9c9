"""Faults of the kinds that shader authors have shipped, each with a sound twin."""

from hunting.faults import arithmetic, grids, growth, images, matrices, memory, sharing, values, views
from hunting.faults.pair import Pair
from hunting.faults.sound import SOUND

PAIRS = {
    name: pair
    for module in (grids, growth, views, values, arithmetic, sharing, memory, matrices, images)
    for name, pair in vars(module).items()
    if isinstance(pair, Pair)
}
# Some faults have one twin in common.
_DISTINCT = {(pair.kernel(False).source, repr(pair.family)): name for name, pair in (PAIRS | SOUND).items()}
TWINS = {name: (PAIRS | SOUND)[name] for name in _DISTINCT.values()}


def device_warnings(hunt):
    """Those from the worst conforming device, which are false alarms for a sound kernel."""
    return [text for text in hunt.warnings if "On such a device" in text]
