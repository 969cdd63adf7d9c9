"""Every op of the library and every tuned variant, by name."""

import vkkit

_PLAIN = {name: getattr(vkkit.ops, name) for name in vkkit.ops.names()}
LIBRARY = _PLAIN | {f"{name}.tuned": op.tuned for name, op in _PLAIN.items() if op.tuned}
