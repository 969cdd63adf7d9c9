"""Cases for ggml's variants from recordings, so that a variant needs no op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from vkkit.checking.case_run import run_case
from vkkit.checking.contents import stored_blocks
from vkkit.checking.judging import case_report, check_case
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.ggml.checkout import Checkout, without_vector_decoders
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.recording.dispatch import RecordedDispatch, pipeline_of, with_kernel
from vkkit.recording.recording import Recording
from vkkit.runtime.device import Device
from vkkit.runtime.execute import RunOptions
from vkkit.tensor.tensor import Tensor

ByVariant = Mapping[str, Sequence[RecordedDispatch]]


def kept_by_variant(recordings: Iterable[Recording]) -> ByVariant:
    """The kept dispatches that finished, under each name that their code has."""
    found: dict[str, list[RecordedDispatch]] = defaultdict(list)
    for recording in recordings:
        for dispatch in recording.kept:
            for name in {*dispatch.name.split("|"), *pipeline_of(dispatch).aliases}:
                found[name] += [dispatch] * (not dispatch.in_flight)
    return {name: dispatches for name, dispatches in found.items() if dispatches}


def as_variant(dispatch: RecordedDispatch, checkout: Checkout, name: str) -> RecordedDispatch:
    """The dispatch with the checkout's shader. It raises UnsupportedError if that has another interface."""
    kernel = checkout.kernel(name)
    if "cooperativeMatrixDecodeVector" not in dispatch.device.features:
        kernel = without_vector_decoders(kernel)
    return with_kernel(dispatch, kernel)


def recorded_suite(
    dispatches: Iterable[RecordedDispatch], checkout: Checkout, name: str
) -> Iterator[tuple[Kernel, Case]]:
    """The checkout's shader on each dispatch, held to what the recorded program got."""
    for dispatch in dispatches:
        own = as_variant(dispatch, checkout, name)
        yield own.kernel, own.case


def with_old_result(old: Kernel, new: Kernel, case: Case, device: Device, options: RunOptions) -> Case:
    """The case, expecting what the old shader gives on this device.

    One of the two must give the recorded result. Otherwise the arguments mean something else to them than to
    the program, and they could agree on nonsense.
    """
    try:
        done = run_case(old, case, device, options)
    except ShaderError as error:
        raise UnsupportedError(f"the old revision fails on a recorded case: {error}") from None
    if done.findings:
        raise UnsupportedError(f"the old revision fails on a recorded case: {done.findings[0]}")
    if not case_report(done, case).ok and not check_case(new, case, device, options).ok:
        raise UnsupportedError(
            "neither revision gives the recorded result, so the recording does not fit them"
        )
    results = {
        name: Tensor.from_bytes(stored_blocks(done.outcome, name).copy(), like.dtype, like.shape)
        for name, like in case.expected.items()
    }
    return case.expect(**results)
