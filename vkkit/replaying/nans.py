"""Whether a recorded dispatch made a NaN, or only passed on one that it was given."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from vkkit.checking.contents import first_index
from vkkit.checking.finding import Finding, index_text, new_finding
from vkkit.model.plan import Plan
from vkkit.recording.cases import BoundTensor, outputs_of
from vkkit.replaying.replay import CANNOT_REPLAY, Replay, result_bytes
from vkkit.replaying.rounding import bits_differ
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome
from vkkit.tensor.tensor import Tensor, base_of, byte_span, memory_key, with_base
from vkkit.tensor.types import Array, Bytes, is_float

_MASKED = -10_000.0  # stands for -inf: exp() of it is 0, and f16 can hold it


class WrittenNans(NamedTuple):
    output: BoundTensor
    field: str
    mask: Array


def written_nans(replay: Replay) -> WrittenNans | None:
    """The first output in which the program's dispatch stored NaNs. Those that lay there already are not."""
    for one in replay.outputs if replay.ended else ():
        before = replay.fields(one.name, replay.recorded(one, after=False))
        for name, values in replay.fields(one.name, replay.recorded(one)).items():
            if is_float(values) and (nans := _are_nan(values)).any():
                written = nans & bits_differ(values, before[name])
                if not written.any():  # an earlier run of it may have left the same
                    overwritten = outputs_of(replay.kept, {})[1][one.name].mask
                    flags = replay.fields(one.name, overwritten.astype(np.uint8))[name]
                    written = nans & (flags.view(f"u{flags.itemsize}") != 0)
                if written.any() and not _is_other_type(replay, one):
                    return WrittenNans(one, name, written)
    return None


def _are_nan(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isnan(values))


def _is_other_type(replay: Replay, one: BoundTensor) -> bool:
    """Whether the same bytes are also an output of another type, in which they hold no NaN."""
    kind = replay.given[one.name].dtype
    others = (it for it in replay.outputs if it.span == one.span and replay.given[it.name].dtype != kind)
    return any(
        all(
            is_float(values) and not _are_nan(values).any()
            for values in replay.fields(it.name, replay.recorded(it)).values()
        )
        for it in others
    )


def nan_finding(
    replay: Replay, nans: WrittenNans, device: Device | None, beside: Device, timeout: float, work: float
) -> Finding | None:
    """A finding if the dispatch itself made them: if it does so with numbers for its inputs' NaNs and masks.

    Bindings hold bytes that are never read, so NaNs among the inputs prove nothing.
    """
    cleaned, simulated = _cleaned(replay), None
    with contextlib.suppress(*CANNOT_REPLAY):
        simulated = replay.simulate(beside, work, cleaned)
    if cleaned:
        outcome = simulated.outcome if simulated and simulated.whole else None
        if outcome is None and device:
            with contextlib.suppress(*CANNOT_REPLAY):
                outcome = replay.run(device, timeout, cleaned)[0]
        if outcome is None or not (_are_nan(_field(replay, outcome, nans)) & nans.mask).any():
            return None
    count, index = int(np.count_nonzero(nans.mask)), first_index(nans.mask)
    where = f"{count:,} of {nans.mask.size:,} elements, from index {index_text(index)} on"
    summary = f"it makes the first NaN, in {where}"
    events = simulated.outcome.observed.non_finite if simulated else []
    if event := next((one for one in events if one.kind == "NaN"), None):
        summary += f". On the simulator it arises from {event.message}"
    figures = {"count": count, "size": nans.mask.size, "index": index}
    return new_finding("nan", summary, tensor=nans.field, figures=figures)


def _field(replay: Replay, outcome: Outcome[Plan], nans: WrittenNans) -> Array:
    return replay.fields(nans.output.name, result_bytes(outcome, nans.output))[nans.field]


def _cleaned(replay: Replay) -> dict[str, Tensor]:
    """The tensors that share a base with any input that holds NaN or -inf, with numbers in their place."""
    bases: dict[tuple[int, int], Bytes] = {}
    for one in replay.tensors:
        if one.binding and (one.binding.set, one.binding.binding) not in replay.kept.usage.read:
            continue
        tensor = replay.given[one.name]
        key, (first, end) = memory_key(base_of(tensor)), byte_span(tensor)
        for name, values in replay.fields(one.name, base_of(tensor)[first:end]).items():
            with np.errstate(invalid="ignore"):
                if is_float(values) and not (values > -np.inf).all():
                    base = bases.setdefault(key, base_of(tensor).copy())
                    target = replay.fields(one.name, base[first:end])[name]
                    target[_are_nan(values)], target[values == -np.inf] = 1, _MASKED
    keys = {name: memory_key(base_of(tensor)) for name, tensor in replay.given.items()}
    return {
        name: with_base(one, bases[keys[name]], one.dtype)
        for name, one in replay.given.items()
        if keys[name] in bases
    }
