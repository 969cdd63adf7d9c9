"""Making a recorded case ready to run: the addresses in its tensors must be those of this run's buffers."""

from __future__ import annotations

import numpy as np

from vkkit.model.case import Case
from vkkit.model.context import Scope, TensorFacts
from vkkit.tensor.tensor import Tensor, base_of, byte_span, memory_key, with_base
from vkkit.tensor.types import Bytes


def adopt_recorded(case: Case, scope: Scope) -> None:
    """Count every argument as used, as a program may give more than a shader reads, and relocate tensors."""
    scope.used.update(case.arguments)
    tensors = {name: value for name, value in case.arguments.items() if isinstance(value, Tensor)}
    patched: dict[tuple[int, int], Bytes] = {}
    for placement in scope.placements.values():
        for holder, offset, target, distance in placement.addresses:
            address = TensorFacts(scope, target).address + distance
            if (tensor := tensors.get(holder)) is not None:
                if (key := memory_key(base_of(tensor))) not in patched:
                    patched[key] = base_of(tensor).copy()
                start = byte_span(tensor)[0] + offset
                patched[key][start : start + 8] = np.frombuffer(address.to_bytes(8, "little"), np.uint8)
    for name, tensor in tensors.items():
        if (base := patched.get(memory_key(base_of(tensor)))) is not None:
            scope.values[name] = with_base(tensor, base, tensor.dtype)
