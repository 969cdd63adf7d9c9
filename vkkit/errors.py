"""Every exception that vkkit raises."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any


class Error(Exception):
    """The base of all vkkit's errors.

    Examples
    --------
    >>> issubclass(vkkit.CompileError, vkkit.Error)
    True
    """


class UsageError(Error, ValueError):
    """A wrong call: an argument is missing, unused, ill-typed or out of range.

    Examples
    --------
    >>> vkkit.check(kernel, case, timeout=0)
    Traceback (most recent call last):
    vkkit.errors.UsageError: timeout must be a positive number, not 0
    """


class NotFoundError(Error, KeyError):
    """A mapping has no entry of that name."""

    __str__ = Exception.__str__  # KeyError would show the message's repr


class FileError(Error):
    """A file cannot be read or written, or is not what it claims to be.

    Examples
    --------
    >>> vkkit.read("absent.json")
    Traceback (most recent call last):
    vkkit.errors.FileError: cannot read absent.json: ...
    """


class SetupError(Error):
    """A compiler, driver or device is missing. The message says how to get it.

    Examples
    --------
    >>> try:
    ...     vkkit.device("sim", "a GPU")
    ... except vkkit.SetupError as error:
    ...     print(error)
    no device has 'a GPU' in its name. There is: simulator
    """


class UnsupportedError(Error):
    """The device or back end cannot run this shader as written. With "auto", each back end says why.

    Examples
    --------
    >>> vkkit.check(kernel.replace(subgroup_size=2), case, device="sim")
    Traceback (most recent call last):
    vkkit.errors.UnsupportedError: the kernel requires subgroup size 2; ...
    """


class StoppedError(Error):
    """Another thread closed the device during this call. A progress function may raise it too.

    Examples
    --------
    >>> def stop(progress):
    ...     raise vkkit.StoppedError("enough")
    >>> vkkit.check(kernel, family, progress=stop)
    Traceback (most recent call last):
    vkkit.errors.StoppedError: enough
    """


@dataclass(frozen=True)
class Diagnostic:
    """One message from the compiler.

    Attributes
    ----------
    file : str
        The file that it is about, by its name in `kernel.files`.
    line : int or None
        The line, counted from 1.
    message : str
        What the compiler says.
    severity : str
        "error" or "warning".
    source_line : str
        The text of that line.
    step : str or None
        The step of a chain that was being compiled.

    Examples
    --------
    >>> try:
    ...     vkkit.Kernel(source="#version 450\\nvoid main() { x = 1; }").compile()
    ... except vkkit.CompileError as error:
    ...     print(error.diagnostics[0].source_line)
    void main() { x = 1; }
    """

    file: str
    line: int | None
    message: str
    severity: str = "error"
    source_line: str = ""
    step: str | None = None

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        quoted = f"\n{self.line:>6} | {self.source_line}" if self.source_line else ""
        step = "" if self.step is None else f"step {self.step}: "
        return f"{step}{place}: {self.severity}: {self.message}{quoted}"


class CompileError(Error):
    """The source does not compile.

    Parameters
    ----------
    diagnostics : tuple of Diagnostic
        The compiler's messages, which become the attribute `diagnostics`.

    Examples
    --------
    >>> try:
    ...     vkkit.Kernel(source="#version 450\\nvoid main() { x = 1; }").compile()
    ... except vkkit.CompileError as error:
    ...     print(error.diagnostics[0].line)
    2
    """

    def __init__(self, diagnostics: tuple[Diagnostic, ...]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ShaderError(Error):
    """The shader misbehaved. `check` turns this into a finding, and `run` and `bench` raise it.

    Parameters
    ----------
    message : str
        What happened.
    kind, step, figures
        As in a `Finding`. They become attributes.
    device : DeviceInfo, optional
        Where it happened. It becomes an attribute.

    Examples
    --------
    >>> try:
    ...     vkkit.run(kernel.replace(groups=(1, 70_000)), case, device="sim")
    ... except vkkit.ShaderError as error:
    ...     print(error.kind, error.figures)
    limit {'resource': 'workgroup_count', 'need': 70000, 'limit': 65535}
    """

    def __init__(
        self,
        message: str,
        kind: str,
        device: Any = None,
        step: str | None = None,
        figures: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message, kind, device)
        self.kind, self.device, self.step, self.figures = kind, device, step, figures or {}

    def __str__(self) -> str:
        return str(self.args[0])


@contextmanager
def in_step(step: str | None) -> Iterator[None]:
    """Give a CompileError or ShaderError from this block the step of a chain, unless it has one."""
    try:
        yield
    except CompileError as error:
        error.diagnostics = tuple(replace(one, step=one.step or step) for one in error.diagnostics)
        error.args = (error.diagnostics,)
        raise
    except ShaderError as error:
        error.step = error.step or step
        raise
