"""Patch: replacements for a program's shaders."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vkkit.arguments import positive
from vkkit.errors import Error, FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.chain import as_runnable
from vkkit.model.kernel import Kernel
from vkkit.patching.comparing import Yardstick, compare_program
from vkkit.patching.export import exported
from vkkit.patching.replacement import Replacement, replacement_for
from vkkit.patching.running import PatchedRun, run_patched
from vkkit.patching.swapping import NOT_HERE, swap_for
from vkkit.progress import Progress, ProgressLike, reporting
from vkkit.recording.dispatch import RecordedDispatch
from vkkit.recording.launch import CommandLine, launch_of
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import as_device
from vkkit.storage.results import result_json
from vkkit.timing.comparison import Comparison


@dataclass(frozen=True, eq=False, repr=False)
class Patch:
    """Shaders to run in place of some of a program's own. It is immutable, and starts empty.

    Nothing is rebuilt: vkkit's Vulkan layer makes the swap as the program records its commands.

    Examples
    --------
    >>> patch = vkkit.Patch().replace(recording.dispatches[0], kernel)
    >>> patch.run(program).replaced
    1
    """

    _replacements: tuple[Replacement, ...] = ()
    _format = "vkkit.Patch"

    def replace(
        self, dispatch: RecordedDispatch, kernel: Any, *, when: Callable[[Any], Any] | None = None
    ) -> Patch:
        """Add a kernel that runs wherever the program uses this dispatch's pipeline.

        The kernel gets the program's buffers by binding and its push constants by offset. It has its own
        constants, local size and grid, which may be functions of the context. The grid that
        ``dispatch.kernel`` comes with follows the program's. With none, it gets as many invocations as the
        program's shader. Fixed numbers hold only where the program's grid is the recorded one.

        Parameters
        ----------
        dispatch : RecordedDispatch
            Any dispatch of the pipeline. Its tensors need not be kept.
        kernel : Kernel
            Or anything with a `.kernel`, such as a workbench. Its files are read now. It is not checked:
            ``vkkit.check(kernel, dispatch.case)`` does that.
        when : function, optional
            Of the context, such as ``lambda a: a.n % 4 == 0``. Where it is false, the program's shader runs.

        Returns
        -------
        Patch
            A copy with the replacement. It goes before earlier ones for that pipeline.

        Raises
        ------
        UsageError
            If the kernel does not fit the pipeline's layout, or the device's limits.
        CompileError
            If its GLSL has errors.

        Examples
        --------
        >>> only_even = vkkit.Patch().replace(recording.dispatches[0], kernel, when=lambda a: a.n % 2 == 0)
        >>> len(only_even)
        1
        """
        if not isinstance(dispatch, RecordedDispatch):
            raise UsageError(
                f"replace() takes one of recording.dispatches first, not {type(dispatch).__name__}"
            )
        if not isinstance(new := as_runnable(kernel), Kernel):
            raise UsageError("one dispatch is replaced by one Kernel, not by a Chain")
        if when is not None and not callable(when):
            raise UsageError(f"when is a function of the context, such as lambda a: a.n > 100, not {when!r}")
        replacement, recorded = replacement_for(
            dispatch, new, when, cache(lambda: _described(dispatch.device))
        )
        swap = swap_for(replacement, recorded, dispatch.device)
        if isinstance(swap, str) and swap != NOT_HERE:
            raise UsageError(f"{new.name} cannot replace {dispatch.name}: {swap}.")
        return Patch((*self._replacements, replacement))

    def run(
        self,
        command: CommandLine,
        *,
        env: Mapping[str, Any] | None = None,
        cwd: PathLike | None = None,
        timeout: float | None = None,
        timed: bool = False,
        capture: bool = True,
        progress: ProgressLike = None,
    ) -> PatchedRun:
        """Run a program with the patch. If none of its replacements runs, there is a warning.

        Parameters
        ----------
        command, env, cwd, timeout, capture
            As for `vkkit.record`.
        timed : bool
            Whether to time every dispatch, which slows the program a little.
        progress : function, optional
            Is called many times a second while the program runs. An error that it raises stops the program.

        Returns
        -------
        PatchedRun
            With `.returncode`, `.stdout`, and `.replaced`, the number of dispatches that ran a new shader.

        Raises
        ------
        UnsupportedError
            If the program's device or pipeline layout cannot take a replacement. The program is stopped.
        FileError
            If the program cannot be started.

        Examples
        --------
        >>> vkkit.Patch().run(program, timed=True).device_us > 0
        True
        """
        launch, started = launch_of(command, env, cwd, timeout, capture), time.monotonic()
        with reporting(progress, "run") as report:

            def tick() -> None:
                report(
                    Progress(
                        min((time.monotonic() - started) / (launch.timeout or float("inf")), 1), "running", 0
                    )
                )

            run = run_patched(self._replacements, launch, timed, tick)
        if self._replacements and not run.replaced and capture:
            warnings.warn(repr(run), stacklevel=2)
        return run

    def compare(
        self,
        command: CommandLine,
        *,
        rate: Callable[[str], float] | None = None,
        seconds: Callable[[str], float] | None = None,
        env: Mapping[str, Any] | None = None,
        cwd: PathLike | None = None,
        budget: float = 60.0,
        timeout: float | None = None,
        progress: ProgressLike = None,
    ) -> Comparison:
        """Time a whole program with and without the patch, in turns, with the verdicts of `vkkit.compare`.

        Each side runs once to warm up and then at least 12 times. By default a run's figure is the time of
        all its dispatches on the device.

        Parameters
        ----------
        command, env, cwd, timeout
            As for `vkkit.record`. The timeout is for one run.
        rate, seconds : function, optional
            Either reads the program's own figure from its standard output: so many a second, such as tokens,
            or a time. The original then runs with no layer at all.
        budget : float
            Seconds after which no more runs are started, once there are enough for a verdict.
        progress : bool or function, optional
            As for `vkkit.compare`.

        Returns
        -------
        Comparison
            Of "patched" against "original". It is "wrong" if the program fails only with the patch, or if
            device time is compared and the program makes another number of dispatches with it.

        Raises
        ------
        UsageError
            If the program fails with no patch, or the patch matches nothing.

        Examples
        --------
        >>> patch = vkkit.Patch().replace(recording.dispatches[0], kernel)
        >>> patch.compare(program, budget=1).rows[0]["kernel"]
        'patched'
        """
        launch, yardstick = launch_of(command, env, cwd, timeout, True), Yardstick(rate, seconds)
        with reporting(progress, "compare") as report:
            limit = positive("budget", budget)
            return compare_program(
                self._replacements, launch, yardstick, limit, report, {False: [], True: []}
            )

    def save(self, path: PathLike) -> None:
        """Write the patch, for `vkkit.read` and ``vkkit run --patch``. It holds no Python.

        Parameters
        ----------
        path : str or Path
            The file, by convention a ``.vkpatch``.

        Raises
        ------
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> vkkit.Patch().replace(recording.dispatches[0], kernel).save("faster.vkpatch")
        >>> len(vkkit.read("faster.vkpatch"))
        1
        """
        write_atomically(path, result_json(self, self._format).encode())

    def export(self, folder: PathLike) -> list[Path]:
        """Write each replacement as one GLSL file that needs no other, for an engine's source tree.

        Its defines and includes are in the file. A comment gives all that the host must set: the constants,
        the grid, the subgroup size, and for which dispatches. A replacement with no GLSL gets only that text.

        Parameters
        ----------
        folder : str or Path
            It is made if it is missing. Files of the same names are replaced.

        Returns
        -------
        list of Path
            The files, which are named after the shaders that they replace.

        Examples
        --------
        >>> (path,) = vkkit.Patch().replace(recording.dispatches[0], kernel).export("shaders")
        >>> vkkit.check(vkkit.Kernel(path), recording.dispatches[0].case).ok
        True
        """
        home, paths = Path(folder).expanduser(), []
        try:
            home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot make the folder {folder}: {error.strerror}") from None
        for name, text in exported(self._replacements):
            paths.append(home / name)
            write_atomically(paths[-1], text.encode(errors="replace"))
        return paths

    def __len__(self) -> int:
        return len(self._replacements)

    def __repr__(self) -> str:
        lines = [f"  {one.kernel.name} in place of {one.target.name}" for one in self._replacements]
        return "\n".join([f"Patch with {len(lines)} replacement{'s' * (len(lines) != 1)}", *lines])


def replacements_of(patch: Patch) -> tuple[Replacement, ...]:
    return patch._replacements


def _described(recorded: DeviceInfo) -> DeviceInfo:
    """This machine's description of that device, which has its features too, or else the recorded one."""
    try:
        local = as_device(recorded).info
    except Error:
        return recorded
    # A program for Vulkan 1.0 cannot ask for the subgroup size.
    return local if recorded.subgroup_size in (0, local.subgroup_size) else recorded
