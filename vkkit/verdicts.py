"""The verb `check`, which takes a kernel or a whole recording."""

from __future__ import annotations

import math
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.check import check as check_kernel
from vkkit.checking.report import Report
from vkkit.errors import UsageError
from vkkit.forks import delaying_forks
from vkkit.model.family import Cases
from vkkit.progress import ProgressLike, reporting
from vkkit.runtime.device import DeviceLike


def check(
    kernel: Any,
    cases: Cases | None = None,
    *,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    validate: bool = False,
    budget: float | None = None,
    progress: ProgressLike = None,
) -> Report:
    """Compare every output with its reference, and look for unwritten elements and stray writes.

    Parameters
    ----------
    kernel : Kernel, Chain, Op, Workbench or Recording
        Anything with a `.kernel` will do. A recording's kept dispatches are replayed on a driver and on the
        simulator, and the findings name the first that goes wrong.
    cases : Case, list of Case or Family, optional
        A family gives the cases of its `sample()`. The default is the op's own family.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name. For a recording,
        the default is another than the program's, if there is one.
    timeout : float
        Seconds that one dispatch may take.
    seed : int
        The seed of a family's values.
    validate : bool
        Have the Khronos validation layer check the module and each of its accesses to a buffer.
    budget : float, optional
        For a recording, the seconds after which no further replay starts. The default is 120.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.

    Returns
    -------
    Report
        True if nothing was found. A hang, a crash or an exceeded limit is a finding. A hang ends the call.

    Raises
    ------
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> vkkit.check(kernel, family).ok
    True
    """
    if not hasattr(type(kernel), "dispatches"):
        if budget is not None:
            raise UsageError("check takes a budget only for a recording; `hunt` takes one for a kernel")
        return check_kernel(
            kernel, cases, device=device, timeout=timeout, seed=seed, validate=validate, progress=progress
        )
    if cases is not None or validate:
        raise UsageError("a whole recording takes neither cases nor validate=; one of its dispatches does")
    with delaying_forks():  # only here, so that the check of a kernel loads nothing of recordings
        from vkkit.replaying.check import DEFAULT_BUDGET, check_recording
    if math.isinf(seconds := DEFAULT_BUDGET if budget is None else positive("budget", budget)):
        raise UsageError("budget must be a finite number of seconds")
    with reporting(progress, "check") as advance:
        return check_recording(kernel, device, positive("timeout", timeout), seconds, advance)
