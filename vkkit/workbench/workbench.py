"""The verb `edit`, and the widget that it gives."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import anywidget
import traitlets

import vkkit
from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.recording.chains import RecordedChain
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.workbench import notebook
from vkkit.workbench.browser import RecordingBrowser
from vkkit.workbench.channel import Channel
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.inputs import Inputs
from vkkit.workbench.open_shader import OpenShader
from vkkit.workbench.profile import ProfileTable
from vkkit.workbench.recorded import Recorded, recorded_for, with_skeletons
from vkkit.workbench.static_html import history_html, static_html

_STATIC = Path(__file__).parent / "static"
_FIRST_RESULT_SECONDS = 5.0
_LIVE_GPU_SECONDS = 3.0


def edit(
    kernel: Any,
    cases: Cases | vkkit.RecordedDispatch | None = None,
    *,
    sizes: Mapping[str, Any] | None = None,
    seed: int = 0,
    tensors: Mapping[str, Any] | None = None,
    space: Mapping[Any, Sequence[Any]] | None = None,
    baseline: Any = None,
    device: DeviceLike = None,
    timeout: float | None = None,
    live: bool = True,
    second_look: bool = True,
    fleet: vkkit.Fleet | None = None,
) -> Workbench:
    """Open an editor that checks and times a shader at every change.

    Parameters
    ----------
    kernel : Kernel, Chain, Op, RecordedDispatch or Recording
        What to edit. It must have GLSL source, but a recorded dispatch that has none gets a skeleton. A
        recording shows its profile, where a click opens a kernel.
    cases : Case, list of Case, Family or RecordedDispatch, optional
        What to check it on. An op brings its own family, and a dispatch its own tensors. A dispatch here
        makes the kernel a replacement for the program's.
    sizes : dict, optional
        The family's sizes to begin with, by name.
    seed : int
        The family's seed to begin with.
    tensors : dict, optional
        Real tensors by name, such as `vkkit.load(model)`. A control lets one of them replace the first
        floating-point or quantized tensor that the family draws.
    space : dict, optional
        For constants and defines, the lists of values that the sliders and the tab Tune offer.
    baseline : Kernel, Chain or Op, optional
        What each edit is timed against, until a revision is pinned.
    device : Device, DeviceInfo or str, optional
        Where to run. The workbench starts workers of its own on it.
    timeout : float, optional
        Seconds after which a dispatch counts as hung. The default is 30, but 3 for an edit's check on a GPU.
    live : bool
        If false, typing runs nothing until Ctrl+Enter.
    second_look : bool
        Whether a pass is hunted for a few seconds once typing pauses. If false, neither a hunt nor the
        simulator runs unasked.
    fleet : Fleet, optional
        The devices of the tab Fleet. By default, all those of this machine.

    Returns
    -------
    Workbench
        The widget. As the last line of a cell, it shows itself.

    Raises
    ------
    UsageError
        If an argument is wrong. A shader that does not compile raises nothing here: the editor shows why.
    FileError
        If the shader's file cannot be read.

    Examples
    --------
    >>> workbench = vkkit.edit(kernel, family, sizes={"n": 100})
    >>> workbench
    Workbench(scale...)
    >>> workbench.close()
    """
    for name, given in (("sizes", sizes), ("tensors", tensors), ("space", space)):
        if given is not None and not isinstance(given, Mapping):
            raise UsageError(f"{name}= takes a dict by name, not {type(given).__name__}")
    if fleet is not None and not isinstance(fleet, vkkit.Fleet):
        raise UsageError(f"fleet= takes a vkkit.Fleet, not {type(fleet).__name__}")
    for name, values in (space or {}).items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UsageError(f"space= takes a list of values for {name}, not {values!r}")

    def inputs_for(kernel: Any, cases: Any) -> Inputs:
        recorded = _recorded(kernel, cases)
        if recorded:
            kernel, own = recorded.glsl, cases is None or cases is recorded.dispatch
            cases = recorded.dispatch.case if own else cases
        binaries: dict[str, vkkit.Kernel] = {}
        if isinstance(kernel, RecordedChain):
            cases = cases_for(kernel, cases)
            kernel, binaries = with_skeletons(kernel)
        as_runnable(kernel)  # raises unless it is one, and its files can be read
        cases = cases_for(kernel, cases)
        family = cases if isinstance(cases, vkkit.Family) else None
        if family is None and (sizes or tensors):
            raise UsageError("sizes= and tensors= need a Family; a Case has its tensors already")
        inputs = Inputs(
            given=getattr(kernel, "kernel", kernel),
            family=family,
            listed=[] if family else list(each_case(cases)),
            sizes=dict(family.at(seed=seed, **(sizes or {})).sizes) if family else {},
            seed=seed,
            tensors=tensors or {},
            space={str(name): list(values) for name, values in (space or {}).items()},
            baseline=None if baseline is None else as_runnable(baseline),
            device=as_device(device),
            timeout=DEFAULT_TIMEOUT if timeout is None else positive("timeout", timeout),
            live_gpu_timeout=timeout or _LIVE_GPU_SECONDS,
            second_look=second_look,
            fleet=fleet,
            recorded=recorded,
            binaries=binaries,
        )
        if not inputs.files({}):
            raise UsageError(f"{inputs.given.name} is compiled already, and has no source to edit")
        return inputs

    if not isinstance(kernel, vkkit.Recording):
        return Workbench(inputs_for(kernel, cases), live)
    if cases is not None or sizes or tensors:
        raise UsageError("a recording has its own tensors, so it takes no cases, sizes= or tensors=")
    return Workbench(_WholeRecording(ProfileTable(kernel), lambda dispatch: inputs_for(dispatch, None)), live)


def _recorded(kernel: Any, cases: Any) -> Recorded | None:
    """A dispatch may stand for the kernel, or for the case of a kernel of the caller's."""
    if isinstance(kernel, vkkit.RecordedDispatch):
        return recorded_for(kernel, None)
    if not isinstance(cases, vkkit.RecordedDispatch):
        return None
    if not isinstance(given := getattr(kernel, "kernel", kernel), vkkit.Kernel):
        raise UsageError(f"one dispatch is replaced by one Kernel, not by a {type(given).__name__}")
    return recorded_for(cases, given)


class _WholeRecording(NamedTuple):
    table: ProfileTable
    inputs_for: Callable[[vkkit.RecordedDispatch], Inputs]


class Workbench(anywidget.AnyWidget):
    """A shader in an editor, with its results. `edit` makes one, and every verb takes it as a kernel.

    `case`, `report` and `timing` wait for the present text to run, and raise whatever kept it from running,
    such as a `CompileError`.

    Examples
    --------
    >>> workbench = vkkit.edit(kernel, case, live=False)
    >>> workbench.source = workbench.source.replace("* k", "+ k")
    >>> "+ k" in workbench.kernel.source, workbench.report.ok
    (True, False)
    >>> workbench.close()
    """

    _esm = _STATIC / "workbench.js"
    _css = _STATIC / "workbench.css"
    # A page reads this once, when it loads. After that the channel sends it only what changes.
    _state = traitlets.Any().tag(sync=True, to_json=lambda _, widget: widget._channel.state)
    _open: ClassVar[list[Workbench]] = []

    def __init__(self, subject: Inputs | _WholeRecording, live: bool) -> None:
        self._channel = Channel(self.send)
        self._own: OpenShader | None = None
        self._browser: RecordingBrowser | None = None
        super().__init__()
        self._marker = f"vkkit-static-{self.model_id}"
        self._display_ids: list[str] = []  # of the static results, one for each time that it was shown
        self._drawn: object = None  # what the static result shows
        # A cell that is run again first closes its earlier workbenches, and so gets their journals.
        self._cell, self._execution = notebook.running_cell()
        for other in list(self._open):
            if self._cell and other._cell == self._cell and other._execution != self._execution:
                other.close()
        notebook.claim_while_cells_run()
        if isinstance(subject, Inputs):
            self._own = OpenShader(subject, self._cell, self._channel, live, self._redraw_if_old)
            receive = self._own.requests.receive
        else:
            self._browser = RecordingBrowser(*subject, self._cell, self._channel, live)
            receive = self._browser.receive
        self._channel.publish(marker=self._marker)
        self.on_msg(lambda _, message, buffers: receive(message))
        self._open.append(self)

    @property
    def _shader(self) -> OpenShader:
        if shader := self._browser.shader if self._browser else self._own:
            return shader
        raise UsageError("no kernel is open yet: click a row of the profile, or call select() with its index")

    @property
    def _loop(self) -> EditLoop:
        return self._shader.loop

    def _up_to_date(self) -> EditLoop:
        """The loop, once it has seen the files: a cell may write one, and ask before the watcher looks."""
        if not self._shader.closed.is_set():
            self._loop.poll_files(find_includes=True)
        return self._loop

    @property
    def dispatch(self) -> vkkit.RecordedDispatch | None:
        """The recorded dispatch that is open, or None."""
        if self._browser:
            return self._browser.dispatch
        return recorded.dispatch if (recorded := self._loop.inputs.recorded) else None

    def select(self, dispatch: vkkit.RecordedDispatch | int) -> None:
        """Open one dispatch of the recording, as a click on its row does. The last one keeps its draft.

        Parameters
        ----------
        dispatch : RecordedDispatch or int
            The dispatch, or its index. It must be kept.

        Raises
        ------
        UsageError
            If `edit` was not given a recording, or there is no such dispatch with tensors.

        Examples
        --------
        >>> workbench = vkkit.edit(recording)
        >>> workbench.select(recording.rows[0]["kept"])
        >>> workbench.report.ok
        True
        >>> workbench.close()
        """
        if self._browser is None or self not in self._open:
            raise UsageError(
                "select() needs a workbench that edit() made of a recording, and that is not closed"
            )
        if isinstance(dispatch, vkkit.RecordedDispatch):
            self._browser.open(dispatch)
        else:
            self._browser.open_index(dispatch)

    @property
    def kernel(self) -> Runnable:
        """The kernel or chain, with the editor's text and the controls' values."""
        return self._up_to_date().kernel()

    @property
    def family(self) -> vkkit.Family | None:
        """The family that the cases come from, or None if `edit` was given cases."""
        return self._loop.inputs.family

    @property
    def case(self) -> vkkit.Case:
        """The case that the controls select. Of several, it is the one with the worst result."""
        return self._up_to_date().await_result().case

    @property
    def report(self) -> vkkit.Report:
        """The check of `kernel` on the selected cases, or on another case if it has failed there."""
        return self._up_to_date().await_verdict()

    @property
    def timing(self) -> vkkit.Timing | None:
        """The time of `kernel` on `case`. None on the simulator, and after a crash, a hang or Stop."""
        return self._up_to_date().await_result().timing

    @property
    def source(self) -> str:
        """The main shader's text. Assigning to it is an edit, and does not change the file."""
        with self._up_to_date().lock:
            return self._loop.editor.documents[0].text

    @source.setter
    def source(self, text: str) -> None:
        with self._loop.changing(store=False) as editor:
            revision = editor.replace_source(text)
        self._tell_of(revision, "A cell has replaced what you typed")

    def _tell_of(self, revision: int | None, event: str) -> None:
        """Show a notice, if a cell has replaced a text that is now only in that revision."""
        if revision is not None:
            notice = {
                "text": f"{event}. That text is revision {revision}.",
                "history": {"revision": revision},
            }
            self._loop.channel.publish(notice=notice)

    def set(self, values: Mapping[Any, Any] | None = None, /, **names: Any) -> None:
        """Move controls, which runs the shader again.

        Parameters
        ----------
        values : dict, optional
            Values by the control's label, for labels such as "step.WG". None puts a control back.
        **names
            The same, as keywords.

        Raises
        ------
        UsageError
            If there is no such control, or it does not take the value. No control moves then.

        Examples
        --------
        >>> workbench = vkkit.edit(kernel, family)
        >>> workbench.set(n=7)
        >>> workbench.case.sizes["n"]
        7
        >>> workbench.close()
        """
        self._up_to_date().await_compile()  # only then are the constants known
        self._loop.set({**(values or {}), **names}, store=False)

    def pin(self, revision: int | None = None) -> None:
        """Make a revision the baseline, against which later edits are timed.

        Parameters
        ----------
        revision : int, optional
            Its number in the tab History. By default it is the present one, once that has run.

        Raises
        ------
        Error
            If there is no such revision, or the present text cannot run.

        Examples
        --------
        >>> workbench = vkkit.edit(kernel, case)
        >>> workbench.pin()
        >>> workbench.close()
        """
        self._loop.pin(self._up_to_date().await_result().revision if revision is None else revision)

    def save(self, path: PathLike | None = None, *, library: bool = False) -> None:
        """Write every edited file back, or write a copy of the shader.

        Parameters
        ----------
        path : str or Path, optional
            Where to write a copy instead; of a chain, its first step. The includes and other steps go beside
            it. If another text is at that path, it goes to the history.
        library : bool
            Whether files of vkkit's own library may be overwritten.

        Raises
        ------
        UsageError
            If a shader has no file and no `path` is given, edits to the library were left unsaved, or `path`
            is another of the open files.
        FileError
            If a file has changed on disk under the edits, is gone or cannot be written, or the copy of an
            include would replace another file.

        Examples
        --------
        >>> workbench = vkkit.edit(kernel, case)
        >>> workbench.save("copy.comp")
        >>> vkkit.Kernel("copy.comp").source == workbench.source
        True
        >>> workbench.close()
        """
        with self._loop.changing() as editor:
            if path is not None:
                copy = editor.plan_copy(path, library)
                # The caller has named one file. Any other that is there already is not ours to replace.
                if other := next((place for place in copy.in_the_way() if place != copy.target), None):
                    raise FileError(f"{other} exists already; choose another name or folder")
                self._tell_of(editor.save_copy(copy, library), f"A cell has saved over {copy.target}")
                return
            if not editor.documents[0].path and not any(d.path and d.unsaved for d in editor.documents):
                raise UsageError("this kernel has no file; give save() a path")
            editor.save(library)
            if left := [found.label for found in editor.documents if found.unsaved and not found.path]:
                raise UsageError(f"not saved, as it has no file: {', '.join(left)}. Give save() a path.")
            if left := [found.label for found in editor.documents if found.unsaved]:
                raise UsageError(
                    f"not saved, as part of vkkit's own library: {', '.join(left)}. Keep a copy with "
                    'save("mine.comp"), or change the installed library with save(library=True).'
                )

    def export(self, path: PathLike) -> None:
        """Write the whole history as one HTML page, once the present text has run.

        Parameters
        ----------
        path : str or Path
            The file to write. It must end in .html or .htm.

        Raises
        ------
        UsageError
            If the path has another suffix.
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> workbench = vkkit.edit(kernel, case)
        >>> workbench.export("history.html")
        >>> workbench.close()
        """
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"the history is a page, so {path} must end in .html. For a plot: report.save()")
        with contextlib.suppress(vkkit.Error):  # a broken draft has a history too
            self._up_to_date().await_result()
        loop = self._loop
        write_atomically(path, history_html(loop.inputs.given.name, loop.journal, loop.evaluation).encode())

    def close(self) -> None:
        """End the workers and stop watching the files. The edits and history stay for the next `edit`.

        Examples
        --------
        >>> vkkit.edit(kernel, case).close()
        """
        if self in self._open:
            self._open.remove(self)
            (self._browser or self._shader).close()
        super().close()

    def __repr__(self) -> str:
        if self._browser:
            return f"Workbench({self._browser.table.summary['title']})"
        return f"Workbench({self._loop.inputs.given.name})"

    def _ipython_display_(self) -> None:
        notebook.show((self._repr_mimebundle_() or [{}])[0])
        if self._browser:
            recording = self._browser.table.recording
            html = f'<div class="{self._marker}">{recording._repr_html_()}</div>'
            return notebook.show({"text/html": html, "text/plain": repr(recording)})
        # With no browser attached, as under nbconvert, this is the only chance to record a result.
        self._loop.await_run(_FIRST_RESULT_SECONDS)
        self._display_ids.append(uuid.uuid4().hex)
        notebook.show(self._static_bundle(), self._display_ids[-1])

    def _static_bundle(self) -> dict[str, str]:
        """The static result: plain HTML that a saved notebook shows where no widget runs."""
        self._drawn = result, problem = self._loop.latest()
        plain = problem or (repr(result.verdict_report) if result else "Not yet run.")
        return {"text/html": static_html(result, problem, self._marker), "text/plain": plain}

    def _redraw(self) -> None:
        bundle = self._static_bundle()
        for display_id in self._display_ids:
            notebook.show(bundle, display_id, update=True)

    def _redraw_if_old(self) -> None:
        if self._display_ids and self._drawn != self._loop.latest():
            self._drawn = self._loop.latest()
            self._shader.requests.background.submit(self._redraw)
