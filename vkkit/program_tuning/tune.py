"""The verb `tune`, for a kernel or for a recorded program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, either, positive
from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.family import Family
from vkkit.program_tuning.search import conclude, device_for, program_of, search_cold
from vkkit.progress import ProgressLike, reporting
from vkkit.recording.launch import CommandLine
from vkkit.recording.recording import Recording
from vkkit.runtime.device import DeviceLike
from vkkit.tuning.constraints import Constraint
from vkkit.tuning.tune import Tuner


def tune(
    kernel: Any,
    cases: Case | Family | None = None,
    space: Mapping[Any, Iterable[Any]] | None = None,
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    budget: float = 60.0,
    mode: str = "warm",
    resume: bool = True,
    progress: ProgressLike = True,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    cards: str | Iterable[str] = (),
    case: Case | Family | None = None,
    command: CommandLine | None = None,
) -> Any:
    """Search a space of settings for the fastest that are right, or a recorded program for a patch.

    A recording needs no cases or space. Its kernels are taken by their share of the time. For each, its own
    constants and vkkit's drop-in shaders are checked on the recorded tensors and timed cold. Then the program
    runs at least 26 times, and only what wins there too is kept.

    Parameters
    ----------
    kernel : Kernel, Chain, Op, Workbench, RecordedDispatch or Recording
        Anything with a `.kernel` will do.
    cases : Case or Family, optional
        With a family, the search is on `family.at()`, and the winner must be right on all of its sample.
        The default is the op's own family.
    space : dict
        The values to try for each define, specialization constant, or name that the kernel's functions use.
        A chain's key may be "step.NAME", and "local_size_x" stands for the constant of `local_size_x_id`.
    constraints : function or list of functions
        Each gets a candidate's settings as attributes, and says whether it is allowed.
    budget : float
        Seconds of searching for the whole call. The best few are then timed side by side.
    mode : str
        "warm" runs with the data in the caches; "cold" flushes them before each sample.
    resume : bool
        Take the trials that an earlier search has stored. Each is free of the budget once.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float
        Seconds that one dispatch may take.
    seed : int
        The seed of a family's values, and of the order of the search.
    cards : str or list of str
        AMD chips that the machine need not have, such as "navi21". Each candidate is compiled for them, but
        not run there, and is left out if it spills registers or uses scratch memory.
    case : Case or Family
        Another name for `cases`.
    command : list of str, optional
        For a recording, the program to run. The default is the recorded one, if you recorded it here.

    Returns
    -------
    Tuning or ProgramTuning
        Every candidate that was tried; one that fails stays in the table, with its reason. For a recording,
        the `.patch` and how it was chosen.

    Raises
    ------
    UsageError
        If nothing uses a key of the space, or no candidate is found that the constraints allow.
    CompileError
        If no candidate compiles.

    Examples
    --------
    >>> sized = kernel.replace(source=kernel.source.replace("256", "WG"))
    >>> vkkit.tune(sized, case, {"WG": [64]}, progress=False).flags
    '-DWG=64'
    """
    if isinstance(kernel, Recording):
        if cases is not None or case is not None or space is not None or constraints or cards:
            raise UsageError(
                "a recording is tuned with no cases, space or cards; for those, tune one of its dispatches"
            )
        launch, chosen = program_of(kernel, command), device_for(kernel, device)
        with reporting(progress, "tune") as advance:
            limits = positive("budget", budget), positive("timeout", timeout)
            return conclude(
                list(search_cold(kernel, chosen, *limits, resume, advance)), launch, chosen, advance
            )
    if command is not None:
        raise UsageError("command= is only for tuning a recording")
    tuner = Tuner(kernel, either(cases, case=case), space, mode, device, timeout, seed, cards)
    with reporting(progress, "tune") as advance:
        explored = tuner.explore(constraints, budget, resume, advance)
    return tuner.conclude(explored)
